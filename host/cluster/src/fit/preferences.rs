//! The counts that a plugin needs in order to score a pod's soft constraints. Each has one entry
//! for each of some nodes.

use std::sync::Arc;

use crate::domains::Domains;
use crate::pod_rules::{PodTerm, Spread};
use crate::{Pod, Snapshot};

/// A PodAffinityTerm or a TopologySpreadConstraint, as it applies to one pod.
#[derive(Debug, Clone, PartialEq)]
pub struct Rule(Kind);

#[derive(Debug, Clone, PartialEq)]
enum Kind {
    Affinity(PodTerm),
    Spread(Spread),
}

impl Rule {
    /// Reads a PodAffinityTerm.
    pub fn affinity(json: &str, pod: &Pod) -> serde_json::Result<Self> {
        let mut term: PodTerm = serde_json::from_str(json)?;
        term.merge_label_keys(&pod.labels);
        Ok(Self(Kind::Affinity(term)))
    }

    /// Reads a TopologySpreadConstraint.
    pub fn spread(json: &str, pod: &Pod) -> serde_json::Result<Self> {
        Ok(Self(Kind::Spread(serde_json::from_str::<Spread>(json)?.applied(&pod.labels))))
    }

    /// How many pods the rule counts in the node's domain.
    pub fn count(&self, snapshot: &Snapshot, pod: &Pod, nodes: &[u32]) -> Vec<u32> {
        let domains = self.domains(snapshot, pod);
        nodes.iter().map(|&node| domains.count(node)).collect()
    }

    pub(super) fn topology_key(&self) -> &str {
        match &self.0 {
            Kind::Affinity(term) => &term.topology_key,
            Kind::Spread(rule) => &rule.topology_key,
        }
    }

    pub(super) fn domains(&self, snapshot: &Snapshot, pod: &Pod) -> Arc<Domains> {
        match &self.0 {
            Kind::Affinity(term) => Domains::of_term(snapshot, pod, term).into(),
            Kind::Spread(rule) => {
                Domains::of_spread(snapshot, pod, rule, vec![rule.topology_key.clone()]).0
            }
        }
    }
}

/// How many of some pods are in the node's domain.
pub fn domain_count<'a>(
    snapshot: &Snapshot,
    pods: impl Iterator<Item = &'a Pod>,
    key: &str,
    nodes: &[u32],
) -> Vec<u32> {
    let places = pods.filter_map(|it| snapshot.nodes().find(snapshot.node_of(&it.key)?));
    let domains = Domains::new(snapshot, key, places);
    nodes.iter().map(|&node| domains.count(node)).collect()
}

/// How many `PreferNoSchedule` taints of the node the pod does not tolerate. The list is empty if
/// no node of the cluster has such a taint.
pub fn untolerated_taints(snapshot: &Snapshot, pod: &Pod, nodes: &[u32]) -> Vec<u32> {
    let (table, rules) = (snapshot.nodes(), pod.node_rules());
    let tainted = table.memos.discouraging.get((), || {
        let tainted = table.iter().filter(|(.., node)| node.taints.iter().any(|it| !it.forbids()));
        tainted.map(|(index, ..)| index).collect()
    });
    let count = |index| {
        let node = tainted.binary_search(index).ok().and_then(|_| table.row(*index)?.node.as_ref());
        node.map_or(0, |it| rules.discouragements(it) as u32)
    };
    nodes.iter().take_while(|_| !tainted.is_empty()).map(count).collect()
}
