//! Whole objects, kept only for the kinds that a plugin may read.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use imbl::ordmap::DiffItem;
use serde_json::value::{RawValue, to_raw_value};

use crate::Key;

/// A kind of object to keep whole.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Query {
    /// As in a manifest.
    pub api_version: String,
    /// As in a manifest.
    pub kind: String,
    /// The only namespace to keep, if not all.
    pub namespace: Option<String>,
}

impl Query {
    /// Every object of a kind.
    pub fn all(api_version: &str, kind: &str) -> Self {
        Self { api_version: api_version.into(), kind: kind.into(), namespace: None }
    }
}

impl fmt::Display for Query {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.api_version, self.kind)?;
        self.namespace.iter().try_for_each(|namespace| write!(formatter, " in {namespace}"))
    }
}

/// The objects of one [`Query`], each as compact JSON text. Parsed, they would take ten times the
/// memory.
#[derive(Debug, Default, Clone)]
pub struct Objects(pub(crate) imbl::OrdMap<Key, Arc<str>>);

impl Objects {
    /// One object.
    pub fn get(&self, namespace: Option<&str>, name: &str) -> Option<Arc<str>> {
        self.0.get(&Key::new(namespace, name)).cloned()
    }

    /// The objects of one namespace, or of all, ordered by namespace and name.
    pub fn list(&self, namespace: Option<&str>) -> Vec<Arc<str>> {
        self.0
            .range(Key::new(namespace, "")..)
            .take_while(|(key, _)| namespace.is_none_or(|namespace| *key.namespace == *namespace))
            .map(|(_, json)| json.clone())
            .collect()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether no object has come, gone or changed. It costs by the changes, not by the objects.
    pub fn is_same_as(&self, earlier: &Self) -> bool {
        earlier.0.diff(&self.0).next().is_none()
    }

    /// The objects that are new or different. It costs by the changes, not by the objects.
    pub fn changed_since(&self, earlier: Option<&Self>) -> Vec<Arc<str>> {
        let Some(earlier) = earlier else { return self.list(None) };
        let changes = earlier.0.diff(&self.0).filter_map(|change| match change {
            DiffItem::Add(_, json) | DiffItem::Update { new: (_, json), .. } => Some(json.clone()),
            DiffItem::Remove(..) => None,
        });
        changes.collect()
    }
}

/// An object as plugins see it, whether it came from a list, a watch or a file.
pub(crate) fn normalise(query: &Query, json: &str) -> serde_json::Result<Arc<str>> {
    let kind = [("apiVersion", &*query.api_version), ("kind", &*query.kind)];
    Ok(without_managed_fields(json, &kind)?.into())
}

/// Also sets some fields. The rest stays text, since a custom resource may be nested more deeply
/// than serde_json parses.
pub(crate) fn without_managed_fields(
    json: &str,
    set: &[(&str, &str)],
) -> serde_json::Result<String> {
    type Fields = BTreeMap<String, Box<RawValue>>;

    let mut object: Fields = serde_json::from_str(json)?;
    for &(field, value) in set {
        object.insert(field.into(), to_raw_value(value)?);
    }
    if let Some(metadata) = object.get_mut("metadata")
        && let Ok(mut fields) = serde_json::from_str::<Fields>(metadata.get())
    {
        fields.remove("managedFields");
        *metadata = to_raw_value(&fields)?;
    }
    serde_json::to_string(&object)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deeply_nested_object_is_kept_whole() {
        let query = Query { api_version: "a/v1".into(), kind: "B".into(), namespace: None };
        let spec = "[".repeat(500) + &"]".repeat(500);
        let kept = normalise(&query, &format!(r#"{{"spec":{spec}}}"#)).unwrap();
        assert_eq!(*kept, format!(r#"{{"apiVersion":"a/v1","kind":"B","spec":{spec}}}"#));
    }
}
