//! A pod's constraints on a node's labels and taints.

use std::sync::{Arc, LazyLock};

use quarterdeck_formats::{Labels, Operator, Requirement};
use serde::Deserialize;

use crate::memo::Memo;
use crate::{Features, Node, Taint};

/// Everything about a pod that is judged against the node alone. Many pods share theirs, so the
/// nodes that pass are worked out once.
#[derive(Debug, Default, Clone, PartialEq, Eq, Hash)]
pub(crate) struct NodeRules {
    pub labels: Labels,
    pub affinity: Option<NodeSelector>,
    pub tolerations: Vec<Toleration>,
    pub features: Features,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NodeSelector {
    node_selector_terms: Vec<Term>,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    match_expressions: Vec<Requirement>,
    match_fields: Vec<Requirement>,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub(crate) struct Toleration {
    key: Box<str>,
    operator: Box<str>,
    value: Box<str>,
    effect: Box<str>,
}

impl NodeRules {
    /// One copy for the many waiting pods that have the same rules.
    pub fn shared(self) -> Arc<Self> {
        static RECENT: LazyLock<Memo<Arc<NodeRules>, NodeRules>> = LazyLock::new(Memo::default);
        let rules = Arc::new(self);
        RECENT.get(rules.clone(), || Self::clone(&rules))
    }

    pub fn selects(&self, name: &str, node: &Node) -> bool {
        node.labels.contains_all(&self.labels)
            && self.affinity.as_ref().is_none_or(|it| it.matches(Some(name), &node.labels))
    }

    pub fn tolerates_taints(&self, node: &Node) -> bool {
        self.tolerates_all(&node.taints)
    }

    pub fn tolerates_all(&self, taints: &[Taint]) -> bool {
        let mut taints = taints.iter().filter(|taint| taint.forbids());
        taints.all(|it| self.tolerates(&it.key, &it.value, &it.effect))
    }

    /// How many `PreferNoSchedule` taints of a node it does not tolerate.
    pub fn discouragements(&self, node: &Node) -> usize {
        let taints = node.taints.iter().filter(|it| &*it.effect == "PreferNoSchedule");
        taints.filter(|it| !self.tolerates(&it.key, &it.value, &it.effect)).count()
    }

    pub fn tolerates_cordon(&self) -> bool {
        self.tolerates("node.kubernetes.io/unschedulable", "", "NoSchedule")
    }

    fn tolerates(&self, key: &str, value: &str, effect: &str) -> bool {
        self.tolerations.iter().any(|it| {
            (it.effect.is_empty() || *it.effect == *effect)
                && (it.key.is_empty() || *it.key == *key)
                && match &*it.operator {
                    "" | "Equal" => *it.value == *value,
                    "Gt" => integer(value).zip(integer(&it.value)).is_some_and(|(a, b)| a > b),
                    "Lt" => integer(value).zip(integer(&it.value)).is_some_and(|(a, b)| a < b),
                    operator => operator == "Exists",
                }
        })
    }
}

/// Tolerations compare only numbers that are written with no `+` and no leading zero.
fn integer(text: &str) -> Option<i64> {
    text.parse().ok().filter(|number: &i64| number.to_string() == text)
}

impl NodeSelector {
    /// Labels of which every node that matches has at least one, if the terms show any.
    pub fn telling_labels(&self) -> Option<Vec<(&str, &str)>> {
        let mut labels = Vec::new();
        for term in &self.node_selector_terms {
            let listing = term.match_expressions.iter().find(|it| it.operator == Operator::In)?;
            labels.extend(listing.values.iter().map(|value| (&*listing.key, &**value)));
        }
        Some(labels)
    }

    /// Any one term is enough, but an empty term matches nothing. Without a `name`, `matchFields`
    /// is ignored, as kube-scheduler does for volumes.
    pub fn matches(&self, name: Option<&str>, labels: &Labels) -> bool {
        self.node_selector_terms.iter().any(|term| {
            !(term.match_expressions.is_empty() && term.match_fields.is_empty())
                && term.match_expressions.iter().all(|it| it.accepts(labels.get(&it.key)))
                && (name.is_none() || term.match_fields.iter().all(|it| it.accepts(name)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gt_and_lt_compare_the_taints_value_with_the_tolerations() {
        for (taint, operator, value, expected) in [
            ("950", "Gt", "900", true),
            ("900", "Gt", "900", false),
            ("1000", "Lt", "900", false),
            ("-5", "Lt", "0", true),
            ("0950", "Gt", "900", false),
            ("+950", "Gt", "900", false),
            ("", "Lt", "900", false),
            ("950", "Near", "950", false),
        ] {
            let (key, operator, value) = ("sla".into(), operator.into(), value.into());
            let tolerations = vec![Toleration { key, operator, value, effect: "".into() }];
            let rules = NodeRules { tolerations, ..NodeRules::default() };
            assert_eq!(rules.tolerates("sla", taint, "NoSchedule"), expected, "{taint} {rules:?}");
        }
    }
}
