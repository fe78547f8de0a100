//! The fields of a pod's JSON that the model reads.

use crate::Features;
use crate::meta::Condition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use quarterdeck_formats::Labels;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::meta::Metadata;
use crate::node_rules::{NodeSelector, Toleration};
use crate::pod_rules::{PodTerm, Spread};
use crate::resources::Quantities;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Object {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    pub node_name: String,
    pub scheduler_name: Option<Box<str>>,
    pub scheduling_gates: Vec<IgnoredAny>,
    pub priority: i32,
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub resources: Requirements,
    pub overhead: Quantities,
    pub resource_claims: Vec<IgnoredAny>,
    /// Kubernetes 1.35's name for `schedulingGroup`.
    pub workload_ref: Option<WorkloadRef>,
    pub scheduling_group: Option<SchedulingGroup>,
    pub preemption_policy: Option<Box<str>>,
    pub host_network: bool,
    pub host_users: Option<bool>,
    pub node_selector: Labels,
    pub tolerations: Vec<Toleration>,
    pub affinity: Affinity,
    pub topology_spread_constraints: Vec<Spread>,
    pub volumes: Vec<Volume>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct WorkloadRef {
    pub name: String,
    pub pod_group: String,
    pub pod_group_replica_key: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SchedulingGroup {
    pub pod_group_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Container {
    pub name: String,
    pub resources: Requirements,
    pub ports: Vec<Port>,
    restart_policy: String,
    pub restart_policy_rules: Vec<RestartRule>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct RestartRule {
    pub action: String,
}

impl Container {
    /// Among init containers, whether this one goes on running beside the others.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Port {
    pub container_port: u16,
    pub host_port: u16,
    pub protocol: Protocol,
    #[serde(rename = "hostIP")]
    pub host_ip: Box<str>,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum Protocol {
    #[default]
    Tcp,
    Udp,
    Sctp,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Requirements {
    pub requests: Quantities,
    pub limits: Quantities,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Affinity {
    pub node_affinity: Required<Option<NodeSelector>>,
    pub pod_affinity: Required<Vec<PodTerm>>,
    pub pod_anti_affinity: Required<Vec<PodTerm>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Required<T> {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: T,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Volume {
    pub name: String,
    pub persistent_volume_claim: Option<ClaimSource>,
    pub ephemeral: Option<IgnoredAny>,
    /// A disk that is attached with no claim, under rules of its own kind.
    #[serde(alias = "awsElasticBlockStore", alias = "azureDisk", alias = "cinder")]
    #[serde(alias = "gcePersistentDisk", alias = "iscsi", alias = "portworxVolume")]
    #[serde(alias = "vsphereVolume", rename = "rbd")]
    pub inline_disk: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ClaimSource {
    pub claim_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    pub phase: String,
    #[serde(rename = "podIP")]
    pub pod_ip: String,
    pub nominated_node_name: String,
    pub start_time: Option<Time>,
    pub conditions: Vec<Condition>,
    pub container_statuses: Vec<ContainerStatus>,
    pub init_container_statuses: Vec<ContainerStatus>,
    pub resources: Option<Requirements>,
    pub allocated_resources: Quantities,
    pub node_allocatable_resource_claim_statuses: Vec<ClaimStatus>,
}

/// The CPU, memory and the like that a pod got from its node through one resource claim.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct ClaimStatus {
    pub resources: Quantities,
}

impl Status {
    pub fn is_ready(&self) -> bool {
        self.conditions.iter().any(Condition::says_ready)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ContainerStatus {
    pub name: String,
    pub resources: Option<Requirements>,
    pub allocated_resources: Quantities,
    pub restart_count: i32,
}

impl Spec {
    pub fn needed_features(&self) -> Features {
        let containers = self.containers.iter().chain(&self.init_containers);
        let mut rules = containers.flat_map(|it| &it.restart_policy_rules);
        Features::needed(
            rules.any(|rule| rule.action == "RestartAllContainers"),
            self.host_network && self.host_users == Some(false),
        )
    }
}
