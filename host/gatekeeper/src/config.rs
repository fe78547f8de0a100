//! The `gatekeeper` key of the daemon's configuration.

use anyhow::{Result, ensure};
use quarterdeck_formats::admission::Operation;
use quarterdeck_formats::config::or_default;
use quarterdeck_formats::manifest::Manifest;
use quarterdeck_policy::{Mode, OnFailure, PluginConfig};
use quarterdeck_sandbox::Grant;
use serde::Deserialize;
use serde_json::{Value, json};

/// A module has to hold its inventory too.
const MEMORY_WITH_INVENTORY: &str = "512Mi";

/// What holds for every Constraint, since a Constraint has no `.yaml` of its own.
#[derive(Debug, Default, Clone, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// Whether the daemon also loads the objects in the cluster.
    pub objects: bool,
    /// More kinds for `data.inventory`.
    #[serde(deserialize_with = "or_default")]
    pub grants: Vec<Grant>,
    /// The strictest mode that a Constraint runs in.
    pub mode: Mode,
    /// Where Gatekeeper's own Config is.
    namespace: Option<String>,
    /// For a template that names none.
    operations: Option<Vec<Operation>>,
    on_failure: Option<OnFailure>,
    timeout: Option<String>,
    memory: Option<Value>,
}

impl Config {
    /// Checks the keys as those of a plugin's `.yaml` are checked.
    pub fn validate(&self) -> Result<()> {
        ensure!(!self.operations().is_empty(), "`operations` is empty");
        let mut keys = self.keys(false);
        keys["grants"] = json!(self.grants);
        PluginConfig::of_value(&keys).map(drop)
    }

    /// Makes some saved objects the inventory.
    pub fn grant_kinds_of(&mut self, objects: &[Manifest]) {
        for Manifest { api_version, kind, .. } in objects {
            let grant =
                Grant { api_version: api_version.clone(), kind: kind.clone(), namespace: None };
            if grant.validate().is_ok() && !self.grants.contains(&grant) {
                self.grants.push(grant);
            }
        }
    }

    /// Anyone with rights in one namespace could write a Config, so only one counts.
    pub(crate) fn check_place_of(&self, config: &Manifest) -> Result<()> {
        let own = self.namespace.as_deref().unwrap_or("gatekeeper-system");
        let counts = config.metadata("name") == Some("config")
            && config.metadata("namespace").is_none_or(|it| it == own);
        ensure!(counts, "only the Config {own}/config counts; see `gatekeeper.namespace`");
        Ok(())
    }

    /// The default is what Gatekeeper's own webhook is registered for.
    pub(crate) fn operations(&self) -> Vec<Operation> {
        self.operations.clone().unwrap_or(vec![Operation::Create, Operation::Update])
    }

    pub(crate) fn keys(&self, has_inventory: bool) -> Value {
        let memory =
            self.memory.clone().or_else(|| has_inventory.then(|| MEMORY_WITH_INVENTORY.into()));
        let keys = [
            ("onFailure", json!(self.on_failure)),
            ("timeout", json!(self.timeout)),
            ("memory", json!(memory)),
        ];
        keys.into_iter().filter(|(_, value)| !value.is_null()).collect()
    }
}
