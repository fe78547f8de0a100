//! A pod's constraints that involve other pods.

use quarterdeck_formats::{Labels, Operator, Requirement, Selector};
use serde::Deserialize;

/// One term of required pod affinity or anti-affinity.
#[derive(Debug, Default, Clone, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PodTerm {
    pub topology_key: Box<str>,
    /// `None` selects no pod.
    pub label_selector: Option<Selector>,
    pub namespaces: Vec<Box<str>>,
    pub namespace_selector: Option<Selector>,
    match_label_keys: Vec<String>,
    mismatch_label_keys: Vec<String>,
}

/// One topology spread constraint.
#[derive(Debug, Default, Clone, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spread {
    pub topology_key: Box<str>,
    pub max_skew: i64,
    pub min_domains: usize,
    /// `None` selects no pod.
    pub label_selector: Option<Selector>,
    when_unsatisfiable: Box<str>,
    node_affinity_policy: Box<str>,
    node_taints_policy: Box<str>,
    match_label_keys: Vec<String>,
}

impl PodTerm {
    /// Does what the API server does when it creates the pod, for one that comes from a file.
    pub fn merge_label_keys(&mut self, own: &Labels) {
        narrow(&mut self.label_selector, &self.match_label_keys, Operator::In, own);
        narrow(&mut self.label_selector, &self.mismatch_label_keys, Operator::NotIn, own);
    }
}

impl Spread {
    /// The constraint as it applies to a pod with these labels.
    pub fn applied(mut self, own: &Labels) -> Self {
        narrow(&mut self.label_selector, &self.match_label_keys, Operator::In, own);
        self
    }

    /// The same, unless it is only a preference.
    pub fn required(self, own: &Labels) -> Option<Self> {
        (&*self.when_unsatisfiable != "ScheduleAnyway").then(|| self.applied(own))
    }

    pub fn honours_node_affinity(&self) -> bool {
        &*self.node_affinity_policy != "Ignore"
    }

    pub fn honours_taints(&self) -> bool {
        &*self.node_taints_policy == "Honor"
    }
}

fn narrow(selector: &mut Option<Selector>, keys: &[String], operator: Operator, own: &Labels) {
    let Some(selector) = selector else { return };
    selector.match_expressions.extend(keys.iter().filter_map(|key| {
        Some(Requirement { key: key.clone(), operator, values: vec![own.get(key)?.into()] })
    }));
}
