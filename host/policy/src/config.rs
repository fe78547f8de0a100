//! The `NAME.yaml` beside a plugin.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use quarterdeck_formats::config::{self, duration, or_default};
use quarterdeck_formats::load::LoadSource;
use quarterdeck_formats::{Quantity, Selector};
use quarterdeck_sandbox::{Grant, Interface, Limits};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::matching::Match;
use crate::source::Source;

/// Go and Python take a fifth of this to read an object of 3 MiB.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(1);
/// The API server waits 30 s at most for a webhook.
const TIMEOUTS: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(25);
const DEFAULT_MEMORY: usize = 64 << 20;
const MEMORIES: RangeInclusive<i64> = 1 << 20..=2 << 30;

/// Whether a plugin's decisions take effect.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Mode {
    /// They do.
    #[default]
    Enforce,
    /// They are logged and counted, and change nothing.
    Monitor,
    /// The same, and the client sees an admission plugin's denial as a warning.
    Warn,
}

impl Mode {
    /// As it is written in a `.yaml`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Enforce => "enforce",
            Self::Monitor => "monitor",
            Self::Warn => "warn",
        }
    }
}

/// What a failed call means.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum OnFailure {
    /// The request is refused, or the pod waits.
    Deny,
    /// The decision goes on without this plugin.
    Ignore,
}

/// How the operator wants one plugin run.
// The comments on these fields are also what `kubectl explain plugins.spec` shows.
#[derive(Debug, Default, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct PluginConfig {
    /// Where the module comes from: `stock:NAME` or `oci://REGISTRY/REPOSITORY@sha256:DIGEST`.
    /// A tag may take the digest's place if the daemon requires signatures.
    #[schemars(with = "Option<String>")]
    pub source: Option<Source>,
    /// With `monitor`, the plugin's decisions are recorded and change nothing. With `warn`, the client
    /// also sees a denial as a warning.
    pub mode: Mode,
    /// Whether a failed call blocks the decision or is skipped.
    on_failure: Option<OnFailure>,
    /// The plugin's own running time in one call, from `1ms` to `25s`.
    #[serde(deserialize_with = "duration")]
    #[schemars(with = "Option<String>")]
    timeout: Option<Duration>,
    /// The plugin's memory in one call, from `1Mi` to `2Gi`.
    memory: Option<Quantity>,
    /// Plugins with a lower order run first. Plugins with the same order run by name.
    pub order: i32,
    /// The factor by which the plugin's node scores are multiplied, from 0 to 100.
    weight: Option<u8>,
    /// The plugin's own settings, which the plugin validates when it loads.
    #[serde(deserialize_with = "or_default")]
    pub settings: Map<String, Value>,
    /// Narrows what the plugin is asked about.
    #[serde(rename = "match", deserialize_with = "or_default")]
    pub matching: Match,
    /// Whether a validator of pods also checks the pod templates of Deployments, Jobs and the like.
    pub pod_templates: bool,
    /// Whether an admission plugin runs as a mutator, whatever the module says.
    pub mutating: Option<bool>,
    /// What the client is told in place of the plugin's own reason for a denial.
    pub message: Option<String>,
    /// With `false`, the audit leaves the plugin out.
    audit: Option<bool>,
    /// The kinds of object that the plugin may read.
    #[serde(deserialize_with = "or_default")]
    pub grants: Vec<Grant>,
    /// The workloads that are opted in to a scale-down plugin.
    #[serde(deserialize_with = "or_default")]
    pub workloads: Workloads,
    /// The failure policy and the limits for admission alone.
    admission: Option<Overrides>,
    /// The failure policy and the limits for scheduling alone.
    scheduling: Option<Overrides>,
    /// The failure policy and the limits for NUMA placement alone.
    topology: Option<Overrides>,
    /// The failure policy and the limits for scale-down alone.
    #[serde(alias = "scale-down")]
    scale_down: Option<Overrides>,
    /// The failure policy and the limits for pool sizing alone.
    #[serde(alias = "pool-sizing")]
    pool_sizing: Option<Overrides>,
}

/// Opts workloads in to a `scale-down` plugin.
#[derive(Debug, Default, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Workloads {
    /// Selects workloads by their labels and those of their pod template.
    pub selector: Option<Selector>,
    /// Where a pod's load is read, unless the workload names a source of its own.
    #[schemars(with = "Option<String>")]
    pub load: Option<LoadSource>,
}

/// The keys that can also be set for one interface.
#[derive(Debug, Default, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Overrides {
    on_failure: Option<OnFailure>,
    #[serde(deserialize_with = "duration")]
    #[schemars(with = "Option<String>")]
    timeout: Option<Duration>,
    memory: Option<Quantity>,
}

impl PluginConfig {
    /// The configuration of a plugin that has no `.yaml`.
    pub fn unconfigured(mode: Mode) -> Self {
        Self { mode, ..Self::default() }
    }

    /// Reads and checks a `.yaml`.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        config::parse::<Self>(bytes)?.validated()
    }

    /// Reads and checks the same keys from a value.
    pub fn of_value(keys: &Value) -> Result<Self> {
        Self::deserialize(keys)?.validated()
    }

    /// Whether the audit asks the plugin about objects that exist.
    pub fn is_audited(&self) -> bool {
        self.audit != Some(false)
    }

    /// Reads the keys that are right in themselves, and leaves out the others.
    pub(crate) fn of_valid_keys(keys: impl IntoIterator<Item = (String, Value)>) -> Self {
        let read = |keys: &Map<String, Value>| Self::deserialize(keys).ok()?.validated().ok();
        let mut valid = Map::new();
        for (key, value) in keys {
            let mut more = valid.clone();
            more.insert(key, value);
            if read(&more).is_some() {
                valid = more;
            }
        }
        read(&valid).unwrap_or_default()
    }

    /// The keys that say which decisions a failure of the plugin affects, and how.
    pub(crate) fn failure_keys(&self) -> Map<String, Value> {
        let Match { namespace_selector, object_selector, .. } = &self.matching;
        let selectors =
            json!({"namespaceSelector": namespace_selector, "objectSelector": object_selector});
        let sections = Interface::DECISIONS.into_iter().filter_map(|interface| {
            let key = match interface {
                Interface::ScaleDown => "scaleDown",
                Interface::PoolSizing => "poolSizing",
                other => other.name(),
            };
            Some((key, json!({"onFailure": self.section(interface)?.on_failure?})))
        });
        let keys = [
            ("mode", json!(self.mode)),
            ("onFailure", json!(self.on_failure)),
            ("order", json!(self.order)),
            ("match", selectors),
            ("workloads", json!({"selector": self.workloads.selector})),
        ];
        keys.into_iter().chain(sections).map(|(key, value)| (key.into(), value)).collect()
    }

    fn validated(self) -> Result<Self> {
        let config = self;
        for Overrides { timeout, memory, .. } in Interface::ALL.map(|it| config.overrides(it)) {
            let valid = timeout.is_none_or(|timeout| TIMEOUTS.contains(&timeout));
            ensure!(valid, "`timeout` must be from 1ms to 25s");
            let valid = memory.is_none_or(|memory| MEMORIES.contains(&memory.units()));
            ensure!(valid, "`memory` must be from 1Mi to 2Gi");
        }
        ensure!(config.weight() <= 100, "`weight` must be from 0 to 100");
        config.matching.validate().context("match")?;
        let Workloads { selector, load } = &config.workloads;
        selector.iter().try_for_each(Selector::validate).context("workloads.selector")?;
        ensure!(selector.is_some() || load.is_none(), "`workloads.load` needs a `selector`");
        for (index, grant) in config.grants.iter().enumerate() {
            grant.validate().with_context(|| format!("grants[{index}]"))?;
        }
        Ok(config)
    }

    /// What a call to one interface may use.
    pub fn limits(&self, interface: Interface) -> Limits {
        let Overrides { timeout, memory, .. } = self.overrides(interface);
        Limits {
            timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
            memory: memory.map_or(DEFAULT_MEMORY, |memory| memory.units() as usize),
        }
    }

    /// Whether a failed call blocks what was being decided. It never does in monitor mode.
    pub fn fails_closed(&self, interface: Interface) -> bool {
        let default = match interface {
            Interface::Admission
            | Interface::Scheduling
            | Interface::GangScheduling
            | Interface::Preemption => OnFailure::Deny,
            Interface::Topology
            | Interface::ScaleDown
            | Interface::PoolSizing
            | Interface::QueueSort
            | Interface::Drain
            | Interface::PoolChoice
            | Interface::Consolidation => OnFailure::Ignore,
        };
        self.mode == Mode::Enforce
            && self.overrides(interface).on_failure.unwrap_or(default) == OnFailure::Deny
    }

    /// The same, with `onFailure: deny` for any interface that does not say otherwise.
    pub fn failing_closed(self) -> Self {
        Self { on_failure: Some(OnFailure::Deny), ..self }
    }

    /// What its scores for nodes are multiplied by.
    pub fn weight(&self) -> u32 {
        self.weight.unwrap_or(1).into()
    }

    /// Whether the `.yaml` has a section for an interface.
    pub(crate) fn mentions(&self, interface: Interface) -> bool {
        self.section(interface).is_some()
    }

    fn section(&self, interface: Interface) -> Option<Overrides> {
        match interface {
            Interface::Admission => self.admission,
            Interface::Scheduling
            | Interface::GangScheduling
            | Interface::QueueSort
            | Interface::Preemption => self.scheduling,
            Interface::Topology => self.topology,
            Interface::ScaleDown | Interface::Drain => self.scale_down,
            Interface::PoolSizing | Interface::PoolChoice | Interface::Consolidation => {
                self.pool_sizing
            }
        }
    }

    fn overrides(&self, interface: Interface) -> Overrides {
        let own = self.section(interface).unwrap_or_default();
        Overrides {
            on_failure: own.on_failure.or(self.on_failure),
            timeout: own.timeout.or(self.timeout),
            memory: own.memory.or(self.memory),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(yaml: &str) -> PluginConfig {
        PluginConfig::parse(yaml.as_bytes()).unwrap()
    }

    #[test]
    fn an_interface_overrides_only_the_keys_that_it_sets() {
        let config =
            config("timeout: 2s\nmemory: 8Mi\nscheduling: {timeout: 5ms, onFailure: ignore}");
        let limits = |timeout| Limits { timeout: Duration::from_millis(timeout), memory: 8 << 20 };
        assert_eq!(config.limits(Interface::Admission), limits(2000));
        assert_eq!(config.limits(Interface::Scheduling), limits(5));
        assert!(config.fails_closed(Interface::Admission));
        assert!(!config.fails_closed(Interface::Scheduling));
    }

    #[test]
    fn monitor_mode_never_fails_closed() {
        assert!(!config("mode: monitor\nonFailure: deny").fails_closed(Interface::Admission));
    }

    #[test]
    fn mistakes_are_named() {
        let cases = [
            ("order: 1\nsetings: {}", "line 2: unknown key `setings`; did you mean `settings`?"),
            ("admission: {timout: 1s}", "did you mean `timeout`?"),
            ("mode: monitoring", "did you mean `monitor`?"),
            ("memory: 64MB", "`64MB` is not a quantity"),
            ("memory: 64m", "`memory` must be from 1Mi to 2Gi"),
            ("topology: {timeout: 1m}", "`timeout` must be from 1ms to 25s"),
            ("grants: [{apiVersion: ../v1, kind: Secret}]", "grants[0]: expected"),
            ("grants: [{apiVersion: v1, kind: pods}]", "Pod, not pods"),
            ("match: {objectSelector: {matchLabels: {'a b': c}}}", "match: objectSelector: `a b`"),
        ];
        for (yaml, expected) in cases {
            let error = format!("{:#}", PluginConfig::parse(yaml.as_bytes()).unwrap_err());
            assert!(error.contains(expected), "{yaml}: {error}");
        }
    }
}
