//! The webhook entries that a set of plugins should have.

use std::borrow::Cow;

use base64::Engine;
use quarterdeck_formats::{Operator, Requirement, Selector, is_subdomain};
use quarterdeck_runtime::wit::admission::Phase;
use quarterdeck_runtime::{Interface, Match, Plugin, PluginSet, Slot};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::admission::exempt::{self, OwnUser};
use crate::admission::{pipeline, webhook};
use crate::config::Service;
use crate::scale_down;

/// Ends the name of every plugin's entry.
const SUFFIX: &str = ".plugins.quarterdeck.dev";

/// The one entry that the daemon manages and that belongs to no single plugin.
const SCALE_DOWN: &str = "scale-down.quarterdeck.dev";

/// A plugin's name as a DNS name, which an entry's name and path must be.
pub fn slug(name: &str) -> Cow<'_, str> {
    if is_subdomain(name) {
        return name.into();
    }
    let plain = name.replace(|c: char| !c.is_ascii_alphanumeric(), "-").to_lowercase();
    // The hash keeps `a_b` apart from `a-b`.
    format!("{plain:.56}-{:.6}", format!("{:x}", Sha256::digest(name))).into()
}

/// Entries that the daemon does not manage are left as they are.
pub fn is_managed(entry: &Value) -> bool {
    slug_of(entry).is_some() || entry["name"] == SCALE_DOWN
}

/// The slug in the name of a plugin's entry.
pub fn slug_of(entry: &Value) -> Option<&str> {
    entry["name"].as_str()?.strip_suffix(SUFFIX)
}

/// How the API server reaches the daemon.
#[derive(Debug, Clone)]
pub enum Address {
    Url(String),
    Service(Service),
}

/// What all entries have in common.
pub struct Template<'a> {
    pub address: &'a Address,
    pub ca_bundle: &'a str,
    pub own_user: &'a OwnUser,
    pub protected_namespaces: [&'a str; 2],
}

impl Template<'_> {
    /// The entries that one configuration should have, given those that it has.
    pub fn entries(&self, set: &PluginSet, phase: Phase, existing: &[Value]) -> Vec<Value> {
        let foreign = existing.iter().filter(|entry| !is_managed(entry)).cloned();
        let kept = set.slots.keys().filter_map(|name| self.kept(set, phase, name, existing));
        let loaded = pipeline::subscribers(set, phase)
            .filter(|(_, matching)| !matching.rules.is_empty())
            .map(|(plugin, matching)| self.entry(phase, plugin, matching));
        let picks_victims =
            phase == Phase::Validate && !set.deciding(Interface::ScaleDown).is_empty();
        foreign.chain(kept).chain(loaded).chain(picks_victims.then(|| self.scale_down())).collect()
    }

    /// It has no object selector, since a `Scale` has no labels.
    fn scale_down(&self) -> Value {
        json!({
            "name": SCALE_DOWN,
            "clientConfig": self.client_config(scale_down::webhook::PATH),
            "rules": [{
                "operations": ["UPDATE"],
                "apiGroups": ["apps"],
                "apiVersions": ["v1"],
                "resources": ["replicasets", "replicasets/scale"],
                "scope": "Namespaced",
            }],
            "namespaceSelector": self.unprotected(Selector::default()),
            "objectSelector": {},
            "matchConditions": [{"name": "shrinks", "expression": scale_down::webhook::CONDITION}],
            "matchPolicy": "Equivalent",
            "failurePolicy": "Ignore",
            "timeoutSeconds": scale_down::webhook::TIMEOUT_SECONDS,
            "sideEffects": "NoneOnDryRun",
            "admissionReviewVersions": ["v1"],
        })
    }

    fn unprotected(&self, mut namespaces: Selector) -> Selector {
        namespaces.match_expressions.push(Requirement {
            key: "kubernetes.io/metadata.name".into(),
            operator: Operator::NotIn,
            values: self.protected_namespaces.map(String::from).into(),
        });
        namespaces
    }

    /// A plugin that is broken or switched off keeps the entry that it last had, since that may be
    /// all that is known of its rules by the time it is switched on.
    fn kept(&self, set: &PluginSet, phase: Phase, name: &str, existing: &[Value]) -> Option<Value> {
        let slot = set.slots.get(name).filter(|it| it.plugin().is_none() || set.is_off(name))?;
        let mut entry = existing.iter().find(|entry| slug_of(entry) == Some(&slug(name)))?.clone();
        entry["clientConfig"] = self.client_config(&path(phase, name));
        if matches!(slot, Slot::Broken { config: Some(it), .. } if !it.fails_closed(Interface::Admission))
        {
            entry["failurePolicy"] = "Ignore".into();
        }
        let off = json!({"name": "switched-on", "expression": "false"});
        let others = entry["matchConditions"].as_array().into_iter().flatten();
        let others = others.filter(|it| **it != off).cloned();
        entry["matchConditions"] = others.chain(set.is_off(name).then(|| off.clone())).collect();
        Some(entry)
    }

    fn entry(&self, phase: Phase, plugin: &Plugin, matching: &Match) -> Value {
        let config = plugin.config();
        let conditions = exempt::conditions(self.own_user, matching)
            .into_iter()
            .map(|(name, expression)| json!({"name": name, "expression": expression}));
        let mut entry = json!({
            "name": format!("{}{SUFFIX}", slug(plugin.name())),
            "clientConfig": self.client_config(&path(phase, plugin.name())),
            "rules": matching.rules,
            "namespaceSelector": self.unprotected(matching.namespace_selector.clone()),
            "objectSelector": matching.object_selector,
            "matchConditions": conditions.collect::<Value>(),
            "matchPolicy": "Equivalent",
            "failurePolicy": if config.fails_closed(Interface::Admission) { "Fail" } else { "Ignore" },
            // Room for the plugin's own timeout to end the call first.
            "timeoutSeconds": (config.limits(Interface::Admission).timeout.as_secs() + 5).clamp(10, 30),
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        });
        if phase == Phase::Mutate {
            // So that it also sees what other webhooks add, such as sidecars.
            entry["reinvocationPolicy"] = "IfNeeded".into();
        }
        entry
    }

    fn client_config(&self, path: &str) -> Value {
        let ca_bundle = base64::engine::general_purpose::STANDARD.encode(self.ca_bundle);
        match self.address {
            Address::Url(url) => json!({"caBundle": ca_bundle, "url": format!("{url}{path}")}),
            Address::Service(Service { namespace, name, port }) => json!({
                "caBundle": ca_bundle,
                "service": {"namespace": namespace, "name": name, "port": port.unwrap_or(443), "path": path},
            }),
        }
    }
}

fn path(phase: Phase, plugin: &str) -> String {
    format!("{}/{}", webhook::path(phase), slug(plugin))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slugs_are_distinct_dns_names() {
        let slugs = ["pod-security", "pod_security", "Pod-Security", "a..b", &"A".repeat(63)]
            .map(|it| slug(it).into_owned());
        assert_eq!(slugs[0], "pod-security");
        assert!(slugs.iter().all(|slug| is_subdomain(slug) && slug.len() <= 63), "{slugs:?}");
        assert_eq!(std::collections::HashSet::from(slugs).len(), 5);
    }
}
