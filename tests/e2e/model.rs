//! The cluster model, against a real API server.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use quarterdeck_cluster::Model;
use quarterdeck_testbed::{ControlPlane, Daemon, eventually, extender, objects};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::commands::quarterdeck;
use crate::probe::{self, payload, probes, refusal};
use crate::scheduling::{DIRECT, KUBE, pod, until_bound, until_told};

fn pod_on(node: &str, name: &str) -> Value {
    let mut pod = objects::pod(name);
    pod["spec"]["nodeName"] = node.into();
    pod["spec"]["terminationGracePeriodSeconds"] = 0.into();
    pod["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": "1"}});
    pod
}

/// A probe that denies with the number of objects of a core kind.
fn counter(kind: &str) -> String {
    let kind = json!({"apiVersion": "v1", "kind": kind});
    json!({"timeout": "20s", "grants": [kind], "settings": {"read": kind}}).to_string()
}

async fn until_count(daemon: &Daemon, plugin: &str, count: usize) {
    eventually(&format!("{plugin} counts {count}"), async || {
        let message = refusal(daemon, &format!("/validate/{plugin}")).await?;
        // The denials of the other plugins follow its own.
        ensure!(message.split("; ").next() == Some(&format!("{plugin}: {count}")), "{message}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn free_room_follows_the_cluster_across_a_restart_of_the_api_server() -> Result<()> {
    let mut cluster = ControlPlane::start().await?;
    let admin = cluster.admin.clone();
    admin
        .create_all([
            objects::node("a"),
            pod_on("a", "one"),
            pod_on("a", "two"),
            pod_on("b", "early"),
        ])
        .await?;
    let model = Model::watching(cluster.operator.client())?;
    let until_free_cpus = async |expected: &[(&str, i64)]| {
        eventually("the model agrees", async || {
            let snapshot = model.snapshot();
            let nodes = snapshot.nodes();
            let free: BTreeMap<_, _> = nodes
                .iter()
                .map(|(index, row, _)| (&*row.name, nodes.free("cpu", &[index])[0] / 1000))
                .collect();
            ensure!(free == expected.iter().copied().collect(), "it has {free:?}");
            Ok(())
        })
        .await;
    };
    until_free_cpus(&[("a", 6)]).await;

    admin.create(&objects::node("b")).await?;
    admin
        .patch_subresource(
            &pod_on("a", "one"),
            "status",
            &json!({"status": {"phase": "Succeeded"}}),
        )
        .await?;
    until_free_cpus(&[("a", 7), ("b", 7)]).await;

    cluster.restart_api_server().await?;
    admin.delete(&objects::node("b")).await?;
    admin.delete(&pod_on("a", "two")).await?;
    until_free_cpus(&[("a", 8)]).await;
    Ok(())
}

#[tokio::test]
async fn what_can_be_read_of_an_object_counts_and_the_rest_is_reported() -> Result<()> {
    // The API server takes both: an exponent beyond 32 bits, and the last second that there is.
    let odd = |name, scheduler, cpu: u32| {
        objects::pod_asking(name, scheduler, &json!({"cpu": cpu, "memory": "1e4294967296"}))
    };
    let resident = objects::merged(odd("resident", KUBE, 6), &json!({"spec": {"nodeName": "a"}}));
    let mut node = objects::node("a");
    node["status"]["conditions"][0]["lastTransitionTime"] = "9999-12-31T23:59:59Z".into();
    let mut cluster = ControlPlane::start().await?;
    cluster.admin.create_all([node, resident]).await?;
    let daemon = Daemon::on(&cluster).plugin("chooser").start().await?;

    let large = cluster.admin.create(&pod("large", DIRECT, 3)).await?;
    until_told(&cluster, &large, "1 Insufficient cpu").await;
    until_bound(&cluster, &cluster.admin.create(&pod("small", DIRECT, 1)).await?).await;

    let (pod_field, node_field) = ("resources.limits.memory", "conditions[0].lastTransitionTime");
    let address = daemon.admin_address().to_string();
    let status = quarterdeck(daemon.cache_dir(), &["status", "--admin", &address], "")?;
    assert_eq!(status.status, 1, "{}", status.stderr);
    for (kind, name, field) in [("Pod", "resident", pod_field), ("Node", "a", node_field)] {
        assert!(status.stdout.contains(field), "{}", status.stdout);
        assert_eq!(daemon.metric("quarterdeck_unreadable_objects", &[("kind", kind)]).await?, 1.0);
        eventually("an Event names the field", async || {
            anyhow::Ok(cluster.admin.kubectl(&["describe", kind, name]).await?.contains(field))
        })
        .await;
    }

    cluster.start_scheduler(KUBE, &extender::of_daemon(&daemon).await?).await?;
    for scheduler in [DIRECT, KUBE] {
        let waiting = cluster.admin.create(&odd(scheduler, scheduler, 1)).await?;
        until_told(&cluster, &waiting, pod_field).await;
    }
    Ok(())
}

#[tokio::test]
async fn what_changed_while_a_watch_had_expired_is_found_by_listing_again() -> Result<()> {
    let mut cluster = ControlPlane::start().await?;
    let admin = cluster.admin.clone();
    let secret = |name| objects::reference("v1", "Secret", "default", name);
    admin
        .create_all([objects::node("a"), pod_on("a", "one"), secret("a"), secret("b"), secret("c")])
        .await?;
    let mut daemon = Daemon::on(&cluster)
        .plugin_dir(probes([("secrets", &*counter("Secret"))])?)
        .start()
        .await?;
    until_count(&daemon, "secrets", 3).await;

    daemon.signal(Signal::STOP)?;
    cluster.restart_api_server().await?;
    for gone in [objects::node("a"), pod_on("a", "one"), secret("a"), secret("b")] {
        admin.delete(&gone).await?;
    }
    admin.create_all([objects::node("b"), objects::node("c"), secret("d")]).await?;
    cluster.compact_etcd().await?;
    cluster.restart_api_server().await?;
    daemon.signal(Signal::CONT)?;

    until_count(&daemon, "secrets", 2).await;
    for (kind, count) in [("Node", 2.0), ("Pod", 0.0)] {
        let agrees = async || {
            anyhow::Ok(
                daemon.metric("quarterdeck_model_objects", &[("kind", kind)]).await? == count,
            )
        };
        eventually("the model agrees", agrees).await;
    }
    assert!(daemon.log().contains("too old"), "no watch expired");
    Ok(())
}

#[tokio::test]
async fn readiness_waits_for_the_first_sync_and_a_forbidden_grant_fails_only_its_plugin()
-> Result<()> {
    let cluster = ControlPlane::start().await?;
    let allow = async |resources: &[&str]| {
        cluster
            .grant(
                &json!([{"apiGroups": [""], "resources": resources, "verbs": ["list", "watch"]}]),
            )
            .await
    };
    let plugins = probes([
        ("secrets", &*counter("Secret")),
        ("nodes", &*counter("Node")),
        ("typo", &*counter("Sekret")),
    ])?;
    let mut daemon = Daemon::on(&cluster)
        .kubeconfig(cluster.unprivileged.kubeconfig())
        .plugin_dir(plugins)
        .spawn()
        .await?;
    eventually("/readyz says what is wrong", async || {
        let response = daemon.admin().get("/readyz").await?;
        assert_eq!(response.status, 503);
        anyhow::Ok(String::from_utf8_lossy(&response.body).contains("pods is forbidden"))
    })
    .await;

    allow(&["nodes", "pods", "namespaces"]).await?;
    daemon.wait_until_ready().await?;
    until_count(&daemon, "nodes", 0).await;
    let message = refusal(&daemon, "/validate/secrets").await?;
    assert!(message.contains("cannot read v1 Secret: secrets is forbidden"), "{message}");
    assert!(message.contains(daemon.plugin_status("secrets").await?["error"].as_str().unwrap()));
    assert!(refusal(&daemon, "/validate/typo").await?.contains("cannot read v1 Sekret"));

    cluster
        .grant(&json!([{"apiGroups": [""], "resources": ["services"], "verbs": ["list"]}]))
        .await?;
    probe::install(&daemon.plugins, "services", &counter("Service"))?;
    eventually("leave to list alone is not enough", async || {
        anyhow::Ok(refusal(&daemon, "/validate/services").await?.contains("cannot watch"))
    })
    .await;

    allow(&["secrets"]).await?;
    until_count(&daemon, "secrets", 0).await;
    Ok(())
}

#[tokio::test]
async fn tens_of_thousands_of_granted_objects_take_little_memory_and_fail_no_request() -> Result<()>
{
    let cluster = ControlPlane::start().await?;
    let daemon = Daemon::on(&cluster)
        .may_watch("configmaps")
        .plugin_dir(probes([("maps", "")])?)
        .start()
        .await?;
    let before = daemon.resident_megabytes()?;
    let config_map = |n: usize| {
        let object = objects::reference(
            "v1",
            "ConfigMap",
            &format!("team-{}", n % 3200),
            &format!("map-{n}"),
        );
        objects::merged(object, &json!({"data": {"padding": "x".repeat(1000)}}))
    };
    cluster.admin.create_all((0..3200).map(|n| objects::namespace(&format!("team-{n}")))).await?;
    cluster.admin.create_all((0..21_500).map(config_map)).await?;

    // The first request to the new version waits for its grant to be listed, rather than fail.
    probe::install(&daemon.plugins, "maps", &counter("ConfigMap"))?;
    let first = eventually("the plugin is reloaded", async || {
        anyhow::Ok(
            Some(refusal(&daemon, "/validate?timeout=30s").await?).filter(|it| !it.is_empty()),
        )
    });
    assert!(payload(&first.await, "maps").as_u64().unwrap() >= 21_500);
    let growth = daemon.resident_megabytes()? - before;
    assert!(growth < 200.0, "the daemon grew by {growth} MB");
    Ok(())
}
