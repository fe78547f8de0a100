//! The runbook's own commands, against a daemon that is healthy, hung or absent.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use quarterdeck_testbed::{ControlPlane, Daemon, eventually, objects};
use quarterdeck_tools::{output, programs, workspace};
use rustix::process::Signal;
use serde_json::json;

use crate::commands::quarterdeck;
use crate::probe::{probes, rules, until_refused};

/// Runs the block of commands under a heading.
async fn follow(cluster: &ControlPlane, heading: &str) -> Result<()> {
    let runbook = std::fs::read_to_string(workspace::root().join("docs/runbook.md"))?;
    let section = runbook.split_once(heading).context("no such heading")?.1;
    let block = section
        .split("```")
        .nth(1)
        .and_then(|it| it.strip_prefix("sh\n"))
        .context("no commands")?;
    let kubectl = programs::kubernetes("kubectl")?;
    let path = format!("{}:{}", kubectl.parent().unwrap().display(), std::env::var("PATH")?);
    let (mut shell, kubeconfig) = (Command::new("sh"), cluster.admin.kubeconfig());
    shell
        .args(["-ec", block])
        .env("PATH", path)
        .env("KUBECONFIG", kubeconfig)
        .env("HOME", kubeconfig.parent().unwrap());
    output(&mut shell).map(drop)
}

#[tokio::test]
async fn it_frees_a_cluster_in_which_everything_is_denied() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let wall = |mutates: bool| {
        json!({"match": {"rules": rules(&["*/*"])}, "settings": {"deny": "never", "mutates": mutates}}).to_string()
    };
    let plugins = probes([("first", &*wall(true)), ("second", &*wall(false))])?;
    let builder = Daemon::on(&cluster).kubeconfig(cluster.operator.kubeconfig());
    let mut daemon = builder.plugin_dir(plugins).create_webhooks().start().await?;
    let create = async || cluster.admin.dry_run(&objects::pod("web")).await;

    until_refused("first: never", create).await;
    follow(&cluster, "## 1. Switch the plugins off").await?;
    eventually("a healthy daemon lets go", create).await;
    follow(&cluster, "## 3. Afterwards").await?;
    daemon.wait_for_plugin("first", "serving").await?;

    for signal in [Signal::STOP, Signal::KILL] {
        daemon.until_registered("first").await?;
        until_refused("first: never", create).await;
        daemon.signal(signal)?;
        until_refused("failed calling webhook", create).await;
        follow(&cluster, "## 2. If that does not help").await?;
        eventually("the cluster is free", create).await;
        daemon.restart().await?;
    }
    until_refused("first: never", create).await;
    Ok(())
}

#[tokio::test]
async fn the_name_in_the_error_switches_a_plugin_off_and_status_shows_what_is_ignored() -> Result<()>
{
    let cluster = ControlPlane::start().await?;
    let plugins = probes([("No_pods", "settings: {deny: never}")])?;
    plugins.configure("mistyped", "mode: enforce")?;
    let daemon = Daemon::on(&cluster).plugin_dir(plugins).create_webhooks().start().await?;
    let create = async || cluster.admin.dry_run(&objects::pod("web")).await;
    let error = until_refused("never", create).await;

    let names = format!("{}, true", error.split('"').nth(1).context("no webhook is named")?);
    let patch = json!({"metadata": {"annotations": {"quarterdeck.dev/disabled": names}}});
    cluster.admin.patch(&super::validating(), &patch).await?;
    eventually("it lets go", create).await;
    let admin = daemon.admin_address().to_string();
    let shown = quarterdeck(Path::new("/"), &["status", "--admin", &admin], "")?;
    assert_eq!(shown.status, 1);
    for text in ["`No_pods` off\n", "`true` off, but no plugin", "! mistyped.yaml has no .wasm"] {
        assert!(shown.stdout.contains(text), "{text} is not in {}", shown.stdout);
    }
    Ok(())
}

#[tokio::test]
async fn status_that_finds_no_daemon_says_what_to_try() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let daemon = Daemon::offline(&[]).start().await?;
    let https = daemon.webhook_address().to_string();
    let ask = |args: [&str; 3]| quarterdeck(Path::new("/"), &args, "");
    for (ran, advice) in [
        (super::as_user(&cluster.admin, &["status"]).await?, "in the namespace quarterdeck"),
        (ask(["status", "--kubeconfig", "/missing"])?, "give --admin"),
        (ask(["status", "--admin", &https])?, "the HTTPS port"),
    ] {
        assert!(ran.status == 2 && ran.stderr.contains(advice), "{advice}: {}", ran.stderr);
    }
    Ok(())
}
