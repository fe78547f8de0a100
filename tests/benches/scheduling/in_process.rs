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
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::jobs::{DIRECT, Job};
use crate::tiny;

const NODES: usize = 65_000;
const HOPELESS: usize = 50_000;
/// Pods that come and go each second while the hopeless ones wait.
const CHURN: u32 = 100;

pub fn measure(report: &mut Report) -> Result<()> {
    let on_one_core = || {
        // Every thread that is started from here inherits it.
        let mut core = CpuSet::new();
        core.set(sched_getcpu());
        sched_setaffinity(None, &core)?;
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?
            .block_on(figures(report))
    };
    std::thread::scope(|scope| scope.spawn(on_one_core).join())
        .map_err(|_| anyhow!("it panicked"))?
}

async fn figures(report: &mut Report) -> Result<()> {
    let (nodes, hopeless) = (tiny::or(100, NODES), tiny::or(100, HOPELESS));
    eprintln!("In process: {nodes} pods onto {nodes} nodes");
    let full = decisions_per_second(nodes).await?;
    report
        .add("decisions_per_s_65k", "In process, 65,000 nodes: decisions a second", full)
        .at_least(1000.0);
    report
        .add("rss_mb_65k", "  peak memory, MB", peak_megabytes(std::process::id())?)
        .at_most(400.0);
    let quarter = decisions_per_second(nodes / 4).await?;
    report
        .add(
            "cost_of_4x_nodes",
            "  cost of a decision over that at a quarter of the size",
            quarter / full,
        )
        .at_most(4.0);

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

/// As many pods as nodes, all pending at the start. The time to take in each binding counts.
async fn decisions_per_second(nodes: usize) -> Result<f64> {
    let mut simulation = Simulation::start(nodes, (0..nodes).map(|at| pod(at, 0)))?;
    let started = Instant::now();
    for _ in 0..nodes {
        let Some(Action::Bind(plan)) = simulation.actions.recv().await else {
            bail!("a pod did not fit")
        };
        let Placement { pod, node, .. } = &plan.placements[0];
        let pending = &pod.pending.as_ref().context("the pod is not pending")?.json;
        let bound =
            pending.replacen(r#""spec":{"#, &format!(r#""spec":{{"nodeName":"{node}","#), 1);
        simulation.set_pod(&pod.key.name, Some(&bound))?;
    }
    Ok(nodes as f64 / started.elapsed().as_secs_f64())
}

pub struct Simulation {
    model: Arc<Model>,
    pub actions: mpsc::Receiver<Action>,
    _scheduler: JoinSet<()>,
}

impl Simulation {
    fn start(nodes: usize, pods: impl Iterator<Item = Value>) -> Result<Self> {
        let plugins = PluginDir::new()?;
        plugins.install("node-score")?;
        Self::with(&plugins, (0..nodes).map(node), pods)
    }

    pub fn with(
        plugins: &PluginDir,
        nodes: impl Iterator<Item = Value>,
        pods: impl Iterator<Item = Value>,
    ) -> Result<Self> {
        let model = Model::of_manifests(Vec::new())?;
        let plugins =
            Loader::new(Sandbox::new(None)?, Mode::Enforce).load_directory(plugins.path())?;
        let scheduling = {
            let invoker = Invoker::offline(plugins, model.clone(), &"quarterdeck".into(), None)?;
            Scheduling::new(invoker, model.clone())
        };
        let ((sender, actions), mut scheduler) = (mpsc::channel(16), JoinSet::new());
        scheduler.spawn(
            Scheduler::new(scheduling, Config::default(), None, mpsc::unbounded_channel().1)
                .run(sender),
        );
        let simulation = Self { model, actions, _scheduler: scheduler };
        for node in nodes {
            simulation.model.simulate(
                &Feed::Nodes,
                Key::new(None, objects::name(&node)),
                Some(&node.to_string()),
            )?;
        }
        for pod in pods {
            simulation.set_pod(objects::name(&pod), Some(&pod.to_string()))?;
        }
        Ok(simulation)
    }

    pub fn set_pod(&self, name: &str, json: Option<&str>) -> Result<()> {
        self.model.simulate(&Feed::Pods, Key::new(Some("default"), name), json)
    }
}

fn node(at: usize) -> Value {
    let (cpu, pool) = ([16, 32, 64][at % 3], ["red", "blue"][scatter(at) % 2]);
    let labels = json!({
        "pool": pool,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "node.kubernetes.io/instance-type": format!("standard-{cpu}"),
        "topology.kubernetes.io/zone": format!("zone-{}", at % 5),
    });
    let node = objects::node_with(
        &format!("node-{at}"),
        &json!({"cpu": cpu, "memory": format!("{}Gi", cpu * 4)}),
    );
    objects::merged(node, &json!({"metadata": {"labels": labels}}))
}

/// One of 640 shapes. Each selects half the nodes, and fits all of those unless it asks for extra.
fn pod(at: usize, extra_millicores: usize) -> Value {
    let (mut pod, shape) = (Job::Training.pod(&format!("pod-{at}"), DIRECT), scatter(at));
    let requests = json!({
        "cpu": format!("{}m", 50 * (1 + shape / 2 % 20) + extra_millicores),
        "memory": format!("{}Mi", 128 * (1 + shape / 40 % 16)),
    });
    pod["metadata"]["uid"] = format!("{at:036}").into();
    pod["spec"]["nodeSelector"] = json!({"pool": (["red", "blue"][shape % 2])});
    let container = &mut pod["spec"]["containers"][0];
    *container = objects::merged(
        container.take(),
        &json!({"ports": null, "resources": {"requests": requests}}),
    );
    pod
}

/// A fixed shuffle, so that no processor can predict what comes next.
fn scatter(at: usize) -> usize {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::new().hash_one(at) as usize
}
