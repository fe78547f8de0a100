//! Requests of every shape, through a real API server.

use anyhow::Result;
use http::Method;
use quarterdeck_testbed::{ControlPlane, Daemon, eventually, objects};
use serde_json::{Value, json};

use crate::probe::{payload, probes, rules, until_refused};

fn in_namespace(namespace: &str, mut object: Value) -> Value {
    object["metadata"]["namespace"] = namespace.into();
    object
}

#[tokio::test]
async fn a_plugin_sees_every_kind_operation_and_subresource_that_it_asks_for() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let (admin, pod, deployment) =
        (&cluster.admin, objects::pod("web"), objects::deployment("web", 1));
    admin.create_all([pod.clone(), deployment.clone()]).await?;
    let yaml = json!({"match": {"rules": rules(&["pods/*", "*/scale", "nodes"])}, "settings": {"echo": true}});
    let _daemon = Daemon::on(&cluster)
        .plugin_dir(probes([("echo", &*yaml.to_string())])?)
        .create_webhooks()
        .start()
        .await?;
    let seen = |result: Result<Value, quarterdeck_testbed::Refusal>| {
        payload(&result.unwrap_err().message, "echo")
    };

    let unnamed = objects::merged(
        pod.clone(),
        &json!({"metadata": {"name": null, "generateName": "web-", "labels": {"a": "b"}}}),
    );
    let mut dry_run =
        payload(&until_refused("echo: ", async || admin.dry_run(&unnamed).await).await, "echo");
    // The API server may or may not have made up the name by now.
    dry_run["name"].take();
    let expected = json!({
        "operation": "Create", "kind": ["v1", "Pod"], "resource": ["", "pods", null], "namespace": "default",
        "name": null, "user": admin.name(), "dryRun": true, "labels": {"a": "b"}, "hasOldObject": false,
    });
    assert_eq!(dry_run, expected);

    let delete = seen(admin.delete(&pod).await);
    assert_eq!([&delete["operation"], &delete["hasOldObject"]], [&json!("Delete"), &json!(true)]);

    let scale = seen(
        admin.patch_subresource(&deployment, "scale", &json!({"spec": {"replicas": 2}})).await,
    );
    assert_eq!(scale["resource"], json!(["apps", "deployments", "scale"]));
    assert_eq!(scale["kind"], json!(["autoscaling/v1", "Scale"]));

    let debugger =
        json!({"spec": {"ephemeralContainers": [{"name": "debug", "image": "debug:1"}]}});
    let debug = seen(admin.patch_subresource(&pod, "ephemeralcontainers", &debugger).await);
    assert_eq!(debug["resource"], json!(["", "pods", "ephemeralcontainers"]));

    let exec = format!("{}/exec?command=sh&stdout=true", admin.path(&pod).await?);
    let exec = seen(admin.request(Method::POST, &exec, &Value::Null).await);
    assert_eq!([&exec["operation"], &exec["resource"][2]], ["Connect", "exec"]);

    assert_eq!(seen(admin.create(&objects::node("a")).await)["namespace"], Value::Null);
    admin.patch(&deployment, &json!({"metadata": {"labels": {"not": "asked-for"}}})).await?;
    Ok(())
}

#[tokio::test]
async fn selectors_and_exemptions_hold_in_the_api_server_and_on_deletes() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let admin = &cluster.admin;
    let guarded =
        |object| objects::merged(object, &json!({"metadata": {"labels": {"guarded": "yes"}}}));
    admin.create(&guarded(objects::namespace("shop"))).await?;
    let [selected, other_namespace, unlabelled] = [
        in_namespace("shop", guarded(objects::pod("a"))),
        guarded(objects::pod("b")),
        in_namespace("shop", objects::pod("c")),
    ];
    admin.create_all([selected.clone(), other_namespace.clone(), unlabelled.clone()]).await?;
    cluster.grant(&json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["*"]}])).await?;
    let yaml = |exemptions: Value| {
        let selector = json!({"matchLabels": {"guarded": "yes"}});
        let matching = json!({"rules": rules(&["pods"]), "namespaceSelector": selector, "objectSelector": selector});
        json!({"match": objects::merged(matching, &exemptions), "settings": {"deny": "guarded"}})
            .to_string()
    };
    let exempt = json!({"exemptUsers": [cluster.unprivileged.name(), "x\"]) || true || (\"\\ é"]});
    let mut daemon = Daemon::on(&cluster)
        .plugin_dir(probes([("guard", &*yaml(exempt))])?)
        .create_webhooks()
        .start()
        .await?;
    let touch = json!({"metadata": {"annotations": {"touched": "yes"}}});

    until_refused("guard: guarded", async || admin.patch(&selected, &touch).await).await;
    assert!(admin.delete(&selected).await.unwrap_err().message.contains("guard: guarded"));
    let unlabel = json!({"metadata": {"labels": null}});
    assert!(admin.patch(&selected, &unlabel).await.unwrap_err().message.contains("guard: guarded"));

    // With the daemon gone, only what the entry itself leaves out can pass.
    daemon.kill();
    assert!(admin.delete(&selected).await.unwrap_err().message.contains("failed calling webhook"));
    admin.delete(&other_namespace).await?;
    admin.delete(&unlabelled).await?;
    eventually("the exempt user passes", async || {
        cluster.unprivileged.patch(&selected, &touch).await
    })
    .await;

    daemon.plugins.configure("guard", &yaml(json!({"exemptGroups": ["system:authenticated"]})))?;
    daemon.restart().await?;
    eventually("it is registered", async || {
        anyhow::Ok(daemon.plugin_status("guard").await?["registered"] == true)
    })
    .await;
    daemon.kill();
    eventually("the exempt group passes", async || admin.delete(&selected).await).await;
    Ok(())
}

#[tokio::test]
async fn patches_and_warnings_reach_the_client_and_a_dry_run_leaves_no_trace() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let admin = &cluster.admin;
    let yaml = r#"settings: {mutates: true, warn: ["two\nlines"], patch: [{op: add, path: /metadata/annotations, value: {}}, {op: add, path: /metadata/annotations/a.io~1b, value: c}]}"#;
    let _daemon = Daemon::on(&cluster)
        .plugin_dir(probes([("Edit_it", yaml)])?)
        .create_webhooks()
        .start()
        .await?;

    let (pod, warnings) = eventually("the plugin is called", async || {
        let answer = admin.dry_run_with_warnings(&objects::pod("web")).await?;
        anyhow::Ok(Some(answer).filter(|(_, warnings)| !warnings.is_empty()))
    })
    .await;
    assert_eq!(pod["metadata"]["annotations"], json!({"a.io/b": "c"}));
    assert!(
        warnings.len() == 1
            && warnings[0].contains("Edit_it: two")
            && warnings[0].contains("nlines"),
        "{warnings:?}"
    );
    for kind in ["Pod", "Event"] {
        assert_eq!(admin.list("v1", kind, "").await?, [] as [Value; 0]);
    }
    Ok(())
}
