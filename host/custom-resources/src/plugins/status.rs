//! The `status` of a `Plugin`.

use quarterdeck_policy::{Mode, NotReady, Revision};
use quarterdeck_sandbox::Interface;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::conditions::{self, Condition};

/// Whether the plugin is in force, and which version of it.
// This is a stored format, so fields can be added and never changed.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// The generation of the spec that the conditions are about.
    pub observed_generation: i64,
    /// `Ready` is true when every replica serves this generation, and its webhook is registered.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The digest of the module that is in force.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// The mode that is in force.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    /// The decisions that the plugin makes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub interfaces: Vec<Interface>,
    /// The last version that loaded on every ready replica. It serves while the spec does not load.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_good: Option<Revision>,
}

impl Status {
    /// Sets the conditions.
    pub fn set_ready(&mut self, generation: i64, failure: Option<NotReady>) {
        let serving = || Ok(NotReady::new("Serving", "every replica serves this generation"));
        self.conditions =
            conditions::of(&failure.map_or_else(serving, Err), generation, &self.conditions);
        self.observed_generation = generation;
    }

    /// Why the plugin is not ready, if the status says that it is not.
    pub fn failure(&self) -> Option<NotReady> {
        conditions::failure(&self.conditions)
    }
}
