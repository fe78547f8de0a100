//! Node pools, with the real kube-scheduler.

mod cluster_api;
mod consolidation;
mod faults;
mod lost_state;
mod node_pools;
mod offline;
mod placing;
mod sizing;
mod tofu;

use anyhow::{Result, ensure};
use quarterdeck_testbed::{Cloud, ControlPlane, Daemon, eventually, objects};
use serde_json::{Value, json};

use crate::scheduling::{KUBE, with_spec};

const PLUGIN: &str = "pool-autoscaler";
const EAGER: &str = "settings: {idleTime: 1s}";

struct Rig {
    // It stops first, so that the end of its log is about the test.
    daemon: Daemon,
    cluster: ControlPlane,
    cloud: Cloud,
    pool: String,
}

/// A pod that takes a whole node.
fn job(name: &str) -> Value {
    crate::scheduling::pod(name, KUBE, 16)
}

async fn control_plane(controllers: &[&str]) -> Result<ControlPlane> {
    let mut cluster = ControlPlane::start().await?;
    cluster.start_scheduler(KUBE, &json!({})).await?;
    cluster.start_kubelets().await?;
    if !controllers.is_empty() {
        cluster.start_controllers(controllers).await?;
    }
    Ok(cluster)
}

impl Rig {
    /// Each test names its own pool, since daemons on one machine take turns by that name.
    async fn start(name: &str, pool: &Value, yaml: &str, controllers: &[&str]) -> Result<Self> {
        let cluster = control_plane(controllers).await?;
        let cloud = Cloud::start(&cluster.admin, &json!({"cpu": 16, "memory": "64Gi"}))?;
        let config = json!({"pools": [cloud.pool(name, pool)]}).to_string();
        let daemon = Daemon::on(&cluster).config(&config).plugin_with(PLUGIN, yaml).start().await?;
        Ok(Self { cluster, cloud, daemon, pool: name.into() })
    }

    async fn until_phases(&self, phases: &[&str]) -> Vec<String> {
        until_phases(&self.cluster, &self.pool, phases).await
    }

    /// Waits until nothing is left of any machine, and checks that no harm was done.
    async fn until_empty(&self) -> Result<()> {
        self.until_phases(&[]).await;
        assert_eq!((self.cloud.machines(), self.cloud.mishaps()), Default::default());
        assert_eq!(
            self.cluster.admin.list("v1", "Node", "quarterdeck.dev/pool").await?,
            [Value::Null; 0]
        );
        Ok(())
    }
}

/// Waits until the saved state has machines in exactly these phases, and returns their nodes.
async fn until_phases(cluster: &ControlPlane, pool: &str, phases: &[&str]) -> Vec<String> {
    let saved =
        objects::reference("v1", "ConfigMap", "quarterdeck", &format!("quarterdeck-pool-{pool}"));
    eventually(&format!("the machines are {phases:?}"), async || {
        let state: Value = serde_json::from_str(
            cluster.admin.get(&saved).await?["data"]["state.json"].as_str().unwrap(),
        )?;
        let machines = state["machines"].as_object().unwrap();
        ensure!(
            machines.values().map(|it| it["phase"].as_str().unwrap()).eq(phases.iter().copied()),
            "{state}"
        );
        Ok(Some(machines.values().map(|it| it["node"].as_str().unwrap().to_owned()).collect()))
    })
    .await
}

pub async fn until_event(cluster: &ControlPlane, reason: &str, text: &str) {
    eventually(&format!("there is an Event {reason} with `{text}`"), async || {
        let events = cluster.admin.list("v1", "Event", "").await?;
        let messages = Vec::from_iter(
            events
                .iter()
                .filter(|it| it["reason"] == reason)
                .filter_map(|it| it["message"].as_str()),
        );
        ensure!(messages.iter().any(|it| it.contains(text)), "{messages:?}");
        Ok(true)
    })
    .await;
}

async fn finish(cluster: &ControlPlane, pod: &Value) -> Result<()> {
    eventually("the job runs", async || {
        anyhow::Ok(objects::is_ready(&cluster.admin.get(pod).await?))
    })
    .await;
    cluster
        .admin
        .patch_subresource(pod, "status", &json!({"status": {"phase": "Succeeded"}}))
        .await?;
    Ok(())
}

fn daemon_set(name: &str, cpu: u32) -> Value {
    let spec = with_spec(
        crate::scheduling::pod("", KUBE, cpu),
        json!({"tolerations": [{"operator": "Exists"}]}),
    );
    let change = json!({"kind": "DaemonSet", "spec": {"replicas": null, "template": {"spec": spec["spec"]}}});
    objects::merged(objects::deployment(name, 0), &change)
}
