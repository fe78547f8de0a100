//! Whatever a plugin does, the cluster and the daemon can still start.

use anyhow::Result;
use quarterdeck_testbed::{ControlPlane, Daemon, Scratch, User, eventually, objects};
use serde_json::{Value, json};

use crate::probe::{probes, rules, until_refused};

fn config_map(namespace: &str) -> Value {
    objects::reference("v1", "ConfigMap", namespace, "settings")
}

async fn start_denying_everything(cluster: &ControlPlane, identity: &User) -> Result<Daemon> {
    let yaml =
        json!({"match": {"rules": rules(&["*/*"])}, "settings": {"deny": "never"}}).to_string();
    let daemon = Daemon::on(cluster)
        .kubeconfig(identity.kubeconfig())
        .plugin_dir(probes([("wall", &*yaml)])?);
    let daemon = daemon
        .config("{namespace: policy, protectedNamespaces: [network], webhooks: {create: true}}")
        .start()
        .await?;
    until_refused("wall: never", async || cluster.admin.dry_run(&config_map("default")).await)
        .await;
    Ok(daemon)
}

#[tokio::test]
async fn a_cluster_restarts_behind_a_wildcard_that_fails_closed() -> Result<()> {
    let mut cluster = ControlPlane::start().await?;
    cluster.admin.create(&objects::namespace("policy")).await?;
    let mut daemon = start_denying_everything(&cluster, &cluster.operator).await?;

    daemon.kill();
    cluster.restart_api_server().await?;
    let admin = &cluster.admin;
    until_refused("failed calling webhook", async || admin.dry_run(&config_map("default")).await)
        .await;
    admin
        .create(&objects::reference("coordination.k8s.io/v1", "Lease", "default", "leader"))
        .await?;
    admin.create(&config_map("kube-system")).await?;
    admin.create(&objects::namespace("network")).await?;
    admin.create(&config_map("network")).await?;
    admin
        .create(&objects::merged(
            objects::pod("daemon"),
            &json!({"metadata": {"namespace": "policy"}}),
        ))
        .await?;

    let join = async |name: &str, group: &str| {
        let file = Scratch::new()?;
        let node = file.write("node.json", objects::node(name).to_string())?.display().to_string();
        let groups = ["--as-group", "system:masters", "--as-group", group];
        admin.kubectl(&[&["create", "-f", &node, "--as", "someone"], &groups[..]].concat()).await
    };
    join("a", "system:nodes").await?;
    join("b", "people").await.unwrap_err();

    // Ready means that the entries already trust the new certificate.
    daemon.restart().await?;
    assert_eq!(daemon.plugin_status("wall").await?["registered"], true);
    until_refused("wall: never", async || admin.dry_run(&config_map("default")).await).await;
    Ok(())
}

#[tokio::test]
async fn sharing_the_daemons_kubeconfig_exempts_only_the_daemons_own_writes() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let mut daemon = start_denying_everything(&cluster, &cluster.admin).await?;
    let create = async |name, manager| {
        cluster.admin.kubectl(&["create", "configmap", name, "--field-manager", manager]).await
    };

    assert!(create("a", "kubectl").await.unwrap_err().to_string().contains("wall: never"));
    daemon.kill();
    create("b", "quarterdeck").await?;
    Ok(())
}

#[tokio::test]
async fn one_annotation_switches_plugins_off_and_that_survives_a_restart() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let admin = &cluster.admin;
    let plugins = probes([
        ("a", "settings: {mutates: true, deny: never}"),
        ("b", "settings: {deny: never}"),
    ])?;
    let mut daemon = Daemon::on(&cluster).plugin_dir(plugins).create_webhooks().start().await?;
    let create = async || admin.dry_run(&objects::pod("web")).await;
    let annotate = async |annotation| {
        admin
            .kubectl(&[
                "annotate",
                "--overwrite",
                "validatingwebhookconfiguration",
                "quarterdeck",
                annotation,
            ])
            .await
    };
    until_refused("a: never", create).await;

    annotate("quarterdeck.dev/disabled=a").await?;
    until_refused("b: never", create).await;
    annotate("quarterdeck.dev/disabled=all").await?;
    eventually("the pod is admitted", create).await;

    daemon.restart().await?;
    assert_eq!(daemon.plugin_status("a").await?["state"], "off");
    assert_eq!(crate::probe::refusal(&daemon, "/validate").await?, "");
    create().await?;

    annotate("quarterdeck.dev/disabled-").await?;
    until_refused("a: never", create).await;
    Ok(())
}
