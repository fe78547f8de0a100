//! The counts that a plugin needs in order to score a pod's soft constraints. Each has one entry
//! for each of some nodes.

use super::neighbours::Domains;
use crate::pod_rules::{PodTerm, Spread};
use crate::{Pod, Snapshot};

/// How many pods that a PodAffinityTerm selects are in the node's domain.
pub fn affinity_count(
    snapshot: &Snapshot,
    pod: &Pod,
    term: &str,
    nodes: &[u32],
) -> serde_json::Result<Vec<u32>> {
    let mut term: PodTerm = serde_json::from_str(term)?;
    term.merge_label_keys(&pod.labels);
    let domains = Domains::of_term(snapshot, pod, &term);
    Ok(nodes.iter().map(|&node| domains.count(node)).collect())
}

/// How many pods a TopologySpreadConstraint counts in the node's domain.
pub fn spread_count(
    snapshot: &Snapshot,
    pod: &Pod,
    rule: &str,
    nodes: &[u32],
) -> serde_json::Result<Vec<u32>> {
    let rule = serde_json::from_str::<Spread>(rule)?.applied(&pod.labels);
    let (domains, _) = Domains::of_spread(snapshot, pod, &rule, vec![rule.topology_key.clone()]);
    Ok(nodes.iter().map(|&node| domains.count(node)).collect())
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
