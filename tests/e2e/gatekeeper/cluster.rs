//! As objects in a cluster, with the chart's roles.

use anyhow::{Result, ensure};
use quarterdeck_testbed::objects::{self, condition, merged};
use quarterdeck_testbed::{ControlPlane, Daemon, User, eventually};
use serde_json::{Value, json};

use super::{constraint, objects_in, template};
use crate::commands::quarterdeck;
use crate::probe::until_refused;

const CONFIG: &str = "gatekeeper: {objects: true, grants: [{apiVersion: v1, kind: Service}]}";

/// As soon as its kind is served.
async fn create(admin: &User, object: &Value) {
    eventually("the kind is served", async || admin.create(object).await).await;
}

async fn until_reason(admin: &User, object: &Value, reason: &str) -> Value {
    eventually(&format!("{} is {reason}", objects::name(object)), async || {
        let got = admin.get(object).await?;
        let is_current = got["status"]["observedGeneration"] == got["metadata"]["generation"];
        ensure!(
            is_current && condition(&got, "Ready")["reason"] == reason,
            "its status is {}",
            got["status"]
        );
        Ok(got)
    })
    .await
}

#[tokio::test]
async fn objects_come_into_force_and_say_so_and_list_their_violations() -> Result<()> {
    let mut cluster = ControlPlane::start().await?;
    // It fills in the role `view`.
    cluster.start_controllers(&["clusterrole-aggregation"]).await?;
    let admin = &cluster.admin;
    admin.create_all([objects::namespace("shop"), objects::pod("old")]).await?;
    admin.create(&objects_in("tests/inventory.yaml")[0]).await?;
    let mut daemon = Daemon::on(&cluster).config(CONFIG).create_webhooks().start().await?;
    let all = ["required-labels", "unique-ports", "deployments"]
        .map(|it| objects_in(&format!("policies/{it}.yaml")))
        .concat();
    for object in &all {
        create(admin, object).await;
    }
    for object in &all {
        until_reason(admin, object, "Serving").await;
    }
    let (labels, owners) = (&all[0], &all[1]);
    let [pod, deployment, service] = ["pod", "deployment", "service"]
        .map(|it| objects_in(&format!("tests/{it}.yaml")).remove(0));
    let denial = until_refused("[pods-have-owners] web needs the label team", async || {
        admin.dry_run(&pod).await
    })
    .await;
    assert_eq!(denial.lines().count(), 2, "{denial}");
    until_refused("[Implied by deployments]", async || admin.dry_run(&deployment).await).await;
    eventually("the inventory counts", async || {
        anyhow::Ok(
            admin
                .dry_run_with_warnings(&service)
                .await?
                .1
                .concat()
                .contains("[unique-ports] cart has the ports"),
        )
    })
    .await;

    let status = eventually("the audit has found the old pod", async || {
        let status = admin.get(owners).await?["status"].take();
        anyhow::Ok(Some(status).filter(|it| it["totalViolations"] == 2))
    });
    let found = status.await["violations"][0].take();
    assert_eq!(
        [&found["kind"], &found["name"], &found["enforcementAction"]],
        ["Pod", "old", "deny"]
    );
    admin.kubectl(&["delete", "pod", "old", "--force"]).await?;
    eventually("the violations go", async || {
        anyhow::Ok(admin.get(owners).await?["status"]["totalViolations"] == 0)
    })
    .await;

    // The definition has the template's schema.
    let wrong = merged(
        owners.clone(),
        &json!({"metadata": {"name": "wrong"}, "spec": {"parameters": {"labels": "a"}}}),
    );
    assert!(admin.create(&wrong).await.unwrap_err().message.contains("must be of type array"));

    daemon.restart().await?;
    until_refused("[pods-have-owners]", async || admin.dry_run(&pod).await).await;
    let slip = template("RequiredLabels", "msg := (");
    admin.patch(labels, &json!({"spec": {"targets": slip["spec"]["targets"]}})).await?;
    until_reason(admin, labels, "LoadFailed").await;
    let stale = until_reason(admin, owners, "LoadFailed").await;
    assert!(
        condition(&stale, "Ready")["message"]
            .to_string()
            .contains("last good version stays in force")
    );
    until_refused("[pods-have-owners]", async || admin.dry_run(&pod).await).await;
    let events = async || {
        admin
            .kubectl(&["events", "--for=requiredlabels.constraints.gatekeeper.sh/pods-have-owners"])
            .await
    };
    eventually("an Event says why", async || {
        anyhow::Ok(events().await?.contains("rego_parse_error"))
    })
    .await;

    let kubeconfig = format!("--kubeconfig={}", admin.kubeconfig().display());
    let migrated = quarterdeck(daemon.plugins.path(), &["migrate", &kubeconfig], "")?;
    assert!(migrated.stderr.ends_with("3 carried over, 2 left behind\n"), "{}", migrated.stderr);
    assert!(
        migrated.stdout.contains("quarterdeck.dev/mode: monitor")
            && !migrated.stdout.contains("resourceVersion")
    );

    admin.delete(labels).await?;
    eventually("pods are admitted again", async || admin.dry_run(&pod).await).await;
    Ok(())
}

#[tokio::test]
async fn beside_gatekeeper_it_only_reads() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let admin = &cluster.admin;
    // The first daemon stands in for Gatekeeper's installation, which makes the definitions.
    let mut daemon = Daemon::on(&cluster).config(CONFIG).create_webhooks().start().await?;
    let (known, other) = (template("A", r#"msg := "no""#), template("B", r#"msg := "no""#));
    create(admin, &known).await;
    until_reason(admin, &known, "Serving").await;
    let webhook = json!({
        "name": "validation.gatekeeper.sh",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"service": {"namespace": "a", "name": "a"}},
    });
    let configuration = objects::reference(
        "admissionregistration.k8s.io/v1",
        "ValidatingWebhookConfiguration",
        "",
        "theirs",
    );
    admin.create(&merged(configuration.clone(), &json!({"webhooks": [webhook]}))).await?;
    daemon.restart().await?;

    let denying = constraint("A", "a", &json!({}));
    create(admin, &other).await;
    create(admin, &denying).await;
    until_refused("[a] no", async || admin.dry_run(&objects::pod("web")).await).await;
    assert!(daemon.log().contains("its objects are only read"));
    assert!(
        admin.get(&denying).await?["status"].is_null()
            && admin.get(&other).await?["status"].is_null()
    );
    assert!(admin.create(&constraint("B", "b", &json!({}))).await.is_err());

    admin.delete(&configuration).await?;
    until_reason(admin, &denying, "Serving").await;
    until_reason(admin, &other, "Serving").await;
    Ok(())
}
