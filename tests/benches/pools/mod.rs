//! A pool with the command driver, on the real control plane with the real kube-scheduler.

mod mixed;
mod month;
mod sizing;

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use clap::{ValueEnum, value_parser};
use quarterdeck_testbed::figures::{Report, percentile};
use quarterdeck_testbed::{Cloud, ControlPlane, Daemon, objects, try_eventually};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::parts::Only;

const PLUGIN: &str = "pool-autoscaler";
const FAULTS: [&str; 5] = [
    "fail-before-list",
    "fail-before-create",
    "fail-after-create",
    "fail-before-delete",
    "fail-after-delete",
];

#[derive(clap::Args)]
pub struct Options {
    /// Times that the pool grows and shrinks, once undisturbed and once under faults
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u32).range(1..))]
    cycles: u32,
    /// Minutes of the mixed workload, each of which takes a second
    #[arg(long, default_value_t = 120, value_parser = value_parser!(u32).range(5..))]
    minutes: u32,
    #[command(flatten)]
    only: Only<Part>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Month,
    Mixed,
    Cycles,
    Sizing,
}

struct Rig {
    cluster: ControlPlane,
    cloud: Cloud,
    daemon: Daemon,
}

pub async fn run(options: &Options) -> Result<Report> {
    let (mut report, mut rng) = (Report::new("A node pool"), ChaCha8Rng::seed_from_u64(1));
    if options.only.wants(Part::Month) {
        month::measure(&mut rng, &mut report)?;
    }
    if options.only.wants(Part::Mixed) {
        mixed::measure(options.minutes, &mut report).await?;
    }
    if options.only.wants(Part::Cycles) || options.only.wants(Part::Sizing) {
        let mut rig = start().await?;
        if options.only.wants(Part::Cycles) {
            measure_cycles(options, &mut rig, &mut rng, &mut report).await?;
        }
        if options.only.wants(Part::Sizing) {
            sizing::measure(rig, &mut report).await?;
        }
    }
    Ok(report)
}

async fn start() -> Result<Rig> {
    let mut cluster = ControlPlane::start().await?;
    cluster.start_scheduler("default-scheduler", &json!({})).await?;
    cluster.start_kubelets().await?;
    let cloud = Cloud::start(&cluster.admin, &json!({"cpu": 16, "memory": "64Gi"}))?;
    let config =
        json!({"pools": [cloud.pool("measured", &json!({"drainWait": "100ms", "maximum": 1000}))]})
            .to_string();
    let settings = "settings: {batchSize: 2, idleTime: 100ms, maxWait: 3s}";
    let daemon = Daemon::on(&cluster).config(&config).plugin_with(PLUGIN, settings).start().await?;
    Ok(Rig { cluster, cloud, daemon })
}

async fn measure_cycles(
    options: &Options,
    rig: &mut Rig,
    rng: &mut impl Rng,
    report: &mut Report,
) -> Result<()> {
    eprintln!("Timing {} reactions", options.cycles);
    let mut times = Vec::new();
    for cycle in 0..options.cycles {
        times.push(rig.reaction(cycle).await?);
    }
    report.add(
        "reaction_p50_ms",
        "From creating a batch's last pod to the driver: p50, ms",
        percentile(&times, 50.0),
    );
    report.add("reaction_p99_ms", "  p99, ms", percentile(&times, 99.0)).at_most(1000.0);

    eprintln!("{} cycles under faults", options.cycles);
    let (kills, faults) = rig.chaos(options.cycles, rng).await?;
    report.add("kills", "Under faults: kills of the daemon", kills.into());
    report.add("driver_faults", "  spells of a failing driver", faults.into());
    let _ = rig.until_empty().await;
    let leaked =
        rig.cloud.machines().len().max(rig.cluster.admin.list("v1", "Node", "").await?.len());
    let count = |text: &str| rig.cloud.mishaps().iter().filter(|it| it.contains(text)).count();
    report
        .add("leaked_nodes", "  machines leaked or made twice", (leaked + count("twice")) as f64)
        .at_most(0.0);
    report.add("jobs_killed", "  jobs killed", count("killed") as f64).at_most(0.0);
    Ok(())
}

fn job(name: &str, cpu: u32) -> Value {
    objects::pod_asking(name, "default-scheduler", &json!({"cpu": cpu}))
}

impl Rig {
    async fn until_empty(&self) -> Result<()> {
        let is_empty = async || {
            anyhow::Ok(
                self.cloud.machines().is_empty()
                    && self.cluster.admin.list("v1", "Node", "").await?.is_empty(),
            )
        };
        try_eventually("the pool is empty", is_empty).await
    }

    /// It starts before the pod is even created, so kube-scheduler's time to refuse it is included.
    async fn reaction(&self, cycle: u32) -> Result<f64> {
        let (admin, jobs) =
            (&self.cluster.admin, ["a", "b"].map(|it| job(&format!("{it}-{cycle}"), 8)));
        admin.create(&jobs[0]).await?;
        let is_refused = async || {
            anyhow::Ok(objects::condition(&admin.get(&jobs[0]).await?, "PodScheduled").is_object())
        };
        try_eventually("the first waits", is_refused).await?;
        let (calls, started) =
            (self.cloud.calls("list").len(), SystemTime::UNIX_EPOCH.elapsed()?.as_nanos());
        admin.create(&jobs[1]).await?;
        let (began, _) = try_eventually("the driver starts", async || {
            self.cloud.calls("list").get(calls).cloned()
        })
        .await?;
        try_eventually("a machine is made", async || !self.cloud.machines().is_empty()).await?;
        for job in &jobs {
            admin.delete(job).await?;
        }
        self.until_empty().await?;
        Ok(began.saturating_sub(started) as f64 / 1e6)
    }

    /// Each batch arrives about when the last one's node is on its way out.
    async fn chaos(&mut self, cycles: u32, rng: &mut impl Rng) -> Result<(u32, u32)> {
        let (admin, mut kills, mut faults, mut fault) =
            (self.cluster.admin.clone(), 0, 0, None::<&str>);
        for cycle in 0..cycles {
            let mut jobs = Vec::from(["x", "y"].map(|it| job(&format!("{it}-{cycle}"), 8)));
            admin.create_all(jobs.clone()).await?;
            let (deadline, mut rest) =
                (Instant::now() + Duration::from_secs(300), rng.random_range(0..12));
            while !jobs.is_empty() || rest > 0 {
                anyhow::ensure!(Instant::now() < deadline, "cycle {cycle} is stuck");
                tokio::time::sleep(Duration::from_millis(rng.random_range(20..180))).await;
                match (jobs.last(), rng.random_bool(0.5)) {
                    (None, _) => rest -= 1,
                    (Some(job), true) if objects::is_ready(&admin.get(job).await?) => {
                        admin
                            .patch_subresource(
                                job,
                                "status",
                                &json!({"status": {"phase": "Succeeded"}}),
                            )
                            .await?;
                        admin.delete(&jobs.pop().context("no job")?).await?;
                    }
                    _ => {}
                }
                if rng.random_bool(0.05) {
                    self.daemon.kill();
                    self.daemon.restart().await?;
                    kills += 1;
                }
                if let Some(flag) = fault.take_if(|_| rng.random_bool(0.3)) {
                    self.cloud.set(flag, false)?;
                } else if fault.is_none() && rng.random_bool(0.2) {
                    self.cloud.set(fault.insert(FAULTS.choose(rng).context("no faults")?), true)?;
                    faults += 1;
                }
            }
        }
        fault.map_or(Ok(()), |flag| self.cloud.set(flag, false)).map(|()| (kills, faults))
    }
}
