//! What the model keeps of a pod.

use std::hash::{Hash, Hasher};
use std::net::IpAddr;
use std::sync::Arc;

use quarterdeck_formats::Labels;

use crate::meta::milliseconds;
use crate::node_rules::NodeRules;
use crate::pod_json::{Object, Protocol, Spec};
use crate::pod_rules::{PodTerm, Spread};
use crate::resources::POD_SLOTS;
use crate::{Key, Membership, Replica, Resources, Unreadable, requests, unreadable};

/// The message of the `DisruptionTarget` condition that Quarterdeck gives a victim.
pub const PREEMPTED: &str = "Quarterdeck: preempting to accommodate another pod";

/// A pod, cut down to what decisions need.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pod {
    /// Its namespace and name.
    pub key: Key,
    /// Tells it apart from earlier pods of the same name.
    pub uid: Box<str>,
    /// Its labels.
    pub labels: Labels,
    /// When it was created, in milliseconds since 1970.
    pub created: u64,
    /// When a kubelet took it on, by that kubelet's clock and cut to a whole second.
    pub started: Option<u64>,
    /// When its `PodScheduled` condition last changed. A virtual kubelet may wipe that for a while.
    pub(crate) scheduled: Option<u64>,
    /// Whether it comes with its node, as the pods of DaemonSets and mirror pods do.
    pub comes_with_node: bool,
    /// Its priority.
    pub priority: i32,
    /// The node that it is bound to.
    pub node: Option<Arc<str>>,
    /// Its own address.
    pub address: Option<IpAddr>,
    /// What it needs from that node.
    pub requests: Resources,
    /// Whether it is being deleted. Until it is gone it still holds its resources.
    pub terminating: bool,
    /// When its grace period ends, if the API server has shown that it is being deleted.
    pub deletion: Option<u64>,
    /// Whether Quarterdeck has chosen it as a victim.
    pub preempted: bool,
    /// Whether a ReplicaSet or a StatefulSet keeps it running, so that it is not expected to end.
    pub is_service: bool,
    /// The gang that it belongs to.
    pub gang: Option<Arc<Membership>>,
    /// Whether its `Ready` condition is true.
    pub ready: bool,
    /// Whether it has succeeded or failed, and so holds no resources.
    pub finished: bool,
    pub(crate) succeeded: bool,
    /// What is only kept until it is bound.
    pub pending: Option<Box<Pending>>,
    /// What is only kept if a ReplicaSet owns it.
    pub replica: Option<Box<Replica>>,
    /// The fields that could not be read, and that everything here is without.
    pub unreadable: Option<Arc<Unreadable>>,
    pub(crate) host_ports: Box<[HostPort]>,
    pub(crate) anti_affinity: Box<[PodTerm]>,
    pub(crate) claims: Box<[ClaimUse]>,
}

/// What it takes to find a node for a pod.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pending {
    /// The whole pod.
    pub json: Box<str>,
    /// Its version in the API server.
    pub resource_version: Box<str>,
    /// The scheduler that it asks for.
    pub scheduler: Box<str>,
    /// Whether a scheduling gate holds it back.
    pub gated: bool,
    /// The message of its `PodScheduled` condition.
    pub condition: Option<Box<str>>,
    /// Whether a scheduler found no node for it, and is not preempting for it.
    pub unschedulable: bool,
    /// Its `status.nominatedNodeName`, which may be empty.
    pub nominated_node: Box<str>,
    /// Whether its `preemptionPolicy` lets it preempt.
    pub may_preempt: bool,
    annotations: u64,
    pub(crate) node_rules: Arc<NodeRules>,
    pub(crate) affinity: Box<[PodTerm]>,
    pub(crate) spread: Box<[Spread]>,
    /// Something that it uses and that only kube-scheduler can arrange.
    pub(crate) unsupported: Option<&'static str>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct HostPort {
    pub number: (u16, Protocol),
    /// `None` for every address.
    pub address: Option<Box<str>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ClaimUse {
    pub key: Key,
    /// Whether the claim is made for this pod, and so must belong to it.
    pub ephemeral: bool,
}

/// What a pod asks of a node by itself. If one pod fits no node, neither does any pod
/// with the same demand.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Demand(Option<Arc<NodeRules>>, Resources, Box<[HostPort]>, i32);

impl Pod {
    /// Reads a pod from its JSON, but for the fields that are [`unreadable`](Self::unreadable).
    pub fn parse(key: Key, json: &str) -> serde_json::Result<Self> {
        let (Object { metadata, mut spec, status }, unreadable) = unreadable::read(json)?;
        if metadata.uid.is_empty() {
            let (near, far) =
                (&mut spec.affinity.pod_affinity, &mut spec.affinity.pod_anti_affinity);
            near.required
                .iter_mut()
                .chain(&mut far.required)
                .for_each(|it| it.merge_label_keys(&metadata.labels));
        }
        let (requests, host_ports, claims) =
            (requests::of(&spec, &status), host_ports(&spec), claims(&key, &spec));
        let (created, unsupported, ready) =
            (metadata.created(), unsupported(&spec), status.is_ready());
        let condition = status.conditions.iter().find(|it| it.r#type == "PodScheduled");
        let scheduled = condition.and_then(|it| it.last_transition_time.as_ref()).map(milliseconds);
        let comes_with_node = matches!(metadata.controller_kind(), Some("DaemonSet" | "Node"));
        let replica = Replica::of(&metadata, !spec.node_name.is_empty(), &status).map(Box::new);
        let (features, gang) = (spec.needed_features(), Membership::of(&key, &metadata, &spec));
        let is_service = matches!(metadata.controller_kind(), Some("ReplicaSet" | "StatefulSet"));
        let preempted =
            status.conditions.iter().any(|it| it.status == "True" && *it.message == *PREEMPTED);
        let pending = spec.node_name.is_empty().then(|| Pending {
            json: json.into(),
            resource_version: metadata.resource_version,
            scheduler: spec.scheduler_name.unwrap_or_else(|| "default-scheduler".into()),
            gated: !spec.scheduling_gates.is_empty(),
            unschedulable: status.nominated_node_name.is_empty()
                && status.conditions.iter().any(|it| it.reason == "Unschedulable"),
            condition: status
                .conditions
                .into_iter()
                .find(|it| it.r#type == "PodScheduled")
                .map(|it| it.message),
            nominated_node: status.nominated_node_name.into(),
            may_preempt: spec.preemption_policy.as_deref() != Some("Never"),
            annotations: metadata.annotations.fingerprint,
            node_rules: NodeRules {
                labels: spec.node_selector,
                affinity: spec.affinity.node_affinity.required,
                tolerations: spec.tolerations,
                features,
            }
            .shared(),
            affinity: spec.affinity.pod_affinity.required.into(),
            spread: spec
                .topology_spread_constraints
                .into_iter()
                .filter_map(|it| it.required(&metadata.labels))
                .collect(),
            unsupported,
        });
        Ok(Self {
            key,
            created,
            started: status.start_time.as_ref().map(milliseconds),
            scheduled,
            address: status.pod_ip.parse().ok(),
            comes_with_node,
            uid: metadata.uid,
            labels: metadata.labels,
            priority: spec.priority,
            requests,
            node: pending.is_none().then(|| spec.node_name.into()),
            terminating: metadata.deletion_timestamp.is_some(),
            deletion: metadata.deletion_timestamp.as_ref().map(milliseconds),
            preempted,
            is_service,
            gang,
            succeeded: status.phase == "Succeeded",
            finished: matches!(status.phase.as_str(), "Succeeded" | "Failed"),
            pending: pending.map(Box::new),
            replica,
            ready,
            unreadable,
            host_ports,
            anti_affinity: spec.affinity.pod_anti_affinity.required.into(),
            claims,
        })
    }

    /// Why it cannot be placed, if part of what it asks for is unknown.
    pub fn why_unknown(&self) -> Option<String> {
        let fields = self.unreadable.as_ref().filter(|it| !it.is_only_status)?;
        Some(format!("Quarterdeck cannot read the pod's {fields}"))
    }

    /// Whether placing another pod could open a node to it.
    pub fn depends_on_neighbours(&self) -> bool {
        self.pending.as_ref().is_some_and(|it| !it.affinity.is_empty() || !it.spread.is_empty())
    }

    /// Whether it has volumes that it takes [`Feed::STORAGE`](crate::Feed::STORAGE) to judge.
    pub fn has_claims(&self) -> bool {
        !self.claims.is_empty()
    }

    /// Its requests, and the one pod that it is.
    pub(crate) fn needs(&self) -> impl Iterator<Item = (&str, i64)> {
        self.requests.iter().chain([(POD_SLOTS, 1)])
    }

    pub(crate) fn node_rules(&self) -> Arc<NodeRules> {
        self.pending.as_ref().map(|it| it.node_rules.clone()).unwrap_or_default()
    }

    /// Whether it waits for a node, and may preempt others to get one.
    pub fn may_preempt(&self) -> bool {
        self.pending.as_ref().is_some_and(|it| it.may_preempt)
    }

    /// What it asks of a node by itself.
    pub fn demand(&self) -> Demand {
        let rules = self.pending.as_ref().map(|pending| pending.node_rules.clone());
        Demand(rules, self.requests.clone(), self.host_ports.clone(), self.priority)
    }

    /// Feeds a hasher with what [`asks_the_same_as`](Self::asks_the_same_as) compares.
    pub fn hash_what_it_asks(&self, hasher: &mut impl Hasher) {
        let annotations = self.pending.as_ref().map(|pending| pending.annotations);
        (&self.uid, &self.labels, annotations, self.demand()).hash(hasher);
    }

    /// Whether two versions of a pod differ in nothing but their status.
    pub fn asks_the_same_as(&self, other: &Self) -> bool {
        let annotations = |pod: &Self| pod.pending.as_ref().map(|pending| pending.annotations);
        self.uid == other.uid
            && self.labels == other.labels
            && annotations(self) == annotations(other)
            && self.demand() == other.demand()
            && self.why_unknown() == other.why_unknown()
    }
}

fn host_ports(spec: &Spec) -> Box<[HostPort]> {
    let lasting =
        spec.containers.iter().chain(spec.init_containers.iter().filter(|it| it.is_sidecar()));
    let ports = lasting.flat_map(|container| &container.ports).map(|port| HostPort {
        // The API server's default, for files that have not been through it.
        number: (
            if spec.host_network { port.container_port } else { port.host_port },
            port.protocol,
        ),
        address: Some(port.host_ip.clone()).filter(|ip| !matches!(&**ip, "" | "0.0.0.0")),
    });
    ports.filter(|port| port.number.0 > 0).collect()
}

fn claims(pod: &Key, spec: &Spec) -> Box<[ClaimUse]> {
    let claims = spec.volumes.iter().filter_map(|volume| {
        let ephemeral = volume.ephemeral.map(|_| format!("{}-{}", pod.name, volume.name));
        let name = volume
            .persistent_volume_claim
            .as_ref()
            .map(|it| &it.claim_name)
            .or(ephemeral.as_ref())?;
        Some(ClaimUse { key: Key::new(Some(&pod.namespace), name), ephemeral: ephemeral.is_some() })
    });
    claims.collect()
}

fn unsupported(spec: &Spec) -> Option<&'static str> {
    let features = [
        (!spec.resource_claims.is_empty(), "a resource claim (spec.resourceClaims)"),
        (spec.volumes.iter().any(|it| it.inline_disk.is_some()), "an inline disk volume"),
    ];
    features.into_iter().find_map(|(is_used, feature)| is_used.then_some(feature))
}
