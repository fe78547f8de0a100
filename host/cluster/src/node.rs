//! What the model keeps of a node.

use quarterdeck_formats::Labels;
use serde::Deserialize;

use crate::Resources;
use crate::meta::Metadata;
use crate::node_rules::Taint;
use crate::pod_json::Condition;
use crate::resources::Quantities;

/// A node, cut down to what decisions need.
#[derive(Debug, Clone, PartialEq)]
pub struct Node {
    /// Its labels.
    pub labels: Labels,
    /// What it offers to pods. `pods` is how many it can run.
    pub allocatable: Resources,
    /// Its taints.
    pub taints: Box<[Taint]>,
    /// Whether it is marked unschedulable.
    pub cordoned: bool,
    /// Whether its `Ready` condition is true.
    pub ready: bool,
}

impl Node {
    /// Reads a node from its JSON.
    pub fn parse(json: &str) -> serde_json::Result<Self> {
        let Object { metadata, spec, status } = serde_json::from_str(json)?;
        Ok(Self {
            labels: metadata.labels,
            ready: status.conditions.iter().any(Condition::says_ready),
            // The API server's default, for files that have not been through it.
            allocatable: status.allocatable.unwrap_or(status.capacity).into(),
            taints: spec.taints,
            cordoned: spec.unschedulable,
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
#[serde(default)]
struct Spec {
    taints: Box<[Taint]>,
    unschedulable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    capacity: Quantities,
    allocatable: Option<Quantities>,
    conditions: Vec<Condition>,
}
