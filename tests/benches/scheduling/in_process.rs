//! The watch-driven scheduler alone on one core: the daemon's own code, fed with made-up events.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use quarterdeck_cluster::{Feed, Key, Model};
use quarterdeck_policy::{Invoker, Mode};
use quarterdeck_sandbox::Sandbox;
use quarterdeck_scheduler::Scheduling;
use quarterdeck_scheduler::core::Placement;
use quarterdeck_scheduler::direct::{Action, Config, Scheduler};
use quarterdeck_sources::Loader;
use quarterdeck_testbed::figures::{Report, cpu_seconds, peak_megabytes};
use quarterdeck_testbed::{PluginDir, objects};
use rustix::thread::{CpuSet, disable_transparent_huge_pages, sched_getcpu, sched_setaffinity};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::jobs::{DIRECT, Job};
use super::varied::{self, Rules};
use crate::tiny;

const NODES: usize = 65_000;
const HOPELESS: usize = 50_000;
/// Pods that come and go each second while the hopeless ones wait.
const CHURN: u32 = 100;

pub fn measure(rounds: u32, report: &mut Report) -> Result<()> {
    let on_one_core = || {
        // Every thread that is started from here inherits it.
        let mut core = CpuSet::new();
        core.set(sched_getcpu());
        sched_setaffinity(None, &core)?;
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?
            .block_on(figures(rounds, report))
    };
    // As in the daemon. Processes that are started later would inherit this, so it ends here.
    disable_transparent_huge_pages(true)?;
    let measured = std::thread::scope(|scope| scope.spawn(on_one_core).join());
    disable_transparent_huge_pages(false)?;
    measured.map_err(|_| anyhow!("it panicked"))?
}

/// The pods of a turn.
#[derive(Clone, Copy)]
enum Pods {
    Deployments,
    /// See [`pod`].
    Shapes,
}

async fn figures(rounds: u32, report: &mut Report) -> Result<()> {
    let (nodes, hopeless) = (tiny::or(300, NODES), tiny::or(100, HOPELESS));
    let (mut peak, mut turns) = (None, [const { Vec::new() }; 3]);
    for round in 1..=rounds {
        let cases =
            [(Pods::Deployments, nodes), (Pods::Shapes, nodes), (Pods::Deployments, nodes / 4)];
        for (turns, (pods, nodes)) in turns.iter_mut().zip(cases) {
            let turn = take_turn(pods, nodes).await?;
            eprintln!(
                "Round {round}, in process on {nodes} nodes: {:.0} decisions a second",
                turn[0]
            );
            turns.push(turn);
            // Later turns add what the allocator has kept from this one.
            peak.get_or_insert(peak_megabytes(std::process::id())?);
        }
    }
    let [varied, shapes, quarter] = &turns;
    let title = "In process, varied Deployments on 65,000 nodes: decisions a second";
    report.add_rounds("decisions_per_s_65k", title, varied.iter().map(|it| it[0])).at_least(3000.0);
    report.add_rounds(
        "decision_cpu_us_65k",
        "  CPU time for each, µs",
        varied.iter().map(|it| it[1]),
    );
    report.add("rss_mb_65k", "  peak memory, MB", peak.unwrap_or(f64::NAN)).at_most(400.0);
    let costs = quarter.iter().zip(varied).map(|(quarter, full)| quarter[0] / full[0]);
    report
        .add_rounds(
            "cost_of_4x_nodes",
            "  cost of a decision over that at a quarter of the size",
            costs,
        )
        .at_most(4.0);
    let title = "  decisions a second for 640 shapes with no affinity or spread";
    report.add_rounds("shapes_per_s_65k", title, shapes.iter().map(|it| it[0])).at_least(3000.0);

    eprintln!("In process: {hopeless} pods that cannot fit");
    let mut simulation = Simulation::start(nodes, (0..hopeless).map(|at| pod(at, 1_000_000)))?;
    for _ in 0..hopeless {
        let Some(Action::Explain(..)) = simulation.actions.recv().await else {
            bail!("a pod fitted")
        };
    }
    let (before, started) = (cpu_seconds(std::process::id())?, Instant::now());
    let mut ticks = tokio::time::interval(Duration::from_secs(1) / CHURN);
    let visitor = objects::merged(pod(0, 0), &json!({"spec": {"nodeName": "node-0"}})).to_string();
    for at in 0..tiny::or(1, 10 * CHURN as usize) {
        ticks.tick().await;
        simulation
            .set_pod("visitor", Some(&visitor.replace("node-0", &format!("node-{}", at * 61))))?;
    }
    let share = (cpu_seconds(std::process::id())? - before) / started.elapsed().as_secs_f64();
    let title = format!(
        "  percent of the core for 50,000 that cannot fit, as {CHURN} others move a second"
    );
    report.add("pending_cpu_percent", &title, share * 100.0);
    Ok(())
}

/// Decisions a second, and microseconds of CPU time for each. There are as many pods as nodes, all
/// pending at the start.
async fn take_turn(pods: Pods, nodes: usize) -> Result<[f64; 2]> {
    let mut simulation = match pods {
        Pods::Deployments => {
            Simulation::start(nodes, varied::pods(DIRECT, Rules::ALL).take(nodes))?
        }
        Pods::Shapes => Simulation::start(nodes, (0..nodes).map(|at| pod(at, 0)))?,
    };
    let (before, started) = (cpu_seconds(std::process::id())?, Instant::now());
    simulation.bind(nodes).await?;
    let used = cpu_seconds(std::process::id())? - before;
    let turn = [nodes as f64 / started.elapsed().as_secs_f64(), 1e6 * used / nodes as f64];
    // Or freeing this cluster would count toward the next turn.
    simulation.scheduler.shutdown().await;
    Ok(turn)
}

pub struct Simulation {
    model: Arc<Model>,
    pub actions: mpsc::Receiver<Action>,
    scheduler: JoinSet<()>,
}

impl Simulation {
    fn start(nodes: usize, pods: impl Iterator<Item = Value>) -> Result<Self> {
        let plugins = PluginDir::new()?;
        plugins.install("node-score")?;
        Self::with(&plugins, Sandbox::new(None)?, (0..nodes).map(varied::node), pods)
    }

    pub fn with(
        plugins: &PluginDir,
        sandbox: Arc<Sandbox>,
        nodes: impl Iterator<Item = Value>,
        pods: impl Iterator<Item = Value>,
    ) -> Result<Self> {
        let model = Model::of_manifests(Vec::new())?;
        let plugins = Loader::new(sandbox, Mode::Enforce).load_directory(plugins.path())?;
        let scheduling = {
            let invoker = Invoker::offline(plugins, model.clone(), &"quarterdeck".into(), None)?;
            Scheduling::new(invoker, model.clone())
        };
        let ((sender, actions), mut scheduler) = (mpsc::channel(16), JoinSet::new());
        scheduler.spawn(
            Scheduler::new(scheduling, Config::default(), None, mpsc::unbounded_channel().1)
                .run(sender),
        );
        let simulation = Self { model, actions, scheduler };
        for node in nodes {
            simulation.model.simulate(
                &Feed::Nodes,
                Key::new(None, objects::name(&node)),
                Some(&node.to_string()),
            )?;
        }
        for (at, mut pod) in pods.enumerate() {
            pod["metadata"]["uid"] = format!("{at:036}").into();
            simulation.set_pod(objects::name(&pod), Some(&pod.to_string()))?;
        }
        Ok(simulation)
    }

    /// Waits for so many decisions, and shows each pod as bound, as the watch would.
    pub async fn bind(&mut self, pods: usize) -> Result<()> {
        for _ in 0..pods {
            let Some(Action::Bind(plan)) = self.actions.recv().await else {
                bail!("a pod did not fit")
            };
            let Placement { pod, node, .. } = &plan.placements[0];
            let pending = &pod.pending.as_ref().context("the pod is not pending")?.json;
            let bound =
                pending.replacen(r#""spec":{"#, &format!(r#""spec":{{"nodeName":"{node}","#), 1);
            self.set_pod(&pod.key.name, Some(&bound))?;
        }
        Ok(())
    }

    pub fn set_pod(&self, name: &str, json: Option<&str>) -> Result<()> {
        self.model.simulate(&Feed::Pods, Key::new(Some("default"), name), json)
    }
}

/// One of 640 shapes. Each selects half the nodes, and fits all of those unless it asks for extra.
fn pod(at: usize, extra_millicores: usize) -> Value {
    let shape = scatter(at);
    let requests = json!({
        "cpu": format!("{}m", 50 * (1 + shape / 2 % 20) + extra_millicores),
        "memory": format!("{}Mi", 128 * (1 + shape / 40 % 16)),
    });
    let mut pod = Job::Training.pod_without_port(&format!("pod-{at}"), DIRECT, &requests);
    pod["spec"]["nodeSelector"] = json!({"pool": (["red", "blue"][shape % 2])});
    pod
}

/// A fixed shuffle, so that no processor can predict what comes next.
fn scatter(at: usize) -> usize {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::new().hash_one(at) as usize
}
