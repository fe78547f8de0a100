//! Label and field selectors in the form that `kubectl -l` and `--field-selector` take.

use std::str::FromStr;

use anyhow::{Context, Error, Result};
use serde_json::Value;

use crate::selector::{Operator, Requirement, Selector};
use crate::text::one_line;

/// Requirements on the fields of an object, such as `spec.nodeName=a,status.phase!=Failed`.
#[derive(Debug, Default)]
pub struct FieldSelector(Vec<Requirement>);

impl FromStr for Selector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let selector = Self { match_expressions: requirements(text)?, ..Self::default() };
        selector.validate().map(|()| selector)
    }
}

impl FromStr for FieldSelector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        requirements(text).map(Self)
    }
}

impl FieldSelector {
    /// Whether this matches everything.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// As in the API server, a field that is absent counts as empty.
    pub fn matches(&self, object: &Value) -> bool {
        self.0.iter().all(|it| match it.key.split('.').fold(object, |inner, key| &inner[key]) {
            Value::Null => it.accepts(Some("")),
            Value::String(text) => it.accepts(Some(text)),
            other => it.accepts(Some(&other.to_string())),
        })
    }
}

fn requirements(text: &str) -> Result<Vec<Requirement>> {
    let mut is_in_list = false;
    let parts = text.split(|it| {
        is_in_list = it == '(' || (is_in_list && it != ')');
        it == ',' && !is_in_list
    });
    let parts = parts.map(str::trim).filter(|it| !it.is_empty());
    let all = parts.map(requirement).collect::<Option<_>>();
    all.with_context(|| format!("`{}` is not a selector", one_line(text, 100)))
}

fn requirement(text: &str) -> Option<Requirement> {
    let (key, operator, values) = if let Some((head, list)) = text.split_once('(') {
        let (key, word) = head.trim().split_once(' ')?;
        let operators = [("in", Operator::In), ("notin", Operator::NotIn)];
        let (_, operator) = operators.into_iter().find(|it| it.0 == word.trim())?;
        (key, operator, list.strip_suffix(')')?.split(',').collect())
    } else if let Some((key, value)) = text.split_once("!=") {
        (key, Operator::NotIn, vec![value])
    } else if let Some((key, value)) = text.split_once("==").or(text.split_once('=')) {
        (key, Operator::In, vec![value])
    } else if let Some(key) = text.strip_prefix('!') {
        (key, Operator::DoesNotExist, Vec::new())
    } else {
        (text, Operator::Exists, Vec::new())
    };
    let values = values.into_iter().map(|it: &str| it.trim().into()).collect();
    Some(Requirement { key: key.trim().into(), operator, values })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Labels;

    #[test]
    fn every_form_of_a_requirement_is_read() {
        let labels = Labels::from_iter([("a", "1"), ("b", "2")]);
        let selects = |text: &str| text.parse::<Selector>().map(|it| it.matches(&labels)).ok();
        for text in ["", "a=1,b==2", "a in (0, 1), b notin (3),c!=1", "a,!c"] {
            assert_eq!(selects(text), Some(true), "{text}");
        }
        for text in ["a=2", "a in (0,2)", "b!=2", "c", "!a"] {
            assert_eq!(selects(text), Some(false), "{text}");
        }
        for text in ["a in (1", "a among (1)", "a b", "=1"] {
            assert_eq!(selects(text), None, "{text}");
        }
    }

    #[test]
    fn a_field_is_compared_as_text() {
        let pod = json!({"spec": {"nodeName": "a", "hostNetwork": true}});
        let selects = |text: &str| text.parse::<FieldSelector>().unwrap().matches(&pod);
        assert!(selects("spec.nodeName=a,spec.hostNetwork=true,status.phase="));
        assert!(!selects("spec.nodeName!=a"));
    }
}
