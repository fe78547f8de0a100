//! Replicas whose plugins differ, and entries that the API server cannot follow.

use std::pin::pin;

use anyhow::{Result, ensure};
use futures::TryStreamExt;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use kube::Api;
use kube::api::{WatchEvent, WatchParams};
use quarterdeck_testbed::{ControlPlane, Daemon, Pair, PluginDir, Service, eventually, objects};
use serde_json::json;

use super::{current_entries, entries, validating};
use crate::probe::{self, probes, refusal, rules, until_refused};

fn denying(resource: &str, reason: &str) -> String {
    json!({"match": {"rules": rules(&[resource])}, "settings": {"deny": reason}}).to_string()
}

#[tokio::test]
async fn in_a_staggered_reload_each_replica_enforces_its_whole_set_and_entries_do_not_flap()
-> Result<()> {
    let cluster = ControlPlane::start().await?;
    let (old, gone) = (denying("pods", "old"), denying("services", "gone"));
    let mut pair = Pair::start(&cluster, &json!({}), |it| {
        Ok(it.plugin_dir(probes([("a", &*old), ("b", &*gone)])?))
    })
    .await?;
    pair.until_registered("a").await?;
    let version = cluster.admin.get(&validating()).await?["metadata"]["resourceVersion"].take();
    let api = Api::<ValidatingWebhookConfiguration>::all(cluster.admin.client());
    let mut writes = pin!(
        api.watch(&WatchParams::default().disable_bookmarks(), version.as_str().unwrap()).await?
    );
    let mut next_write = async || match writes.try_next().await? {
        Some(WatchEvent::Modified(object)) => anyhow::Ok(entries(&json!(object))),
        other => anyhow::bail!("{other:?}"),
    };

    pair.daemons[0].plugins.configure("a", &denying("configmaps", "new"))?;
    assert_eq!(next_write().await?, ["a Fail", "a Fail", "b Fail"]);
    pair.daemons[0].plugins.remove("b")?;
    eventually("b is gone from one", async || {
        anyhow::Ok(pair.daemons[0].plugin_status("b").await?.is_null())
    })
    .await;

    // Each entry gets each replica's own answer.
    let registered = cluster.admin.get(&validating()).await?;
    for entry in registered["webhooks"].as_array().unwrap().iter().take(2) {
        let url = entry["clientConfig"]["url"].as_str().unwrap();
        let path = &url[url.find("/validate").unwrap()..];
        assert_eq!(
            [refusal(&pair.daemons[0], path).await?, refusal(&pair.daemons[1], path).await?],
            ["", "a: old"]
        );
    }

    // The other leads now, and would write the same.
    pair.daemons[1].plugins.remove("b")?;
    assert_eq!(next_write().await?, ["a Fail", "a Fail"]);
    let lease = objects::reference("coordination.k8s.io/v1", "Lease", "quarterdeck", "quarterdeck");
    let other = pair.daemons[1].status().await?["replica"].take();
    cluster.admin.patch(&lease, &json!({"spec": {"holderIdentity": other}})).await?;
    eventually("the other leads", async || anyhow::Ok(pair.leader().await? == 1)).await;
    pair.until_registered("a").await?;

    pair.daemons[1].plugins.configure("a", &denying("configmaps", "new"))?;
    assert_eq!(next_write().await?, ["a Fail"]);
    let config_map = objects::reference("v1", "ConfigMap", "default", "a");
    until_refused("a: new", async || cluster.admin.dry_run(&config_map).await).await;
    assert!(pair.daemons.iter_mut().all(Daemon::is_running));
    Ok(())
}

#[tokio::test]
async fn a_replacement_that_lacks_a_plugin_stays_unready_while_a_good_replica_serves() -> Result<()>
{
    let (cluster, mut service) = (ControlPlane::start().await?, Service::new().await?);
    let replica =
        |plugins| Pair::replica(&cluster, &service, &json!({})).plugin_dir(plugins).cold_cache();
    let mut good = replica(probes([("a", "settings: {deny: never}")])?).start().await?;
    let (corrupt, unreachable) = (PluginDir::new()?, PluginDir::new()?);
    corrupt.install_bytes("a", "junk")?;
    let dead_registry = quarterdeck_testbed::free_address()?;
    unreachable
        .configure("a", &format!("source: oci://{dead_registry}/a@sha256:{}", "0".repeat(64)))?;
    eventually("it says that it is ready", async || {
        let leases = cluster
            .admin
            .list("coordination.k8s.io/v1", "Lease", "quarterdeck.dev/replica-of")
            .await?;
        anyhow::Ok(json!(leases).to_string().contains(r#"isReady\":true"#))
    })
    .await;
    let mut bad = [replica(corrupt).spawn().await?, replica(unreachable).spawn().await?];
    [&good, &bad[0], &bad[1]].into_iter().for_each(|daemon| service.add(daemon));

    for daemon in &bad {
        eventually("it stands back", async || {
            let answer = daemon.admin().get("/readyz").await?;
            assert_eq!(answer.status, 503);
            ensure!(
                String::from_utf8_lossy(&answer.body)
                    .contains("the plugin a, which did not load here"),
                "{answer:?}"
            );
            Ok(())
        })
        .await;
    }
    assert!(good.is_ready().await);
    until_refused("a: never", async || cluster.admin.dry_run(&objects::pod("web")).await).await;

    // With no good one left, a broken plugin fails only its own requests.
    assert!(good.terminate().await?.success());
    bad[0].wait_until_ready().await?;
    until_refused("a: it did not load", async || cluster.admin.dry_run(&objects::pod("web")).await)
        .await;
    bad[1].wait_until_ready().await?;
    let mut kept_alive = bad[1].webhook().await?.connect().await?;
    probe::install(&bad[0].plugins, "a", "")?;
    eventually("the other closes its connections", async || {
        kept_alive.send(http::Method::GET, "/", Default::default()).await.is_err()
    })
    .await;
    assert!(!bad[1].is_ready().await);
    Ok(())
}

#[tokio::test]
async fn nothing_fails_closed_until_the_api_server_has_reached_the_daemon() -> Result<()> {
    let (cluster, mut service) = (ControlPlane::start().await?, Service::new().await?);
    let config = json!({"webhooks": {"url": format!("https://{}", service.address)}});
    let daemon = Daemon::on(&cluster)
        .config(&config.to_string())
        .plugin("pod-security")
        .create_webhooks()
        .start()
        .await?;

    let error = daemon.status().await?["registrationError"].to_string();
    assert!(
        error.contains(&format!("the API server cannot reach https://{}", service.address)),
        "{error}"
    );
    assert_eq!(current_entries(&cluster).await?, ["pod-security Ignore"]);
    cluster.admin.dry_run(&objects::pod("web")).await?;

    service.add(&daemon);
    daemon.until_registered("pod-security").await?;
    assert_eq!(current_entries(&cluster).await?, ["pod-security Fail"]);

    // Losing the way opens nothing that was closed, and closes nothing new.
    drop(service);
    probe::install(&daemon.plugins, "later", "")?;
    eventually("it is registered open", async || {
        anyhow::Ok(current_entries(&cluster).await? == ["later Ignore", "pod-security Fail"])
    })
    .await;
    Ok(())
}
