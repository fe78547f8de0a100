//! Scale-downs under real requests, which clients route by the real EndpointSlices.

mod clients;
mod servers;

use std::collections::HashSet;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::runtime::{WatchStreamExt, watcher};
use quarterdeck_testbed::figures::{Report, percentile};
use quarterdeck_testbed::objects::{self, merged};
use quarterdeck_testbed::{ControlPlane, Daemon, Network, try_eventually};
use quarterdeck_tools::programs;
use serde_json::json;

use self::clients::Clients;
use self::servers::Servers;
use super::{PODS, STEP};

const SERVING: &str = "quarterdeck.dev/serving";

/// Each has a Deployment of its own, and all run at once.
#[derive(Clone, Copy)]
struct Case {
    /// The end of its figures' keys.
    key: &'static str,
    title: &'static str,
    drains: bool,
    keeps_alive: bool,
}

const CASES: [Case; 4] = [
    Case { key: "live_baseline", title: "Kubernetes alone", drains: false, keeps_alive: false },
    Case { key: "live", title: "With pod-drain", drains: true, keeps_alive: false },
    Case {
        key: "keep_alive_baseline",
        title: "Keep-alive clients, Kubernetes alone",
        drains: false,
        keeps_alive: true,
    },
    Case {
        key: "keep_alive",
        title: "Keep-alive clients, with pod-drain",
        drains: true,
        keeps_alive: true,
    },
];

#[derive(Default)]
struct Figures {
    busy_killed: usize,
    requests: clients::Counts,
    /// From the request to the last deletion.
    seconds: Vec<f64>,
}

pub async fn measure(rounds: usize, report: &mut Report) -> Result<()> {
    programs::kubernetes("kube-apiserver")?;
    programs::helm()?;
    eprintln!("{rounds} scale-downs under real requests");
    // A network namespace holds for one thread.
    let thread = move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(run(rounds))
    };
    let all = tokio::task::spawn_blocking(move || std::thread::spawn(thread).join())
        .await?
        .map_err(|_| anyhow!("the run panicked"))??;
    for (Case { key, title, .. }, figures) in CASES.iter().zip(&all) {
        let percent = 100.0 * figures.busy_killed as f64 / (rounds * STEP) as f64;
        let is_judged = *key == "live";
        let killed = report.add(
            &format!("busy_killed_{key}_pct"),
            &format!("{title}: percent killed busy"),
            percent,
        );
        is_judged.then(|| killed.at_most(0.5));
        report.add(&format!("requests_{key}"), "  requests", figures.requests.sent as f64);
        let failed = report.add(
            &format!("failed_requests_{key}"),
            "  failed requests",
            figures.requests.failed as f64,
        );
        is_judged.then(|| failed.at_most(0.0));
        let fewest = report.add(
            &format!("fewest_serving_{key}"),
            "  fewest endpoints",
            figures.requests.fewest_endpoints as f64,
        );
        is_judged.then(|| fewest.at_least((PODS - STEP) as f64));
        report.add(
            &format!("scale_down_{key}_s"),
            "  until the last deletion: median, s",
            percentile(&figures.seconds, 50.0),
        );
    }
    Ok(())
}

async fn run(rounds: usize) -> Result<Vec<Figures>> {
    let network = Network::enter().await?;
    let mut cluster = ControlPlane::start().await?;
    cluster.admin.create_all((0..30).map(|at| objects::node(&format!("node-{at}")))).await?;
    cluster.start_controllers(&["deployment", "replicaset", "endpointslice"]).await?;
    cluster.start_kubelets_in(&network).await?;
    let _daemon = Daemon::on(&cluster)
        .plugin("deletion-cost")
        .plugin("pod-drain")
        .create_webhooks()
        .start()
        .await?;
    let servers = Servers::start().await?;
    futures::future::try_join_all(CASES.map(|case| run_case(&cluster, &servers, case, rounds)))
        .await
}

async fn run_case(
    cluster: &ControlPlane,
    servers: &Servers,
    case: Case,
    rounds: usize,
) -> Result<Figures> {
    let (admin, name) = (&cluster.admin, case.key.replace('_', "-"));
    let load = case.drains.then(|| format!("http:{}/load", servers.port));
    let template = json!({"metadata": {"labels": {SERVING: "true"}}, "spec": {"schedulerName": "quarterdeck"}});
    let patch = json!({"metadata": {"annotations": {"quarterdeck.dev/load": load}}, "spec": {"template": template}});
    let deployment = merged(objects::deployment(&name, PODS), &patch);
    let spec = json!({"clusterIP": "None", "selector": {"app": name, SERVING: "true"}, "ports": [{"port": servers.port}]});
    admin
        .create_all([
            deployment.clone(),
            merged(objects::reference("v1", "Service", "default", &name), &json!({"spec": spec})),
        ])
        .await?;
    let clients = Clients::start(admin.clone(), &name, servers.port, case.keeps_alive).await?;

    let pods = Api::<Pod>::namespaced(admin.client(), "default");
    let mut changes = pin!(
        watcher(pods, watcher::Config::default().labels(&format!("app={name}"))).touched_objects()
    );
    let (mut figures, mut gone) = (Figures::default(), HashSet::new());
    for round in 1..=rounds {
        try_eventually("all pods are in the Service", async || clients.endpoints() == PODS).await?;
        // The new pods get their share of the long requests.
        tokio::time::sleep(clients::LONG).await;
        let (started, smaller) = (Instant::now(), json!({"spec": {"replicas": PODS - STEP}}));
        let kill = async {
            while gone.len() < round * STEP {
                let pod = changes.try_next().await?.context("the watch ended")?;
                let address =
                    pod.metadata.deletion_timestamp.and(pod.status).and_then(|it| it.pod_ip);
                if let Some(address) = address.filter(|it| gone.insert(it.clone())) {
                    figures.busy_killed += usize::from(servers.kill(address.parse()?) > 0);
                }
            }
            anyhow::Ok(())
        };
        let kill = async {
            tokio::time::timeout(Duration::from_secs(120), kill)
                .await
                .context("the scale-down is stuck")?
        };
        tokio::try_join!(kill, async { Ok(admin.patch(&deployment, &smaller).await?) })?;
        figures.seconds.push(started.elapsed().as_secs_f64());
        try_eventually("the Service has shrunk", async || clients.endpoints() <= PODS - STEP)
            .await?;
        admin.patch(&deployment, &json!({"spec": {"replicas": PODS}})).await?;
    }
    Ok(Figures { requests: clients.stop().await, ..figures })
}
