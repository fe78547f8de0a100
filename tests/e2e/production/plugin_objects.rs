//! Plugins that are Kubernetes objects.

use std::fs;

use anyhow::{Result, ensure};
use quarterdeck_testbed::objects::{self, merged};
use quarterdeck_testbed::{ControlPlane, Daemon, Pair, PluginDir, User, eventually, stock_plugin};
use serde_json::{Value, json};

use super::{as_user, current_entries, install_definitions, validating};
use crate::probe::{self, refusal, rules, until_refused};

const ON: &str = "pluginObjects: true";

fn stock() -> Result<PluginDir> {
    let folder = PluginDir::new()?;
    ["probe", "deletion-cost"].iter().try_for_each(|it| folder.install(it))?;
    folder.install_bytes("topology", include_bytes!("../../fixtures/wit-0.1/topology.wasm"))?;
    Ok(folder)
}

fn denying(text: &str) -> Value {
    json!({"source": "stock:probe", "settings": {"deny": text}})
}

pub async fn apply(admin: &User, name: &str, spec: &Value) -> Result<()> {
    admin.apply_spec(&objects::plugin(name, spec)).await?;
    Ok(())
}

/// Waits for the `Ready` condition of the current generation, and returns the status.
pub async fn until(admin: &User, name: &str, reason: &str, text: &str) -> Value {
    eventually(&format!("{name} is {reason}: {text}"), async || {
        let mut plugin = admin.get(&objects::plugin(name, &Value::Null)).await?;
        let ready = objects::condition(&plugin, "Ready");
        ensure!(
            ready["observedGeneration"] == plugin["metadata"]["generation"]
                && ready["reason"] == reason
                && (ready["status"] == "True") == (reason == "Serving")
                && ready["message"].as_str().is_some_and(|it| it.contains(text)),
            "its status is {}",
            plugin["status"]
        );
        Ok(plugin["status"].take())
    })
    .await
}

#[tokio::test]
async fn a_bad_edit_leaves_the_last_good_version_in_force_on_old_and_new_replicas() -> Result<()> {
    let (cluster, stock) = (ControlPlane::start().await?, stock()?);
    let (admin, config) = (&cluster.admin, json!({"pluginObjects": true}));
    install_definitions(admin).await?;
    let unseen = admin.dry_run(&objects::plugin("a", &denying(""))).await?;
    assert_eq!(unseen["status"]["observedGeneration"], -1, "Flux must not take it for healthy");
    let mut pair =
        Pair::start(&cluster, &config, |it| Ok(it.env("QUARTERDECK_STOCK_DIR", stock.path())))
            .await?;

    apply(admin, "a", &denying("first")).await?;
    admin.kubectl(&["wait", "--for=condition=Ready", "--timeout=120s", "plugin/a"]).await?;
    for daemon in &pair.daemons {
        assert_eq!(refusal(daemon, "/validate").await?, "a: first");
    }
    assert_eq!(current_entries(&cluster).await?, ["a Fail"]);
    let good = until(admin, "a", "Serving", "").await;
    assert_eq!(good["digest"], pair.daemons[1].plugin_status("a").await?["digest"]);
    let table = admin.kubectl(&["get", "plugins"]).await?;
    assert_eq!(
        Vec::from_iter(table.split_whitespace().take(11)).join(" "),
        r#"NAME MODE INTERFACES READY REASON AGE a enforce ["admission"] True Serving"#
    );

    for (mistake, text) in [
        (json!({"mdoe": "monitor"}), "spec: unknown key `mdoe`; did you mean `mode`?"),
        (json!({"source": "stock:absent"}), "absent.wasm"),
        (json!({"settings": {"deny": "a".repeat(256 << 10)}}), "larger than 256 KiB"),
        (json!({"mode": "monitor", "settings": {"dney": ""}}), "it refused its settings"),
    ] {
        apply(admin, "a", &merged(denying("second"), &mistake)).await?;
        let bad = until(admin, "a", "LoadFailed", text).await;
        assert!(bad.to_string().contains("generation 1 stays in force"), "{bad}");
        assert_eq!(
            ["digest", "mode", "lastGood"].map(|it| &bad[it]),
            ["digest", "mode", "lastGood"].map(|it| &good[it])
        );
    }
    eventually("an Event says so", async || {
        anyhow::Ok(admin.kubectl(&["describe", "plugin/a"]).await?.contains("PluginNotReady"))
    })
    .await;
    for daemon in &mut pair.daemons {
        daemon.terminate().await?;
    }
    for daemon in &mut pair.daemons {
        daemon.restart().await?;
        assert_eq!(refusal(daemon, "/validate").await?, "a: first");
        assert_eq!(daemon.plugin_status("a").await?["state"], "stale");
    }
    apply(admin, "a", &denying("third")).await?;
    assert_eq!(until(admin, "a", "Serving", "").await["lastGood"]["spec"], denying("third"));

    // This replica has no stock modules.
    let lacking = Pair::replica(&cluster, &pair.service, &config).spawn().await?;
    until(admin, "a", "LoadFailed", "on the replica ").await;
    assert!(!lacking.is_ready().await);

    admin.delete(&objects::plugin("a", &Value::Null)).await?;
    eventually("nothing is refused", async || admin.dry_run(&objects::pod("web")).await).await;
    Ok(())
}

#[tokio::test]
async fn the_status_says_whatever_keeps_a_plugin_from_being_in_force() -> Result<()> {
    let (cluster, stock) = (ControlPlane::start().await?, stock()?);
    let admin = &cluster.admin;
    let builder = Daemon::on(&cluster).config(ON).env("QUARTERDECK_STOCK_DIR", stock.path());
    let daemon = builder.create_webhooks().start().await?;
    let error = daemon.status().await?["objectsError"].to_string();
    assert!(error.contains("quarterdeck crds"), "without the kind, files still work: {error}");
    install_definitions(admin).await?;

    apply(admin, "a", &denying("object")).await?;
    until(admin, "a", "Serving", "").await;
    daemon.plugins.configure("a", "settings: {deny: file}")?;
    daemon.plugins.install_bytes("a", fs::read(stock_plugin("probe")?)?)?;
    assert_eq!(
        until(admin, "a", "NameInUse", "that file is in force").await["digest"],
        Value::Null
    );
    assert_eq!(refusal(&daemon, "/validate").await?, "a: file");
    assert_eq!(daemon.metric("quarterdeck_problem", &[("part", "objects")]).await?, 1.0);
    daemon.plugins.remove("a")?;
    until(admin, "a", "Serving", "").await;
    assert_eq!(refusal(&daemon, "/validate").await?, "a: object");

    let switch =
        |names: Value| json!({"metadata": {"annotations": {"quarterdeck.dev/disabled": names}}});
    admin.patch(&validating(), &switch("a".into())).await?;
    until(admin, "a", "SwitchedOff", "").await;
    admin.patch(&validating(), &switch(Value::Null)).await?;

    let grants = json!({"grants": [{"apiVersion": "v1", "kind": "Secret"}]});
    apply(admin, "a", &merged(denying(""), &grants)).await?;
    until(admin, "a", "GrantFailed", "forbidden").await;
    apply(admin, "numa", &json!({"source": "stock:topology"})).await?;
    until(admin, "numa", "NotUsed", "node daemon").await;
    let deep = (0..200).fold(json!(0), |inner, _| json!([inner]));
    let deep = objects::plugin("deep", &json!({"source": "stock:probe", "settings": {"a": deep}}));
    admin.create(&deep).await?;
    eventually("only the deep one fails", async || {
        let status = daemon.status().await?;
        anyhow::Ok(status["refusedObjects"]["deep"].to_string().contains("recursion limit"))
    })
    .await;

    // Not even a plugin that refuses everything can block its own repair.
    apply(admin, "a", &merged(denying("all"), &json!({"match": {"rules": rules(&["*"])}}))).await?;
    until_refused("a: all", async || admin.dry_run(&objects::namespace("new")).await).await;
    apply(admin, "a", &denying("pods")).await?;
    until(admin, "a", "Serving", "").await;

    admin.delete(&validating()).await?;
    until(admin, "a", "NotRegistered", "does not exist").await;
    Ok(())
}

#[tokio::test]
async fn an_object_beyond_the_limits_neither_runs_nor_blocks_anything() -> Result<()> {
    let (cluster, stock) = (ControlPlane::start().await?, stock()?);
    let admin = &cluster.admin;
    install_definitions(admin).await?;
    let limits = json!({
        "grants": [{"apiVersion": "v1", "kind": "Pod", "namespace": "shop"}],
        "registries": ["127.0.0.1:1/team"],
        "resources": [{"apiGroups": [""], "resources": ["pods"]}],
        "mutation": false,
        "interfaces": ["admission"],
    });
    let config = json!({"pluginObjects": true, "pluginObjectLimits": limits});
    let pair = Pair::start(&cluster, &config, |it| {
        let files = probe::probes([("file", "settings: {mutates: true}")])?;
        Ok(it.plugin_dir(files).env("QUARTERDECK_STOCK_DIR", stock.path()))
    })
    .await?;
    let core = |resource| json!({"rules": [{"operations": ["*"], "apiGroups": [""], "apiVersions": ["v1"], "resources": [resource]}]});
    let pods =
        |namespace: Value| json!([{"apiVersion": "v1", "kind": "Pod", "namespace": namespace}]);
    let elsewhere = format!("oci://127.0.0.1:1/teamwork@sha256:{}", "0".repeat(64));
    let cases = [
        ("grants", json!({"grants": pods(Value::Null)})),
        ("registries", json!({"source": elsewhere})),
        ("resources", json!({"match": core("secrets")})),
        ("resources", json!({"match": core("pods/*")})),
        ("resources", json!({"match": {"rules": rules(&["pods"])}})),
        ("mutation", json!({"settings": {"mutates": true}})),
        ("interfaces", json!({"source": "stock:deletion-cost", "settings": null})),
    ];
    for (key, excess) in &cases {
        apply(admin, "a", &merged(denying("no"), excess)).await?;
        until(admin, "a", "NotAllowed", &format!("`pluginObjectLimits.{key}`")).await;
    }
    // A plugin that does not load fails closed, but only within the limits.
    apply(
        admin,
        "a",
        &merged(denying("no"), &json!({"match": core("secrets"), "settings": {"dney": 1}})),
    )
    .await?;
    until(admin, "a", "LoadFailed", "settings").await;
    pair.until_registered("file").await?;
    assert_eq!(current_entries(&cluster).await?, [""; 0]);
    let status = as_user(admin, &["status"]).await?;
    assert!(
        status.status == 1 && status.stdout.contains("the Plugin a is not in force"),
        "{}",
        status.stdout
    );

    apply(admin, "a", &merged(denying("within"), &json!({"grants": pods("shop".into())}))).await?;
    until(admin, "a", "Serving", "").await;
    apply(admin, "a", &merged(denying("beyond"), &cases[2].1)).await?;
    until(admin, "a", "NotAllowed", "stays in force").await;
    until_refused("a: within", async || admin.dry_run(&objects::pod("web")).await).await;
    Ok(())
}
