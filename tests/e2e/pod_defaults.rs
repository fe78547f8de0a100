//! The `pod-defaults` plugin behind a real API server.

use anyhow::Result;
use quarterdeck_testbed::{ControlPlane, Daemon, eventually, objects};
use serde_json::{Value, json};

const PLUGIN: &str = "pod-defaults";

const YAML: &str = "
settings:
  labels: {team: web}
  annotations: {example.com/owner: platform}
  requests: {cpu: 1, memory: 64Mi}
  tolerations: [{key: example.com/spot, operator: Exists}]
  scheduler:
    name: batch-scheduler
    selector: {matchLabels: {tier: batch}}
";

/// Starts a daemon with the plugin, and waits until the API server obeys it.
async fn apply_defaults(cluster: &ControlPlane) -> Result<Daemon> {
    let daemon = Daemon::on(cluster).plugin_with(PLUGIN, YAML).create_webhooks().start().await?;
    eventually("pods get defaults", async || has_defaults(cluster).await).await;
    Ok(daemon)
}

async fn has_defaults(cluster: &ControlPlane) -> Result<bool> {
    let pod = cluster.admin.dry_run(&objects::pod("probe")).await?;
    Ok(pod["metadata"]["labels"]["team"] == "web")
}

/// The pod as the API server stores it, less what differs from one creation to the next.
async fn stored(cluster: &ControlPlane, pod: &Value) -> Result<Value> {
    cluster.admin.create(pod).await?;
    let stored = cluster.admin.get(pod).await?;
    cluster.admin.delete(pod).await?;
    let unique = json!({
        "creationTimestamp": null, "managedFields": null, "resourceVersion": null, "uid": null,
    });
    Ok(objects::merged(stored, &json!({"metadata": unique})))
}

#[tokio::test]
async fn a_stored_pod_gains_the_defaults_and_nothing_else() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let mut pod = objects::pod("report");
    pod["metadata"]["labels"] = json!({"tier": "batch"});
    pod["metadata"]["annotations"] = json!({"note": "nightly"});
    pod["spec"]["initContainers"] =
        json!([{"name": "setup", "image": "setup:1", "resources": {"limits": {"cpu": "100m"}}}]);
    let mut expected = stored(&cluster, &pod).await?;
    let _daemon = apply_defaults(&cluster).await?;

    expected["metadata"]["labels"]["team"] = json!("web");
    expected["metadata"]["annotations"]["example.com/owner"] = json!("platform");
    let spec = &mut expected["spec"];
    spec["initContainers"][0]["resources"]["requests"]["memory"] = json!("64Mi");
    spec["containers"][0]["resources"]["requests"] = json!({"cpu": "1", "memory": "64Mi"});
    let toleration = json!({"key": "example.com/spot", "operator": "Exists"});
    spec["tolerations"].as_array_mut().unwrap().push(toleration);
    spec["schedulerName"] = json!("batch-scheduler");
    assert_eq!(stored(&cluster, &pod).await?, expected);
    Ok(())
}

#[tokio::test]
async fn a_pod_that_made_its_own_choices_is_stored_as_without_the_plugin() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let choices = json!({
        "metadata": {"labels": {"team": "data"}, "annotations": {"example.com/owner": "data"}},
        "spec": {
            // Less than the default, which the pod's containers therefore could not request.
            "resources": {"limits": {"cpu": "100m", "memory": "32Mi"}},
            "tolerations": [{"operator": "Exists"}],
        },
    });
    let pod = objects::merged(objects::pod("report"), &choices);
    let expected = stored(&cluster, &pod).await?;
    let _daemon = apply_defaults(&cluster).await?;

    assert_eq!(stored(&cluster, &pod).await?, expected);
    Ok(())
}

#[tokio::test]
async fn a_typo_in_the_settings_is_reported_and_reaches_no_pod() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let daemon = apply_defaults(&cluster).await?;

    daemon.plugins.configure(PLUGIN, &YAML.replace("64Mi", "64MB"))?;

    let error = daemon.wait_for_plugin(PLUGIN, "stale").await?["error"].to_string();
    assert!(error.contains("requests.memory") && error.contains("64MB"), "{error}");
    assert!(has_defaults(&cluster).await?);
    Ok(())
}
