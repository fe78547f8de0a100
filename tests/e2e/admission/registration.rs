//! The entries of the webhook configurations.

use std::fs;

use anyhow::{Result, ensure};
use quarterdeck_testbed::{ControlPlane, Daemon, eventually, objects};
use serde_json::{Value, json};

use crate::probe::{self, probes, refusal, rules, until_refused};

const VALIDATING: &str = "ValidatingWebhookConfiguration";
const MUTATING: &str = "MutatingWebhookConfiguration";

fn configuration(kind: &str) -> Value {
    objects::reference("admissionregistration.k8s.io/v1", kind, "", "quarterdeck")
}

/// Waits until the entries are these, each given as its first label and its failure policy.
async fn until_entries(cluster: &ControlPlane, kind: &str, expected: &[&str]) -> Value {
    eventually(&format!("the entries are {expected:?}"), async || {
        let object = cluster.admin.get(&configuration(kind)).await?;
        let entries = probe::entries(&object);
        ensure!(entries == expected, "they are {entries:?}");
        Ok(object)
    })
    .await
}

#[tokio::test]
async fn entries_follow_the_plugins_and_only_those_that_fail_closed_register_fail() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let plugins = probes([
        ("closed", ""),
        ("monitored", "{mode: monitor, onFailure: deny}"),
        ("open", "admission: {onFailure: ignore}"),
        ("early", "{order: 2, settings: {mutates: true}}"),
        ("late", "{order: 3, settings: {mutates: true}}"),
    ])?;
    let daemon = Daemon::on(&cluster).plugin_dir(plugins).create_webhooks().start().await?;
    let mut object =
        until_entries(&cluster, VALIDATING, &["closed Fail", "monitored Ignore", "open Ignore"])
            .await;
    until_entries(&cluster, MUTATING, &["early Fail", "late Fail"]).await;

    // An edit to the daemon's entries is undone, and someone else's entry is kept.
    object["webhooks"][0]["failurePolicy"] = "Ignore".into();
    object["webhooks"][2]["name"] = "theirs.example.com".into();
    cluster.admin.replace(&object).await?;
    until_entries(
        &cluster,
        VALIDATING,
        &["theirs Ignore", "closed Fail", "monitored Ignore", "open Ignore"],
    )
    .await;

    daemon.plugins.remove("closed")?;
    daemon.plugins.configure("monitored", "mode: enforce")?;
    daemon.plugins.configure("late", "{order: 1, settings: {mutates: true}}")?;
    let before =
        until_entries(&cluster, VALIDATING, &["theirs Ignore", "monitored Fail", "open Ignore"])
            .await;
    until_entries(&cluster, MUTATING, &["late Fail", "early Fail"]).await;

    // A change that the API server need not know of costs no write.
    daemon.plugins.configure("open", "{onFailure: ignore, settings: {deny: never}}")?;
    eventually("it is reloaded", async || {
        anyhow::Ok(refusal(&daemon, "/validate").await? == "open: never")
    })
    .await;
    daemon.until_registered("open").await?;
    assert_eq!(cluster.admin.get(&before).await?, before);
    Ok(())
}

#[tokio::test]
async fn configurations_are_made_only_when_asked_and_stay_deleted() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let exists = async |kind| cluster.admin.get(&configuration(kind)).await.is_ok();
    let mut daemon = Daemon::on(&cluster)
        .kubeconfig(cluster.operator.kubeconfig())
        .plugin_dir(probes([("a", "")])?)
        .start()
        .await?;
    assert!(!exists(VALIDATING).await && !exists(MUTATING).await);
    let absence = "ValidatingWebhookConfiguration quarterdeck does not exist";
    eventually("it warns", async || daemon.log().contains(absence)).await;

    daemon.args.push("--create-webhooks".into());
    daemon.restart().await?;
    until_entries(&cluster, VALIDATING, &["a Fail"]).await;

    let stranger = Daemon::on(&cluster).start().await?;
    let error = eventually("a second daemon stands back", async || {
        anyhow::Ok(stranger.status().await?["registrationError"].as_str().map(String::from))
    });
    assert!(error.await.contains("belongs to a daemon at another address"));
    drop(stranger);

    cluster.admin.delete(&configuration(VALIDATING)).await?;
    probe::install(&daemon.plugins, "b", "settings: {mutates: true}")?;
    until_entries(&cluster, MUTATING, &["b Fail"]).await;
    daemon.until_registered("b").await?;
    assert!(!exists(VALIDATING).await);
    assert!(daemon.status().await?["registrationError"].to_string().contains(absence));
    assert_eq!(daemon.metric("quarterdeck_problem", &[("part", "registration")]).await?, 1.0);
    Ok(())
}

#[tokio::test]
async fn asking_for_configurations_does_not_take_over_those_of_an_installation() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let service = "webhooks: {create: true, service: {namespace: quarterdeck, name: quarterdeck}}";
    let installed = Daemon::on(&cluster).plugin_dir(probes([("real", "")])?).config(service);
    let installed = installed.spawn().await?;
    until_entries(&cluster, VALIDATING, &["real Ignore"]).await;
    drop(installed);

    let laptop = Daemon::on(&cluster).plugin_dir(probes([("trial", "")])?).create_webhooks();
    let laptop = laptop.start().await?;
    eventually("it stands back", async || laptop.log().contains("belongs to a daemon at")).await;
    until_entries(&cluster, VALIDATING, &["real Ignore"]).await;
    Ok(())
}

#[tokio::test]
async fn two_daemons_that_claim_one_configuration_pause_and_say_so() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let start = async || {
        Daemon::on(&cluster).plugin_dir(probes([("a", "")])?).create_webhooks().spawn().await
    };
    let daemons = [start().await?, start().await?];
    let complains = |daemon: &Daemon| daemon.log().contains("is a second daemon using");
    eventually("one of them complains", async || daemons.iter().any(complains)).await;
    Ok(())
}

#[tokio::test]
async fn a_plugin_that_is_broken_at_start_up_fails_only_its_last_registered_matches() -> Result<()>
{
    let cluster = ControlPlane::start().await?;
    let admin = &cluster.admin;
    let only = |resource, rest: Value| {
        objects::merged(json!({"match": {"rules": rules(&[resource])}}), &rest).to_string()
    };
    let plugins = probes([
        ("closed", ""),
        ("good", &*only("secrets", json!({"settings": {"deny": "never"}}))),
        ("open", &*only("configmaps", json!({"onFailure": "ignore"}))),
    ])?;
    let mut daemon = Daemon::on(&cluster).plugin_dir(plugins).create_webhooks().start().await?;
    until_entries(&cluster, VALIDATING, &["closed Fail", "good Fail", "open Ignore"]).await;

    daemon.kill();
    daemon.plugins.install_bytes("closed", "junk")?;
    daemon.plugins.configure("open", "{unreadable")?;
    daemon.plugins.install_bytes("never-loaded", "junk")?;
    daemon.restart().await?;

    let broken = "closed: it did not load: closed.wasm: the file is not WebAssembly";
    until_refused(broken, async || admin.dry_run(&objects::pod("web")).await).await;
    assert_eq!(refusal(&daemon, "/validate").await?, broken);
    until_refused("good: never", async || {
        admin.dry_run(&objects::reference("v1", "Secret", "default", "a")).await
    })
    .await;
    admin.dry_run(&objects::reference("v1", "ConfigMap", "default", "a")).await?;
    admin.dry_run(&objects::deployment("web", 1)).await?;
    assert_eq!(daemon.plugin_status("closed").await?["state"], "broken");

    let switch = async |off: &str| {
        let patch = json!({"metadata": {"annotations": {"quarterdeck.dev/disabled": off}}});
        admin.patch(&configuration(VALIDATING), &patch).await
    };
    switch("closed").await?;
    daemon.wait_for_plugin("closed", "off").await?;
    daemon.until_registered("good").await?;
    eventually("pods are admitted", async || admin.dry_run(&objects::pod("web")).await).await;
    switch("").await?;
    until_refused(broken, async || admin.dry_run(&objects::pod("web")).await).await;

    probe::install(&daemon.plugins, "closed", "")?;
    eventually("pods are admitted again", async || admin.dry_run(&objects::pod("web")).await).await;
    Ok(())
}

#[tokio::test]
async fn swapping_and_renaming_a_plugin_fails_no_request_and_opens_no_gap() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let daemon = Daemon::on(&cluster).plugin("pod-security").create_webhooks().start().await?;
    let (good, bad) = (objects::pod("good"), objects::privileged_pod("bad"));
    until_refused("privileged", async || cluster.admin.dry_run(&bad).await).await;

    let changes = async {
        let mut name = "pod-security".to_owned();
        for round in 0..3 {
            daemon.plugins.configure(&name, &format!("order: {round}"))?;
            let path = |name: &str| daemon.plugins.path().join(format!("{name}.wasm"));
            let next = format!("renamed-{round}");
            fs::rename(path(&name), path(&next))?;
            daemon.until_registered(&next).await?;
            name = next;
        }
        anyhow::Ok(())
    };
    let requests = async {
        loop {
            cluster.admin.dry_run(&good).await?;
            let denial = cluster.admin.dry_run(&bad).await.err();
            ensure!(
                denial.as_ref().is_some_and(|it| it.status == 403),
                "the bad pod got {denial:?}"
            );
        }
    };
    tokio::select! {
        changed = changes => changed,
        failed = requests => failed,
    }
}
