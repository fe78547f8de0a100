//! The webhook entries that a set of plugins should have.

use std::borrow::Cow;

use base64::Engine;
use quarterdeck_formats::{Operator, Requirement, is_subdomain};
use quarterdeck_runtime::wit::admission::Phase;
use quarterdeck_runtime::{Interface, Match, Plugin, PluginSet, Slot};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::admission::exempt::{self, OwnUser};
use crate::admission::{pipeline, webhook};
use crate::config::Service;

/// Ends the name of every entry that the daemon manages. Others are left as they are.
const SUFFIX: &str = ".plugins.quarterdeck.dev";

/// A plugin's name as a DNS name, which an entry's name and path must be.
pub fn slug(name: &str) -> Cow<'_, str> {
    if is_subdomain(name) {
        return name.into();
    }
    let plain = name.replace(|c: char| !c.is_ascii_alphanumeric(), "-").to_lowercase();
    // The hash keeps `a_b` apart from `a-b`.
    format!("{plain:.56}-{:.6}", format!("{:x}", Sha256::digest(name))).into()
}

/// The slug in the name of an entry that the daemon manages.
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
        let foreign = existing.iter().filter(|entry| slug_of(entry).is_none()).cloned();
        let kept =
            set.switched_on().filter_map(|(name, slot)| self.kept(phase, name, slot, existing));
        let loaded = pipeline::subscribers(set, phase)
            .filter(|(_, matching)| !matching.rules.is_empty())
            .map(|(plugin, matching)| self.entry(phase, plugin, matching));
        foreign.chain(kept).chain(loaded).collect()
    }

    /// A plugin that is broken keeps the entry that it last had.
    fn kept(&self, phase: Phase, name: &str, slot: &Slot, existing: &[Value]) -> Option<Value> {
        let Slot::Broken { config, .. } = slot else { return None };
        let mut entry = existing.iter().find(|entry| slug_of(entry) == Some(&slug(name)))?.clone();
        entry["clientConfig"] = self.client_config(phase, name);
        if config.as_ref().is_some_and(|config| !config.fails_closed(Interface::Admission)) {
            entry["failurePolicy"] = "Ignore".into();
        }
        Some(entry)
    }

    fn entry(&self, phase: Phase, plugin: &Plugin, matching: &Match) -> Value {
        let config = plugin.config();
        let mut namespaces = matching.namespace_selector.clone();
        namespaces.match_expressions.push(Requirement {
            key: "kubernetes.io/metadata.name".into(),
            operator: Operator::NotIn,
            values: self.protected_namespaces.map(String::from).into(),
        });
        let conditions = exempt::conditions(self.own_user, matching)
            .into_iter()
            .map(|(name, expression)| json!({"name": name, "expression": expression}));
        let mut entry = json!({
            "name": format!("{}{SUFFIX}", slug(plugin.name())),
            "clientConfig": self.client_config(phase, plugin.name()),
            "rules": matching.rules,
            "namespaceSelector": namespaces,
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

    fn client_config(&self, phase: Phase, name: &str) -> Value {
        let path = format!("{}/{}", webhook::path(phase), slug(name));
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
