//! Which requests a plugin is asked about.

use std::fmt;

use anyhow::{Context, Result, ensure};
use quarterdeck_formats::Selector;
use quarterdeck_formats::admission::AdmissionRequest;
use quarterdeck_formats::admission::Operation;
use quarterdeck_formats::config::or_default;
use quarterdeck_formats::text::one_line;
use quarterdeck_sandbox::wit::admission;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Exemptions become one CEL expression, whose length the API server limits.
const MAX_EXEMPTIONS: usize = 100;

/// The `match` key of a plugin's `.yaml`.
#[derive(Debug, Default, Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Match {
    /// Replaces the rules that the plugin asks for.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<Rule>,
    /// Selects by the labels of the object's namespace.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Selector::is_empty")]
    pub namespace_selector: Selector,
    /// Selects by the labels of the object, before or after the change.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Selector::is_empty")]
    pub object_selector: Selector,
    /// Users whose requests the plugin does not see.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub exempt_users: Vec<String>,
    /// Groups whose members' requests the plugin does not see.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub exempt_groups: Vec<String>,
}

/// A set of requests, in the form that webhook configurations use.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Rule {
    /// What is being done.
    pub operations: Vec<RuleOperation>,
    /// `""` is the core group, and `*` is all.
    pub api_groups: Vec<String>,
    /// `*` is all.
    pub api_versions: Vec<String>,
    /// Plural names, each with an optional `/subresource`. Either part may be `*`.
    pub resources: Vec<String>,
    /// Whether the resource has a namespace.
    #[serde(default)]
    pub scope: Scope,
}

/// The operation of a request.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
#[allow(missing_docs, reason = "Kubernetes' own words")]
pub enum RuleOperation {
    Create,
    Update,
    Delete,
    Connect,
    #[serde(rename = "*")]
    Any,
}

/// Whether a resource has a namespace.
#[derive(Debug, Default, Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[allow(missing_docs, reason = "Kubernetes' own words")]
pub enum Scope {
    Cluster,
    Namespaced,
    #[default]
    #[serde(rename = "*")]
    Any,
}

impl Match {
    /// Checks what the API server would. All plugins share one webhook configuration, so a single
    /// bad entry would stop every change to it.
    pub(crate) fn validate(&self) -> Result<()> {
        for (index, rule) in self.rules.iter().enumerate() {
            rule.validate().with_context(|| format!("rules[{index}]"))?;
        }
        self.namespace_selector.validate().context("namespaceSelector")?;
        self.object_selector.validate().context("objectSelector")?;
        let names = || self.exempt_users.iter().chain(&self.exempt_groups);
        ensure!(
            names().count() <= MAX_EXEMPTIONS && names().all(|name| name.len() <= 500),
            "at most {MAX_EXEMPTIONS} users and groups, of 500 bytes each, can be exempt"
        );
        Ok(())
    }
}

impl Rule {
    /// Whether the rule takes in a request.
    pub fn matches(&self, request: &AdmissionRequest) -> bool {
        let lists = |names: &[String], name: &str| names.iter().any(|it| it == "*" || it == name);
        let addressed = (request.resource.resource.as_str(), request.sub_resource.as_deref());
        // A request for a Namespace carries that namespace's own name.
        let namespaced = request.namespace.is_some() && !request.is_for_a_namespace();
        let operation = RuleOperation::from(request.operation);
        self.operations.iter().any(|&it| it == RuleOperation::Any || it == operation)
            && lists(&self.api_groups, &request.resource.group)
            && lists(&self.api_versions, &request.resource.version)
            && self.resources.iter().any(|pattern| includes(split(pattern), addressed))
            && self.scope != if namespaced { Scope::Cluster } else { Scope::Namespaced }
    }

    /// Whether both rules could take in requests for one resource of an API group.
    pub fn shares_a_resource(&self, other: &Self) -> bool {
        let meet = |a: &str, b: &str| a == b || a == "*" || b == "*";
        let any_meet = |ours: &[String], theirs: &[String]| {
            ours.iter().any(|a| theirs.iter().any(|b| meet(split(a).0, split(b).0)))
        };
        any_meet(&self.api_groups, &other.api_groups) && any_meet(&self.resources, &other.resources)
    }

    /// Each API group and resource of the rule that `allows` does not cover. `allows` lists groups
    /// with their resources, in the rule's own form.
    pub fn beyond<'a>(
        &'a self,
        allows: impl Iterator<Item = (&'a [String], &'a [String])> + Clone,
    ) -> impl Iterator<Item = (&'a String, &'a String)> {
        let groups = self.api_groups.iter();
        let pairs = groups.flat_map(|group| self.resources.iter().map(move |it| (group, it)));
        pairs.filter(move |(group, resource)| {
            !allows.clone().any(|(groups, resources)| {
                groups.iter().any(|it| it == "*" || it == *group)
                    && resources.iter().any(|it| includes(split(it), split(resource)))
            })
        })
    }

    fn validate(&self) -> Result<()> {
        let is_star = |names: &[String]| names.iter().any(|name| name == "*");
        for (key, length, star) in [
            ("operations", self.operations.len(), self.operations.contains(&RuleOperation::Any)),
            ("apiGroups", self.api_groups.len(), is_star(&self.api_groups)),
            ("apiVersions", self.api_versions.len(), is_star(&self.api_versions)),
            ("resources", self.resources.len(), false),
        ] {
            ensure!(length > 0, "`{key}` is empty");
            ensure!(length == 1 || !star, "`{key}` has `*`, so it can have nothing else");
        }
        ensure!(!self.api_versions.contains(&String::new()), "`apiVersions` has an empty name");
        for group in self.api_groups.iter().filter(|group| !matches!(group.as_str(), "" | "*")) {
            let valid = quarterdeck_formats::is_subdomain(group)
                && !matches!(group.as_str(), "core" | "v1");
            ensure!(
                valid,
                r#"`{}` is not an API group; write one like apps, or "" for pods and services"#,
                one_line(group, 100)
            );
        }
        for (index, resource) in self.resources.iter().enumerate() {
            let shown = one_line(resource, 100);
            let valid = |part| part == "*" || quarterdeck_formats::is_subdomain(part);
            ensure!(
                resource.splitn(2, '/').all(valid),
                "`{shown}` is not a resource; write the lower-case plural, like pods or pods/exec"
            );
            let mut others = self.resources.iter().enumerate().filter(|(other, _)| *other != index);
            let covered = others.any(|(_, other)| overlaps(other, resource));
            ensure!(!covered, "`{shown}` is already covered by another of the `resources`");
        }
        Ok(())
    }
}

/// For people: `create, update of deployments, replicasets in apps/v1`.
impl fmt::Display for Rule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operations: Vec<_> =
            self.operations.iter().map(|it| format!("{it:?}").to_lowercase()).collect();
        let groups: Vec<_> =
            self.api_groups.iter().map(|it| if it.is_empty() { r#""""# } else { it }).collect();
        let (resources, versions) = (self.resources.join(", "), self.api_versions.join(","));
        let prefix = if self.api_groups == [""] { String::new() } else { groups.join(",") + "/" };
        write!(formatter, "{} of {resources} in {prefix}{versions}", operations.join(", "))
    }
}

type Resource<'a> = (&'a str, Option<&'a str>);

fn split(pattern: &str) -> Resource<'_> {
    pattern.split_once('/').map_or((pattern, None), |(main, sub)| (main, Some(sub)))
}

/// As in the API server, `pods/*` takes in `pods` itself.
fn includes(pattern: Resource, resource: Resource) -> bool {
    (pattern.0 == "*" || pattern.0 == resource.0)
        && (pattern.1 == Some("*") || pattern.1 == resource.1)
}

/// The API server refuses a wildcard beside a name that it covers, except `pods/*` beside `pods`.
fn overlaps(wider: &str, narrower: &str) -> bool {
    let (wide, narrow) = (split(wider), split(narrower));
    wider == "*/*" || (wide.1.is_some() == narrow.1.is_some() && includes(wide, narrow))
}

impl From<Operation> for RuleOperation {
    fn from(operation: Operation) -> Self {
        match operation {
            Operation::Create => Self::Create,
            Operation::Update => Self::Update,
            Operation::Delete => Self::Delete,
            Operation::Connect => Self::Connect,
        }
    }
}

impl From<admission::Rule> for Rule {
    fn from(rule: admission::Rule) -> Self {
        Self {
            operations: rule.operations.into_iter().map(|it| Operation::from(it).into()).collect(),
            api_groups: rule.api_groups,
            api_versions: rule.api_versions,
            resources: rule.resources,
            scope: Scope::Any,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_take_in_subresources_only_when_they_say_so() {
        let cases = [
            ("*", "pods", true),
            ("*", "pods/exec", false),
            ("pods", "pods/exec", false),
            ("pods/*", "pods/exec", true),
            ("pods/*", "pods", true),
            ("*/scale", "deployments/scale", true),
            ("*/scale", "deployments", false),
            ("*/*", "pods/exec", true),
        ];
        for (pattern, resource, expected) in cases {
            assert_eq!(includes(split(pattern), split(resource)), expected, "{pattern} {resource}");
        }
    }

    #[test]
    fn resource_lists_that_the_api_server_would_refuse_are_refused() {
        let valid = |resources: &[&str]| {
            let rule = Rule {
                operations: vec![RuleOperation::Any],
                api_groups: vec![String::new()],
                api_versions: vec!["v1".into()],
                resources: resources.iter().map(|&name| name.into()).collect(),
                scope: Scope::Any,
            };
            rule.validate().is_ok()
        };
        assert!(valid(&["pods", "pods/*", "*/scale"]) && valid(&["*", "pods/exec"]));
        let bad: [&[&str]; 7] = [
            &[],
            &[""],
            &["Pod"],
            &["*", "pods"],
            &["pods", "*/*"],
            &["pods/*", "pods/exec"],
            &["*/scale", "deployments/scale"],
        ];
        for resources in bad {
            assert!(!valid(resources), "{resources:?}");
        }
    }
}
