//! The kinds of Gatekeeper's objects.

use anyhow::{Result, anyhow, bail, ensure};
use quarterdeck_formats::manifest::Manifest;
use quarterdeck_formats::text::unknown;
use quarterdeck_sandbox::quote;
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

    /// Like [`Kind::of`], for a file. A slip must not pass for the removal of an object.
    pub fn checked(manifest: &Manifest) -> Result<Option<Self>> {
        let (group, kind) =
            (manifest.api_version.split('/').next().unwrap_or_default(), Self::of(manifest));
        let (first, place) = (group.split('.').next().unwrap_or_default(), &manifest.source);
        let is_known = match kind {
            Some(Self::Unsupported) => {
                ["connection", "externaldata", "mutations", "status", "test"].contains(&first)
            }
            Some(_) => true,
            None => !["constraints", "expansion", "templates"].contains(&first),
        };
        ensure!(
            is_known,
            "{place}: Gatekeeper has no kind {} in {}",
            quote(&manifest.kind),
            quote(group)
        );
        let kind = kind.filter(|_| first != "test");
        ensure!(
            kind.is_none() || manifest.metadata("name").is_some(),
            "{place}: it has no `metadata.name`"
        );
        let known = ["apiVersion", "kind", "metadata", "spec", "status"];
        let mut keys = manifest
            .object
            .as_object()
            .filter(|_| kind.is_some())
            .into_iter()
            .flat_map(|it| it.keys());
        match keys.find(|it| !known.contains(&it.as_str())) {
            Some(key) => bail!("{place}: {}", unknown("key", key, &known)),
            None => Ok(kind),
        }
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
