//! Pod affinity, anti-affinity and topology spread.

use std::collections::HashMap;
use std::sync::Arc;

use super::Check;
use crate::domains::Domains;
use crate::pod::Pending;
use crate::pod_rules::{PodTerm, Spread};
use crate::{Pod, Snapshot};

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
    let all = Vec::from_iter(all.filter(|it| !it.is_empty()).map(Arc::new));
    (!all.is_empty()).then(|| Check::domains(reason, all, |it, node| it.count(node) == 0))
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
        terms
            .iter()
            .map(|it| Arc::new(Domains::new(snapshot, &it.topology_key, near.iter().copied()))),
    );
    // Otherwise a group of pods that want to be together could never begin.
    let is_first = all.iter().all(|it| it.is_empty()) && is_wanted(pod);
    Check::domains("node(s) didn't match the pod's affinity rules", all, move |it, node| {
        it.count(node) > 0 || (is_first && it.has_key(node))
    })
}

fn others_anti_affinity<'a>(snapshot: &'a Snapshot, pod: &'a Pod) -> Option<Check<'a>> {
    let mut by_key = HashMap::<&str, Vec<u32>>::new();
    for (node, other) in snapshot.nodes().repelling.against(&pod.labels) {
        let against = other.anti_affinity.iter().filter(|term| term.selects(other, pod, snapshot));
        against.for_each(|term| by_key.entry(&term.topology_key).or_default().push(node));
    }
    let all = by_key.into_iter().map(|(key, nodes)| Domains::new(snapshot, key, nodes));
    avoid("node(s) didn't satisfy other pods' anti-affinity rules", all)
}

fn spread<'a>(snapshot: &Snapshot, pod: &Pod, pending: &Pending, rule: &Spread) -> Check<'a> {
    let keys = pending.spread.iter().map(|it| it.topology_key.clone()).collect();
    let (domains, eligible) = Domains::of_spread(snapshot, pod, rule, keys);
    let emptiest = i64::from(domains.minimum(&eligible, rule.min_domains));
    let itself = i64::from(rule.label_selector.as_ref().is_some_and(|it| it.matches(&pod.labels)));
    let most = rule.max_skew.saturating_add(emptiest - itself);
    let reason = "node(s) didn't match the pod's topology spread constraints";
    Check::domains(reason, vec![domains], move |it, node| {
        it.has_key(node) && i64::from(it.count(node)) <= most
    })
}

impl PodTerm {
    /// The pods that this term of `owner`'s is about, each with its node.
    pub(super) fn selected<'a>(
        &'a self,
        owner: &'a Pod,
        snapshot: &'a Snapshot,
    ) -> impl Iterator<Item = (u32, &'a Arc<Pod>)> {
        let labelled = self.label_selector.iter().flat_map(|it| snapshot.nodes().selectable(it));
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
