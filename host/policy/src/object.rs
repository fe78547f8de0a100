//! What has become of the objects that plugins are loaded from.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// A version of a `Plugin` that has loaded.
// This is a stored format, so fields can be added and never changed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Revision {
    /// The object's `metadata.generation` at the time.
    pub generation: i64,
    /// The object's `spec` at the time.
    pub spec: Map<String, Value>,
    /// The `source` of that spec, with a digest in place of any tag.
    pub source: String,
}

/// What one replica has made of a `Plugin` object.
///
/// Replicas of two releases exchange it, so fields can be added and never changed.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ObjectLoad {
    /// Tells the object from an earlier one of the same name.
    pub uid: String,
    /// The latest generation that the replica has tried to load.
    pub generation: i64,
    /// Why that generation does not serve.
    pub failure: Option<NotReady>,
    /// The generation that serves.
    pub serving_generation: Option<i64>,
    /// The digest of the module that serves.
    pub digest: Option<String>,
    /// The version that serves. Settings can be large, so other replicas are not told.
    #[serde(skip)]
    pub serving: Option<Revision>,
}

impl ObjectLoad {
    /// Whether a file has the object's name, so that the plugin of that name is not the object's.
    pub fn is_shadowed(&self) -> bool {
        self.failure.as_ref().is_some_and(|it| it.reason == NotReady::NAME_IN_USE)
    }
}

/// What this replica has made of one of Gatekeeper's objects in the cluster.
#[derive(Debug, Clone, PartialEq)]
pub struct GatekeeperLoad {
    /// The generation that the replica has tried to load.
    pub generation: i64,
    /// The name of the plugin that a Constraint has become.
    pub plugin: Option<String>,
    /// Why that generation is not in use.
    pub error: Option<String>,
}

/// The reason and the message of a `Ready` condition that is false.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NotReady {
    /// One CamelCase word.
    pub reason: String,
    /// For people.
    pub message: String,
}

impl NotReady {
    /// The reason while nothing is wrong, and a version is on its way.
    pub const PROGRESSING: &str = "Progressing";
    /// The reason while nothing is wrong, and the object waits to be deleted.
    pub const DELETING: &str = "Deleting";
    /// The reason while a file has the object's name.
    pub const NAME_IN_USE: &str = "NameInUse";

    /// A condition's reason with its message.
    pub fn new(reason: &str, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: message.into() }
    }
}
