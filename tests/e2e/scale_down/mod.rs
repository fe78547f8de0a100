//! Scale-downs by the real Deployment and ReplicaSet controllers.

mod draining;
mod holds;
mod marks;
mod offline;
mod placement;
mod sources;
mod victims;

use anyhow::{Result, ensure};
use quarterdeck_testbed::{ControlPlane, Daemon, Workload, eventually, objects};
use serde_json::{Value, json};

const PLUGIN: &str = "deletion-cost";
const COST: &str = "controller.kubernetes.io/pod-deletion-cost";
const MARK: &str = "quarterdeck.dev/mark";
const LOAD: &str = "quarterdeck.dev/load";

/// The machine may be very busy, and no test is about how quick a probe or a watch is.
const PATIENT: &str = "scaleDown: {probeBudget: 3s, settleTime: 500ms}";

async fn start(yaml: &str) -> Result<(ControlPlane, Daemon)> {
    let mut cluster = ControlPlane::start().await?;
    cluster.admin.create(&objects::node("a")).await?;
    cluster
        .start_controllers_with(
            &["deployment", "replicaset", "statefulset", "disruption"],
            &["--v=2"],
        )
        .await?;
    cluster.start_kubelets().await?;
    let daemon = Daemon::on(&cluster)
        .plugin_with(PLUGIN, yaml)
        .config(PATIENT)
        .create_webhooks()
        .start()
        .await?;
    until_intercepting(&cluster).await?;
    Ok((cluster, daemon))
}

/// Waits until the API server calls the daemon for a ReplicaSet that shrinks.
async fn until_intercepting(cluster: &ControlPlane) -> Result<()> {
    let calls = async || {
        let metrics = cluster.admin.kubectl(&["get", "--raw", "/metrics"]).await?;
        let ours = |line: &&str| {
            line.starts_with("apiserver_admission_webhook_request_total{code=\"200\"")
                && line.contains("scale-down")
        };
        anyhow::Ok(metrics.lines().find(ours).map(String::from))
    };
    let mut set = objects::merged(objects::deployment("canary", 1), &json!({"kind": "ReplicaSet"}));
    set["spec"]["template"]["spec"]["schedulerName"] = "none".into();
    let _ = cluster.admin.create(&set).await;
    let before = calls().await?;
    eventually("the API server calls the webhook", async || {
        cluster
            .admin
            .patch_subresource(&set, "scale?dryRun=All", &json!({"spec": {"replicas": 0}}))
            .await?;
        anyhow::Ok(calls().await? != before)
    })
    .await;
    Ok(())
}

fn annotated(source: &str) -> Value {
    json!({"metadata": {"annotations": {LOAD: source}}})
}

async fn web(cluster: &ControlPlane, replicas: usize) -> Result<Workload> {
    Workload::create(cluster, "web", replicas, &annotated("http:PORT/load")).await
}

/// Waits for an Event on the Deployment with this reason and text, and returns its whole message.
async fn until_event(
    cluster: &ControlPlane,
    workload: &Workload,
    reason: &str,
    text: &str,
) -> String {
    eventually(&format!("there is an Event {reason} with `{text}`"), async || {
        let mut events = cluster.admin.list("v1", "Event", "").await?;
        events.retain(|it| {
            let about = &it["involvedObject"];
            about["kind"] == "Deployment"
                && about["name"] == objects::name(&workload.deployment)
                && it["reason"] == reason
        });
        let messages = Vec::from_iter(events.iter().filter_map(|it| it["message"].as_str()));
        let found = messages.iter().find(|it| it.contains(text));
        ensure!(found.is_some(), "{messages:?}");
        Ok(found.map(|it| (*it).to_owned()))
    })
    .await
}

/// The deletion cost of each pod, once none has a mark.
async fn until_unmarked(workload: &Workload) -> Vec<Value> {
    eventually("no pod has a mark", async || {
        let annotations = Vec::from_iter(
            workload.list().await?.iter().map(|it| it["metadata"]["annotations"].clone()),
        );
        ensure!(annotations.iter().all(|it| it[MARK].is_null()), "{annotations:?}");
        Ok(Some(annotations.iter().map(|it| it[COST].clone()).collect()))
    })
    .await
}

fn pod(name: &str) -> Value {
    objects::reference("v1", "Pod", "default", name)
}

async fn annotate(cluster: &ControlPlane, name: &str, key: &str, value: &str) -> Result<()> {
    Ok(cluster
        .admin
        .patch(&pod(name), &json!({"metadata": {"annotations": {key: value}}}))
        .await
        .map(drop)?)
}
