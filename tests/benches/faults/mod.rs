//! Every feature at once, on two replicas, while things break. All is judged from outside.

mod overload;
mod sabotage;
mod traffic;

use std::cell::RefCell;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::value_parser;
use quarterdeck_testbed::figures::{Report, percentile, resident_megabytes};
use quarterdeck_testbed::{
    Cloud, ControlPlane, Pair, Process, Scratch, Service, Workload, extender, objects,
};
use quarterdeck_tools::workspace;
use serde_json::json;
use tokio::time::sleep;

use self::sabotage::Saboteur;
use self::traffic::{NODES, Traffic};

#[derive(clap::Args)]
pub struct Options {
    /// How long things go on breaking; 0 measures only the overload
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u64).range(0..=600))]
    minutes: u64,
}

pub async fn run(options: &Options) -> Result<Report> {
    let mut report = Report::new(format!(
        "All features on two replicas, under faults for {} minutes",
        options.minutes
    ));
    if options.minutes > 0 {
        endure(Duration::from_secs(options.minutes * 60), &mut report).await?;
        eprintln!("{report}\nNow the overload");
    }
    overload::run(&mut report).await?;
    Ok(report)
}

async fn endure(duration: Duration, report: &mut Report) -> Result<()> {
    let (mut cluster, files) = (ControlPlane::start().await?, Scratch::new()?);
    let admin = cluster.admin.clone();
    admin
        .kubectl(&[
            "apply",
            "-f",
            &workspace::root().join("deploy/policy-report.yaml").to_string_lossy(),
        ])
        .await?;
    admin.create_all((0..NODES).map(|at| objects::node(&format!("node-{at}")))).await?;
    cluster.start_controllers(&["deployment", "replicaset", "garbagecollector"]).await?;
    cluster.start_kubelets().await?;
    let cloud = Cloud::start(&admin, &json!({"cpu": 16, "memory": "64Gi"}))?;
    let (_holder, cache) = small_disk(&files).await?;
    let pair = start_pair(&cluster, &cloud, &files, &cache).await?;
    let mut scheduler = extender::of_daemon(&pair.daemons[0]).await?;
    scheduler["extenders"][0]["urlPrefix"] =
        format!("https://{}/extender", pair.service.address).into();
    cluster.start_scheduler("default-scheduler", &scheduler).await?;
    let load = json!({"metadata": {"annotations": {"quarterdeck.dev/load": "http:PORT/load"}}});
    let workload = Workload::create(&cluster, "web", 10, &load).await?;

    let traffic = Traffic::new(admin, &pair).await?;
    // The second replica is only ever paused, so it is the one whose memory has time to grow.
    let (survivor, memory) = (pair.daemons[1].id(), RefCell::new(Vec::new()));
    let mut saboteur = Saboteur::new(cluster, pair, cache)?;
    let started = Instant::now();
    let sample_memory = async {
        loop {
            memory.borrow_mut().push(resident_megabytes(survivor).unwrap_or(f64::NAN));
            sleep(Duration::from_secs(1)).await;
        }
    };
    tokio::select! {
        ended = saboteur.run(started + duration) => ended?,
        _ = async { tokio::join!(traffic.run(workload), sample_memory) } => {}
    }
    let (leaked, marks) = traffic.leftovers(&cloud).await?;

    for mishap in cloud.mishaps() {
        eprintln!("A mishap in the pool: {mishap}");
    }
    let (memory, counts) = (memory.take(), traffic.counts.take());
    // The first third is the warm-up.
    let sixth =
        |at: usize| percentile(&memory[memory.len() * at / 6..memory.len() * (at + 1) / 6], 50.0);
    ensure!(counts.jobs > 0 && counts.scale_downs > 0, "a feature never got to work");
    report.add("faults", "Faults", saboteur.faults as f64);
    report.add("admissions", "Admissions checked", counts.admissions as f64);
    report.add("wrong_admissions", "Wrong ones", counts.wrong as f64).at_most(0.0);
    report.add(
        "failed_closed",
        "Good pods that failed closed, or met no API server",
        counts.failed as f64,
    );
    report.add("pods_bound", "Pods bound and deleted on full nodes", counts.bound as f64);
    report
        .add("overcommitted_nodes", "Overcommitted nodes", counts.overcommitted.len() as f64)
        .at_most(0.0);
    report.add("pool_jobs", "Jobs on pool nodes", counts.jobs as f64);
    report
        .add("pool_mishaps", "Jobs killed, and machines made twice", cloud.mishaps().len() as f64)
        .at_most(0.0);
    report.add("leaked_nodes", "Leaked nodes", leaked as f64).at_most(0.0);
    report.add("scale_downs", "Scale-downs", counts.scale_downs as f64);
    report.add("stale_marks", "Stale marks", marks as f64).at_most(0.0);
    report.add("daemon_crashes", "Crashes", saboteur.crashes() as f64).at_most(0.0);
    report.add("failovers", "Failovers", saboteur.failovers.len() as f64);
    report
        .add("failover_s", "The longest, s", percentile(&saboteur.failovers, 100.0))
        .at_most(20.0);
    report.add("rss_mb", "Resident memory after the warm-up, MB", sixth(2));
    report
        .add("rss_growth_pct", "Its growth by the end, %", (sixth(5) / sixth(2) - 1.0) * 100.0)
        .at_most(10.0);
    Ok(())
}

async fn start_pair(
    cluster: &ControlPlane,
    cloud: &Cloud,
    files: &Scratch,
    cache: &std::path::Path,
) -> Result<Pair> {
    let taints = json!([{"key": "jobs", "effect": "NoSchedule"}]);
    // Or a pod of the Deployment could get there before the taint, and would rightly keep the node.
    cloud.register_with_taints(&taints)?;
    let pool = cloud.pool("faults", &json!({"template": {"taints": taints}}));
    let mut service = Service::new().await?;
    let mut start = async |name: &str| {
        let config = json!({
            "pools": [pool],
            "capacity": {"publish": [{"namespace": "default"}]},
            "audit": {"enabled": true},
            "decisionLog": {"path": files.path().join(name), "maxSize": "4Mi"},
        });
        let builder = Pair::replica(cluster, &service, &config).cache_dir(&cache.join(name));
        let builder = builder.plugin_with("pod-defaults", "settings: {labels: {checked: 'yes'}}");
        let builder = builder.plugin_with("pool-autoscaler", "settings: {idleTime: 1s}");
        let others =
            ["pod-security", "node-score", "capacity-filter", "numa-policy", "deletion-cost"];
        let daemon = others.into_iter().fold(builder, |it, name| it.plugin(name)).start().await?;
        service.add(&daemon);
        daemon.until_registered("pod-security").await?;
        anyhow::Ok(daemon)
    };
    let daemons = [start("first").await?, start("second").await?];
    Ok(Pair { daemons, service })
}

/// A file system that can be filled without harm or root. It lasts as long as the process.
async fn small_disk(files: &Scratch) -> Result<(Process, std::path::PathBuf)> {
    let folder = files.path().join("disk");
    std::fs::create_dir(&folder)?;
    let script = r#"mount -t tmpfs -o size=64m tmpfs "$0" && echo mounted && exec sleep infinity"#;
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(&folder);
    let mut holder = Process::spawn("disk", &mut command)?;
    holder.wait_for_log("mounted").await?;
    let inside = format!("/proc/{}/root{}", holder.id(), folder.display());
    Ok((holder, inside.into()))
}
