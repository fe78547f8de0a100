//! How long the daemon's own code takes to plan one large gang, with no API server.

use std::time::Instant;

use anyhow::{Result, bail, ensure};
use quarterdeck_sandbox::Sandbox;
use quarterdeck_scheduler::direct::Action;
use quarterdeck_testbed::PluginDir;
use quarterdeck_testbed::figures::{Report, milliseconds};
use quarterdeck_testbed::objects::{self, merged};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use super::{Options, RACKS, gpu_node, quotas};
use crate::scheduling::in_process::Simulation;
use crate::tiny;

pub async fn measure(options: &Options, report: &mut Report) -> Result<()> {
    let plugins = PluginDir::new()?;
    plugins.install_with("team-quota", &quotas(&["default", "b", "c"], 20_000, 30_000))?;
    plugins.install_with("rack-affinity", RACKS)?;
    let title = "One gang of 1,000 on 5,000 nodes, with team-quota and rack-affinity: ms";
    report
        .add_rounds("gang_1000_plan_ms", title, plan(&plugins, options.rounds).await?)
        .at_most(250.0);
    plugins.install_with("node-score", "settings: {strategy: gpu}")?;
    report.add_rounds(
        "gang_1000_plan_scored_ms",
        "  the same, with node-score too",
        plan(&plugins, options.rounds).await?,
    );
    Ok(())
}

/// From the arrival of the last member until all are reserved. Half of the nodes have other pods.
async fn plan(plugins: &PluginDir, rounds: u32) -> Result<Vec<f64>> {
    let (nodes, size, mut random) =
        (tiny::or(200, 5000), tiny::or(20, 1000), ChaCha8Rng::seed_from_u64(1));
    let others = (0..nodes).filter_map(|at| {
        let pod = objects::gang(&format!("old-{at}"), 1, 1 << random.random_range(0..4)).next()?;
        random
            .random_bool(0.5)
            .then(|| merged(pod, &json!({"spec": {"nodeName": format!("node-{at}")}})))
    });
    let mut simulation = Simulation::with(
        plugins,
        Sandbox::new(None)?,
        (0..nodes).map(|at| gpu_node(at, 20, 1000)),
        others,
    )?;
    let mut times = Vec::new();
    for round in 0..rounds {
        let members = Vec::from_iter(
            objects::gang(&format!("gang-{round}"), size, 4)
                .map(|it| (objects::name(&it).to_owned(), it.to_string())),
        );
        members[1..].iter().try_for_each(|(name, json)| simulation.set_pod(name, Some(json)))?;
        while !matches!(simulation.actions.recv().await, Some(Action::ExplainGang(..)) | None) {}
        let started = Instant::now();
        simulation.set_pod(&members[0].0, Some(&members[0].1))?;
        let Some(Action::Bind(plan)) = simulation.actions.recv().await else {
            bail!("the gang did not fit")
        };
        times.push(milliseconds(started.elapsed()));
        ensure!(plan.placements.len() == size, "only {} were placed", plan.placements.len());
        members.iter().try_for_each(|(name, _)| simulation.set_pod(name, None))?;
    }
    Ok(times)
}
