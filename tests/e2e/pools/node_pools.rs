//! Pools as `NodePool` objects.

use anyhow::{Result, ensure};
use quarterdeck_testbed::{Cloud, ControlPlane, Daemon, eventually, objects};
use serde_json::{Value, json};

use super::{PLUGIN, control_plane, finish, job, until_event, until_phases};
use crate::production::install_definitions;
use crate::scheduling::{until_bound, with_spec};

async fn start() -> Result<(ControlPlane, Cloud, Daemon)> {
    let cluster = control_plane(&[]).await?;
    install_definitions(&cluster.admin).await?;
    let cloud = Cloud::start(&cluster.admin, &json!({"cpu": 16, "memory": "64Gi"}))?;
    let config = json!({"poolDrivers": {"metal": cloud.pool("", &json!({}))["driver"]}});
    let daemon = Daemon::on(&cluster).config(&config.to_string()).plugin(PLUGIN).start().await?;
    Ok((cluster, cloud, daemon))
}

fn node_pool(cloud: &Cloud, name: &str, driver: &str) -> Value {
    let spec = cloud.pool(name, &json!({"name": null, "driver": driver, "maximum": 1}));
    with_spec(objects::reference("quarterdeck.dev/v1", "NodePool", "", name), spec)
}

/// Returns the status.
async fn until_reason(cluster: &ControlPlane, pool: &Value, reason: &str, text: &str) -> Value {
    eventually(&format!("the NodePool is {reason}: {text}"), async || {
        let mut pool = cluster.admin.get(pool).await?;
        let ready = objects::condition(&pool, "Ready");
        ensure!(
            ready["reason"] == reason && pool["status"].to_string().contains(text),
            "{}",
            pool["status"]
        );
        Ok(pool["status"].take())
    })
    .await
}

#[tokio::test]
async fn a_node_pool_shows_its_machines_pods_and_errors_and_goes_only_after_its_machines()
-> Result<()> {
    let (cluster, cloud, mut daemon) = start().await?;
    let (admin, pool) = (&cluster.admin, node_pool(&cloud, "object", "metal"));
    let stray = admin.create(&node_pool(&cloud, "stray", "wood")).await?;
    until_reason(&cluster, &stray, "InvalidSpec", "no driver `wood` under `poolDrivers`").await;
    admin.kubectl(&["delete", "nodepool", "stray"]).await?;

    cloud.set("fail-before-create", true)?;
    admin.create_all([pool.clone(), job("first")]).await?;
    until_reason(&cluster, &pool, "Failing", r#""waitingPods":["default/first"]"#).await;
    let status = until_reason(&cluster, &pool, "Failing", "lastError").await;
    assert!(status["lastError"].as_str().unwrap().contains("out of luck"), "{status}");
    cloud.set("fail-before-create", false)?;
    let node = until_bound(&cluster, &job("first")).await;
    let status = until_reason(&cluster, &pool, "Active", r#""phase":"ready""#).await;
    assert_eq!(status["machines"], json!([{"name": node, "node": node, "phase": "ready"}]));

    let refusal = admin.patch(&pool, &json!({"spec": {"driver": "wood"}})).await.unwrap_err();
    assert!(refusal.message.contains("make a new NodePool"), "{refusal}");
    admin.patch(&pool, &json!({"spec": {"maximun": 2}})).await?;
    until_reason(&cluster, &pool, "InvalidSpec", "maximun").await;
    daemon.kill();
    daemon.restart().await?;
    assert_eq!(until_reason(&cluster, &pool, "InvalidSpec", "keep running").await["size"], 1);
    admin.patch(&pool, &json!({"spec": {"maximun": null, "maximum": 2}})).await?;
    finish(&cluster, &admin.create(&job("second")).await?).await?;

    daemon.kill();
    admin.delete(&pool).await?;
    daemon.restart().await?;
    assert_eq!(until_phases(&cluster, "object", &["ready"]).await, [node]);
    until_reason(&cluster, &pool, "Deleting", "").await;
    finish(&cluster, &job("first")).await?;
    eventually("the NodePool is gone", async || {
        admin.get(&pool).await.is_err_and(|it| it.status == 404)
    })
    .await;
    let state = objects::reference("v1", "ConfigMap", "quarterdeck", "quarterdeck-pool-object");
    assert_eq!(admin.get(&state).await.unwrap_err().status, 404);
    assert_eq!((cloud.machines(), cloud.mishaps()), Default::default());
    Ok(())
}

#[tokio::test]
async fn the_machines_of_a_pool_that_has_vanished_are_reported_until_it_is_defined_again()
-> Result<()> {
    let (cluster, cloud, mut daemon) = start().await?;
    let (admin, pool) = (&cluster.admin, node_pool(&cloud, "vanishing", "metal"));
    admin.create(&pool).await?;
    finish(&cluster, &admin.create(&job("first")).await?).await?;
    let machine = until_phases(&cluster, "vanishing", &["ready"]).await.remove(0);
    daemon.kill();
    admin.patch(&pool, &json!({"metadata": {"finalizers": null}})).await?;
    admin.delete(&pool).await?;

    let problems = async |daemon: &Daemon| daemon.metric("quarterdeck_pool_problem", &[]).await;
    let mut without_pools = Daemon::on(&cluster).start().await?;
    until_event(&cluster, "MachinesAbandoned", &machine).await;
    assert_eq!(problems(&without_pools).await?, 1.0);
    without_pools.kill();

    let config = json!({"pools": [cloud.pool("vanishing", &json!({"maximum": 0}))]});
    let daemon = Daemon::on(&cluster).config(&config.to_string()).plugin(PLUGIN).start().await?;
    until_phases(&cluster, "vanishing", &[]).await;
    assert_eq!((cloud.machines().len(), problems(&daemon).await?), (0, 0.0));
    Ok(())
}

#[tokio::test]
async fn a_deleted_node_pool_whose_state_is_lost_stays_for_its_nodes() -> Result<()> {
    let (cluster, cloud, mut daemon) = start().await?;
    let (admin, pool) = (&cluster.admin, node_pool(&cloud, "forgotten", "metal"));
    admin.create(&pool).await?;
    finish(&cluster, &admin.create(&job("first")).await?).await?;
    let node = until_phases(&cluster, "forgotten", &["ready"]).await.remove(0);
    daemon.kill();
    admin.delete(&pool).await?;
    admin
        .kubectl(&["-n", "quarterdeck", "delete", "configmap", "quarterdeck-pool-forgotten"])
        .await?;
    daemon.restart().await?;
    until_reason(&cluster, &pool, "Failing", &node).await;
    admin.kubectl(&["label", "node", &node, "quarterdeck.dev/adopt=true"]).await?;
    eventually("the NodePool is gone", async || admin.get(&pool).await.is_err()).await;
    assert_eq!(cloud.machines().len(), 0);
    Ok(())
}
