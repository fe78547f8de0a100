//! What every object has.

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use quarterdeck_formats::Labels;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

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
    pub resource_version: Box<str>,
    pub labels: Labels,
    pub annotations: Annotations,
    pub owner_references: Vec<Owner>,
    creation_timestamp: Option<Time>,
    pub deletion_timestamp: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Owner {
    #[serde(rename = "apiVersion")]
    pub api_version: Box<str>,
    pub kind: Box<str>,
    pub name: Box<str>,
    pub uid: Box<str>,
    pub controller: bool,
}

#[derive(Default)]
pub(crate) struct Annotations {
    /// A hash of them all, for telling that they changed without keeping them.
    pub fingerprint: u64,
    pub cost: Option<i32>,
    pub mark: Option<Box<str>>,
    pub min_member: Option<Box<str>>,
    pub volcano_group: Option<Box<str>>,
    pub volcano_task: Option<Box<str>>,
}

impl<'de> Deserialize<'de> for Annotations {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = <&RawValue>::deserialize(deserializer)?.get();
        let fingerprint = BuildHasherDefault::<DefaultHasher>::new().hash_one(json);
        if ![DELETION_COST, MARK, MIN_MEMBER, VOLCANO_GROUP].iter().any(|key| json.contains(key)) {
            return Ok(Self { fingerprint, ..Self::default() });
        }
        let all: Labels = serde_json::from_str(json).map_err(serde::de::Error::custom)?;
        let cost = all.get(DELETION_COST).and_then(|cost| cost.parse().ok());
        let [mark, min_member, volcano_group, volcano_task] =
            [MARK, MIN_MEMBER, VOLCANO_GROUP, "volcano.sh/task-spec"]
                .map(|key| all.get(key).map(Into::into));
        Ok(Self { fingerprint, cost, mark, min_member, volcano_group, volcano_task })
    }
}

impl Metadata {
    /// Milliseconds since 1970, or 0 for an object from a file that does not say.
    pub fn created(&self) -> u64 {
        self.creation_timestamp.as_ref().map_or(0, milliseconds)
    }

    /// The kind of the object that controls this one.
    pub fn controller_kind(&self) -> Option<&str> {
        self.controller().map(|owner| &*owner.kind)
    }

    pub fn controller(&self) -> Option<&Owner> {
        self.owner_references.iter().find(|owner| owner.controller)
    }
}

pub(crate) fn milliseconds(time: &Time) -> u64 {
    time.0.as_millisecond().max(0) as u64
}

/// The annotation by which a ReplicaSet orders pods that are otherwise alike. Lower goes first.
pub const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

/// The annotation in which Quarterdeck notes that it set the cost, and what that was before.
pub const MARK: &str = "quarterdeck.dev/mark";

/// The annotation that makes the pods of one controller, such as a Job, a gang of this minimum.
pub const MIN_MEMBER: &str = "quarterdeck.dev/min-member";

const VOLCANO_GROUP: &str = "scheduling.k8s.io/group-name";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Condition {
    pub last_transition_time: Option<Time>,
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: Box<str>,
}

impl Condition {
    pub fn says_ready(&self) -> bool {
        self.r#type == "Ready" && self.status == "True"
    }
}
