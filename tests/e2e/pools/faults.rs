//! No job is killed and no machine leaks, whatever fails.

use anyhow::Result;
use quarterdeck_testbed::{eventually, objects};
use serde_json::json;

use super::{EAGER, Rig, finish, job, until_event};

impl Rig {
    async fn crash(&mut self) -> Result<()> {
        self.daemon.kill();
        self.daemon.restart().await
    }

    /// Kills the daemon once its driver hangs at a flag, and checks that the driver goes too.
    async fn crash_at(&mut self, flag: &str) -> Result<()> {
        let driver =
            eventually(&format!("the driver reaches {flag}"), async || self.cloud.take_hanging())
                .await;
        self.daemon.kill();
        let has_ended = || {
            std::fs::read_to_string(format!("/proc/{driver}/stat"))
                .map_or(true, |it| it.contains(") Z"))
        };
        eventually("the driver has ended", async || has_ended()).await;
        self.cloud.set(flag, false)?;
        self.daemon.restart().await
    }
}

#[tokio::test]
async fn a_kill_at_each_step_neither_orphans_nor_duplicates_a_machine() -> Result<()> {
    let mut rig = Rig::start("kills", &json!({"drainWait": "2s"}), EAGER, &[]).await?;
    let steps = [
        "hang-before-list",
        "hang-before-create",
        "hang-after-create",
        "hang-before-delete",
        "hang-after-delete",
    ];
    for flag in steps.iter().chain(&["no-join"]) {
        rig.cloud.set(flag, true)?;
    }
    let pod = rig.cluster.admin.create(&job("job")).await?;
    for flag in &steps[..3] {
        rig.crash_at(flag).await?;
    }
    let node = rig.until_phases(&["booting"]).await;
    rig.crash().await?;
    rig.cloud.set("no-join", false)?;
    assert_eq!(rig.until_phases(&["ready"]).await, node);
    rig.crash().await?;
    finish(&rig.cluster, &pod).await?;
    rig.until_phases(&["leaving"]).await;
    rig.crash().await?;
    for flag in &steps[3..] {
        rig.crash_at(flag).await?;
    }
    rig.until_empty().await?;
    assert!(rig.cloud.calls("create").iter().all(|(_, name)| *name == node[0]));
    Ok(())
}

#[tokio::test]
async fn failed_runs_are_retried_and_a_node_that_never_joins_is_destroyed() -> Result<()> {
    let rig = Rig::start("failures", &json!({"joinTimeout": "6s"}), EAGER, &[]).await?;
    for flag in ["fail-after-create", "fail-before-delete", "no-join"] {
        rig.cloud.set(flag, true)?;
    }
    let pod = rig.cluster.admin.create(&job("job")).await?;
    until_event(&rig.cluster, "DriverFailed", "it exited with 1: out of luck after create").await;
    let dud = rig.cloud.machines().pop_first().unwrap();
    until_event(&rig.cluster, "JoinTimedOut", &dud).await;
    until_event(&rig.cluster, "DriverFailed", &format!("deleting {dud}")).await;
    rig.cloud.set("fail-before-delete", false)?;
    until_event(&rig.cluster, "NodeRemoved", &dud).await;
    rig.cloud.set("no-join", false)?;
    finish(&rig.cluster, &pod).await?;
    rig.until_empty().await
}

#[tokio::test]
async fn state_that_cannot_be_read_stops_the_pool_and_is_left_as_it_is() -> Result<()> {
    let mut rig = Rig::start("later", &json!({}), EAGER, &[]).await?;
    rig.until_phases(&[]).await;
    let saved = objects::reference("v1", "ConfigMap", "quarterdeck", "quarterdeck-pool-later");
    let later = rig
        .cluster
        .admin
        .patch(&saved, &json!({"data": {"state.json": r#"{"version": 2}"#}}))
        .await?;
    rig.cluster.admin.create(&job("job")).await?;
    rig.crash().await?;
    eventually("the log says why", async || rig.daemon.log().contains("it has version 2")).await;
    assert_eq!((rig.cluster.admin.get(&saved).await?, rig.cloud.calls("list")), (later, vec![]));
    Ok(())
}

#[tokio::test]
async fn a_node_that_dies_under_an_evicted_job_is_given_back() -> Result<()> {
    let mut rig = Rig::start("dead", &json!({"joinTimeout": "5s"}), EAGER, &[]).await?;
    let pod = rig.cluster.admin.create(&job("job")).await?;
    let node = objects::node(&crate::scheduling::until_bound(&rig.cluster, &pod).await);
    rig.cluster.stop_kubelets().await;
    let down = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    rig.cluster.admin.patch_subresource(&node, "status", &down).await?;
    until_event(&rig.cluster, "NodeLost", objects::name(&node)).await;
    rig.cluster.admin.delete(&pod).await?;
    until_event(&rig.cluster, "NodeRemoved", objects::name(&node)).await;
    assert!(!rig.cloud.machines().contains(objects::name(&node)));
    Ok(())
}
