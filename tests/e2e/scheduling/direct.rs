//! The watch-driven scheduler.

use anyhow::Result;
use quarterdeck_testbed::{ControlPlane, Daemon, eventually, objects};
use serde_json::{Value, json};

use super::{DIRECT, KUBE, pod, refuse_binding, until_bound, until_settled, until_told, with_spec};

fn ranked(name: &str, priority: i32) -> Value {
    with_spec(pod(name, DIRECT, 8), json!({"priorityClassName": format!("p{priority}")}))
}

#[tokio::test]
async fn room_goes_by_priority_and_nobody_is_evicted() -> Result<()> {
    let mut cluster = ControlPlane::start().await?;
    cluster.start_kubelets().await?;
    cluster.admin.create_all([1, 2, 3, 4].map(objects::priority_class)).await?;
    let [low, middle, high, highest] =
        [("low", 1), ("middle", 2), ("high", 3), ("highest", 4)].map(|(name, it)| ranked(name, it));
    cluster
        .admin
        .create_all([objects::node("a"), low.clone(), middle.clone(), high.clone()])
        .await?;
    let daemon = Daemon::on(&cluster).plugin("node-score").start().await?;

    assert_eq!(until_bound(&cluster, &high).await, "a");
    let told = until_told(&cluster, &low, "").await;
    assert_eq!(told["message"], "0/1 nodes are available: 1 Insufficient cpu.");
    assert_eq!([&told["status"], &told["reason"]], ["False", "Unschedulable"]);
    cluster.admin.create(&highest).await?;
    until_told(&cluster, &highest, "no preemption; for that, use kube-scheduler with Quarterdeck")
        .await;
    assert_eq!(daemon.metric("quarterdeck_pending_pods", &[]).await?, 3.0);

    for (leaving, next) in [(&high, &highest), (&highest, &middle)] {
        assert!(cluster.admin.get(leaving).await?["metadata"]["deletionTimestamp"].is_null());
        cluster.admin.delete(leaving).await?;
        until_bound(&cluster, next).await;
    }
    cluster.admin.create(&objects::node("b")).await?;
    assert_eq!(until_bound(&cluster, &low).await, "b");
    eventually("an Event says where it went", async || {
        let text = cluster.admin.kubectl(&["describe", "pod", "low"]).await?;
        anyhow::Ok(text.contains("Successfully assigned default/low to b"))
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn what_it_does_not_do_is_said_and_never_guessed() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let _daemon = Daemon::on(&cluster).start().await?;
    let storage =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let claim =
        with_spec(objects::reference("v1", "PersistentVolumeClaim", "default", "data"), storage);
    let volumes =
        json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]});
    let stateful = with_spec(pod("stateful", DIRECT, 1), volumes);
    let devices = json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]});
    let claiming = with_spec(pod("claiming", DIRECT, 1), devices);
    let gated = with_spec(pod("gated", DIRECT, 1), json!({"schedulingGates": [{"name": "quota"}]}));
    let foreign = pod("foreign", KUBE, 1);
    cluster.admin.create_all([objects::node("a"), objects::node("b"), claim.clone()]).await?;
    cluster.admin.create_all([&stateful, &claiming, &gated, &foreign].map(Value::clone)).await?;

    until_told(&cluster, &stateful, "persistentvolumeclaim data is not bound yet").await;
    let told = until_told(&cluster, &claiming, "resource claim").await;
    assert!(told["message"].as_str().unwrap().contains("extender"));
    until_bound(&cluster, &cluster.admin.create(&pod("later", DIRECT, 1)).await?).await;
    for pod in [&gated, &foreign] {
        assert!(cluster.admin.get(pod).await?["spec"]["nodeName"].is_null());
    }
    cluster.admin.patch(&gated, &json!({"spec": {"schedulingGates": null}})).await?;
    until_bound(&cluster, &gated).await;

    let on_b = json!([{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["b"]}]}]);
    let volume = json!({
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "local": {"path": "/data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": on_b}},
    });
    cluster
        .admin
        .create(&with_spec(objects::reference("v1", "PersistentVolume", "", "disk"), volume))
        .await?;
    let completed = json!({"annotations": {"pv.kubernetes.io/bind-completed": "yes"}});
    cluster
        .admin
        .patch(&claim, &json!({"metadata": completed, "spec": {"volumeName": "disk"}}))
        .await?;
    assert_eq!(until_bound(&cluster, &stateful).await, "b");
    Ok(())
}

#[tokio::test]
async fn pods_that_arrive_together_count_against_each_other() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    cluster.admin.create_all(["a", "b", "c"].map(objects::node)).await?;
    let _daemon = Daemon::on(&cluster).start().await?;
    let term = json!({"requiredDuringSchedulingIgnoredDuringExecution": [
        {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "db"}}},
    ]});
    let follower =
        with_spec(pod("follower", DIRECT, 0), json!({"affinity": {"podAffinity": term}}));
    cluster.admin.create(&follower).await?;
    until_told(&cluster, &follower, "affinity").await;

    let loner = json!({"metadata": {"labels": {"app": "db"}}, "spec": {"affinity": {"podAntiAffinity": term}}});
    cluster
        .admin
        .create_all((0..10).map(|at| objects::merged(pod(&format!("db{at}"), DIRECT, 0), &loner)))
        .await?;
    let joined = until_bound(&cluster, &follower).await;
    for (node, count) in until_settled(&cluster).await {
        assert_eq!(
            count,
            if node.is_empty() { 7 } else { 1 + usize::from(node == joined) },
            "{node}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_failed_bind_gives_its_room_back_and_is_tried_again() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let (unlucky, other) = (pod("unlucky", DIRECT, 8), pod("other", DIRECT, 8));
    cluster.admin.create_all([objects::node("a"), unlucky.clone()]).await?;
    let binding = refuse_binding(&cluster, &unlucky).await?;

    let _daemon = Daemon::on(&cluster).start().await?;
    assert_eq!(until_told(&cluster, &unlucky, "not that one").await["reason"], "SchedulerError");
    assert_eq!(until_bound(&cluster, &cluster.admin.create(&other).await?).await, "a");
    cluster.admin.delete(&binding).await?;
    cluster.admin.create(&objects::node("b")).await?;
    assert_eq!(until_bound(&cluster, &unlucky).await, "b");
    Ok(())
}

#[tokio::test]
async fn a_refused_pod_of_higher_priority_gets_new_room_before_a_backlog_does() -> Result<()> {
    let mut cluster = ControlPlane::start().await?;
    cluster.start_kubelets().await?;
    cluster.admin.create_all([objects::node("a"), objects::priority_class(9)]).await?;
    let _daemon = Daemon::on(&cluster).start().await?;
    let in_the_way = objects::merged(
        pod("in-the-way", DIRECT, 4),
        &json!({"metadata": {"labels": {"app": "db"}}}),
    );
    until_bound(&cluster, &cluster.admin.create(&in_the_way).await?).await;
    let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "db"}}});
    let apart =
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    let high =
        with_spec(pod("high", DIRECT, 4), json!({"priorityClassName": "p9", "affinity": apart}));
    until_told(&cluster, &cluster.admin.create(&high).await?, "affinity").await;
    until_told(&cluster, &cluster.admin.create(&pod("low", DIRECT, 8)).await?, "Insufficient cpu")
        .await;

    cluster.admin.delete(&in_the_way).await?;
    assert_eq!(until_bound(&cluster, &high).await, "a");
    Ok(())
}
