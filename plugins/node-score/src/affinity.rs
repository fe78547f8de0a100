//! A pod's preferred node affinity.

use std::collections::BTreeMap;

use quarterdeck_sdk::scheduling::Nodes;
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Preference {
    weight: f32,
    preference: Term,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    match_expressions: Vec<Requirement>,
    match_fields: Vec<Requirement>,
}

#[derive(Deserialize)]
struct Requirement {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

/// For each node, the share of the pod's preferences that it meets, by weight. `None` if the pod
/// has none.
pub fn met(preferred: &[Preference], nodes: &Nodes) -> Option<Vec<f32>> {
    let total: f32 = preferred.iter().map(|it| it.weight).sum();
    if total <= 0.0 {
        return None;
    }
    let mut shares = vec![0.0; nodes.count()];
    for Preference { weight, preference } in preferred {
        for (share, matches) in shares.iter_mut().zip(preference.matches(nodes)) {
            *share += f32::from(matches) * (weight / total);
        }
    }
    Some(shares)
}

impl Term {
    /// An empty term matches no node.
    fn matches(&self, nodes: &Nodes) -> Vec<bool> {
        let labels = self.match_expressions.iter().map(|it| it.by_label(nodes));
        let columns = labels.chain(self.match_fields.iter().map(|it| it.by_name(nodes)));
        let both =
            |one: Vec<bool>, other| one.iter().zip(other).map(|(a, b): (_, bool)| a & b).collect();
        columns.reduce(both).unwrap_or_default()
    }
}

impl Requirement {
    fn by_label(&self, nodes: &Nodes) -> Vec<bool> {
        let column = match self.operator {
            Operator::In | Operator::NotIn => nodes.has_label(&self.key, &self.values),
            Operator::Exists | Operator::DoesNotExist => {
                nodes.label_ids(&self.key).iter().map(|&id| id != 0).collect()
            }
            Operator::Gt | Operator::Lt => {
                let (mut known, ids) = (BTreeMap::new(), nodes.label_ids(&self.key));
                let compare = |id| self.compares(nodes.label_value(&self.key, id)) == Some(true);
                ids.into_iter().map(|id| *known.entry(id).or_insert_with(|| compare(id))).collect()
            }
        };
        self.negated_if_asked(column)
    }

    /// The only field is `metadata.name`.
    fn by_name(&self, nodes: &Nodes) -> Vec<bool> {
        let mut column = vec![false; nodes.count()];
        self.values.iter().filter_map(|name| nodes.find(name)).for_each(|node| column[node] = true);
        self.negated_if_asked(column)
    }

    fn compares(&self, value: Option<String>) -> Option<bool> {
        let (value, bound): (i64, i64) = (value?.parse().ok()?, self.values.first()?.parse().ok()?);
        Some(if self.operator == Operator::Gt { value > bound } else { value < bound })
    }

    fn negated_if_asked(&self, mut column: Vec<bool>) -> Vec<bool> {
        if matches!(self.operator, Operator::NotIn | Operator::DoesNotExist) {
            column.iter_mut().for_each(|matches| *matches = !*matches);
        }
        column
    }
}
