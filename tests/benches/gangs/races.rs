//! Quarterdeck against kube-scheduler, in turns on one cluster. A turn lasts until its Events are written.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use http::Method;
use quarterdeck_testbed::figures::Report;
use quarterdeck_testbed::objects::{self, merged};
use quarterdeck_testbed::{ControlPlane, Daemon, try_eventually};
use serde_json::{Value, json};

use super::Options;
use crate::rounds::{Contender, Rounds, Turn};
use crate::scheduling::backlog::{Backlog, Scheduler};
use crate::scheduling::clock::{Awaited, Clock};
use crate::scheduling::jobs::{self, DIRECT, KUBE};
use crate::scheduling::varied::Rules;
use crate::tiny;

pub async fn spread(options: &Options, report: &mut Report) -> Result<()> {
    let rules = &[Rules::Preferred, Rules::Required, Rules::Mixed];
    let mut backlog = Backlog::new(tiny::or(60, 5000), tiny::or(20, 2000), rules).await?;
    let schedulers = [
        Contender::new(
            "spread",
            "Quarterdeck, 2,000 spread pods on 5,000 nodes",
            Scheduler::Direct(None),
        ),
        Contender::new("spread_kube_scheduler", "kube-scheduler, the same", Scheduler::Kube),
    ];
    let rounds = backlog.race(options.rounds, &schedulers, report).await?;
    let pair = ["spread", "spread_kube_scheduler"];
    rounds.judge(
        report,
        "spread_over_kube_scheduler",
        "Spreading over kube-scheduler's",
        pair,
        4.0,
    );
    Ok(())
}

/// Each node has two pods of low priority, and each preemptor needs one of them to go.
pub async fn preemption(options: &Options, report: &mut Report) -> Result<()> {
    let nodes = tiny::or(10, 1000);
    let mut cluster = jobs::cluster(nodes, jobs::node).await?;
    cluster.admin.create_all([1, 2, 9].map(objects::priority_class)).await?;
    cluster.start_kubelets().await?;
    let mut schedulers = vec![
        Contender::new(
            "preemption",
            "Quarterdeck, 500 preemptors on 1,000 full nodes",
            (DIRECT, None),
        ),
        Contender::new("preemption_kube_scheduler", "kube-scheduler, the same", (KUBE, None)),
    ];
    let other = options.against.binary.clone().map(|it| (DIRECT, Some(it)));
    schedulers.extend(
        other.map(|it| Contender::new("preemption_against", "The other binary, the same", it)),
    );
    let mut turns = 0;
    let turn = async |scheduler: &_| {
        turns += 1;
        preempt(&mut cluster, &format!("turn-{turns}"), nodes, scheduler).await
    };
    let rounds = Rounds::run(options.rounds, &schedulers, "pods", report, turn).await?;
    let pair = |other| ["preemption", other];
    rounds.judge(
        report,
        "preemption_over_kube_scheduler",
        "Preemption over kube-scheduler's",
        pair("preemption_kube_scheduler"),
        3.0,
    );
    rounds.compare(
        report,
        "preemption_over_against",
        "Preemption over the other binary's",
        pair("preemption_against"),
    );
    Ok(())
}

async fn preempt(
    cluster: &mut ControlPlane,
    name: &str,
    nodes: usize,
    (scheduler, binary): &(&str, Option<PathBuf>),
) -> Result<Turn> {
    let (user, count) = (cluster.admin.clone(), nodes / 2);
    let [low, urgent] = ["low", "urgent"].map(|it| format!("{name}-{it}"));
    user.create_all([&low, &urgent].map(|it| objects::namespace(it))).await?;
    let pod = |namespace: &str, at: usize, cpu: u32, spec: Value| {
        let pod = objects::pod_asking(&format!("pod-{at}"), scheduler, &json!({"cpu": cpu}));
        merged(pod, &json!({"metadata": {"namespace": namespace}, "spec": spec}))
    };
    let resident = |at| {
        let class = format!("p{}", 1 + at % 3 / 2);
        pod(
            &low,
            at,
            4,
            json!({"nodeName": format!("node-{}", at / 2), "priorityClassName": class}),
        )
    };
    user.create_all((0..2 * nodes).map(resident)).await?;
    try_eventually("the residents run", async || {
        let path = "/api/v1/pods?limit=1&fieldSelector=status.phase%3DPending";
        anyhow::Ok(user.request(Method::GET, path, &Value::Null).await?["items"] == json!([]))
    })
    .await?;
    let builder = Daemon::on(cluster).binary(binary.as_deref()).plugin("node-score");
    let daemon = match *scheduler {
        KUBE => cluster.start_scheduler(KUBE, &json!({})).await.map(|()| None)?,
        _ => Some(builder.config("scheduler: {preemption: true}").start().await?),
    };
    // It needs no resources, and shows that the scheduler has listed the cluster.
    user.create(&pod(&urgent, count, 0, json!({}))).await?;
    Awaited::bindings(&user, &urgent, 1).await?.time().await?;

    let awaited = [
        Awaited::bindings(&user, &urgent, count + 1).await?,
        Awaited::events(&user, &urgent, "Scheduled", count + 1).await?,
        Awaited::events(&user, &low, "Preempted", count).await?,
    ];
    let (clock, started) =
        (Clock::start(cluster, daemon.as_ref().map(Daemon::id))?, Instant::now());
    user.create_all((0..count).map(|at| pod(&urgent, at, 4, json!({"priorityClassName": "p9"}))))
        .await?;
    let turn = clock.stop(started, count, awaited).await?;

    drop(daemon);
    cluster.stop_scheduler(KUBE);
    for namespace in [low, urgent] {
        let path = format!("/api/v1/namespaces/{namespace}/pods?gracePeriodSeconds=0");
        user.request(Method::DELETE, &path, &Value::Null).await?;
    }
    Ok(turn)
}
