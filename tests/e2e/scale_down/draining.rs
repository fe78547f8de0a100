//! `pod-drain`: victims leave their Services, and go only once they are idle.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use quarterdeck_testbed::objects::{self, merged};
use quarterdeck_testbed::{ControlPlane, Daemon, Refusal, Workload, eventually};
use serde_json::{Value, json};

use super::{annotate, annotated, pod, start, until_event};

const SERVING: &str = "quarterdeck.dev/serving";

async fn start_draining(settings: &str) -> Result<(ControlPlane, Daemon)> {
    let (cluster, daemon) = start("{}").await?;
    daemon
        .plugins
        .install_with("pod-drain", &format!("settings: {{propagation: 200ms, {settings}}}"))?;
    daemon.wait_for_plugin("pod-drain", "serving").await?;
    let canary = cluster.admin.create(&objects::pod("canary")).await?;
    eventually("the API server calls the webhook for evictions", async || {
        let dry_run = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "canary"}, "deleteOptions": {"dryRun": ["All"]}});
        cluster.admin.create_subresource(&canary, "eviction", &dry_run).await?;
        anyhow::Ok(cluster.admin.kubectl(&["get", "--raw", "/metrics"]).await?.contains("name=\"eviction.quarterdeck.dev"))
    })
    .await;
    Ok((cluster, daemon))
}

fn drainable(source: &str) -> Value {
    merged(
        annotated(source),
        &json!({"spec": {"template": {"metadata": {"labels": {SERVING: "true"}}}}}),
    )
}

async fn until_drained(cluster: &ControlPlane, count: usize) -> BTreeSet<String> {
    eventually(&format!("{count} pods are drained"), async || {
        let pods = cluster.admin.list("v1", "Pod", &format!("{SERVING}=false")).await?;
        ensure!(pods.len() == count, "{} are", pods.len());
        Ok(Some(pods.iter().map(|it| objects::name(it).to_owned()).collect()))
    })
    .await
}

async fn evict(cluster: &ControlPlane, name: &str) -> Result<Value, Refusal> {
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
    cluster.admin.create_subresource(&pod(name), "eviction", &eviction).await
}

#[tokio::test]
async fn idle_victims_go_at_once_and_the_others_as_they_finish() -> Result<()> {
    let (cluster, _daemon) = start_draining("").await?;
    let mut web = Workload::create(&cluster, "web", 10, &drainable("http:PORT/load")).await?;
    let idle = web.leave_idle(&[1, 4, 8]);
    web.scale(5).await?;
    assert_eq!(web.settle(7).await?, idle);
    until_event(&cluster, &web, "ScaleDownHeld", "Out of their Services").await;
    assert_eq!(cluster.admin.get(&web.deployment).await?["spec"]["replicas"], 5);

    for (victim, left) in until_drained(&cluster, 2).await.into_iter().zip([6, 5]) {
        web.servers.set_load(&victim, Some(0.0));
        assert_eq!(web.settle(left).await?, [victim].into());
    }
    until_drained(&cluster, 0).await;
    Ok(())
}

#[tokio::test]
async fn a_drained_pod_goes_back_into_service_even_if_the_daemon_was_killed_in_between()
-> Result<()> {
    let (cluster, mut daemon) = start_draining("").await?;
    let mut web = Workload::create(&cluster, "web", 6, &drainable("http:PORT/load")).await?;
    web.leave_idle(&[]);
    web.scale(2).await?;
    until_drained(&cluster, 4).await;
    web.scale(4).await?;
    until_drained(&cluster, 2).await;

    daemon.kill();
    web.scale(6).await?;
    daemon.restart().await?;
    until_drained(&cluster, 0).await;
    web.settle(6).await?;
    Ok(())
}

#[tokio::test]
async fn an_eviction_waits_for_a_busy_pod_within_its_budget_and_fails_open() -> Result<()> {
    let (cluster, mut daemon) = start_draining("").await?;
    let web = Workload::create(&cluster, "web", 3, &drainable("http:PORT/load")).await?;
    let budget = cluster.admin.create(&objects::budget("web", 2)).await?;
    eventually("the budget allows one", async || {
        anyhow::Ok(cluster.admin.get(&budget).await?["status"]["disruptionsAllowed"] == 1)
    })
    .await;
    web.leave_idle(&[]);
    let refusal = evict(&cluster, &web.pods[0]).await.unwrap_err();
    assert!(refusal.status == 429 && refusal.message.contains("may still have work"), "{refusal}");
    let refusal = evict(&cluster, &web.pods[1]).await.unwrap_err();
    assert!(refusal.status == 429 && refusal.message.contains("PodDisruptionBudget"), "{refusal}");
    assert_eq!(until_drained(&cluster, 1).await, [web.pods[0].clone()].into());

    // It asks again after a 429 by itself.
    let selector = format!("--pod-selector={SERVING}=false");
    let drain = async { cluster.admin.kubectl(&["drain", "a", "--timeout=100s", &selector]).await };
    let finish = async {
        web.servers.take_hits();
        eventually("the pod is probed", async || !web.servers.take_hits().is_empty()).await;
        web.leave_idle(&[0]);
    };
    tokio::join!(drain, finish).0?;
    assert_eq!(cluster.admin.get(&pod(&web.pods[0])).await.unwrap_err().status, 404);

    cluster.admin.delete(&budget).await?;
    daemon.kill();
    evict(&cluster, &web.pods[1]).await?;
    Ok(())
}

#[tokio::test]
async fn a_pod_that_is_no_longer_being_evicted_goes_back_and_a_hold_runs_out() -> Result<()> {
    let (cluster, _daemon) = start_draining("maxHold: 15s").await?;
    let web = Workload::create(&cluster, "web", 3, &drainable("http:PORT/load")).await?;
    web.leave_idle(&[]);
    for name in &web.pods[..2] {
        assert_eq!(evict(&cluster, name).await.unwrap_err().status, 429);
    }
    eventually("the hold runs out", async || evict(&cluster, &web.pods[0]).await).await;
    until_drained(&cluster, 0).await;
    assert!(objects::is_ready(&cluster.admin.get(&pod(&web.pods[1])).await?));
    Ok(())
}

#[tokio::test]
async fn a_stateful_set_shrinks_once_its_last_pod_is_idle_and_its_caller_asks_again() -> Result<()>
{
    let (cluster, _daemon) = start_draining("").await?;
    let stateful = json!({"kind": "StatefulSet", "spec": {"template": {"metadata": {"annotations": {"jobs": "1"}}, "spec": {"schedulerName": "quarterdeck"}}}});
    let set =
        merged(merged(objects::deployment("db", 3), &stateful), &drainable("annotation:jobs"));
    cluster.admin.create(&set).await?;
    eventually("all are ready", async || {
        anyhow::Ok(cluster.admin.get(&set).await?["status"]["readyReplicas"] == 3)
    })
    .await;

    let shrink = async || cluster.admin.kubectl(&["scale", "statefulset/db", "--replicas=2"]).await;
    let refusal = format!("{:#}", shrink().await.unwrap_err());
    assert!(refusal.contains("The removal is held, so ask again"), "{refusal}");
    assert_eq!(until_drained(&cluster, 1).await, ["db-2".into()].into());
    annotate(&cluster, "db-2", "jobs", "0").await?;
    eventually("it shrinks", async || shrink().await.map(drop)).await;
    until_drained(&cluster, 0).await;
    Ok(())
}

#[tokio::test]
async fn a_rollout_begins_after_a_scale_down_that_stopped_at_the_size_it_had_reached() -> Result<()>
{
    let (cluster, _daemon) = start_draining("").await?;
    let mut web = Workload::create(&cluster, "web", 4, &drainable("http:PORT/load")).await?;
    web.leave_idle(&[1]);
    web.scale(2).await?;
    web.settle(3).await?;
    web.scale(3).await?;
    until_drained(&cluster, 0).await;
    cluster.admin.kubectl(&["rollout", "restart", "deployment/web"]).await?;
    eventually("there is a new ReplicaSet", async || anyhow::Ok(web.sets().await?.len() == 2))
        .await;
    Ok(())
}

#[tokio::test]
async fn evictions_that_come_together_leave_one_pod_serving() -> Result<()> {
    let (cluster, _daemon) = start_draining("").await?;
    let web = Workload::create(&cluster, "web", 4, &drainable("http:PORT/load")).await?;
    web.leave_idle(&[]);
    let answers = futures::future::join_all(web.pods.iter().map(|it| evict(&cluster, it))).await;
    assert!(answers.iter().all(|it| it.as_ref().is_err_and(|it| it.status == 429)), "{answers:?}");
    assert_eq!(cluster.admin.list("v1", "Pod", &format!("{SERVING}=true")).await?.len(), 1);
    Ok(())
}
