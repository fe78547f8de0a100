//! What the model keeps of a pod.

use std::sync::Arc;

use quarterdeck_formats::Labels;
use serde::Deserialize;

use crate::meta::Metadata;
use crate::resources::Quantities;
use crate::{Key, Resources, requests};

/// A pod, cut down to what decisions need.
#[derive(Debug, Clone, PartialEq)]
pub struct Pod {
    /// Its namespace and name.
    pub key: Key,
    /// Tells it apart from earlier pods of the same name.
    pub uid: Box<str>,
    /// Its labels.
    pub labels: Labels,
    /// When it was created, in milliseconds since 1970.
    pub created: u64,
    /// Its priority.
    pub priority: i32,
    /// The node that it is bound to.
    pub node: Option<Arc<str>>,
    /// What it needs from that node.
    pub requests: Resources,
    /// Whether it is being deleted. Until it is gone it still takes up its room.
    pub terminating: bool,
    /// Whether it has succeeded or failed, and so takes up no room.
    pub finished: bool,
}

impl Pod {
    /// Reads a pod from its JSON.
    pub fn parse(key: Key, json: &str) -> serde_json::Result<Self> {
        let Object { metadata, spec, status } = serde_json::from_str(json)?;
        Ok(Self {
            key,
            created: metadata.created(),
            uid: metadata.uid,
            labels: metadata.labels,
            priority: spec.priority,
            requests: requests::of(&spec, &status),
            node: Some(spec.node_name).filter(|name| !name.is_empty()).map(Into::into),
            terminating: metadata.deletion_timestamp.is_some(),
            finished: matches!(status.phase.as_str(), "Succeeded" | "Failed"),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    node_name: String,
    priority: i32,
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub resources: Requirements,
    pub overhead: Quantities,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Container {
    pub name: String,
    pub resources: Requirements,
    restart_policy: String,
}

impl Container {
    /// Among init containers, whether this one goes on running beside the others.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Requirements {
    pub requests: Quantities,
    pub limits: Quantities,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    phase: String,
    pub conditions: Vec<Condition>,
    pub container_statuses: Vec<ContainerStatus>,
    pub init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Condition {
    pub r#type: String,
    pub reason: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ContainerStatus {
    pub name: String,
    pub resources: Option<Requirements>,
    pub allocated_resources: Quantities,
}
