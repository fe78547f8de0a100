//! The most that a `Plugin` object may ask for.

use anyhow::{Context, Result, bail, ensure};
use quarterdeck_formats::config::present;
use quarterdeck_policy::{Plugin, PluginConfig, Source};
use quarterdeck_sandbox::wit::admission::Phase;
use quarterdeck_sandbox::{Grant, Interface};
use serde::Deserialize;

/// The `pluginObjectLimits` key of the daemon's configuration. A key that is absent sets no limit,
/// and a key that is empty allows nothing.
#[derive(Debug, Default, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    #[serde(deserialize_with = "present")]
    grants: Option<Vec<Grant>>,
    /// Each is a registry, with or without the first folders of a repository.
    #[serde(deserialize_with = "present")]
    registries: Option<Vec<String>>,
    #[serde(deserialize_with = "present")]
    resources: Option<Vec<Resources>>,
    #[serde(deserialize_with = "present")]
    mutation: Option<bool>,
    #[serde(deserialize_with = "present")]
    interfaces: Option<Vec<Interface>>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Resources {
    api_groups: Vec<String>,
    resources: Vec<String>,
}

impl Limits {
    /// Checks the limits themselves.
    pub fn validate(&self) -> Result<()> {
        for (index, grant) in self.grants.iter().flatten().enumerate() {
            grant.validate().with_context(|| format!("grants[{index}]"))?;
        }
        let is_plain = |it: &String| !it.is_empty() && !it.contains("//") && !it.contains('*');
        ensure!(
            self.registries.iter().flatten().all(is_plain),
            "write each of `registries` like registry.example.com or registry.example.com/team"
        );
        Ok(())
    }

    /// What can be checked before anything is pulled.
    pub(super) fn check_config(&self, config: &PluginConfig) -> Result<()> {
        if let (Some(allowed), Some(Source::Oci(artifact))) = (&self.registries, &config.source) {
            let name = format!("{}/{}", artifact.registry, artifact.repository);
            let starts_it = |it: &String| {
                let rest = name.strip_prefix(it.trim_end_matches('/'));
                rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            };
            ensure!(allowed.iter().any(starts_it), refusal("registries", &name));
        }
        for grant in &config.grants {
            ensure!(
                self.grants.as_ref().is_none_or(|all| all.iter().any(|it| grant.is_within(it))),
                refusal("grants", &serde_json::to_string(grant)?)
            );
        }
        Ok(())
    }

    /// What only the module can say.
    pub(super) fn check_plugin(&self, plugin: &Plugin) -> Result<()> {
        for interface in plugin.interfaces() {
            let is_allowed = self.interfaces.as_ref().is_none_or(|all| all.contains(interface));
            ensure!(is_allowed, refusal("interfaces", interface.name()));
        }
        let Some(subscription) = plugin.subscription() else { return Ok(()) };
        ensure!(
            subscription.phase != Phase::Mutate || self.mutation != Some(false),
            refusal("mutation", "a mutating plugin")
        );
        let Some(allowed) = &self.resources else { return Ok(()) };
        let allowed = allowed.iter().map(|it| (&it.api_groups[..], &it.resources[..]));
        let rules = subscription.matching.rules.iter();
        if let Some((group, resource)) = rules.flat_map(|it| it.beyond(allowed.clone())).next() {
            let what = format!("{resource} in the API group {group:?}");
            bail!(
                "{}; add it to that limit, or set `match.rules` to ask for less",
                refusal("resources", &what)
            );
        }
        Ok(())
    }
}

fn refusal(key: &str, what: &str) -> String {
    format!("the daemon's `pluginObjectLimits.{key}` does not allow {what}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_whose_lines_were_commented_out_allows_nothing() {
        let yaml = b"grants:\nregistries:\n  # - a.dev\nresources:\nmutation:\ninterfaces:\n";
        let limits: Limits = quarterdeck_formats::config::parse(yaml).unwrap();
        assert_eq!((limits.grants, limits.registries), (Some(Vec::new()), Some(Vec::new())));
        assert_eq!((limits.mutation, limits.interfaces), (Some(false), Some(Vec::new())));
        assert!(limits.resources.is_some());
    }
}
