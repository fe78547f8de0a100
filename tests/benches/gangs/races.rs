//! Quarterdeck against kube-scheduler, in turns on one cluster. Both write Events.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use http::Method;
use quarterdeck_testbed::figures::{Report, median};
use quarterdeck_testbed::objects::{self, merged};
use quarterdeck_testbed::{ControlPlane, Daemon, try_eventually};
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use super::Options;
use crate::scheduling::backlog::time_bindings;
use crate::scheduling::jobs::{self, DIRECT, KUBE};
use crate::tiny;

const HOST: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";
const LIMIT: Duration = Duration::from_secs(900);

pub async fn spread(options: &Options, report: &mut Report) -> Result<()> {
    let (mut cluster, count) = (jobs::cluster(0).await?, tiny::or(20, 2000));
    let node = |at: usize| {
        let cpu = [16, 32, 64][at / 3 % 3];
        let node = objects::node_with(
            &format!("node-{at}"),
            &json!({"cpu": cpu, "memory": format!("{}Gi", 4 * cpu)}),
        );
        merged(node, &json!({"metadata": {"labels": {ZONE: format!("zone-{}", at % 3)}}}))
    };
    cluster.admin.create_all((0..tiny::or(60, 5000)).map(node)).await?;
    let mut rounds = Vec::new();
    for _ in 0..options.rounds {
        let mut rates = [0.0; 2];
        for (rate, scheduler) in rates.iter_mut().zip([DIRECT, KUBE]) {
            cluster.admin.create_all(replicas(count, scheduler)).await?;
            let timing = tokio::spawn(time_bindings(cluster.admin.clone(), "default", count));
            let daemon = start(&mut cluster, scheduler).await?;
            let took = tokio::time::timeout(LIMIT, timing)
                .await
                .context("the backlog did not drain")???;
            *rate = (count - 1) as f64 / took.as_secs_f64();
            eprintln!("Spreading, {scheduler}: {rate:.0} pods a second");
            stop(&mut cluster, daemon).await?;
        }
        rounds.push(rates);
    }
    add(report, "spread", "2,000 pods of varied Deployments on 5,000 nodes", &rounds, 4.0);
    Ok(())
}

/// The pods of Deployments of 3 to 40 replicas, mixed. A third have required rules, a third
/// preferred ones, and a third one of each.
fn replicas(count: usize, scheduler: &str) -> Vec<Value> {
    let (mut random, mut pods) = (ChaCha8Rng::seed_from_u64(1), Vec::new());
    for (at, app) in (0..).map(|at| (at, format!("app-{at}"))) {
        if pods.len() >= count {
            break;
        }
        let (selector, hash) =
            (json!({"matchLabels": {"app": app}}), format!("{:010x}", random.random::<u32>()));
        let term = json!({"topologyKey": HOST, "labelSelector": selector});
        let apart = match at % 3 {
            0 => {
                json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": term}]})
            }
            _ => json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]}),
        };
        let when = if at % 3 == 1 { "DoNotSchedule" } else { "ScheduleAnyway" };
        let spread = json!([{"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": when, "labelSelector": selector}]);
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{app}-{hash}"), "uid": hash, "controller": true});
        let rules = json!({
            "metadata": {"labels": {"app": app, "pod-template-hash": hash}, "ownerReferences": [owner]},
            "spec": {"affinity": {"podAntiAffinity": apart}, "topologySpreadConstraints": spread},
        });
        let asks = json!({"cpu": format!("{}m", 100 * random.random_range(1..30)), "memory": format!("{}Mi", 128 * random.random_range(1..32))});
        pods.extend((0..random.random_range(3..=40)).map(|it| {
            merged(objects::pod_asking(&format!("{app}-{it}"), scheduler, &asks), &rules)
        }));
    }
    pods.truncate(count);
    pods.shuffle(&mut random);
    pods
}

/// Each node has two pods of low priority, and each preemptor needs one of them to go.
pub async fn preemption(options: &Options, report: &mut Report) -> Result<()> {
    let (mut cluster, nodes, count) =
        (jobs::cluster(0).await?, tiny::or(10, 1000), tiny::or(5, 500));
    let others = [
        objects::namespace("urgent"),
        objects::priority_class(1),
        objects::priority_class(2),
        objects::priority_class(9),
    ];
    cluster
        .admin
        .create_all((0..nodes).map(|at| objects::node(&format!("node-{at}"))).chain(others))
        .await?;
    cluster.start_kubelets().await?;
    let mut rounds = Vec::new();
    for _ in 0..options.rounds {
        let mut rates = [0.0; 2];
        for (rate, scheduler) in rates.iter_mut().zip([DIRECT, KUBE]) {
            let pod = |at: usize, fields: Value| {
                merged(
                    objects::pod_asking(&format!("pod-{at}"), scheduler, &json!({"cpu": 4})),
                    &fields,
                )
            };
            let resident = |at| {
                pod(
                    at,
                    json!({"spec": {"nodeName": format!("node-{}", at / 2), "priorityClassName": format!("p{}", 1 + at % 3 / 2)}}),
                )
            };
            cluster.admin.create_all((0..2 * nodes).map(resident)).await?;
            try_eventually("the residents run", async || {
                let path = "/api/v1/pods?limit=1&fieldSelector=status.phase%3DPending";
                anyhow::Ok(
                    cluster.admin.request(Method::GET, path, &Value::Null).await?["items"]
                        == json!([]),
                )
            })
            .await?;
            let daemon = start(&mut cluster, scheduler).await?;
            // It needs no resources, and shows that the scheduler has listed the cluster.
            cluster
                .admin
                .create(&merged(
                    objects::pod_asking("probe", scheduler, &json!({})),
                    &json!({"metadata": {"namespace": "urgent"}}),
                ))
                .await?;
            time_bindings(cluster.admin.clone(), "urgent", 1).await?;

            let (started, timing) = (
                Instant::now(),
                tokio::spawn(time_bindings(cluster.admin.clone(), "urgent", count + 1)),
            );
            let urgent = |at| {
                pod(
                    at,
                    json!({"metadata": {"namespace": "urgent"}, "spec": {"priorityClassName": "p9"}}),
                )
            };
            cluster.admin.create_all((0..count).map(urgent)).await?;
            tokio::time::timeout(LIMIT, timing)
                .await
                .context("the preemptors were not bound")???;
            *rate = count as f64 / started.elapsed().as_secs_f64();
            eprintln!("Preemption, {scheduler}: {rate:.0} pods a second");
            stop(&mut cluster, daemon).await?;
        }
        rounds.push(rates);
    }
    add(report, "preemption", "500 preemptors on 1,000 full nodes", &rounds, 3.0);
    Ok(())
}

async fn start(cluster: &mut ControlPlane, scheduler: &str) -> Result<Option<Daemon>> {
    if scheduler == KUBE {
        return cluster.start_scheduler(KUBE, &json!({})).await.map(|()| None);
    }
    Daemon::on(cluster)
        .plugin("node-score")
        .config("scheduler: {preemption: true}")
        .start()
        .await
        .map(Some)
}

async fn stop(cluster: &mut ControlPlane, daemon: Option<Daemon>) -> Result<()> {
    drop(daemon);
    cluster.stop_scheduler(KUBE);
    for namespace in ["default", "urgent"] {
        let path = format!("/api/v1/namespaces/{namespace}/pods?gracePeriodSeconds=0");
        cluster.admin.request(Method::DELETE, &path, &Value::Null).await?;
    }
    Ok(())
}

fn add(report: &mut Report, key: &str, title: &str, rounds: &[[f64; 2]], target: f64) {
    report.add(
        &format!("{key}_per_s"),
        &format!("{title}: pods bound a second"),
        median(rounds, |it| it[0]),
    );
    report.add(
        &format!("{key}_kube_scheduler_per_s"),
        "  by kube-scheduler",
        median(rounds, |it| it[1]),
    );
    report
        .add(
            &format!("{key}_over_kube_scheduler"),
            "  Quarterdeck over kube-scheduler",
            median(rounds, |it| it[0] / it[1]),
        )
        .at_least(target);
}
