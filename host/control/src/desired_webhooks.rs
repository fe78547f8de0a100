//! What one replica's plugins want from the webhook configurations.

use quarterdeck_policy::{Match, PluginSet};
use quarterdeck_sandbox::Interface;
use quarterdeck_sandbox::wit::admission::Phase;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DesiredWebhooks {
    pub mutating: Vec<DesiredWebhook>,
    pub validating: Vec<DesiredWebhook>,
    pub picks_victims: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub drains: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DesiredWebhook {
    pub plugin: String,
    pub order: i32,
    #[serde(rename = "match")]
    pub matching: Match,
    pub fails_closed: bool,
    pub timeout_seconds: u64,
    /// These rules are a broken plugin's best guess, so an entry that it already has is to be preferred.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_fallback: bool,
}

impl DesiredWebhooks {
    pub fn of(set: &PluginSet) -> Self {
        let [mutating, validating] = [Phase::Mutate, Phase::Validate].map(|phase| {
            let subscribers = set.subscribers(phase).filter(|(_, it)| !it.rules.is_empty());
            let subscribers =
                subscribers.filter_map(|(it, _)| Some((it, it.subscription()?.for_webhook())));
            Vec::from_iter(subscribers.map(|(plugin, matching)| {
                DesiredWebhook {
                    plugin: plugin.name().into(),
                    order: plugin.config().order,
                    matching,
                    fails_closed: plugin.config().fails_closed(Interface::Admission),
                    is_fallback: set.slots[plugin.name()]
                        .broken()
                        .is_some_and(|it| !it.knows_its_requests()),
                    // Time for the plugin's own timeout to end the call first.
                    timeout_seconds: (plugin
                        .config()
                        .limits(Interface::Admission)
                        .timeout
                        .as_secs()
                        + 5)
                    .clamp(10, 30),
                }
            }))
        });
        let [picks_victims, drains] =
            [Interface::ScaleDown, Interface::Drain].map(|it| !set.deciding(it).is_empty());
        Self { mutating, validating, picks_victims: picks_victims || drains, drains }
    }

    /// What any of these replicas wants, in an order that does not depend on which of them asks.
    pub fn union(all: impl IntoIterator<Item = Self>) -> Self {
        let mut union = Self::default();
        for desired in all {
            union.mutating.extend(desired.mutating);
            union.validating.extend(desired.validating);
            union.picks_victims |= desired.picks_victims;
            union.drains |= desired.drains;
        }
        for desired in [&mut union.mutating, &mut union.validating] {
            desired.sort_by_cached_key(|webhook| {
                (webhook.order, webhook.plugin.clone(), webhook.hash())
            });
            desired.dedup();
        }
        union
    }

    pub fn in_phase(&self, phase: Phase) -> &[DesiredWebhook] {
        if phase == Phase::Mutate { &self.mutating } else { &self.validating }
    }
}

impl DesiredWebhook {
    pub fn hash(&self) -> String {
        format!("{:.8x}", Sha256::digest(serde_json::json!(self).to_string()))
    }
}
