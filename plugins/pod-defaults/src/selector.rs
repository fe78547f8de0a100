//! Label selectors, as Kubernetes writes them.

use std::collections::BTreeMap;

use quarterdeck_sdk::Result;
use serde::Deserialize;
use serde_json::Value;

use crate::{syntax, text};

/// Selects the pods that meet all of its terms. With no terms, that is every pod.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Selector {
    match_labels: BTreeMap<String, String>,
    match_expressions: Vec<Expression>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Expression {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<String>,
}

#[derive(Debug, Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Selector {
    /// Whether a pod with these `metadata.labels` is selected.
    pub fn matches(&self, labels: &Value) -> bool {
        let label = |key: &str| labels.get(key).map(text);
        self.match_labels.iter().all(|(key, value)| label(key) == Some(value))
            && self.match_expressions.iter().all(|term| term.matches(label(&term.key)))
    }

    /// Refuses terms that Kubernetes would.
    pub fn validate(&self) -> Result<()> {
        syntax::labels(&self.match_labels)?;
        self.match_expressions.iter().try_for_each(Expression::validate)
    }
}

impl Expression {
    fn matches(&self, label: Option<&str>) -> bool {
        let is_listed = self.values.iter().any(|value| label == Some(value));
        match self.operator {
            Operator::In => is_listed,
            Operator::NotIn => !is_listed,
            Operator::Exists => label.is_some(),
            Operator::DoesNotExist => label.is_none(),
        }
    }

    fn validate(&self) -> Result<()> {
        let Self { key, operator, values } = self;
        syntax::key(key)?;
        match (operator, values.is_empty()) {
            (Operator::In | Operator::NotIn, true) => {
                Err(format!("{operator:?} on {key:?} needs values").into())
            }
            (Operator::Exists | Operator::DoesNotExist, false) => {
                Err(format!("{operator:?} on {key:?} takes no values").into())
            }
            _ => values.iter().try_for_each(|value| syntax::label_value(value)),
        }
    }
}
