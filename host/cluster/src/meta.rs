//! What every object has.

use std::fmt;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use quarterdeck_formats::Labels;
use serde::Deserialize;

/// An object's namespace and name. It sorts by namespace first.
#[derive(Debug, Default, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// Empty for kinds that have no namespace.
    pub namespace: Arc<str>,
    /// The name.
    pub name: Arc<str>,
}

impl Key {
    /// The key of an object.
    pub fn new(namespace: Option<&str>, name: &str) -> Self {
        Self { namespace: namespace.unwrap_or_default().into(), name: name.into() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.namespace.is_empty() { "" } else { "/" };
        write!(formatter, "{}{separator}{}", self.namespace, self.name)
    }
}

/// The part of `metadata` that the model keeps.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub uid: Box<str>,
    pub labels: Labels,
    creation_timestamp: Option<Time>,
    pub deletion_timestamp: Option<Time>,
}

impl Metadata {
    /// Milliseconds since 1970, or 0 for an object from a file that does not say.
    pub fn created(&self) -> u64 {
        self.creation_timestamp.as_ref().map_or(0, |time| time.0.as_millisecond().max(0) as u64)
    }
}
