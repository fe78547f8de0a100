//! Pools buy the machines that the scheduler will use, and tell each pod why it waits.

use anyhow::Result;
use quarterdeck_testbed::objects::{self, GPU, merged};
use quarterdeck_testbed::{Cloud, Daemon, eventually};
use serde_json::json;

use super::{EAGER, PLUGIN, Rig, control_plane, finish, job, until_phases};
use crate::scheduling::{
    DIRECT, KUBE, pod, until_bound, until_count_bound, until_event, with_spec,
};

#[tokio::test]
async fn a_pod_that_no_new_node_would_run_buys_none_and_is_told_why() -> Result<()> {
    let rig = Rig::start("refusing", &json!({}), EAGER, &[]).await?;
    let (cluster, admin) = (&rig.cluster, &rig.cluster.admin);
    rig.daemon.plugins.install_with(
        "chooser",
        "{match: {objectSelector: {matchLabels: {picky: 'yes'}}}, settings: {maxPods: 0}}",
    )?;
    rig.daemon.wait_for_plugin("chooser", "serving").await?;
    let picky = merged(pod("picky", DIRECT, 1), &json!({"metadata": {"labels": {"picky": "yes"}}}));
    let claim = json!({"storageClassName": "missing", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let claim =
        with_spec(objects::reference("v1", "PersistentVolumeClaim", "default", "data"), claim);
    let stateful = with_spec(
        job("stateful"),
        json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}),
    );
    let fuse = objects::pod_asking("fuse", KUBE, &json!({"example.com/fuse": 1}));
    admin.create_all([claim, picky, stateful, fuse]).await?;
    until_event(cluster, "picky", "No pool takes the pod. refusing: chooser: crowded").await;
    until_event(cluster, "stateful", "No pool takes the pod. refusing: ").await;
    until_event(cluster, "fuse", "refusing: its `template.resources` has no example.com/fuse")
        .await;
    assert_eq!(rig.cloud.calls("create"), []);
    Ok(())
}

#[tokio::test]
async fn pods_that_cannot_share_a_node_get_their_machines_at_once_up_to_the_maximum() -> Result<()>
{
    let rig = Rig::start("apart", &json!({"maximum": 5}), EAGER, &[]).await?;
    rig.cloud.set("no-join", true)?;
    let averse = |at| {
        merged(
            pod(&format!("averse-{at}"), KUBE, 1),
            &json!({"metadata": {"labels": {"app": "averse"}}, "spec": objects::apart_from("averse")}),
        )
    };
    rig.cluster.admin.create_all((0..4).map(averse)).await?;
    rig.until_phases(&["booting"; 4]).await;
    until_event(&rig.cluster, "averse-3", "waits for the pool apart, which is starting a machine")
        .await;

    // Four of these share the machines that are booting.
    for at in 0..6 {
        let mut listener = pod(&format!("listener-{at}"), KUBE, 1);
        listener["spec"]["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 80}]);
        rig.cluster.admin.create(&listener).await?;
    }
    super::until_event(&rig.cluster, "WaitingForPool", "apart, which is at its maximum of 5").await;
    rig.cloud.set("no-join", false)?;
    until_count_bound(&rig.cluster, "", 9).await;
    assert_eq!(rig.cloud.calls("create").len(), 5);
    Ok(())
}

#[tokio::test]
async fn a_resource_that_real_nodes_have_counts_although_the_template_leaves_it_out() -> Result<()>
{
    let rig = Rig::start("learning", &json!({}), "settings: {idleTime: 1h}", &[]).await?;
    let admin = &rig.cluster.admin;
    let node = objects::node(&until_bound(&rig.cluster, &admin.create(&job("first")).await?).await);
    admin
        .patch_subresource(
            &node,
            "status",
            &json!({"status": {"allocatable": {"ephemeral-storage": "10Gi"}}}),
        )
        .await?;
    admin
        .create(&objects::pod_asking(
            "scratch",
            KUBE,
            &json!({"cpu": 1, "ephemeral-storage": "1Gi"}),
        ))
        .await?;
    eventually("a second machine is made", async || rig.cloud.machines().len() == 2).await;
    Ok(())
}

#[tokio::test]
async fn a_pod_that_leaves_its_machine_unused_buys_no_other_until_it_changes() -> Result<()> {
    let rig = Rig::start("unused", &json!({}), EAGER, &[]).await?;
    // Every kubelet sets this label, and the stand-in does not.
    let linux = with_spec(job("linux"), json!({"nodeSelector": {"kubernetes.io/os": "linux"}}));
    rig.cluster.admin.create(&linux).await?;
    until_event(&rig.cluster, "linux", "did not use a machine of the pool unused").await;
    rig.until_empty().await?;

    let mut daemon = rig.daemon;
    daemon.kill();
    daemon.restart().await?;
    finish(&rig.cluster, &rig.cluster.admin.create(&job("other")).await?).await?;
    until_phases(&rig.cluster, "unused", &[]).await;
    assert_eq!(rig.cloud.calls("create").len(), 2);
    rig.cluster.admin.patch(&linux, &json!({"metadata": {"labels": {"try": "again"}}})).await?;
    eventually("a third machine is made", async || rig.cloud.calls("create").len() == 3).await;
    Ok(())
}

#[tokio::test]
async fn the_cheapest_pool_is_tried_first_and_the_next_when_its_driver_keeps_failing() -> Result<()>
{
    let cluster = control_plane(&[]).await?;
    let cloud = || Cloud::start(&cluster.admin, &json!({"cpu": 16, "memory": "64Gi"}));
    let (dear, cheap) = (cloud()?, cloud()?);
    let pools =
        [dear.pool("dear", &json!({"price": 3})), cheap.pool("cheap", &json!({"price": 1}))];
    let _daemon = Daemon::on(&cluster)
        .config(&json!({"pools": pools}).to_string())
        .plugin(PLUGIN)
        .start()
        .await?;
    assert!(
        until_bound(&cluster, &cluster.admin.create(&job("first")).await?)
            .await
            .starts_with("cheap-")
    );

    cheap.set("fail-before-create", true)?;
    assert!(
        until_bound(&cluster, &cluster.admin.create(&job("second")).await?)
            .await
            .starts_with("dear-")
    );
    until_event(&cluster, "second", "the pool cheap, whose driver has failed").await;
    until_phases(&cluster, "cheap", &["ready"]).await;
    assert_eq!((cheap.machines().len(), dear.machines().len()), (1, 1));
    Ok(())
}

#[tokio::test]
async fn a_gang_gets_all_its_machines_in_one_order_or_none() -> Result<()> {
    let (cluster, size) =
        (control_plane(&[]).await?, json!({"cpu": 96, "memory": "768Gi", GPU: 8}));
    let cloud = Cloud::start(&cluster.admin, &size)?;
    let config = json!({"pools": [cloud.pool("gangs", &json!({"template": {"resources": size}}))]});
    let _daemon = Daemon::on(&cluster).config(&config.to_string()).plugin(PLUGIN).start().await?;
    cluster.admin.create_all(objects::gang("large", 5, 8)).await?;
    until_event(&cluster, "large-0", "its maximum leaves too few machines for the whole gang")
        .await;
    assert_eq!(cloud.calls("create"), []);

    cluster.admin.create_all(objects::gang("small", 6, 4)).await?;
    until_count_bound(&cluster, "gang=small", 6).await;
    let machines = Vec::from_iter(cloud.machines());
    let events = cluster.admin.list("v1", "Event", "").await?;
    let orders = Vec::from_iter(events.iter().filter(|it| it["reason"] == "NodesAdded"));
    assert_eq!((machines.len(), orders.len()), (3, 1));
    Ok(())
}
