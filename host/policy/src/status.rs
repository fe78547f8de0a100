//! What `/plugins`, `status`, `inspect` and `check` say about one plugin.

use std::fmt;

use quarterdeck_sandbox::wit::admission::Phase;
use quarterdeck_sandbox::wit::plugin::Description;
use quarterdeck_sandbox::{Grant, Interface, Module};
use serde::{Deserialize, Serialize};

use crate::config::Mode;
use crate::matching::Match;
use crate::set::{PluginSet, Slot};
use crate::usage::Usage;

/// `status` reads it too, perhaps from a daemon of another release.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PluginStatus {
    /// The plugin's name.
    pub name: String,
    /// `serving`, `pulling`, `stale`, `broken` or `off`.
    pub state: String,
    /// The digest of the module that is serving.
    pub digest: Option<String>,
    /// Where that module came from, if not from a `.wasm` file.
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<String>,
    version: Option<String>,
    summary: Option<String>,
    /// Whether its decisions take effect.
    pub mode: Option<Mode>,
    interfaces: Vec<Interface>,
    reads: Vec<String>,
    grants: Vec<Grant>,
    admission: Option<AdmissionStatus>,
    /// Whether the API server's entry for it is up to date.
    pub registered: bool,
    /// What is wrong with the plugin's files or grants.
    pub error: Option<String>,
    /// The interfaces whose breaker is open.
    pub paused: Vec<Interface>,
    /// How its calls have gone lately, in a daemon.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct AdmissionStatus {
    phase: String,
    fails_closed: bool,
    #[serde(rename = "match")]
    matching: Match,
}

impl PluginStatus {
    /// What is known from the set alone.
    pub fn new(set: &PluginSet, name: &str, slot: &Slot) -> Self {
        let state = match slot {
            _ if set.is_off(name) => "off",
            _ if set.pulling.contains(name) => "pulling",
            Slot::Serving(_) => "serving",
            Slot::Stale { .. } => "stale",
            Slot::Broken(_) => "broken",
        };
        let error = slot.error().map(String::from);
        let mut status = Self { name: name.into(), state: state.into(), error, ..Self::default() };
        status.interfaces = slot.asked().interfaces().into();
        status.mode = Some(slot.asked().config().mode);
        if let Some(plugin) = slot.plugin() {
            if let Some((module, description)) = plugin.module().zip(plugin.description()) {
                status.describe(module, description);
            }
            status.paused = Interface::ALL.into_iter().filter(|&it| plugin.is_paused(it)).collect();
            status.source = plugin.config().source.as_ref().map(ToString::to_string);
            status.grants = plugin.config().grants.clone();
            status.admission = plugin.subscription().map(|subscription| AdmissionStatus {
                phase: if subscription.phase == Phase::Mutate { "mutate" } else { "validate" }
                    .into(),
                fails_closed: plugin.config().fails_closed(Interface::Admission),
                matching: Match {
                    rules: subscription.for_webhook().rules,
                    ..subscription.matching.clone()
                },
            });
        }
        status
    }

    /// Whether it enforces admission, and the API server may not be asking it.
    pub fn lacks_entry(&self) -> bool {
        let enforces = self.mode == Some(Mode::Enforce) && self.state != "off";
        enforces && self.admission.is_some() && !self.registered
    }

    /// Adds what is known from the `.wasm` alone.
    pub fn describe(&mut self, module: &Module, description: &Description) {
        self.digest = Some(module.digest().into());
        self.interfaces = module.interfaces();
        self.version = Some(description.version.clone());
        self.summary = Some(description.summary.clone());
        self.reads =
            description.reads.iter().map(|it| format!("{} {}", it.api_version, it.kind)).collect();
    }
}

impl fmt::Display for PluginStatus {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = if self.error.is_some() { "will not load" } else { "ok" };
        writeln!(formatter, "{}: {verdict}", self.name)?;
        let mut row = |label: &str, value: &str| match value {
            "" => Ok(()),
            _ => writeln!(
                formatter,
                "  {label:<10} {}",
                quarterdeck_formats::text::one_line(value, 5000)
            ),
        };
        row("error", self.error.as_deref().unwrap_or_default())?;
        row("summary", self.summary.as_deref().unwrap_or_default())?;
        row("version", self.version.as_deref().unwrap_or_default())?;
        row("digest", self.digest.as_deref().unwrap_or_default())?;
        row("source", self.source.as_deref().unwrap_or_default())?;
        row("exports", &self.interfaces.iter().map(|it| it.name()).collect::<Vec<_>>().join(", "))?;
        row("reads", &self.reads.join(", "))?;
        row("mode", self.mode.map_or("", Mode::name))?;
        let Some(AdmissionStatus { phase, fails_closed, matching }) = &self.admission else {
            return Ok(());
        };
        row("on failure", if *fails_closed { "deny" } else { "ignore" })?;
        matching.rules.iter().try_for_each(|rule| row(&format!("{phase}s"), &rule.to_string()))?;
        let narrowing = Match { rules: Vec::new(), ..matching.clone() };
        if narrowing != Match::default() {
            row("only", &serde_json::to_string(&narrowing).unwrap_or_default())?;
        }
        Ok(())
    }
}
