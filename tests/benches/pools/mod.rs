//! A pool with the command driver, on the real control plane with the real kube-scheduler.

mod mixed;
mod month;

use std::ops::Range;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use clap::value_parser;
use quarterdeck_testbed::figures::{Report, percentile};
use quarterdeck_testbed::{Cloud, ControlPlane, Daemon, objects, try_eventually};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

const PLUGIN: &str = "pool-autoscaler";
const FAULTS: [&str; 5] = [
    "fail-before-list",
    "fail-before-create",
    "fail-after-create",
    "fail-before-delete",
    "fail-after-delete",
];
const BACKLOG: usize = 10_000;

#[derive(clap::Args)]
pub struct Options {
    /// Times that the pool grows and shrinks, once undisturbed and once under faults
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u32).range(1..))]
    cycles: u32,
    /// Minutes of the mixed workload, each of which takes a second
    #[arg(long, default_value_t = 120, value_parser = value_parser!(u32).range(5..))]
    minutes: u32,
}

struct Rig {
    cluster: ControlPlane,
    cloud: Cloud,
    daemon: Daemon,
}

pub async fn run(options: &Options) -> Result<Report> {
    let (mut report, mut rng) = (Report::new("A node pool"), ChaCha8Rng::seed_from_u64(1));
    month::measure(&mut rng, &mut report)?;
    mixed::measure(options.minutes, &mut report).await?;

    let mut cluster = ControlPlane::start().await?;
    cluster.start_scheduler("default-scheduler", &json!({})).await?;
    cluster.start_kubelets().await?;
    let cloud = Cloud::start(&cluster.admin, &json!({"cpu": 16, "memory": "64Gi"}))?;
    let config =
        json!({"pools": [cloud.pool("measured", &json!({"drainWait": "100ms", "maximum": 1000}))]})
            .to_string();
    let settings = "settings: {batchSize: 2, idleTime: 100ms, maxWait: 3s}";
    let daemon = Daemon::on(&cluster).config(&config).plugin_with(PLUGIN, settings).start().await?;
    let mut rig = Rig { cluster, cloud, daemon };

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
    let (kills, faults) = rig.chaos(options.cycles, &mut rng).await?;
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

    let (took, with_plugin) = rig.sizing_times().await?;
    report.add("sizing_10k_ms", "Sizing for 10,000 pending pods: mean, ms", took).at_most(100.0);
    report.add("sizing_10k_scored_ms", "  with node-score asked about each pod", with_plugin);
    Ok(report)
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

    /// Without a scheduling plugin, and with one. In monitor mode, so that nothing is made.
    async fn sizing_times(&mut self) -> Result<(f64, f64)> {
        let backlog = crate::tiny::or(20, BACKLOG);
        eprintln!("Creating {backlog} pending pods");
        self.cluster.stop_scheduler("default-scheduler");
        self.daemon.plugins.configure(PLUGIN, "mode: monitor")?;
        self.daemon.kill();
        self.cluster.admin.create_all((0..backlog).map(pending)).await?;
        self.daemon.restart().await?;
        let took = self.sizing_time(backlog..backlog + 10).await?;
        self.daemon.plugins.install("node-score")?;
        self.daemon.wait_for_plugin("node-score", "serving").await?;
        Ok((took, self.sizing_time(backlog + 10..backlog + 13).await?))
    }

    /// Each new pod makes the pool place all the pods again.
    async fn sizing_time(&self, more: Range<usize>) -> Result<f64> {
        let metric =
            async |name: &str| self.daemon.metric(&format!("quarterdeck_{name}"), &[]).await;
        let until_seen = async |count: usize| {
            let is_seen = async || anyhow::Ok(metric("pool_pending_pods").await? == count as f64);
            try_eventually("the pool sees every pod", is_seen).await
        };
        let totals = async || {
            anyhow::Ok((
                metric("pool_sizing_seconds_sum").await?,
                metric("pool_sizing_seconds_count").await?,
            ))
        };
        until_seen(more.start).await?;
        let before = totals().await?;
        for at in more {
            self.cluster.admin.create(&pending(at)).await?;
            until_seen(at + 1).await?;
        }
        anyhow::ensure!(metric("failures_total").await? == 0.0, "a plugin failed");
        let after = totals().await?;
        Ok(1e3 * (after.0 - before.0) / (after.1 - before.1))
    }
}

/// One of 1,500 sizes.
fn pending(at: usize) -> Value {
    let requests = json!({"cpu": format!("{}m", 100 + at * 37 % 1500), "memory": format!("{}Mi", 256 << (at % 5))});
    let labels =
        json!({"metadata": {"labels": {"job-name": format!("job-{}", at / 10), "team": "bench"}}});
    objects::merged(objects::pod_asking(&format!("pod-{at}"), "quarterdeck", &requests), &labels)
}
