//! Reports the enforcing plugins that go away, stop enforcing or do not load.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use quarterdeck_policy::{PluginSet, PluginStore, Slot};

use crate::events::{Event, Events, Subject};

/// How long a removal is shown. It is also the way to retire a plugin, so it cannot be for ever.
const SHOWN_FOR: Duration = Duration::from_secs(3600);

/// Long enough for a registry that works, so that a restart lets nothing through and refuses nothing.
const PULL_PATIENCE: Duration = Duration::from_secs(3);

/// When each enforcing plugin was removed.
#[derive(Default)]
pub struct Removals(Mutex<BTreeMap<String, Instant>>);

impl Removals {
    /// Those that have not come back. While no plugin is left, none is forgotten.
    pub fn recent(&self, set: &PluginSet, now: Instant) -> Vec<String> {
        let mut removals = self.0.lock();
        removals.retain(|_, at| set.slots.is_empty() || now.duration_since(*at) < SHOWN_FOR);
        removals.keys().filter(|name| !set.slots.contains_key(*name)).cloned().collect()
    }
}

/// At start-up, gives the enforcing plugins that are being pulled a moment to arrive.
pub async fn await_pulls(store: &PluginStore) {
    let has_arrived = |set: &Arc<PluginSet>| {
        !set.pulling.iter().any(|name| set.slots[name].asked().is_enforcing())
    };
    let _ = tokio::time::timeout(PULL_PATIENCE, store.subscribe().wait_for(has_arrived)).await;
}

/// `earlier` names the plugins that an earlier process enforced. Events are about `subject`.
pub async fn report_changes(
    store: Arc<PluginStore>,
    removals: Arc<Removals>,
    earlier: Vec<String>,
    events: Option<(Events, Subject)>,
) {
    let warn = |reason, text| {
        if let Some((events, about)) = events.clone() {
            events.record(Event { about, is_warning: true, action: "LoadPlugins", reason, text });
        }
    };
    let (mut changes, mut errors) = (store.subscribe(), BTreeSet::new());
    let mut enforcing = BTreeSet::from_iter(earlier);
    loop {
        let set = changes.borrow_and_update().clone();
        for plugin in enforcing.extract_if(.., |name| !set.slots.contains_key(name)) {
            tracing::warn!(plugin, "an enforcing plugin was removed");
            let text = format!("{plugin} was removed, so its policy is not enforced");
            removals.0.lock().insert(plugin, Instant::now());
            warn("PluginRemoved", text);
        }
        removals.0.lock().retain(|name, _| !set.slots.contains_key(name));
        for plugin in set.slots.values().filter_map(Slot::plugin) {
            let name = plugin.name();
            if plugin.is_enforcing() {
                enforcing.insert(name.into());
            } else if enforcing.remove(name) {
                // Under `unconfiguredPlugins: monitor`, losing its `.yaml` is enough for this.
                warn("PluginNotEnforcing", format!("{name} is now only monitored"));
            }
        }
        let failed = set.slots.iter().filter(|(name, _)| !set.pulling.contains(*name));
        let failed = failed.filter_map(|(name, slot)| {
            let outcome = match slot.plugin() {
                Some(_) => "its last good version serves",
                None if slot.asked().interfaces().is_empty() => "it may block nothing",
                None => "its onFailure applies",
            };
            Some(format!("{name} did not load, so {outcome}: {}", slot.error()?))
        });
        let failed = BTreeSet::from_iter(failed);
        failed.difference(&errors).for_each(|text| warn("PluginNotLoaded", text.clone()));
        errors = failed;
        if changes.changed().await.is_err() {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use quarterdeck_policy::{ModuleSpec, PluginSpec, Reconciler};
    use quarterdeck_sandbox::Sandbox;

    use super::*;

    #[test]
    fn a_removal_is_forgotten_after_an_hour_unless_no_plugin_is_left() {
        let (module, config) = (ModuleSpec::Pulling, Ok(Default::default()));
        let other = PluginSpec { name: "other".into(), module, config, origin: String::new() };
        let some = Reconciler::new(Sandbox::new(None).unwrap()).reconcile([other], |_| true);
        let now = Instant::now();
        let removals = Removals(Mutex::new([("a".into(), now)].into()));
        assert_eq!(removals.recent(&some, now), ["a"]);
        assert_eq!(removals.recent(&PluginSet::default(), now + SHOWN_FOR), ["a"]);
        assert_eq!(removals.recent(&some, now + SHOWN_FOR), [""; 0]);
    }
}
