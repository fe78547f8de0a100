//! What a developer with rights in one namespace can learn.

use anyhow::Result;
use quarterdeck_testbed::{ControlPlane, Pair, eventually, objects};
use serde_json::json;

use super::{as_user, install_definitions};
use crate::probe::{probes, rules, until_refused};

#[tokio::test]
async fn a_tenant_learns_why_their_pod_was_refused_and_nothing_of_other_namespaces() -> Result<()> {
    let mut cluster = ControlPlane::start().await?;
    cluster.start_controllers(&["clusterrole-aggregation", "deployment", "replicaset"]).await?;
    let admin = &cluster.admin;
    install_definitions(admin).await?;
    for command in [
        "create namespace shop",
        "create namespace lab",
        "create serviceaccount developer -n shop",
        "create rolebinding developer -n shop --clusterrole=edit --serviceaccount=shop:developer",
    ] {
        admin.kubectl(&Vec::from_iter(command.split(' '))).await?;
    }
    let tenant = cluster.service_account_in("shop", "developer").await?;
    let yaml = json!({"match": {"rules": rules(&["pods", "priorityclasses"])}, "settings": {"deny": "no way"}});
    let pair = Pair::start(&cluster, &json!({"decisionReviews": true}), |it| {
        Ok(it.plugin_dir(probes([("gate", &*yaml.to_string())])?))
    })
    .await?;
    pair.until_registered("gate").await?;
    let review = objects::reference("quarterdeck.dev/v1", "DecisionReview", "shop", "abandoned");
    admin.create(&objects::merged(review, &json!({"spec": {"kind": "pod", "name": "a"}}))).await?;
    let within =
        |namespace, object| objects::merged(object, &json!({"metadata": {"namespace": namespace}}));
    for object in [within("lab", objects::pod("secret")), objects::priority_class(1)] {
        until_refused("no way", async || admin.dry_run(&object).await).await;
    }
    eventually("the tenant has their rights", async || {
        tenant.create(&within("shop", objects::deployment("web", 1))).await
    })
    .await;
    eventually("an Event says why", async || {
        anyhow::Ok(tenant.kubectl(&["events", "-n", "shop"]).await?.contains("gate: no way"))
    })
    .await;

    let own = as_user(&tenant, &["explain", "deployment/web", "-n", "shop"]).await?;
    assert!(
        own.status == 0 && own.stdout.contains("pod shop/web-") && own.stdout.contains("no way"),
        "{}{}",
        own.stdout,
        own.stderr
    );
    let by_plugin =
        as_user(&tenant, &["explain", "plugin/gate", "-n", "shop", "-o", "json"]).await?.lines();
    assert!(
        !by_plugin.is_empty()
            && by_plugin.iter().all(|it| it["subjects"][0]["namespace"] == "shop"),
        "{by_plugin:?}"
    );
    for args in
        [&["explain", "pod/secret", "-n", "shop"], &["explain", "priorityclass/p1", "-n", "shop"]]
    {
        let ran = as_user(&tenant, args).await?;
        assert_eq!((ran.status, &*ran.stdout), (0, ""), "{}", ran.stderr);
    }
    let other = as_user(&tenant, &["explain", "pod/secret", "-n", "lab"]).await?;
    assert!(other.status == 2 && other.stderr.contains("forbidden"), "{}", other.stderr);
    assert!(
        as_user(admin, &["explain", "pod/secret", "-n", "lab"]).await?.stdout.contains("no way")
    );
    let reviews = async || admin.list("quarterdeck.dev/v1", "DecisionReview", "").await;
    assert!(reviews().await?.iter().all(|it| objects::name(it) == "abandoned"));
    eventually("the abandoned review is deleted", async || anyhow::Ok(reviews().await?.is_empty()))
        .await;
    Ok(())
}
