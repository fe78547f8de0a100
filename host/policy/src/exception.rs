//! `PolicyException` objects, which keep some objects from one admission plugin for a while.

use std::fmt;

use anyhow::{Context, Result, ensure};
use k8s_openapi::jiff::Timestamp;
use quarterdeck_cluster::Query;
use quarterdeck_formats::Selector;
use quarterdeck_formats::admission::AdmissionRequest;
use quarterdeck_formats::config::or_default;
use quarterdeck_formats::text::{one_line, without_position};
use schemars::JsonSchema;
use serde::Deserialize;

/// The `policyExceptions` key of the daemon's configuration.
#[derive(Debug, Default, Clone, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// Where an exception counts for the objects beside it.
    #[serde(deserialize_with = "or_default")]
    namespaces: Vec<String>,
    /// Where an exception may also name other namespaces.
    #[serde(deserialize_with = "or_default")]
    cluster_wide_namespaces: Vec<String>,
}

/// The objects that one admission plugin is not asked about.
#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    /// The name of the plugin.
    pub plugin: String,
    /// Selects objects by their labels. `{}` selects all.
    selector: Selector,
    /// The namespaces of those objects, if not the exception's own. `*` is the whole cluster.
    #[serde(default)]
    namespaces: Vec<String>,
    /// Why the policy does not apply. Reports show this.
    #[schemars(length(max = 1000))]
    reason: String,
    /// When the exception ends, such as 2027-01-31T00:00:00Z.
    expires: String,
}

/// An exception that the operator allows, expired or not.
#[derive(PartialEq)]
pub struct Exception {
    /// What it says.
    pub spec: Spec,
    metadata: Metadata,
    /// In milliseconds since 1970.
    expires: u64,
}

#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
    spec: Spec,
}

#[derive(PartialEq, Deserialize)]
struct Metadata {
    #[serde(default = "default_namespace")]
    namespace: String,
    name: String,
}

fn default_namespace() -> String {
    "default".into()
}

impl Config {
    /// What the model must keep, unless no exception could count.
    pub fn query(&self) -> Option<Query> {
        let is_on = !self.namespaces.is_empty() || !self.cluster_wide_namespaces.is_empty();
        is_on.then(|| Query::all("quarterdeck.dev/v1", "PolicyException"))
    }

    /// Reads an object, or says why it does not count.
    pub fn read(&self, json: &str) -> Result<Exception> {
        let Object { metadata, spec } = serde_json::from_str(json).map_err(without_position)?;
        let own = &metadata.namespace;
        if !self.cluster_wide_namespaces.contains(own) {
            ensure!(
                self.namespaces.contains(own),
                "the daemon's `policyExceptions` does not list {own}"
            );
            ensure!(
                spec.namespaces.iter().all(|it| it == own),
                "it names another namespace, and `policyExceptions.clusterWideNamespaces` does not list {own}"
            );
        }
        spec.selector.validate().context("selector")?;
        ensure!(!spec.reason.trim().is_empty(), "`reason` is empty");
        let expires = spec.expires.parse::<Timestamp>().ok();
        let expires = expires.context("write `expires` like 2027-01-31T00:00:00Z")?;
        Ok(Exception { spec, metadata, expires: expires.as_millisecond().max(0) as u64 })
    }
}

impl Exception {
    /// Whether it has ended by `now`, in milliseconds since 1970.
    pub fn has_expired(&self, now: u64) -> bool {
        now >= self.expires
    }

    /// Whether it keeps a request from a plugin. An update that takes an object's label away ends
    /// its exception, so the old object counts only in a deletion.
    pub fn covers(&self, plugin: &str, request: &AdmissionRequest, now: u64) -> bool {
        let (Spec { namespaces, selector, .. }, affected) =
            (&self.spec, request.affected_namespace());
        let is_within = || match &namespaces[..] {
            [] => affected == Some(&self.metadata.namespace),
            named => named.iter().any(|it| it == "*" || Some(&**it) == affected),
        };
        let is_selected =
            || request.labels().next().is_some_and(|it| it.is_ok_and(|it| selector.matches(&it)));
        self.spec.plugin == plugin
            && is_within()
            && !self.has_expired(now)
            && (selector.is_empty() || is_selected())
    }
}

impl fmt::Display for Exception {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Metadata { namespace, name }, Spec { reason, expires, .. }) =
            (&self.metadata, &self.spec);
        let text =
            format!("the PolicyException {namespace}/{name} applies until {expires}: {reason}");
        out.write_str(&one_line(&text, 2000))
    }
}
