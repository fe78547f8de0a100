//! `protect`: scale-downs that wait for work to end.

use anyhow::Result;
use quarterdeck_testbed::{ControlPlane, Workload, eventually, extender, objects};
use serde_json::{Value, json};

use super::{PLUGIN, annotated, start, until_event, until_intercepting, web};

const PROTECT: &str = "settings: {protect: {maxHold: 1h}}";

async fn hold_on(workload: &Workload) -> Result<Option<Value>> {
    let sets = workload.sets().await?;
    Ok(sets
        .iter()
        .find_map(|set| set["metadata"]["labels"].get("quarterdeck.dev/held-since"))
        .cloned())
}

async fn until_released(workload: &Workload) {
    eventually("the hold is gone", async || anyhow::Ok(hold_on(workload).await?.is_none())).await;
}

/// It takes three minutes, so it is waited for one try at a time.
async fn until_the_controller_gives_up(cluster: &ControlPlane) {
    let log = || cluster.processes().map(|process| process.log()).collect::<String>();
    let tries = || log().matches("denied the request").count();
    loop {
        let before = tries();
        if log().contains("Dropping deployment out of the queue") {
            return;
        }
        eventually("the controller tries again", async || tries() > before).await;
    }
}

#[tokio::test]
async fn a_hold_outlasts_the_controllers_retries_and_a_restart_of_the_daemon() -> Result<()> {
    let (cluster, mut daemon) = start(PROTECT).await?;
    let mut web = web(&cluster, 10).await?;
    web.leave_idle(&[1, 4, 8]);
    web.scale(5).await?;
    let held = "The removal of 5 of 10 pods is held (deletion-cost: 2 of them would not be idle";
    until_event(&cluster, &web, "ScaleDownHeld", held).await;
    let hold = hold_on(&web).await?;

    // The controller no longer asks, so only the new process can wake it.
    until_the_controller_gives_up(&cluster).await;
    daemon.kill();
    daemon.restart().await?;
    until_intercepting(&cluster).await?;
    assert_eq!((hold_on(&web).await?, web.list().await?.len()), (hold, 10));

    let idle = web.leave_idle(&[0, 1, 4, 8, 9]);
    assert_eq!(web.settle(5).await?, idle);
    until_released(&web).await;
    Ok(())
}

#[tokio::test]
async fn a_hold_lets_a_scale_up_by_can_be_withdrawn_and_runs_out() -> Result<()> {
    let (cluster, daemon) = start(PROTECT).await?;
    let mut web = web(&cluster, 6).await?;
    for back_to in [6, 8] {
        web.leave_idle(&[]);
        web.scale(2).await?;
        eventually("it is held", async || hold_on(&web).await).await;
        web.scale(back_to).await?;
        until_released(&web).await;
        assert_eq!(web.settle(back_to).await?.len(), 0);
    }

    web.leave_idle(&[]);
    let rollout = json!({"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}});
    cluster.admin.patch(&web.deployment, &rollout).await?;
    until_event(&cluster, &web, "ScaleDownHeld", "of 8 pods is held").await;
    until_event(&cluster, &web, "ScaleDownHeld", "a rollout cannot finish").await;

    // Undoing it copies the ReplicaSet's annotations to the Deployment, and must copy no hold.
    cluster.admin.kubectl(&["rollout", "undo", "deployment/web"]).await?;
    eventually("the hold on the old pods is gone", async || {
        let sets = web.sets().await?;
        anyhow::Ok(
            sets.iter().all(|set| set["metadata"]["labels"]["quarterdeck.dev/held-from"] != "8"),
        )
    })
    .await;
    assert!(!cluster.admin.get(&web.deployment).await?.to_string().contains("quarterdeck.dev/h"));
    cluster.admin.patch(&web.deployment, &rollout).await?;

    daemon.plugins.configure(PLUGIN, "settings: {protect: {maxHold: 2s}}")?;
    until_event(&cluster, &web, "VictimsPicked", "the hold ran out").await;
    eventually("the rollout ends", async || {
        anyhow::Ok(web.list().await?.iter().all(|pod| pod["metadata"]["labels"]["version"] == "2"))
    })
    .await;
    until_released(&web).await;
    Ok(())
}

#[tokio::test]
async fn preemption_passes_over_a_busy_pod() -> Result<()> {
    let (mut cluster, daemon) =
        start("settings: {protect: {maxHold: 1h, fromPreemption: true}}").await?;
    cluster.admin.create_all(["b", "c", "d", "e"].map(objects::node)).await?;
    cluster.admin.create(&objects::priority_class(9)).await?;
    let big = json!({"containers": [{"name": "app", "image": "app", "resources": {"requests": {"cpu": 8}}}]});
    let patch =
        objects::merged(annotated("http:PORT/load"), &json!({"spec": {"template": {"spec": big}}}));
    let web = Workload::create(&cluster, "web", 5, &patch).await?;
    web.leave_idle(&[3]);
    let node_of_idle = web.list().await?[3]["spec"]["nodeName"].clone();

    cluster.start_scheduler("default-scheduler", &extender::of_daemon(&daemon).await?).await?;
    let urgent = objects::merged(
        objects::pod("urgent"),
        &json!({"spec": objects::merged(big, &json!({"priorityClassName": "p9"}))}),
    );
    cluster.admin.create(&urgent).await?;
    let nominated = eventually("a node is made room on", async || {
        let pod = cluster.admin.get(&urgent).await?;
        anyhow::Ok(pod["spec"].get("nodeName").or(pod["status"].get("nominatedNodeName")).cloned())
    })
    .await;
    assert_eq!(nominated, node_of_idle);
    Ok(())
}
