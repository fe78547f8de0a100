//! The `pod-security` plugin behind a real API server.

mod differential;
mod generator;

use anyhow::Result;
use quarterdeck_testbed::{ControlPlane, Daemon, Refusal, eventually, objects};
use serde_json::{Value, json};

const PLUGIN: &str = "pod-security";

/// Starts a daemon with the plugin, and waits until the API server obeys it.
async fn enforce_baseline(cluster: &ControlPlane) -> Result<Daemon> {
    let daemon = Daemon::on(cluster).plugin(PLUGIN).create_webhooks().start().await?;
    wait_for_level(cluster, "baseline").await;
    Ok(daemon)
}

async fn wait_for_level(cluster: &ControlPlane, level: &str) {
    let (pod, words) = (objects::privileged_pod("probe"), format!("violates the {level} "));
    eventually(&format!("{level} is enforced"), async || {
        cluster.admin.dry_run(&pod).await.is_err_and(|refusal| refusal.message.contains(&words))
    })
    .await;
}

#[track_caller]
fn assert_denied(outcome: Result<Value, Refusal>, words: &str) {
    let message = outcome.expect_err("the request was admitted").message;
    assert!(message.contains("pod-security: the pod") && message.contains(words), "{message}");
}

/// A workload of every kind that makes pods like `pod`, each with the path to its template.
fn workloads(name: &str, pod: &Value) -> [(Value, &'static str); 8] {
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": pod["spec"]});
    let run_once = objects::merged(template.clone(), &json!({"spec": {"restartPolicy": "Never"}}));
    let job = json!({"spec": {"template": run_once}});
    let cron_job = json!({"spec": {"schedule": "@daily", "jobTemplate": job}});
    let selecting = json!({"spec": {"selector": {"matchLabels": labels}, "template": template}});
    [
        ("v1", "PodTemplate", &json!({"template": template}), "/template"),
        ("v1", "ReplicationController", &json!({"spec": {"template": template}}), "/spec/template"),
        ("apps/v1", "DaemonSet", &selecting, "/spec/template"),
        ("apps/v1", "Deployment", &selecting, "/spec/template"),
        ("apps/v1", "ReplicaSet", &selecting, "/spec/template"),
        ("apps/v1", "StatefulSet", &selecting, "/spec/template"),
        ("batch/v1", "Job", &job, "/spec/template"),
        ("batch/v1", "CronJob", &cron_job, "/spec/jobTemplate/spec/template"),
    ]
    .map(|(api_version, kind, fields, path)| {
        (objects::merged(objects::reference(api_version, kind, "default", name), fields), path)
    })
}

/// A JSON Patch that sets a field of the first container of the pod or template at `path`.
fn set_container_field(path: &str, field: &str, value: Value) -> Value {
    json!([{"op": "add", "path": format!("{path}/spec/containers/0/{field}"), "value": value}])
}

#[tokio::test]
async fn an_ephemeral_container_must_meet_the_standard_too() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let _daemon = enforce_baseline(&cluster).await?;
    let pod = cluster.admin.create(&objects::pod("web")).await?;
    let debug = async |privileged: bool| {
        let context = json!({"privileged": privileged});
        let container = json!({"name": "debug", "image": "shell:1", "securityContext": context});
        let patch = json!({"spec": {"ephemeralContainers": [container]}});
        cluster.admin.patch_subresource(&pod, "ephemeralcontainers", &patch).await
    };

    assert_denied(debug(true).await, r#"[privileged] container "debug""#);
    assert_eq!(debug(false).await?["spec"]["ephemeralContainers"][0]["name"], "debug");
    Ok(())
}

#[tokio::test]
async fn every_kind_of_workload_is_judged_when_made_and_when_its_template_changes() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let _daemon = enforce_baseline(&cluster).await?;

    for (workload, _) in workloads("bad", &objects::privileged_pod("bad")) {
        assert_denied(cluster.admin.create(&workload).await, "[privileged]");
    }
    for (workload, path) in workloads("good", &objects::pod("good")) {
        cluster.admin.create(&workload).await?;
        // The API server lets nobody change a Job's containers.
        if workload["kind"] != "Job" {
            let upgrade = set_container_field(path, "image", json!("example.com/app:2"));
            cluster.admin.patch(&workload, &upgrade).await?;
            let escalate =
                set_container_field(path, "securityContext", json!({"privileged": true}));
            assert_denied(cluster.admin.patch(&workload, &escalate).await, "[privileged]");
        }
    }
    Ok(())
}

#[tokio::test]
async fn what_predates_the_plugin_can_be_relabelled_and_deleted_but_not_upgraded() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let admin = &cluster.admin;
    let pod = objects::privileged_pod("old");
    let old: Vec<_> = workloads("old", &pod).into_iter().chain([(pod, "")]).collect();
    let held = json!({"metadata": {"finalizers": ["example.com/hold"]}});
    admin.create_all(old.iter().map(|(object, _)| objects::merged(object.clone(), &held))).await?;
    let _daemon = enforce_baseline(&cluster).await?;

    for (object, path) in &old {
        if object["kind"] != "Job" {
            let upgrade = set_container_field(path, "image", json!("example.com/app:2"));
            assert_denied(admin.patch(object, &upgrade).await, "[privileged]");
        }
        admin.patch(object, &json!({"metadata": {"labels": {"team": "web"}}})).await?;
        admin.delete(object).await?;
        admin.patch(object, &json!({"metadata": {"finalizers": null}})).await?;
        assert_eq!(admin.get(object).await.unwrap_err().status, 404, "{object}");
    }
    Ok(())
}

#[tokio::test]
async fn controllers_can_scale_down_a_deployment_that_predates_the_plugin() -> Result<()> {
    let mut cluster = ControlPlane::start().await?;
    cluster.start_controllers(&["deployment", "replicaset"]).await?;
    let admin = &cluster.admin;
    let wait_for_pods = async |count| {
        eventually(&format!("there are {count} pods"), async || {
            admin.list("v1", "Pod", "app=old").await.map(|pods| pods.len() == count)
        })
        .await;
    };
    let mut deployment = objects::deployment("old", 3);
    deployment["spec"]["template"]["spec"]["hostPID"] = json!(true);
    admin.create(&deployment).await?;
    wait_for_pods(3).await;
    let _daemon = enforce_baseline(&cluster).await?;

    admin.patch(&deployment, &json!({"spec": {"replicas": 2}})).await?;
    wait_for_pods(2).await;
    admin.patch_subresource(&deployment, "scale", &json!({"spec": {"replicas": 0}})).await?;
    wait_for_pods(0).await;
    Ok(())
}
