//! What is known of a plugin that does not load, and how it then takes part in decisions.

use std::sync::Arc;

use quarterdeck_sandbox::Interface;
use quarterdeck_sandbox::wit::admission::Phase;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::config::{Mode, PluginConfig};
use crate::loading::Subscription;
use crate::plugin::Plugin;
use crate::spec::SalvagedKeys;

/// What a plugin was when it last loaded. It answers for files that can no longer be read.
///
/// This is a stored format, so fields can be added and never changed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LastLoad {
    interfaces: Vec<Interface>,
    /// Some keys of its `.yaml`, and never its settings.
    config: Map<String, Value>,
}

impl LastLoad {
    /// What to keep of a plugin that has loaded.
    pub fn of(plugin: &Plugin) -> Self {
        Self { interfaces: plugin.interfaces().into(), config: plugin.config().failure_keys() }
    }

    /// Whether its decisions took effect.
    pub fn was_enforcing(&self) -> bool {
        PluginConfig::of_valid_keys(self.config.clone()).mode == Mode::Enforce
    }
}

/// As much as could be read of a plugin's files.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Salvage {
    /// The `.yaml`, or else what is left of it.
    pub config: Result<PluginConfig, SalvagedKeys>,
    /// What the module exports.
    pub interfaces: Option<Vec<Interface>>,
    /// What the module asks to see, and whether it said so under its own settings.
    pub subscription: Option<(Subscription, bool)>,
    /// Whether the module is still on its way, and has been since the daemon started.
    pub is_awaited: bool,
}

/// A plugin that has not loaded in this process.
#[derive(Clone)]
pub struct Broken {
    salvage: Arc<Salvage>,
    plugin: Arc<Plugin>,
    error: String,
    has_last_load: bool,
}

impl Broken {
    pub(crate) fn new(
        name: &str,
        salvage: Arc<Salvage>,
        error: String,
        last: Option<&LastLoad>,
    ) -> Self {
        let config = salvage.config.clone().unwrap_or_else(|SalvagedKeys { keys, .. }| {
            let earlier = last.into_iter().flat_map(|it| it.config.clone());
            PluginConfig::of_valid_keys(earlier.chain(keys))
        });
        // With nothing else to go by, a section such as `scheduling:` says what the module is for. And
        // a pod or a container that is placed just before the module arrives cannot be taken back.
        let is_final = |it| matches!(it, Interface::Scheduling | Interface::Topology);
        let is_likely =
            |&it: &Interface| config.mentions(it) || (salvage.is_awaited && is_final(it));
        let mentioned = || Interface::DECISIONS.into_iter().filter(is_likely).collect();
        let known = salvage.interfaces.clone().or_else(|| Some(last?.interfaces.clone()));
        let interfaces: Vec<_> = known.unwrap_or_else(mentioned);
        let by_rules = || {
            let has_rules = !config.matching.rules.is_empty();
            let matching = config.matching.clone();
            (has_rules
                && salvage.interfaces.is_some()
                && interfaces.contains(&Interface::Admission))
            .then_some(Subscription { phase: Phase::Validate, matching, pod_templates: false })
        };
        let subscription = salvage.subscription.clone().map(|(it, _)| it).or_else(by_rules);
        let plugin = Plugin::broken(name, config, interfaces, subscription, &error);
        Self { salvage, plugin, error, has_last_load: last.is_some() }
    }

    pub(crate) fn recalling(&self, last: Option<&LastLoad>) -> Self {
        Self::new(self.plugin.name(), self.salvage.clone(), self.error.clone(), last)
    }

    pub(crate) fn salvage(&self) -> &Salvage {
        &self.salvage
    }

    /// What takes its place in decisions, and fails every call.
    pub fn plugin(&self) -> &Arc<Plugin> {
        &self.plugin
    }

    /// Whether its files say for sure which admission requests it is for.
    pub fn knows_its_requests(&self) -> bool {
        self.salvage.config.is_ok() && matches!(self.salvage.subscription, Some((_, true)))
    }

    /// Whether its admission requests are refused, unless too little is known of its `.yaml`.
    pub fn fails_closed(&self) -> Option<bool> {
        let says_enough = |it: &SalvagedKeys| {
            it.is_complete || ["mode", "onFailure"].iter().any(|key| it.keys.contains_key(*key))
        };
        let is_known =
            self.has_last_load || self.salvage.config.as_ref().err().is_none_or(says_enough);
        is_known.then(|| self.plugin.config().fails_closed(Interface::Admission))
    }

    /// What is wrong, starting with the file's name.
    pub fn error(&self) -> &str {
        &self.error
    }
}

impl PartialEq for Broken {
    fn eq(&self, other: &Self) -> bool {
        (&self.salvage, &self.error) == (&other.salvage, &other.error)
    }
}
