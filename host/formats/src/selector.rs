//! Labels and label selectors.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::config::or_default;
use crate::text::one_line;

/// An object's labels, sorted by key. They are kept in one piece, since a large cluster has a million.
#[derive(Default, Clone, PartialEq, Eq, Hash)]
pub struct Labels {
    /// Every key and value, one after another.
    text: Box<str>,
    /// Where in the text each key and its value end.
    ends: Box<[[u32; 2]]>,
}

impl Labels {
    /// The value of one label.
    pub fn get(&self, key: &str) -> Option<&str> {
        // As bytes, a key of another length is passed over without a look at the text.
        let mut next = 0;
        self.ends.iter().find_map(|ends| {
            let [key_end, end] = ends.map(|it| it as usize);
            let its = self.text.as_bytes().get(std::mem::replace(&mut next, end)..key_end)?;
            (its == key.as_bytes()).then(|| self.text.get(key_end..end))?
        })
    }

    /// Every key and value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.ends.iter().scan(0, |next, ends| {
            let [key_end, end] = ends.map(|it| it as usize);
            let start = std::mem::replace(next, end);
            Some((self.text.get(start..key_end)?, self.text.get(key_end..end)?))
        })
    }

    /// Whether there are no labels.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// Whether every one of `wanted` is among these.
    pub fn contains_all(&self, wanted: &Labels) -> bool {
        wanted.iter().all(|(key, value)| self.get(key) == Some(value))
    }

    fn pack(sorted: &BTreeMap<Box<str>, Box<str>>) -> Self {
        let mut text = String::with_capacity(sorted.iter().map(|(k, v)| k.len() + v.len()).sum());
        let mut push = |part: &str| {
            text.push_str(part);
            text.len() as u32
        };
        let ends = sorted.iter().map(|(key, value)| [push(key), push(value)]).collect();
        Self { text: text.into(), ends }
    }
}

impl<K: Into<Box<str>>, V: Into<Box<str>>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self::pack(&pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }
}

impl fmt::Debug for Labels {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entries(self.iter()).finish()
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::pack(&or_default(deserializer)?))
    }
}

impl Serialize for Labels {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

/// A Kubernetes label selector. The empty one matches everything.
#[derive(Debug, Default, Clone, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Selector {
    /// Labels that must all be there.
    #[serde(skip_serializing_if = "Labels::is_empty")]
    #[schemars(with = "BTreeMap<String, String>")]
    pub match_labels: Labels,
    /// Requirements that must all hold.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub match_expressions: Vec<Requirement>,
}

/// A condition on one label.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Requirement {
    /// The label's key.
    pub key: String,
    /// How its value is compared.
    pub operator: Operator,
    /// What it is compared with.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

/// How a [`Requirement`] compares.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema)]
pub enum Operator {
    /// The label has one of the values.
    In,
    /// The label is absent, or has none of the values.
    NotIn,
    /// The label is there.
    Exists,
    /// The label is absent.
    DoesNotExist,
    /// The label is an integer above the only value. For node selectors only.
    Gt,
    /// The label is an integer below the only value. For node selectors only.
    Lt,
}

impl Selector {
    /// Whether this matches everything.
    pub fn is_empty(&self) -> bool {
        self.match_labels.is_empty() && self.match_expressions.is_empty()
    }

    /// Labels that every selected object has.
    pub fn required_labels(&self) -> impl Iterator<Item = (&str, &str)> {
        let single = self.match_expressions.iter().filter_map(|it| match &it.values[..] {
            [value] if it.operator == Operator::In => Some((&*it.key, &**value)),
            _ => None,
        });
        self.match_labels.iter().chain(single)
    }

    /// Whether an object with these labels is selected.
    pub fn matches(&self, labels: &Labels) -> bool {
        labels.contains_all(&self.match_labels)
            && self.match_expressions.iter().all(|it| it.accepts(labels.get(&it.key)))
    }

    /// Checks what the API server would, so that one bad selector cannot get a whole webhook
    /// configuration refused.
    pub fn validate(&self) -> Result<()> {
        for (key, value) in self.match_labels.iter() {
            validate_label(key, [value])?;
        }
        for Requirement { key, operator, values } in &self.match_expressions {
            validate_label(key, values.iter().map(String::as_str))?;
            let compares = matches!(operator, Operator::In | Operator::NotIn);
            ensure!(!matches!(operator, Operator::Gt | Operator::Lt), "{operator:?} is for nodes");
            ensure!(!compares || !values.is_empty(), "`{key}` {operator:?} needs values");
            ensure!(compares || values.is_empty(), "`{key}` {operator:?} takes no values");
        }
        Ok(())
    }
}

impl Requirement {
    /// Whether this holds for a label with this value, or for its absence.
    pub fn accepts(&self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.iter().any(|it| it == value));
        let ordering = || match self.values.as_slice() {
            [bound] => Some(value?.parse::<i64>().ok()?.cmp(&bound.parse().ok()?)),
            _ => None,
        };
        match self.operator {
            Operator::In => listed(),
            Operator::NotIn => !listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => ordering().is_some_and(|ordering| ordering.is_gt()),
            Operator::Lt => ordering().is_some_and(|ordering| ordering.is_lt()),
        }
    }
}

fn validate_label<'a>(key: &str, values: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let valid_key = match key.split_once('/') {
        Some((prefix, name)) => is_subdomain(prefix) && is_name(name),
        None => is_name(key),
    };
    ensure!(valid_key, "`{}` is not a valid label key", one_line(key, 100));
    for value in values {
        let valid = value.is_empty() || is_name(value);
        ensure!(valid, "`{}` is not a valid label value", one_line(value, 100));
    }
    Ok(())
}

/// Whether the text could be a label's value: at most 63 letters, digits, `-`, `_` and `.`, with
/// a letter or digit at each end.
pub fn is_name(text: &str) -> bool {
    text.len() <= 63 && is_word(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

/// Whether the text is a lower-case DNS name, as most Kubernetes names must be.
pub fn is_subdomain(text: &str) -> bool {
    let is_part = |part| is_word(part, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), "-");
    text.len() <= 253 && text.split('.').all(is_part)
}

fn is_word(text: &str, anywhere: fn(char) -> bool, inside: &str) -> bool {
    text.starts_with(anywhere)
        && text.ends_with(anywhere)
        && text.chars().all(|c| anywhere(c) || inside.contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selector(yaml: &str) -> Selector {
        crate::config::parse(yaml.as_bytes()).unwrap()
    }

    fn expression(yaml: &str) -> Selector {
        selector(&format!("matchExpressions: [{{{yaml}}}]"))
    }

    #[test]
    fn each_operator_treats_present_and_absent_labels_as_kubernetes_does() {
        let labels = Labels::from_iter([("tier", "web"), ("cores", "8")]);
        let cases = [
            ("key: tier, operator: In, values: [db, web]", true),
            ("key: gone, operator: In, values: [web]", false),
            ("key: tier, operator: NotIn, values: [web]", false),
            ("key: gone, operator: NotIn, values: [web]", true),
            ("key: tier, operator: Exists", true),
            ("key: tier, operator: DoesNotExist", false),
            ("key: cores, operator: Gt, values: ['7']", true),
            ("key: cores, operator: Lt, values: ['8']", false),
            ("key: tier, operator: Gt, values: ['7']", false),
        ];
        for (yaml, expected) in cases {
            assert_eq!(expression(yaml).matches(&labels), expected, "{yaml}");
        }
        assert!(Selector::default().matches(&labels));
        assert!(!selector("matchLabels: {tier: web, gone: x}").matches(&labels));
    }

    #[test]
    fn selectors_that_the_api_server_would_refuse_are_refused() {
        assert!(selector("matchLabels: {example.com/Team_1: ''}").validate().is_ok());
        for bad in [
            selector("matchLabels: {'a b': c}"),
            selector("matchLabels: {Example.com/a: c}"),
            selector("matchLabels: {a: -c}"),
            expression("key: a, operator: In"),
            expression("key: a, operator: Exists, values: [b]"),
            expression("key: a, operator: Gt, values: ['1']"),
        ] {
            assert!(bad.validate().is_err(), "{bad:?}");
        }
    }
}
