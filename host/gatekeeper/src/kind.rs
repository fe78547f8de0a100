//! The kinds of Gatekeeper's objects.

use anyhow::{Result, anyhow};
use quarterdeck_formats::manifest::Manifest;
use serde::de::DeserializeOwned;
use serde_json::json;

/// The API group of every Constraint.
pub const CONSTRAINTS: &str = "constraints.gatekeeper.sh";

/// What one of Gatekeeper's objects is.
#[derive(Debug, Clone, Copy, PartialEq)]
#[allow(missing_docs, reason = "Gatekeeper's own words")]
pub enum Kind {
    ConstraintTemplate,
    Constraint,
    ExpansionTemplate,
    Config,
    SyncSet,
    /// Such as a mutator or a provider of external data.
    Unsupported,
}

impl Kind {
    /// `None` for an object that is not Gatekeeper's.
    pub fn of(manifest: &Manifest) -> Option<Self> {
        let (group, _) = manifest.api_version.split_once('/')?;
        Some(match (group.strip_suffix(".gatekeeper.sh")?, &*manifest.kind) {
            ("templates", "ConstraintTemplate") => Self::ConstraintTemplate,
            ("constraints", _) => Self::Constraint,
            ("expansion", "ExpansionTemplate") => Self::ExpansionTemplate,
            ("config", "Config") => Self::Config,
            ("syncset", "SyncSet") => Self::SyncSet,
            _ => Self::Unsupported,
        })
    }
}

/// An object's `spec`. An error names the key.
pub(crate) fn spec<T: DeserializeOwned>(manifest: &Manifest) -> Result<T> {
    serde_path_to_error::deserialize(manifest.object.get("spec").unwrap_or(&json!({}))).map_err(
        |error| {
            let path = format!("spec.{}", error.path());
            anyhow!("{}: {}", path.trim_end_matches('.'), error.inner())
        },
    )
}
