//! One replica acts, and another takes over whatever becomes of it.

use anyhow::Result;
use quarterdeck_testbed::{Cloud, ControlPlane, Daemon, Pair, eventually, extender, objects};
use rustix::process::Signal;
use serde_json::json;

use super::current_entries;
use crate::probe::until_refused;
use crate::scheduling::{DIRECT, KUBE, pod, until_bound, until_settled};
use crate::testbed::is_running;

async fn binds(daemon: &Daemon, path: &str) -> Result<f64> {
    daemon.metric("quarterdeck_binds_total", &[("path", path), ("result", "bound")]).await
}

#[tokio::test]
async fn the_leader_binds_for_both_and_hands_over_when_it_stops_or_dies() -> Result<()> {
    let mut cluster = ControlPlane::start().await?;
    cluster.admin.create(&objects::node("a")).await?;
    let mut pair = Pair::start(&cluster, &json!({}), |it| Ok(it.plugin("pod-security"))).await?;
    cluster.start_scheduler(KUBE, &extender::of_daemon(&pair.daemons[1]).await?).await?;
    // A replica that has gone gets requests until the Service notices.
    let create = async |name: &str, scheduler| {
        eventually("it is created", async || cluster.admin.create(&pod(name, scheduler, 1)).await)
            .await
    };
    let schedule =
        async |name, scheduler| until_bound(&cluster, &create(name, scheduler).await).await;
    pair.until_registered("pod-security").await?;

    schedule("direct", DIRECT).await;
    schedule("forwarded", KUBE).await;
    let [leader, follower] = &pair.daemons;
    eventually("the leader has made both", async || {
        anyhow::Ok([binds(leader, "direct").await?, binds(leader, "extender").await?] == [1.0; 2])
    })
    .await;
    assert_eq!(follower.metric("quarterdeck_binds_total", &[]).await?, 0.0);

    assert!(pair.daemons[0].terminate().await?.success());
    let lease = objects::reference("coordination.k8s.io/v1", "Lease", "quarterdeck", "quarterdeck");
    let (holder, successor) = (
        cluster.admin.get(&lease).await?["spec"]["holderIdentity"].take(),
        pair.daemons[1].status().await?["replica"].take(),
    );
    assert!(holder.is_null() || holder == successor, "the Lease was left to expire");
    schedule("after-stop", KUBE).await;

    pair.daemons[0].restart().await?;
    pair.daemons[1].kill();
    for at in 0..9 {
        create(&format!("late-{at}"), DIRECT).await;
    }
    assert_eq!(until_settled(&cluster).await, [("".into(), 4), ("a".into(), 8)].into());
    assert_eq!(current_entries(&cluster).await?, ["pod-security Fail"]);
    Ok(())
}

#[tokio::test]
async fn a_leader_that_hangs_loses_its_driver_before_its_lease_and_wakes_as_a_follower()
-> Result<()> {
    let cluster = ControlPlane::start().await?;
    let cloud = Cloud::start(&cluster.admin, &json!({"cpu": 16, "memory": "64Gi"}))?;
    let config = json!({"pools": [cloud.pool("paused", &json!({}))]});
    let mut pair = Pair::start(&cluster, &config, |it| Ok(it.plugin("pool-autoscaler"))).await?;
    cloud.set("hang-after-create", true)?;
    let job = cluster.admin.create(&pod("job", DIRECT, 16)).await?;
    cloud.set("no-join", true)?;
    let driver = eventually("the driver hangs", async || cloud.take_hanging()).await;
    cloud.set("hang-after-create", false)?;

    pair.daemons[0].signal(Signal::STOP)?;
    let lease = objects::reference("coordination.k8s.io/v1", "Lease", "quarterdeck", "quarterdeck");
    let successor = pair.daemons[1].status().await?["replica"].take();
    eventually("the other has the Lease", async || {
        anyhow::Ok(cluster.admin.get(&lease).await?["spec"]["holderIdentity"] == successor)
    })
    .await;
    assert!(!is_running(driver));

    cloud.set("no-join", false)?;
    until_bound(&cluster, &job).await;
    pair.daemons[0].signal(Signal::CONT)?;
    assert_eq!(pair.leader().await?, 1);
    assert_eq!(binds(&pair.daemons[0], "direct").await?, 0.0);
    assert_eq!((cloud.machines().len(), cloud.mishaps()), (1, vec![]));
    assert_eq!(pair.daemons[0].status().await?["pools"], json!({}));
    Ok(())
}

#[tokio::test]
async fn the_whole_cluster_starts_cold_behind_a_plugin_that_fails_closed() -> Result<()> {
    let mut cluster = ControlPlane::start().await?;
    cluster.admin.create(&objects::node("a")).await?;
    let mut pair = Pair::start(&cluster, &json!({}), |it| Ok(it.plugin("pod-security"))).await?;
    pair.until_registered("pod-security").await?;
    let registered = cluster.admin.get(&super::validating()).await?;

    pair.daemons.iter_mut().for_each(Daemon::kill);
    cluster.stop_api_server();
    cluster.restart_etcd().await?;
    for daemon in &mut pair.daemons {
        daemon.respawn().await?;
        assert!(!daemon.is_ready().await);
    }
    cluster.restart_api_server().await?;

    until_refused("privileged", async || {
        cluster.admin.dry_run(&objects::privileged_pod("bad")).await
    })
    .await;
    until_bound(&cluster, &cluster.admin.create(&pod("web", DIRECT, 1)).await?).await;
    pair.until_registered("pod-security").await?;
    assert_eq!(cluster.admin.get(&registered).await?, registered);
    Ok(())
}
