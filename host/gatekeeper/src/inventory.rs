//! Which kinds a template finds in `data.inventory`.

use std::collections::BTreeMap;

use anyhow::Result;
use quarterdeck_formats::admission::GroupVersionKind;
use quarterdeck_formats::manifest::Manifest;
use quarterdeck_sandbox::Grant;
use serde::Deserialize;

use crate::kind;

pub const ANNOTATION: &str = "metadata.gatekeeper.sh/requires-sync-data";

/// Every combination of these.
#[derive(Debug, Clone, Deserialize)]
pub struct Kinds {
    groups: Vec<String>,
    versions: Vec<String>,
    kinds: Vec<String>,
}

impl Kinds {
    pub fn each(&self) -> impl Iterator<Item = GroupVersionKind> {
        let pairs = self
            .groups
            .iter()
            .flat_map(|group| self.versions.iter().map(move |version| (group, version)));
        pairs.flat_map(|(group, version)| {
            self.kinds.iter().map(|kind| GroupVersionKind {
                group: group.clone(),
                version: version.clone(),
                kind: kind.clone(),
            })
        })
    }
}

/// What the `spec` of a Config or of a SyncSet has.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Settings {
    gvks: Vec<GroupVersionKind>,
    sync: Sync,
    r#match: Vec<Exclusion>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Sync {
    sync_only: Vec<GroupVersionKind>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Exclusion {
    excluded_namespaces: Vec<String>,
    processes: Vec<String>,
}

impl Settings {
    pub fn read(manifest: &Manifest) -> Result<Self> {
        kind::spec(manifest)
    }

    pub fn synced(&self) -> impl Iterator<Item = GroupVersionKind> {
        self.gvks.iter().chain(&self.sync.sync_only).cloned()
    }

    /// The namespaces that Gatekeeper's webhook leaves alone.
    pub fn excluded(&self) -> impl Iterator<Item = String> {
        let applying = self
            .r#match
            .iter()
            .filter(|it| it.processes.iter().any(|it| it == "*" || it == "webhook"));
        applying.flat_map(|it| it.excluded_namespaces.clone())
    }
}

/// Reads the annotation, whose JSON is usually written inside a second pair of quotes.
pub fn required(annotation: &str) -> Result<Vec<Grant>> {
    let lists: Vec<Vec<Kinds>> = serde_json::from_str(annotation.trim().trim_matches('"'))?;
    Ok(lists
        .iter()
        .flat_map(|equivalents| latest(equivalents.iter().flat_map(Kinds::each)))
        .collect())
}

/// Every stable version of the kinds, and the latest version of those that have none.
pub fn usable(kinds: &[GroupVersionKind]) -> Vec<Grant> {
    let stable =
        kinds.iter().filter(|it| is_stable(it)).flat_map(|it| latest([it.clone()].into_iter()));
    stable.chain(latest(kinds.iter().cloned())).collect()
}

fn is_stable(kind: &GroupVersionKind) -> bool {
    !kind.version.contains(['a', 'b'])
}

/// One version of each kind. Lists written for many clusters name versions that are long gone.
fn latest(kinds: impl Iterator<Item = GroupVersionKind>) -> Vec<Grant> {
    let mut kinds = Vec::from_iter(kinds);
    kinds.sort_by_key(|it| (is_stable(it), it.group != "extensions", it.version.clone()));
    // Groups of custom kinds may have kinds of the same name.
    let key = |it: &GroupVersionKind| {
        (it.kind.clone(), Some(it.group.clone()).filter(|it| !crate::rules::is_built_in(it)))
    };
    let each = BTreeMap::from_iter(kinds.into_iter().map(|it| (key(&it), it)));
    each.into_values()
        .map(|it| Grant { api_version: it.api_version(), kind: it.kind, namespace: None })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_equivalent_versions_the_stable_one_is_granted() {
        let annotation = r#""[[
            {"groups": ["extensions"], "versions": ["v1beta1"], "kinds": ["Ingress"]},
            {"groups": ["networking.k8s.io"], "versions": ["v1", "v1beta1"], "kinds": ["Ingress"]}
        ], [{"groups": [""], "versions": ["v1"], "kinds": ["Service"]}]]"
        "#;
        let names = required(annotation)
            .unwrap()
            .into_iter()
            .map(|it| format!("{} {}", it.api_version, it.kind));
        assert_eq!(Vec::from_iter(names), ["networking.k8s.io/v1 Ingress", "v1 Service"]);
    }
}
