//! The webhook entries that a set of plugins should have.

use std::borrow::Cow;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use quarterdeck_formats::{Operator, Requirement, Selector, is_subdomain};
use quarterdeck_policy::{Broken, PluginSet};
use quarterdeck_sandbox::wit::admission::Phase;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::config::Service;
use super::registered::Registered;
use super::{MUTATE_PATH, VALIDATE_PATH, reach, scale_down};
use crate::desired_webhooks::{DesiredWebhook, DesiredWebhooks};
use crate::exempt::{self, OwnUser};
use crate::tls::Bundle;

/// Ends the name of every plugin's entry.
pub(super) const SUFFIX: &str = ".plugins.quarterdeck.dev";

/// While replicas differ about a plugin, each version has an entry `SLUG.HASH` that ends in this.
/// No plugin owns its path, so a replica answers it with whichever of its own plugins match.
const VARIANT_SUFFIX: &str = ".variants.quarterdeck.dev";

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
    slug_of(entry).is_some()
        || scale_down::NAMES.iter().any(|it| entry["name"] == *it)
        || entry["name"] == reach::NAME
}

/// The slug in the name of a plugin's entry.
pub fn slug_of(entry: &Value) -> Option<&str> {
    slug_in(entry["name"].as_str()?)
}

/// Someone who is blocked may well give the name in kubectl's error, which is the entry's.
pub fn plugin_meant_by<'a>(name: &'a str, set: &'a PluginSet) -> &'a str {
    let plugin = slug_in(name).and_then(|meant| set.slots.keys().find(|it| slug(it) == meant));
    plugin.map_or(name, String::as_str)
}

fn slug_in(name: &str) -> Option<&str> {
    name.strip_suffix(SUFFIX)
        .or_else(|| Some(name.strip_suffix(VARIANT_SUFFIX)?.rsplit_once('.')?.0))
}

pub fn bundle_of(entry: &Value) -> Bundle {
    let pem =
        BASE64_STANDARD.decode(entry["clientConfig"]["caBundle"].as_str().unwrap_or_default());
    Bundle::read(&String::from_utf8_lossy(&pem.unwrap_or_default()))
}

/// How the API server reaches the daemon.
#[derive(Debug, Clone)]
pub enum Address {
    Url(String),
    Service(Service),
}

impl Address {
    /// Whether an entry leads here.
    pub fn is_in(&self, entry: &Value) -> bool {
        let (url, service) = (&entry["clientConfig"]["url"], &entry["clientConfig"]["service"]);
        match self {
            Self::Url(own) => url.as_str().is_some_and(|it| it.starts_with(&format!("{own}/"))),
            Self::Service(Service { namespace, name, port }) => {
                service["namespace"] == *namespace
                    && service["name"] == *name
                    && service["port"] == *port
            }
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Url(url) => formatter.write_str(url),
            Self::Service(Service { namespace, name, port }) => {
                write!(formatter, "{name}.{namespace}.svc:{port}")
            }
        }
    }
}

/// What all entries have in common.
pub struct Template<'a> {
    pub address: &'a Address,
    pub bundle: &'a Bundle,
    /// Of all replicas.
    pub desired: &'a DesiredWebhooks,
    pub registered: &'a Registered,
    pub own_user: &'a OwnUser,
    pub protected_namespaces: &'a [String],
}

impl Template<'_> {
    /// The entries that one configuration should have, given those that it has.
    pub fn entries(&self, set: &PluginSet, phase: Phase, existing: &[Value]) -> Vec<Value> {
        let foreign = existing.iter().filter(|entry| !is_managed(entry)).cloned();
        let is_registered = |webhook: &DesiredWebhook| self.registered.has(&webhook.plugin);
        let desired = self.desired.in_phase(phase).iter();
        let desired = Vec::from_iter(desired.filter(|it| !(it.is_fallback && is_registered(it))));
        let versions = |name: &str| desired.iter().filter(|webhook| webhook.plugin == name).count();
        let undesired = set.slots.keys().filter(|name| versions(name) == 0);
        let kept = undesired.filter_map(|name| self.kept(set, phase, name, existing));
        let entries =
            desired.iter().map(|webhook| self.entry(phase, webhook, versions(&webhook.plugin) > 1));
        let removals = (phase == Phase::Validate).then(|| {
            let namespaces = json!(self.unprotected(Selector::default()));
            scale_down::entries(self.desired, &self.client_config(scale_down::PATH), &namespaces)
        });
        foreign.chain(kept).chain(entries).chain(removals.into_iter().flatten()).collect()
    }

    pub fn reach(&self, own_namespace: &str) -> Value {
        reach::entry(self.address, own_namespace, self.client_config(reach::PATH))
    }

    fn unprotected(&self, mut namespaces: Selector) -> Selector {
        namespaces.match_expressions.push(Requirement {
            key: "kubernetes.io/metadata.name".into(),
            operator: Operator::NotIn,
            values: self.protected_namespaces.into(),
        });
        namespaces
    }

    /// A plugin that is broken or switched off keeps the entry that it last had, since that may be
    /// all that is known of its rules by the time it is switched on.
    fn kept(&self, set: &PluginSet, phase: Phase, name: &str, existing: &[Value]) -> Option<Value> {
        let slot = set.slots.get(name).filter(|it| it.plugin().is_none() || set.is_off(name))?;
        let mut entry = existing.iter().find(|entry| slug_of(entry) == Some(&slug(name)))?.clone();
        entry["name"] = format!("{}{SUFFIX}", slug(name)).into();
        entry["clientConfig"] = self.client_config(&path(phase, &slug(name)));
        if let Some(fails_closed) = slot.broken().and_then(Broken::fails_closed) {
            entry["failurePolicy"] = failure_policy(fails_closed);
        }
        let off = json!({"name": "switched-on", "expression": "false"});
        let others = entry["matchConditions"].as_array().into_iter().flatten();
        let others = others.filter(|it| **it != off).cloned();
        entry["matchConditions"] = others.chain(set.is_off(name).then(|| off.clone())).collect();
        Some(entry)
    }

    fn entry(&self, phase: Phase, webhook: &DesiredWebhook, is_variant: bool) -> Value {
        let (slug, matching) = (slug(&webhook.plugin), &webhook.matching);
        let (stem, suffix) = match is_variant {
            true => (format!("{slug}.{}", webhook.hash()).into(), VARIANT_SUFFIX),
            false => (slug, SUFFIX),
        };
        let conditions = exempt::conditions(self.own_user, matching)
            .into_iter()
            .map(|(name, expression)| json!({"name": name, "expression": expression}));
        let mut entry = json!({
            "name": format!("{stem}{suffix}"),
            "clientConfig": self.client_config(&path(phase, &stem)),
            "rules": matching.rules,
            "namespaceSelector": self.unprotected(matching.namespace_selector.clone()),
            "objectSelector": matching.object_selector,
            "matchConditions": conditions.collect::<Value>(),
            "matchPolicy": "Equivalent",
            "failurePolicy": failure_policy(webhook.fails_closed),
            "timeoutSeconds": webhook.timeout_seconds,
            // A validator may reserve keys.
            "sideEffects": if phase == Phase::Mutate { "None" } else { "NoneOnDryRun" },
            "admissionReviewVersions": ["v1"],
        });
        if phase == Phase::Mutate {
            // So that it also sees what other webhooks add, such as sidecars.
            entry["reinvocationPolicy"] = "IfNeeded".into();
        }
        entry
    }

    fn client_config(&self, path: &str) -> Value {
        let ca_bundle = BASE64_STANDARD.encode(self.bundle.to_string());
        match self.address {
            Address::Url(url) => json!({"caBundle": ca_bundle, "url": format!("{url}{path}")}),
            Address::Service(Service { namespace, name, port }) => json!({
                "caBundle": ca_bundle,
                "service": {"namespace": namespace, "name": name, "port": port, "path": path},
            }),
        }
    }
}

fn failure_policy(fails_closed: bool) -> Value {
    if fails_closed { "Fail" } else { "Ignore" }.into()
}

fn path(phase: Phase, stem: &str) -> String {
    format!("{}/{stem}", if phase == Phase::Mutate { MUTATE_PATH } else { VALIDATE_PATH })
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
