//! The testbed itself, on which every other test relies.

use std::collections::HashSet;
use std::fs;
use std::net::Ipv4Addr;
use std::panic::AssertUnwindSafe;

use anyhow::{Result, ensure};
use futures::FutureExt;
use http::Method;
use quarterdeck_testbed::{ControlPlane, Daemon, Process, eventually, objects};
use serde_json::{Value, json};

/// Waits until the cluster has exactly this many pods, all Ready.
async fn ready_pods(cluster: &ControlPlane, count: usize) -> Vec<Value> {
    eventually(&format!("there are {count} pods, all Ready"), async || {
        let pods = cluster.admin.list("v1", "Pod", "").await?;
        let ready = pods.iter().filter(|pod| objects::is_ready(pod)).count();
        ensure!(pods.len() == count && ready == count, "{ready} of {} are", pods.len());
        Ok(Some(pods))
    })
    .await
}

fn process_status(id: u32) -> String {
    fs::read_to_string(format!("/proc/{id}/status")).unwrap_or_default()
}

/// A zombie has ended too, and stays for good in a container whose init reaps nothing.
pub fn is_running(id: u32) -> bool {
    process_status(id).lines().any(|line| line.starts_with("State:") && !line.contains("zombie"))
}

pub fn children_of(parent: u32) -> Vec<u32> {
    let entries = fs::read_dir("/proc").unwrap();
    let ids = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    ids.filter(|&id| process_status(id).contains(&format!("\nPPid:\t{parent}\n"))).collect()
}

#[tokio::test]
async fn a_deployments_pods_are_scheduled_become_ready_and_go_away() -> Result<()> {
    let mut cluster = ControlPlane::start().await?;
    cluster.start_scheduler("default-scheduler", &json!({})).await?;
    cluster.start_controllers(&["deployment", "replicaset"]).await?;
    cluster.start_kubelets().await?;
    cluster.admin.create_all(["a", "b"].map(objects::node)).await?;
    let deployment = cluster.admin.create(&objects::deployment("web", 6)).await?;

    let pods = ready_pods(&cluster, 6).await;
    let distinct = |field| -> HashSet<_> {
        pods.iter().filter_map(|pod| pod.pointer(field)?.as_str()).collect()
    };
    assert!(distinct("/spec/nodeName").is_subset(&HashSet::from(["a", "b"])));
    assert_eq!(distinct("/status/podIP").len(), 6);
    for address in distinct("/status/podIP") {
        assert!(address.parse::<Ipv4Addr>()?.is_loopback());
    }

    let scale = json!({"spec": {"replicas": 1}});
    cluster.admin.patch_subresource(&deployment, "scale", &scale).await?;
    ready_pods(&cluster, 1).await;
    let table = cluster.admin.kubectl(&["get", "pods", "--selector", "app=web"]).await?;
    assert!(table.contains("1/1") && table.contains("Running"), "{table}");
    Ok(())
}

#[tokio::test]
async fn a_restart_after_compaction_keeps_objects_and_kubelets_but_no_history() -> Result<()> {
    let mut cluster = ControlPlane::start().await?;
    cluster.start_kubelets().await?;
    let node = cluster.admin.create(&objects::node("a")).await?;

    cluster.stop_api_server();
    assert_eq!(cluster.admin.get(&node).await.unwrap_err().status, 0);
    cluster.compact_etcd().await?;
    cluster.restart_api_server().await?;

    assert_eq!(cluster.admin.get(&node).await?, node);
    let version = node["metadata"]["resourceVersion"].as_str().unwrap();
    let past = format!("/api/v1/nodes?resourceVersionMatch=Exact&resourceVersion={version}");
    let expired = cluster.admin.request(Method::GET, &past, &Value::Null).await.unwrap_err();
    assert_eq!(expired.status, 410);
    let bound = objects::merged(objects::pod("web"), &json!({"spec": {"nodeName": "a"}}));
    cluster.admin.create(&bound).await?;
    ready_pods(&cluster, 1).await;
    Ok(())
}

#[tokio::test]
async fn the_unprivileged_user_may_do_only_what_was_granted() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let (user, pod) = (&cluster.unprivileged, objects::privileged_pod("web"));
    let refusal = user.dry_run(&pod).await.unwrap_err();
    assert_eq!(refusal.status, 403);
    assert!(refusal.message.contains(r#"User "unprivileged" cannot create"#), "{refusal}");

    cluster
        .grant(&json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["create"]}]))
        .await?;
    eventually("the dry run is allowed", async || user.dry_run(&pod).await).await;
    assert_eq!(user.get(&pod).await.unwrap_err().status, 403);
    assert_eq!(cluster.admin.get(&pod).await.unwrap_err().status, 404);
    Ok(())
}

#[tokio::test]
async fn nothing_is_left_after_a_panic() {
    let mut started = None;
    let failing_test = async {
        let mut cluster = ControlPlane::start().await.unwrap();
        cluster.start_scheduler("default-scheduler", &json!({})).await.unwrap();
        let ids: Vec<_> = cluster.processes().map(Process::id).collect();
        assert!(ids.iter().all(|&id| is_running(id)));
        started = Some((ids, cluster.admin.kubeconfig().to_owned()));
        panic!("on purpose");
    };
    AssertUnwindSafe(failing_test).catch_unwind().await.unwrap_err();

    let (ids, kubeconfig) = started.expect("the control plane started");
    assert_eq!(ids.into_iter().map(is_running).collect::<Vec<_>>(), [false; 3]);
    assert!(!kubeconfig.exists());
}

#[tokio::test]
async fn a_daemon_comes_back_with_the_same_ports_plugins_and_log() -> Result<()> {
    let mut daemon = Daemon::offline(&[objects::node("a")]).plugin("pod-security").start().await?;
    let endpoint = daemon.admin();
    assert!(daemon.terminate().await?.success());
    assert!(!daemon.is_ready().await);
    daemon.restart().await?;
    let killed = daemon.id();
    daemon.restart().await?;

    assert!(!is_running(killed));
    assert_eq!(endpoint.get("/readyz").await?.status, 200);
    let review = objects::pod_review(&objects::privileged_pod("web"));
    assert_eq!(daemon.post("/validate", &review).await?["response"]["allowed"], false);
    assert_eq!(daemon.metric("quarterdeck_decisions_total", &[("outcome", "deny")]).await?, 1.0);
    assert_eq!(daemon.metric("quarterdeck_decisions_total", &[("outcome", "allow")]).await?, 0.0);
    let entries = daemon.log_entries();
    assert_eq!(entries.iter().filter(|entry| entry["message"] == "listening").count(), 3);
    Ok(())
}
