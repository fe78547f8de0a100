//! Several plugins behind one webhook entry.

use anyhow::Result;
use quarterdeck_testbed::{ControlPlane, Daemon, eventually, objects};
use serde_json::json;

use crate::probe::{self, probes, until_refused};

fn labelling(order: u8, value: &str) -> String {
    let patch = json!([{"op": "add", "path": "/metadata/labels", "value": {"by": value}}]);
    json!({"order": order, "settings": {"mutates": true, "patch": patch}}).to_string()
}

#[tokio::test]
async fn a_pod_makes_two_calls_and_a_denial_lists_the_violations_of_every_entry() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let services = json!({"match": {"rules": probe::rules(&["services"])}, "settings": {"deny": "not for pods"}}).to_string();
    let plugins = probes([
        ("a", ""),
        ("b", "settings: {warn: [careful]}"),
        ("services", &*services),
        ("first", &labelling(1, "first")),
        ("second", "{order: 2, settings: {mutates: true}}"),
    ])?;
    let daemon = Daemon::on(&cluster).plugin_dir(plugins).create_webhooks().start().await?;
    let (admin, pod) = (&cluster.admin, objects::pod("web"));
    eventually("both entries count", async || {
        let (stored, warnings) = admin.dry_run_with_warnings(&pod).await?;
        anyhow::Ok(
            stored["metadata"]["labels"]["by"] == "first"
                && warnings.concat().contains("b: careful"),
        )
    })
    .await;
    let calls = async |object| {
        let before = cluster.webhook_calls().await?;
        admin.dry_run(&object).await?;
        anyhow::Ok(cluster.webhook_calls().await? - before)
    };
    assert_eq!(calls(pod.clone()).await?, 2);
    assert_eq!(calls(objects::reference("v1", "ConfigMap", "default", "unwanted")).await?, 0);

    daemon.plugins.configure("a", "settings: {deny: one}")?;
    daemon.plugins.configure("b", "settings: {deny: two}")?;
    probe::install(&daemon.plugins, "open", "{onFailure: ignore, settings: {deny: three}}")?;
    daemon.until_registered("open").await?;
    let denial = until_refused("open: three", async || admin.dry_run(&pod).await).await;
    assert!(denial.contains("a: one; b: two") && !denial.contains("not for pods"), "{denial}");
    Ok(())
}

#[tokio::test]
async fn a_slow_or_broken_member_fails_no_other_and_mutators_are_asked_again() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let open = |settings: &str| format!("{{onFailure: ignore, timeout: 3s, settings: {settings}}}");
    let secrets = json!({"match": {"rules": probe::rules(&["secrets"])}}).to_string();
    let plugins = probes([
        ("a", &*open("{spinFor: slow}")),
        ("b", &open("{warn: [heard]}")),
        ("pods", ""),
        ("secrets", &secrets),
        ("first", &labelling(1, "first")),
        ("second", &labelling(2, "second")),
    ])?;
    let mut daemon = Daemon::on(&cluster).plugin_dir(plugins).create_webhooks().start().await?;
    let admin = &cluster.admin;
    let is_heard = async |name| {
        let (stored, warnings) = admin.dry_run_with_warnings(&objects::pod(name)).await?;
        // As when the API server calls the first one again.
        anyhow::Ok(
            stored["metadata"]["labels"]["by"] == "first" && warnings.concat().contains("b: heard"),
        )
    };
    eventually("the entries count", async || is_heard("web").await).await;
    assert!(is_heard("slow").await?);

    daemon.kill();
    daemon.plugins.install_bytes("secrets", "not a module")?;
    daemon.restart().await?;
    eventually("pods are admitted", async || is_heard("web").await).await;
    let secret = objects::reference("v1", "Secret", "default", "a");
    until_refused("secrets: it did not load", async || admin.dry_run(&secret).await).await;
    Ok(())
}
