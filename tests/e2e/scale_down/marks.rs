//! What is written to pods, and that it is undone.

use anyhow::Result;
use quarterdeck_testbed::{Daemon, Workload, objects};
use serde_json::{Value, json};

use super::{COST, MARK, annotate, start, until_unmarked, web};

/// What the API server sends when a ReplicaSet is cut to a size.
fn review(set: &Value, replicas: usize) -> Value {
    let request = json!({
        "kind": {"group": "apps", "kind": "ReplicaSet"},
        "resource": {"group": "apps", "resource": "replicasets"},
        "operation": "UPDATE",
        "oldObject": set,
    });
    let smaller = objects::merged(set.clone(), &json!({"spec": {"replicas": replicas}}));
    objects::merged(objects::pod_review(&smaller), &json!({"request": request}))
}

async fn marked(workload: &Workload) -> Result<Vec<(String, Value)>> {
    let pods = workload
        .list()
        .await?
        .into_iter()
        .filter(|it| !it["metadata"]["annotations"][MARK].is_null());
    Ok(pods
        .map(|it| (objects::name(&it).into(), it["metadata"]["annotations"][COST].clone()))
        .collect())
}

async fn send(daemon: &Daemon, review: &Value) -> Result<()> {
    assert_eq!(daemon.post("/scale-down", review).await?["response"]["allowed"], true);
    Ok(())
}

#[tokio::test]
async fn only_victims_are_marked_and_a_survivors_cost_comes_back_even_after_a_kill() -> Result<()> {
    let (cluster, mut daemon) = start("").await?;
    let web = web(&cluster, 4).await?;
    annotate(&cluster, &web.pods[0], COST, "-40").await?;
    annotate(&cluster, &web.pods[1], COST, "7").await?;
    let set = web.sets().await?.remove(0);

    // The review is true, but its request is never stored, as when a later webhook refuses it.
    web.leave_idle(&[1, 2]);
    send(&daemon, &review(&set, 2)).await?;
    assert_eq!(marked(&web).await?, [1, 2].map(|at| (web.pods[at].clone(), json!("-41"))));

    // It comes again, as after a conflict, and another pod is idle by then.
    web.leave_idle(&[1, 3]);
    send(&daemon, &review(&set, 2)).await?;
    assert_eq!(marked(&web).await?, [1, 3].map(|at| (web.pods[at].clone(), json!("-41"))));

    daemon.kill();
    daemon.restart().await?;
    assert_eq!(until_unmarked(&web).await, [json!("-40"), json!("7"), Value::Null, Value::Null]);
    Ok(())
}

#[tokio::test]
async fn a_dry_run_or_a_review_that_does_not_match_the_cluster_probes_and_writes_nothing()
-> Result<()> {
    let (cluster, mut daemon) = start("settings: {protect: {maxHold: 1h}}").await?;
    let mut web = web(&cluster, 3).await?;
    web.leave_idle(&[]);
    let (set, pods) = (web.sets().await?.remove(0), web.list().await?);
    let typed =
        objects::merged(set.clone(), &json!({"apiVersion": "apps/v1", "kind": "ReplicaSet"}));

    cluster
        .admin
        .patch_subresource(&typed, "scale?dryRun=All", &json!({"spec": {"replicas": 1}}))
        .await?;
    for lie in [
        json!({"metadata": {"uid": "another"}}),
        json!({"metadata": {"name": "missing"}}),
        json!({"metadata": {"name": "../pods"}}),
        json!({"metadata": {"resourceVersion": "1"}}),
        json!({"spec": {"replicas": 9}}),
    ] {
        send(&daemon, &review(&objects::merged(set.clone(), &lie), 1)).await?;
    }
    assert_eq!(web.servers.take_hits(), []);
    assert_eq!(
        (web.sets().await?.remove(0)["metadata"].take(), web.list().await?),
        (set["metadata"].clone(), pods)
    );

    let refusal = cluster
        .admin
        .patch_subresource(&typed, "scale", &json!({"spec": {"replicas": 0}}))
        .await
        .unwrap_err();
    assert!(refusal.message.contains("The removal of 3 of 3 pods is held"), "{refusal}");

    // With the daemon away, Kubernetes does as it always did.
    daemon.kill();
    web.scale(1).await?;
    assert_eq!(web.settle(1).await?.len(), 2);
    Ok(())
}
