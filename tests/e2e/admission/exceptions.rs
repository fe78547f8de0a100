//! `PolicyException` objects, and the audit that shows them.

use anyhow::{Result, ensure};
use quarterdeck_testbed::objects::{self, condition, merged};
use quarterdeck_testbed::{ControlPlane, Daemon, eventually};
use quarterdeck_tools::workspace;
use serde_json::{Value, json};

use crate::probe::{self, probes, until_refused};
use crate::production::install_definitions;

fn exception(namespace: &str, name: &str, spec: &Value) -> Value {
    let usual = json!({"plugin": "never", "selector": {"matchLabels": {"old": "yes"}}, "reason": "it is being rewritten", "expires": "2999-01-01T00:00:00Z"});
    merged(
        objects::reference("quarterdeck.dev/v1", "PolicyException", namespace, name),
        &json!({"spec": merged(usual, spec)}),
    )
}

fn settings(namespace: &str, old: &str) -> Value {
    merged(
        objects::reference("v1", "ConfigMap", namespace, &format!("settings-{old}")),
        &json!({"metadata": {"labels": {"old": old}}}),
    )
}

#[tokio::test]
async fn an_exception_counts_only_where_it_is_allowed_and_until_it_expires() -> Result<()> {
    let mut cluster = ControlPlane::start().await?;
    // It fills in the role `view`.
    cluster.start_controllers(&["clusterrole-aggregation"]).await?;
    let admin = &cluster.admin;
    admin.create_all(["listed", "unlisted", "platform", "far"].map(objects::namespace)).await?;
    let reports = workspace::root().join("deploy/policy-report.yaml");
    admin.kubectl(&["apply", "-f", reports.to_str().unwrap()]).await?;
    install_definitions(admin).await?;
    let rules = json!([{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps", "secrets"]}]);
    let daemon = Daemon::on(&cluster)
        .plugin_dir(probes([("never", &*json!({"match": {"rules": rules}, "settings": {"deny": "no"}}).to_string())])?)
        .config("{audit: {enabled: true}, policyExceptions: {namespaces: [listed], clusterWideNamespaces: [platform]}}")
        .create_webhooks()
        .start()
        .await?;
    until_refused("never: no", async || admin.dry_run(&settings("listed", "yes")).await).await;

    let has_reason = async |object: &Value, reason: &str| {
        eventually(reason, async || {
            anyhow::Ok(condition(&admin.get(object).await?, "Ready")["reason"] == reason)
        })
        .await
    };
    let own = exception("listed", "own", &json!({}));
    for (object, reason) in [
        (own.clone(), "Active"),
        (exception("platform", "wide", &json!({"namespaces": ["far"]})), "Active"),
        (exception("unlisted", "own", &json!({})), "NotAllowed"),
        (exception("listed", "wide", &json!({"namespaces": ["*"]})), "NotAllowed"),
        (exception("listed", "typo", &json!({"plugin": "nerve"})), "NoSuchPlugin"),
    ] {
        admin.create(&object).await?;
        has_reason(&object, reason).await;
    }
    admin.create_all([settings("listed", "yes"), settings("far", "yes")]).await?;
    for refused in
        [settings("listed", "no"), settings("unlisted", "yes"), settings("platform", "yes")]
    {
        assert!(admin.dry_run(&refused).await.is_err(), "{refused}");
    }

    // No list names ConfigMaps: the audit follows the plugin's rules, and says what it may not read.
    let has_results = async |expected: &str| {
        eventually(expected, async || {
            let path = "jsonpath={.items[*].results[*]['result', 'message']}";
            let printed =
                admin.kubectl(&["get", "policyreports", "-n", "listed", "-o", path]).await?;
            ensure!(printed == expected, "{printed}");
            Ok(())
        })
        .await
    };
    has_results("skip the PolicyException listed/own applies until 2999-01-01T00:00:00Z: it is being rewritten").await;
    assert_eq!(
        daemon.status().await?["auditError"],
        "the daemon's role does not let it list and watch secrets"
    );
    admin.patch(&own, &json!({"spec": {"expires": "2001-01-01T00:00:00Z"}})).await?;
    has_reason(&own, "Expired").await;
    has_results("fail no").await;
    until_refused("never: no", async || {
        admin.dry_run(&merged(settings("listed", "yes"), &json!({"metadata": {"name": "b"}}))).await
    })
    .await;

    probe::install(&daemon.plugins, "never", "")?;
    has_results("").await;
    Ok(())
}
