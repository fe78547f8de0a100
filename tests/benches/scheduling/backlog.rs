//! How fast each scheduler drains pods that are already there, so that no controller is measured.

use std::io::ErrorKind;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use axum::routing::post;
use axum::{Json, Router};
use futures::{AsyncReadExt, StreamExt, TryStreamExt, stream};
use http::{Method, Request, header};
use quarterdeck_testbed::figures::{Report, median};
use quarterdeck_testbed::{ControlPlane, Daemon, User, extender, objects};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::Options;
use super::jobs::{self, DIRECT, Job, KUBE};

const PODS: &str = "/api/v1/namespaces/default/pods";

/// As the daemon has.
const BARE_CONNECTIONS: usize = 64;

#[derive(Clone, Copy, PartialEq)]
enum Contender {
    Bare,
    Direct { events: bool },
    Kube { events: bool },
    Extender,
    NoopExtender,
}

/// With its key in the report, and its title.
type Entry = (Contender, &'static str, &'static str);

pub(super) async fn measure_direct(options: &Options, report: &mut Report) -> Result<()> {
    let entries = [
        (Contender::Bare, "bare_binds", "A client that only posts bindings"),
        (Contender::Direct { events: false }, "direct", "Quarterdeck"),
        (Contender::Kube { events: false }, "kube_scheduler", "kube-scheduler"),
        (Contender::Direct { events: true }, "direct_with_events", "Quarterdeck, with Events"),
        (
            Contender::Kube { events: true },
            "kube_scheduler_with_events",
            "kube-scheduler, with Events",
        ),
    ];
    let rounds = race(options, &entries, report).await?;
    let ratio = |over: usize, under: usize| median(&rounds, |it| it[over] / it[under]);
    report
        .add("direct_over_kube_scheduler", "Quarterdeck over kube-scheduler", ratio(1, 2))
        .at_least(2.5);
    report.add("direct_over_kube_scheduler_with_events", "  the same, with Events", ratio(3, 4));
    report.add("direct_over_bare_binds", "Quarterdeck over bare binds", ratio(1, 0)).at_least(0.6);
    report.add("direct_over_bare_binds_with_events", "  the same, with Events", ratio(3, 0));
    Ok(())
}

pub(super) async fn measure_extender(options: &Options, report: &mut Report) -> Result<()> {
    let entries = [
        (Contender::Extender, "extender", "kube-scheduler with Quarterdeck's extender"),
        (Contender::NoopExtender, "noop_extender", "kube-scheduler with a no-op extender"),
    ];
    let ratio = median(&race(options, &entries, report).await?, |it| it[0] / it[1]);
    report.add("extender_over_noop_extender", "The extender over a no-op one", ratio).at_least(0.9);
    Ok(())
}

/// The rate of each contender in each round.
async fn race(options: &Options, entries: &[Entry], report: &mut Report) -> Result<Vec<Vec<f64>>> {
    let (mut cluster, pods) =
        (jobs::cluster(options.nodes as usize).await?, options.backlog.min(options.nodes));
    // Everything but `events.k8s.io`, since kube-scheduler has no switch for its Events.
    let groups =
        ["", "apps", "policy", "storage.k8s.io", "resource.k8s.io", "admissionregistration.k8s.io"];
    cluster.grant(&json!([{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}])).await?;
    let mut rounds = Vec::new();
    for round in 1..=options.rounds {
        let mut rates = Vec::new();
        for &(contender, _, title) in entries {
            let rate = drain(&mut cluster, contender, pods as usize).await.context(title)?;
            eprintln!("Round {round}: {title}: {rate:.0} pods a second");
            rates.push(rate);
        }
        rounds.push(rates);
    }
    for (at, (_, key, title)) in entries.iter().enumerate() {
        report.add(
            &format!("{key}_per_s"),
            &format!("{title}: pods a second"),
            median(&rounds, |it| it[at]),
        );
    }
    Ok(rounds)
}

/// Pods a second, from the first binding to the last.
async fn drain(cluster: &mut ControlPlane, contender: Contender, pods: usize) -> Result<f64> {
    let scheduler = if matches!(contender, Contender::Direct { .. }) { DIRECT } else { KUBE };
    cluster
        .admin
        .create_all((0..pods).map(|at| Job::Training.pod(&format!("pod-{at}"), scheduler)))
        .await?;
    let mut timing = JoinSet::new();
    timing.spawn(time_bindings(cluster.admin.clone(), "default", pods));

    let has_events =
        matches!(contender, Contender::Direct { events: true } | Contender::Kube { events: true });
    let user = if has_events { cluster.admin.clone() } else { cluster.unprivileged.clone() };
    let daemon = Daemon::on(cluster).kubeconfig(user.kubeconfig()).plugin("node-score");
    let (mut running, mut server, mut config) = (None, None, None);
    match contender {
        Contender::Bare => {
            let bind = |at| bind(user.clone(), format!("pod-{at}"), format!("node-{at}"));
            stream::iter(0..pods)
                .map(bind)
                .buffer_unordered(BARE_CONNECTIONS)
                .try_collect::<()>()
                .await?;
        }
        Contender::Direct { events } => {
            running =
                Some(daemon.config(&format!("scheduler: {{events: {events}}}")).start().await?);
        }
        Contender::Kube { .. } => config = Some(json!({})),
        Contender::Extender => {
            config = Some(extender::of_daemon(running.insert(daemon.start().await?)).await?)
        }
        Contender::NoopExtender => {
            let served = extender::serve(extender::VERBS, noop_extender(user.clone())).await?;
            (config, server) = (Some(served.0), Some(served.1));
        }
    }
    if let Some(mut config) = config {
        config["clientConnection"] = json!({"kubeconfig": user.kubeconfig()});
        cluster.start_scheduler(KUBE, &config).await?;
    }
    let timed = tokio::time::timeout(Duration::from_secs(600), timing.join_next()).await;
    let took = timed.context("the backlog did not drain")?.context("no timing")???;
    cluster.stop_scheduler(KUBE);
    drop((running, server));

    let deleted = cluster
        .admin
        .request(Method::DELETE, &format!("{PODS}?gracePeriodSeconds=0"), &Value::Null)
        .await?;
    let nodes = deleted["items"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|it| it["spec"]["nodeName"].as_str());
    ensure!(nodes.collect::<std::collections::HashSet<_>>().len() == pods, "pods share nodes");
    Ok((pods - 1) as f64 / took.as_secs_f64())
}

/// It watches in protobuf and only counts the frames, which costs the API server least.
pub async fn time_bindings(user: User, namespace: &str, pods: usize) -> Result<Duration> {
    let (client, mut first) = (user.client(), None);
    'watch: loop {
        let request = Request::get(format!(
            "/api/v1/namespaces/{namespace}/pods?watch=true&fieldSelector=spec.nodeName%21%3D"
        ))
        .header(header::ACCEPT, "application/vnd.kubernetes.protobuf")
        .body(Vec::new())?;
        let mut frames = pin!(client.request_stream(request).await?);
        for seen in 0..pods {
            let mut length = [0; 4];
            match frames.read_exact(&mut length).await {
                // The API server may end a watch at any time. The next begins with every bound pod.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                    eprintln!("The watch ended after {seen} bindings, so this rate may be too low");
                    continue 'watch;
                }
                read => read.context("reading the watch")?,
            }
            frames.read_exact(&mut vec![0; u32::from_be_bytes(length) as usize]).await?;
            first.get_or_insert_with(Instant::now);
        }
        return Ok(first.context("there are no pods")?.elapsed());
    }
}

async fn bind(user: User, pod: String, node: String) -> Result<()> {
    let binding = objects::merged(
        objects::reference("v1", "Binding", "default", &pod),
        &json!({"target": {"name": node}}),
    );
    Ok(user.request(Method::POST, &format!("{PODS}/{pod}/binding"), &binding).await.map(drop)?)
}

/// Passes every node, prefers none, and binds as it is told.
fn noop_extender(user: User) -> Router {
    #[derive(Deserialize)]
    struct Offer {
        #[serde(rename = "NodeNames")]
        names: Box<RawValue>,
    }

    let bind = async move |Json(request): Json<Value>| {
        let [pod, node] =
            ["PodName", "Node"].map(|key| request[key].as_str().unwrap_or_default().into());
        Json(json!({"Error": bind(user, pod, node).await.err().map(|it| it.to_string())}))
    };
    Router::new()
        .route(
            "/filter",
            post(async |Json(it): Json<Offer>| format!(r#"{{"NodeNames":{}}}"#, it.names)),
        )
        .route("/prioritize", post(async |_: bytes::Bytes| "[]"))
        .route("/bind", post(bind))
}
