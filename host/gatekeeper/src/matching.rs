//! A Constraint's `match`.

use anyhow::{Context, Result, ensure};
use quarterdeck_formats::admission::{AdmissionRequest, GroupVersionKind};
use quarterdeck_formats::{Labels, Operator, Requirement, Selector};
use quarterdeck_policy::Scope;
use serde::Deserialize;

#[derive(Debug, Default, Clone, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Match {
    pub kinds: Vec<Kinds>,
    pub scope: Scope,
    namespaces: Vec<String>,
    pub excluded_namespaces: Vec<String>,
    label_selector: Selector,
    pub namespace_selector: Selector,
    name: String,
    pub source: Source,
}

/// An empty list is any.
#[derive(Debug, Default, Clone, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Kinds {
    pub api_groups: Vec<String>,
    pub kinds: Vec<String>,
}

/// Whether an object was written, or made of another one by an ExpansionTemplate.
#[derive(Debug, Default, Clone, Copy, PartialEq, Deserialize)]
pub enum Source {
    #[default]
    All,
    Original,
    Generated,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Head {
    pub metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    name: String,
    generate_name: String,
    namespace: Option<String>,
    pub labels: Labels,
}

impl Match {
    pub fn validate(&self) -> Result<()> {
        self.label_selector.validate().context("labelSelector")?;
        self.namespace_selector.validate().context("namespaceSelector")?;
        let mut patterns =
            self.namespaces.iter().chain(&self.excluded_namespaces).chain([&self.name]);
        ensure!(
            patterns.all(|it| !it.trim_matches('*').contains('*')),
            "a `*` may stand only at either end of a name"
        );
        Ok(())
    }

    /// Whether it takes in every kind of some API group.
    pub fn has_wildcard(&self) -> bool {
        self.kinds.is_empty()
            || self
                .kinds
                .iter()
                .any(|it| it.kinds.is_empty() || it.kinds.iter().any(|it| it == "*"))
    }

    pub fn takes_kind(&self, kind: &GroupVersionKind) -> bool {
        let lists = |names: &[String], name: &str| {
            names.is_empty() || names.iter().any(|it| it == "*" || it == name)
        };
        self.kinds.is_empty()
            || self
                .kinds
                .iter()
                .any(|it| lists(&it.api_groups, &kind.group) && lists(&it.kinds, &kind.kind))
    }

    /// Whether all of it holds for the new object or for the old one.
    pub fn takes<'a>(
        &self,
        request: &AdmissionRequest,
        source: Source,
        objects: impl FnOnce() -> Result<&'a [Metadata]>,
        labels_of: impl Fn(&str) -> Result<Labels>,
    ) -> Result<bool> {
        if !self.takes_kind(&request.kind) || ![Source::All, source].contains(&self.source) {
            return Ok(false);
        }
        let has_no_names = self.name.is_empty()
            && self.namespaces.is_empty()
            && self.excluded_namespaces.is_empty();
        if has_no_names
            && self.scope == Scope::Any
            && self.label_selector.is_empty()
            && self.namespace_selector.is_empty()
        {
            return Ok(true);
        }
        for metadata in objects()? {
            if self.takes_object(request, metadata, &labels_of)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn takes_object(
        &self,
        request: &AdmissionRequest,
        metadata: &Metadata,
        labels_of: impl Fn(&str) -> Result<Labels>,
    ) -> Result<bool> {
        let is_namespace = request.is_for_a_namespace();
        let within =
            metadata.namespace.as_ref().or(request.namespace.as_ref()).filter(|_| !is_namespace);
        let namespace = within.or(is_namespace.then_some(&metadata.name));
        let is_in = |patterns: &[String], name: &str| patterns.iter().any(|it| fits(it, name));
        let holds = self.scope != if within.is_some() { Scope::Cluster } else { Scope::Namespaced }
            && namespace.is_none_or(|it| {
                (self.namespaces.is_empty() || is_in(&self.namespaces, it))
                    && !is_in(&self.excluded_namespaces, it)
            })
            && (self.name.is_empty()
                || fits(&self.name, &metadata.name)
                || (self.name.ends_with('*') && fits(&self.name, &metadata.generate_name)))
            && self.label_selector.matches(&metadata.labels);
        Ok(match within {
            _ if !holds || self.namespace_selector.is_empty() => holds,
            Some(namespace) => self.namespace_selector.matches(&labels_of(namespace)?),
            None => !is_namespace || self.namespace_selector.matches(&metadata.labels),
        })
    }

    /// As much of it as a webhook's selectors can say: for namespaces, and for objects.
    pub fn as_selectors(&self) -> (Selector, Selector) {
        let mut namespaces = self.namespace_selector.clone();
        let is_literal = |it: &String| !it.contains('*');
        let included = Some(self.namespaces.clone())
            .filter(|it| it.iter().all(is_literal))
            .unwrap_or_default();
        let excluded =
            Vec::from_iter(self.excluded_namespaces.iter().filter(|it| is_literal(it)).cloned());
        for (operator, values) in [(Operator::In, included), (Operator::NotIn, excluded)] {
            let requirement =
                Requirement { key: "kubernetes.io/metadata.name".into(), operator, values };
            namespaces
                .match_expressions
                .extend(Some(requirement).filter(|it| !it.values.is_empty()));
        }
        (namespaces, self.label_selector.clone())
    }
}

fn fits(pattern: &str, name: &str) -> bool {
    let core = pattern.trim_matches('*');
    match (pattern.starts_with('*'), pattern.ends_with('*')) {
        (true, true) => name.contains(core),
        (true, false) => name.ends_with(core),
        (false, true) => name.starts_with(core),
        (false, false) => name == core,
    }
}

#[cfg(test)]
mod tests {
    use quarterdeck_formats::requests::Definitions;
    use quarterdeck_formats::{config, manifest};

    use super::*;

    #[test]
    fn each_part_holds_as_in_gatekeeper() {
        let objects = b"
            - {apiVersion: v1, kind: Pod, metadata: {name: web, namespace: shop-eu, labels: {app: a}}}
            - {apiVersion: v1, kind: Pod, metadata: {generateName: job-, namespace: lab}}
            - {apiVersion: v1, kind: Namespace, metadata: {name: lab, labels: {team: lab}}}
            - {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: fast}}";
        let requests = manifest::parse("", objects)
            .unwrap()
            .into_iter()
            .map(|it| Definitions::default().request_for(it).unwrap());
        let requests = Vec::from_iter(requests);
        for (yaml, expected) in [
            ("{}", "1111"),
            ("kinds: [{apiGroups: [''], kinds: ['*']}]", "1110"),
            ("kinds: [{kinds: [Pod]}, {apiGroups: [storage.k8s.io]}]", "1101"),
            ("scope: Cluster", "0011"),
            ("scope: Namespaced", "1100"),
            ("namespaces: ['shop-*']", "1001"),
            ("excludedNamespaces: ['*-eu', none]", "0111"),
            ("labelSelector: {matchLabels: {app: a}}", "1000"),
            ("namespaceSelector: {matchLabels: {team: lab}}", "0111"),
            ("namespaceSelector: {matchLabels: {team: shop-eu}}", "1001"),
            ("name: 'job-*'", "0100"),
            ("name: '*a*'", "0011"),
            ("source: Generated", "0000"),
        ] {
            let matching: Match = config::parse(yaml.as_bytes()).unwrap();
            let takes = |it: &AdmissionRequest| {
                let Head { metadata } = serde_json::from_str(it.object.as_ref().unwrap()).unwrap();
                let (objects, labels) =
                    ([metadata], |name: &str| Ok([("team", name)].into_iter().collect()));
                matching.takes(it, Source::Original, || Ok(&objects), labels).unwrap()
            };
            assert_eq!(
                String::from_iter(requests.iter().map(|it| if takes(it) { '1' } else { '0' })),
                expected,
                "{yaml}"
            );
        }
    }
}
