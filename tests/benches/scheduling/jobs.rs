//! The benchmark's cluster and pods. A host port keeps it to one pod a node.

use anyhow::Result;
use quarterdeck_testbed::{ControlPlane, objects};
use serde_json::{Value, json};

pub const DIRECT: &str = "quarterdeck";
pub const KUBE: &str = "default-scheduler";

#[derive(Clone, Copy, PartialEq)]
pub enum Job {
    Training,
    Inference,
}

impl Job {
    pub fn name(self) -> &'static str {
        match self {
            Self::Training => "training",
            Self::Inference => "inference",
        }
    }

    fn priority(self) -> i32 {
        match self {
            Self::Training => 1_000_000,
            Self::Inference => 2_000_000,
        }
    }

    pub fn pod(self, name: &str, scheduler: &str) -> Value {
        let spec = json!({
            "schedulerName": scheduler,
            "priorityClassName": format!("p{}", self.priority()),
            "nodeSelector": {"worker-node-pool": "true"},
            "containers": [{
                "name": "app",
                "image": "example.com/app:1",
                "env": [{"name": "PAYLOAD", "value": "x".repeat(1024)}],
                "ports": [{"containerPort": 1328, "hostPort": 1328}],
                "resources": {"requests": {"cpu": "5m", "memory": "20M"}},
            }],
        });
        objects::merged(
            objects::pod(name),
            &json!({"metadata": {"labels": {"app": self.name()}}, "spec": spec}),
        )
    }

    pub fn pod_without_port(self, name: &str, scheduler: &str, requests: &Value) -> Value {
        let mut pod = self.pod(name, scheduler);
        let change = json!({"ports": null, "resources": {"requests": requests}});
        json_patch::merge(&mut pod["spec"]["containers"][0], &change);
        pod
    }

    pub fn stateful_set(self, replicas: usize, scheduler: &str) -> Value {
        let template = json!({"spec": self.pod("", scheduler)["spec"]});
        let change = json!({"kind": "StatefulSet", "spec": {"podManagementPolicy": "Parallel", "template": template}});
        objects::merged(objects::deployment(self.name(), replicas), &change)
    }
}

pub fn node(at: usize) -> Value {
    let in_pool = json!({"metadata": {"labels": {"worker-node-pool": "true"}}});
    objects::merged(objects::node(&format!("node-{at}")), &in_pool)
}

/// A control plane with no rate limit for anyone.
pub async fn cluster(nodes: usize, node: fn(usize) -> Value) -> Result<ControlPlane> {
    let unlimited = [
        "--enable-priority-and-fairness=false",
        "--max-requests-inflight=0",
        "--max-mutating-requests-inflight=0",
    ];
    let cluster = ControlPlane::start_with(&unlimited).await?;
    let classes =
        [Job::Training, Job::Inference].map(|job| objects::priority_class(job.priority()));
    cluster.admin.create_all(classes).await?;
    eprintln!("Creating {nodes} nodes");
    cluster.admin.create_all((0..nodes).map(node)).await?;
    Ok(cluster)
}
