//! How long it takes to size a pool for a large backlog.

use std::ops::Range;

use anyhow::{Result, ensure};
use quarterdeck_testbed::figures::Report;
use quarterdeck_testbed::{objects, try_eventually};
use serde_json::{Value, json};

use super::{PLUGIN, Rig};
use crate::tiny;

const BACKLOG: usize = 10_000;

/// In monitor mode, so that nothing is made.
pub(super) async fn measure(mut rig: Rig, report: &mut Report) -> Result<()> {
    let (backlog, rounds) = (tiny::or(20, BACKLOG), tiny::or(3, 15));
    eprintln!("Creating {backlog} pending pods");
    rig.cluster.stop_scheduler("default-scheduler");
    rig.daemon.plugins.configure(PLUGIN, "mode: monitor")?;
    rig.daemon.kill();
    rig.cluster.admin.create_all((0..backlog).map(pending)).await?;
    rig.daemon.restart().await?;
    let times = sizing_times(&rig, backlog..backlog + rounds).await?;
    report.add_rounds("sizing_10k_ms", "Sizing for 10,000 pending pods, ms", times).at_most(100.0);

    rig.daemon.plugins.install("node-score")?;
    rig.daemon.wait_for_plugin("node-score", "serving").await?;
    let times = sizing_times(&rig, backlog + rounds..backlog + 2 * rounds).await?;
    report.add_rounds("sizing_10k_scored_ms", "  with node-score asked about each pod", times);
    Ok(())
}

/// Each new pod makes the pool place all the pods again, and is one round.
async fn sizing_times(rig: &Rig, more: Range<usize>) -> Result<Vec<f64>> {
    let metric = async |name: &str| rig.daemon.metric(&format!("quarterdeck_{name}"), &[]).await;
    // The seconds and the number of all sizings, once the pool has seen so many pods.
    let totals = async |pods: usize, earlier: f64| {
        let count = async || metric("pool_sizing_seconds_count").await;
        try_eventually("the pool sees every pod", async || {
            let is_seen = metric("pool_pending_pods").await? == pods as f64;
            let (sizings, seconds) = (count().await?, metric("pool_sizing_seconds_sum").await?);
            // The sum must be of as many sizings as were counted.
            let is_new = sizings > earlier && sizings == count().await?;
            anyhow::Ok((is_seen && is_new).then_some((seconds, sizings)))
        })
        .await
    };
    let (mut before, mut times) = (totals(more.start, 0.0).await?, Vec::new());
    for at in more {
        rig.cluster.admin.create(&pending(at)).await?;
        let after = totals(at + 1, before.1).await?;
        times.push(1e3 * (after.0 - before.0) / (after.1 - before.1));
        before = after;
    }
    ensure!(metric("failures_total").await? == 0.0, "a plugin failed");
    Ok(times)
}

/// One of 1,500 sizes.
fn pending(at: usize) -> Value {
    let requests = json!({"cpu": format!("{}m", 100 + at * 37 % 1500), "memory": format!("{}Mi", 256 << (at % 5))});
    let labels =
        json!({"metadata": {"labels": {"job-name": format!("job-{}", at / 10), "team": "bench"}}});
    objects::merged(objects::pod_asking(&format!("pod-{at}"), "quarterdeck", &requests), &labels)
}
