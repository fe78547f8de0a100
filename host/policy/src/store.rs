//! Publishes each new set of plugins in one step.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::sync::watch;

use crate::broken::LastLoad;
use crate::set::{PluginSet, Slot};

/// The current plugins.
#[derive(Default)]
pub struct PluginStore {
    sets: watch::Sender<Arc<PluginSet>>,
}

impl PluginStore {
    /// The plugins now.
    pub fn current(&self) -> Arc<PluginSet> {
        self.sets.borrow().clone()
    }

    /// The plugins now, and after every change.
    pub fn subscribe(&self) -> watch::Receiver<Arc<PluginSet>> {
        self.sets.subscribe()
    }

    /// Takes these plugins out of every decision, and puts all others back.
    pub fn switch_off(&self, names: BTreeSet<String>) {
        self.change(|set| set.switched_off = names);
    }

    /// Tells what some plugins were when another process last loaded them.
    pub fn recall(&self, last_loads: BTreeMap<String, LastLoad>) {
        self.change(|set| {
            set.last_loads.extend(last_loads);
            set.last_loads.retain(|name, _| set.slots.contains_key(name));
        });
    }

    /// Swaps in what has loaded.
    pub fn publish(&self, loaded: PluginSet) {
        self.change(|set| {
            let PluginSet { generation, mut last_loads, switched_off, .. } = std::mem::take(set);
            // A plugin that comes back under the same name may be another one.
            last_loads.retain(|name, _| loaded.slots.contains_key(name));
            *set = PluginSet { generation, last_loads, switched_off, ..loaded };
        });
    }

    fn change(&self, edit: impl FnOnce(&mut PluginSet)) {
        let mut swapped = None;
        self.sets.send_if_modified(|current| {
            let mut next = PluginSet::clone(current);
            edit(&mut next);
            if next != **current {
                next.generation += 1;
                next.recall_last_loads();
                let next = Arc::new(next);
                swapped = Some((std::mem::replace(current, next.clone()), next));
            }
            swapped.is_some()
        });
        // Only now, so that the log never claims what is not yet serving.
        if let Some((old, new)) = swapped {
            log_changes(&old, &new);
        }
    }
}

fn log_changes(old: &PluginSet, new: &PluginSet) {
    for (plugin, slot) in new.slots.iter().filter(|(name, slot)| old.slots.get(*name) != Some(slot))
    {
        match slot {
            _ if new.pulling.contains(plugin) => tracing::info!(plugin, "pulling plugin"),
            Slot::Serving(loaded) => {
                let (digest, mode) = (loaded.digest(), loaded.config().mode.name());
                tracing::info!(plugin, digest, mode, "plugin loaded");
            }
            Slot::Stale { error, .. } => {
                tracing::error!(plugin, error, "plugin did not load; its last good version serves");
            }
            Slot::Broken(it) => tracing::error!(plugin, error = it.error(), "plugin did not load"),
        }
    }
    for plugin in old.slots.keys().filter(|name| !new.slots.contains_key(*name)) {
        tracing::info!(plugin, "plugin removed");
    }
    for file in new.strays.iter().filter(|file| !old.strays.contains(file)) {
        tracing::warn!(file, "ignoring a .yaml with no .wasm beside it");
    }
    for error in new.file_errors.iter().filter(|error| !old.file_errors.contains(error)) {
        tracing::error!(error, "a file of Gatekeeper's objects did not load whole");
    }
    if let Some(error) = new.directory_error.as_ref().filter(|_| old.directory_error.is_none()) {
        tracing::error!(error, "keeping the plugins as they were");
    }
    if old.switched_off != new.switched_off {
        tracing::warn!(plugins = ?new.switched_off, "the switched-off plugins changed");
    }
}
