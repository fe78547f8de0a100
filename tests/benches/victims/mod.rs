//! Scale-downs by the real controllers, of pods that are real HTTP servers.

mod latency;
mod live;
mod traffic;

use anyhow::{Result, ensure};
use clap::value_parser;
use quarterdeck_testbed::figures::Report;
use quarterdeck_testbed::{ControlPlane, Daemon, Workload, objects, try_eventually};
use rand::seq::index::sample;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use tokio::task::JoinSet;

const PODS: usize = 30;
/// The pods that each scale-down removes.
const STEP: usize = 10;
/// Clients that change pods as fast as they can, for the run under load.
const WRITERS: usize = 16;

#[derive(clap::Args)]
pub struct Options {
    /// Scale-downs of ten pods in each main run. The runs under load and with traffic have half
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u32).range(2..))]
    rounds: u32,
    /// Pods in the ReplicaSet whose scale-down is timed
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(20..))]
    large: u32,
    /// Only the run with real requests
    #[arg(long)]
    only_live: bool,
}

pub async fn run(options: &Options) -> Result<Report> {
    let mut report = Report::new(format!("Scaling from {PODS} pods to {}", PODS - STEP));
    if !options.only_live {
        with_given_loads(options, &mut report).await?;
    }
    live::measure(options.rounds as usize / 2, &mut report).await?;
    Ok(report)
}

/// 10 to 15 of the pods are idle.
async fn with_given_loads(options: &Options, report: &mut Report) -> Result<()> {
    let (rounds, mut rng) = (options.rounds as usize, ChaCha8Rng::seed_from_u64(1));
    let mut cluster = ControlPlane::start().await?;
    cluster.admin.create_all((0..30).map(|at| objects::node(&format!("node-{at}")))).await?;
    cluster.start_controllers(&["deployment", "replicaset"]).await?;
    cluster.start_kubelets().await?;
    let daemon = Daemon::on(&cluster).plugin("deletion-cost").create_webhooks().start().await?;
    let mut off = Workload::create(&cluster, "off", PODS, &json!({})).await?;
    let mut on = Workload::create(&cluster, "on", PODS, &opted_in()).await?;
    report.add("deletions", "Deletions with the feature off, and on", (rounds * STEP) as f64);

    let killed = busy_killed(&cluster, &mut off, rounds, &mut rng).await?;
    report.add("busy_killed_baseline", "Busy pods killed, feature off", killed as f64);
    let before = pod_patches(&cluster).await?;
    let killed = busy_killed(&cluster, &mut on, rounds, &mut rng).await?;
    report.add("busy_killed", "Busy pods killed, feature on", killed as f64).at_most(1.0);
    try_eventually("every mark is undone", async || {
        anyhow::Ok(on.list().await?.iter().all(|pod| pod["metadata"]["annotations"].is_null()))
    })
    .await?;
    let victims = (rounds * STEP) as f64;
    let writes = (pod_patches(&cluster).await? - before) / victims;
    report.add("writes_per_victim", "Writes to pods for each victim", writes).at_most(1.1);
    let events = cluster.admin.list("v1", "Event", "").await?;
    let events = events.iter().filter(|event| event["action"] == "ScaleDown").count();
    report.add(
        "events_per_scale_down",
        "Events for each scale-down",
        events as f64 / rounds as f64,
    );

    let (half, mut load) = (rounds / 2, JoinSet::new());
    for pod in &off.pods[..WRITERS] {
        let (admin, pod) = (cluster.admin.clone(), objects::reference("v1", "Pod", "default", pod));
        load.spawn(async move {
            for count in 0u64.. {
                let _ = admin
                    .patch(
                        &pod,
                        &json!({"metadata": {"annotations": {"count": count.to_string()}}}),
                    )
                    .await;
            }
        });
    }
    let killed = busy_killed(&cluster, &mut on, half, &mut rng).await?;
    load.shutdown().await;
    let percent = |killed: usize| 100.0 * killed as f64 / (half * STEP) as f64;
    report.add(
        "missed_percent_under_load",
        "Percent killed busy, with the control plane flat out",
        percent(killed),
    );

    for (workload, key, how) in [(&mut off, "_baseline", "off"), (&mut on, "", "on")] {
        let killed = traffic::busy_killed(&cluster, workload, half, &mut rng).await?;
        let title = format!("Percent killed busy, with a request a pod a second, feature {how}");
        report.add(&format!("missed_percent_with_traffic{key}"), &title, percent(killed));
    }
    latency::measure(&cluster, options, &mut rng, report).await?;
    ensure!(daemon.metric("quarterdeck_failures_total", &[]).await? == 0.0, "the plugin failed");
    Ok(())
}

fn opted_in() -> Value {
    json!({"metadata": {"annotations": {"quarterdeck.dev/load": "http:PORT/load"}}})
}

async fn busy_killed(
    cluster: &ControlPlane,
    workload: &mut Workload,
    rounds: usize,
    rng: &mut impl Rng,
) -> Result<usize> {
    let mut killed = 0;
    for round in 0..rounds {
        let count = rng.random_range(STEP..=STEP + 5);
        let idle = workload.leave_idle(&sample(rng, PODS, count).into_vec());
        if round % 2 == 0 {
            workload.scale(PODS - STEP).await?;
        } else {
            let smaller = json!({"spec": {"replicas": PODS - STEP}});
            cluster.admin.patch_subresource(&workload.deployment, "scale", &smaller).await?;
        }
        killed += workload.settle(PODS - STEP).await?.difference(&idle).count();
        workload.scale(PODS).await?;
        workload.settle(PODS).await?;
        if (round + 1) % 25 == 0 {
            eprintln!(
                "{}: {killed} of {} killed busy",
                objects::name(&workload.deployment),
                (round + 1) * STEP
            );
        }
    }
    Ok(killed)
}

/// As the API server counts them, refused ones too. Only the daemon patches pods themselves.
async fn pod_patches(cluster: &ControlPlane) -> Result<f64> {
    let metrics = cluster.admin.kubectl(&["get", "--raw", "/metrics"]).await?;
    let parts =
        ["apiserver_request_total{", r#",resource="pods""#, r#"subresource="""#, r#"verb="PATCH""#];
    let lines = metrics.lines().filter(|line| parts.iter().all(|part| line.contains(part)));
    Ok(lines.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum())
}
