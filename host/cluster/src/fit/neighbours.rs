//! Pod affinity, anti-affinity and topology spread.

use std::collections::HashMap;
use std::sync::Arc;

use super::Check;
use crate::pod::Pending;
use crate::pod_rules::{PodTerm, Spread};
use crate::{LabelColumn, Node, Pod, Row, Snapshot};

/// How many of some pods are in each domain of one topology key.
pub(super) struct Domains {
    column: Arc<LabelColumn>,
    /// By the id of the label's value.
    counts: Vec<u32>,
    is_empty: bool,
}

impl Domains {
    /// `nodes` has the node of each pod.
    pub fn new(snapshot: &Snapshot, key: &str, nodes: impl IntoIterator<Item = u32>) -> Self {
        let column = snapshot.nodes().label(key);
        let (mut counts, mut is_empty) = (vec![0; column.ids()], true);
        for id in nodes.into_iter().map(|node| column.of(node)).filter(|&id| id != 0) {
            (counts[id as usize], is_empty) = (counts[id as usize] + 1, false);
        }
        Self { column, counts, is_empty }
    }

    pub fn of_term(snapshot: &Snapshot, pod: &Pod, term: &PodTerm) -> Self {
        Self::new(snapshot, &term.topology_key, term.selected(pod, snapshot).map(|(node, _)| node))
    }

    /// Also says for each node whether it takes part. That needs all of `keys`.
    pub fn of_spread(
        snapshot: &Snapshot,
        pod: &Pod,
        rule: &Spread,
        keys: Vec<Box<str>>,
    ) -> (Self, Arc<Vec<bool>>) {
        let (nodes, rules) = (snapshot.nodes(), pod.node_rules());
        let policies = [rule.honours_node_affinity(), rule.honours_taints()];
        let takes_part = |row: &Row, node: &Node| {
            keys.iter().all(|key| node.labels.get(key).is_some())
                && (!policies[0] || rules.selects(&row.name, node))
                && (!policies[1] || rules.tolerates_taints(node))
        };
        let eligible = nodes.memos.spread.get((rules.clone(), policies, keys.clone()), || {
            let mut eligible = Vec::new();
            for (index, row, node) in nodes.iter() {
                eligible.resize(index as usize, false);
                eligible.push(takes_part(row, node));
            }
            eligible
        });
        // To kube-scheduler an empty selector counts no pod.
        let selected = rule
            .label_selector
            .iter()
            .filter(|it| !it.is_empty())
            .flat_map(|it| nodes.selected(it));
        let counted = selected.filter(|(node, other)| {
            !other.terminating
                && other.key.namespace == pod.key.namespace
                && eligible.get(*node as usize) == Some(&true)
        });
        (Self::new(snapshot, &rule.topology_key, counted.map(|(node, _)| node)), eligible)
    }

    /// 0 for a node without the key.
    pub fn count(&self, node: u32) -> u32 {
        self.counts[self.column.of(node) as usize]
    }

    fn has_key(&self, node: u32) -> bool {
        self.column.of(node) != 0
    }
}

pub(super) fn checks<'a>(snapshot: &'a Snapshot, pod: &'a Pod) -> Vec<Check<'a>> {
    let mut checks = Vec::new();
    if let Some(pending) = &pod.pending {
        checks.extend(pending.spread.iter().map(|it| spread(snapshot, pod, pending, it)));
        checks.extend(
            (!pending.affinity.is_empty()).then(|| affinity(snapshot, pod, &pending.affinity)),
        );
    }
    let own = pod.anti_affinity.iter().map(|term| Domains::of_term(snapshot, pod, term));
    checks.extend(avoid("node(s) didn't match the pod's anti-affinity rules", own));
    checks.extend(others_anti_affinity(snapshot, pod));
    checks
}

fn avoid<'a>(reason: &'static str, all: impl Iterator<Item = Domains>) -> Option<Check<'a>> {
    let all = Vec::from_iter(all.filter(|it| !it.is_empty));
    (!all.is_empty())
        .then(|| Check::index(reason, move |node| all.iter().all(|it| it.count(node) == 0)))
}

fn affinity<'a>(snapshot: &'a Snapshot, pod: &'a Pod, terms: &'a [PodTerm]) -> Check<'a> {
    // One pod must match every term; different pods for different terms will not do.
    let is_wanted = |other: &Pod| terms.iter().all(|term| term.selects(pod, other, snapshot));
    let near = terms.iter().take(1).flat_map(|term| term.selected(pod, snapshot));
    // A nominated pod may yet go elsewhere.
    let near =
        near.filter(|(_, other)| is_wanted(other) && snapshot.nomination(&other.key).is_none());
    let near = Vec::from_iter(near.map(|(node, _)| node));
    let all = Vec::from_iter(
        terms.iter().map(|it| Domains::new(snapshot, &it.topology_key, near.iter().copied())),
    );
    // Otherwise a group of pods that want to be together could never begin.
    let is_first = all.iter().all(|it| it.is_empty) && is_wanted(pod);
    Check::index("node(s) didn't match the pod's affinity rules", move |node| {
        all.iter().all(|it| it.count(node) > 0 || (is_first && it.has_key(node)))
    })
}

fn others_anti_affinity<'a>(snapshot: &'a Snapshot, pod: &'a Pod) -> Option<Check<'a>> {
    let mut by_key = HashMap::<&str, Vec<u32>>::new();
    for (node, other) in snapshot.nodes().pods_with_anti_affinity() {
        let against = other.anti_affinity.iter().filter(|term| term.selects(other, pod, snapshot));
        against.for_each(|term| by_key.entry(&term.topology_key).or_default().push(node));
    }
    let all = by_key.into_iter().map(|(key, nodes)| Domains::new(snapshot, key, nodes));
    avoid("node(s) didn't satisfy other pods' anti-affinity rules", all)
}

fn spread<'a>(snapshot: &Snapshot, pod: &Pod, pending: &Pending, rule: &Spread) -> Check<'a> {
    let keys = pending.spread.iter().map(|it| it.topology_key.clone()).collect();
    let (domains, eligible) = Domains::of_spread(snapshot, pod, rule, keys);
    let mut exists = vec![false; domains.counts.len()];
    (0..)
        .zip(eligible.iter())
        .for_each(|(node, is)| exists[domains.column.of(node) as usize] |= is);
    let counts =
        || domains.counts.iter().zip(&exists).filter(|it| *it.1).map(|it| i64::from(*it.0));
    let emptiest = counts().min().filter(|_| counts().count() >= rule.min_domains).unwrap_or(0);
    let itself = i64::from(rule.label_selector.as_ref().is_some_and(|it| it.matches(&pod.labels)));
    let most = rule.max_skew.saturating_add(emptiest - itself);
    Check::index("node(s) didn't match the pod's topology spread constraints", move |node| {
        domains.has_key(node) && i64::from(domains.count(node)) <= most
    })
}

impl PodTerm {
    /// The pods that this term of `owner`'s is about, each with its node.
    fn selected<'a>(
        &'a self,
        owner: &'a Pod,
        snapshot: &'a Snapshot,
    ) -> impl Iterator<Item = (u32, &'a Arc<Pod>)> {
        let labelled = self.label_selector.iter().flat_map(|it| snapshot.nodes().selected(it));
        labelled.filter(|(_, other)| self.selects(owner, other, snapshot))
    }

    /// Whether this term of `owner`'s is about `other`.
    pub fn selects(&self, owner: &Pod, other: &Pod, snapshot: &Snapshot) -> bool {
        let namespace = &*other.key.namespace;
        let in_namespaces = || match &self.namespace_selector {
            None if self.namespaces.is_empty() => namespace == &*owner.key.namespace,
            _ if self.namespaces.iter().any(|listed| **listed == *namespace) => true,
            None => false,
            Some(it) => it.is_empty() || it.matches(&snapshot.namespace_labels(namespace)),
        };
        self.label_selector.as_ref().is_some_and(|it| it.matches(&other.labels)) && in_namespaces()
    }
}
