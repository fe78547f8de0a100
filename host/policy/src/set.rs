//! The plugins at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use quarterdeck_sandbox::Interface;
use quarterdeck_sandbox::wit::admission::Phase;

use crate::broken::{Broken, LastLoad};
use crate::matching::Match;
use crate::object::{GatekeeperLoad, ObjectLoad};
use crate::plugin::Plugin;

/// What has become of one plugin's files.
#[derive(Clone)]
pub enum Slot {
    /// Its files loaded.
    Serving(Arc<Plugin>),
    /// Its files are bad, so the last good version goes on serving.
    Stale {
        /// The last good version.
        plugin: Arc<Plugin>,
        /// What is wrong, starting with the file's name.
        error: String,
    },
    /// Its files are bad, and this process has no earlier version.
    Broken(Broken),
}

impl Slot {
    /// The version that is serving.
    pub fn plugin(&self) -> Option<&Arc<Plugin>> {
        match self {
            Self::Serving(plugin) | Self::Stale { plugin, .. } => Some(plugin),
            Self::Broken(_) => None,
        }
    }

    /// What is known of it, if no version is serving.
    pub fn broken(&self) -> Option<&Broken> {
        match self {
            Self::Serving(_) | Self::Stale { .. } => None,
            Self::Broken(broken) => Some(broken),
        }
    }

    /// What decisions ask: the version that is serving, or else what fails in its place.
    pub fn asked(&self) -> &Arc<Plugin> {
        match self {
            Self::Serving(plugin) | Self::Stale { plugin, .. } => plugin,
            Self::Broken(broken) => broken.plugin(),
        }
    }

    /// What is wrong with the files.
    pub fn error(&self) -> Option<&str> {
        match self {
            Self::Serving(_) => None,
            Self::Stale { error, .. } => Some(error),
            Self::Broken(broken) => Some(broken.error()),
        }
    }
}

impl PartialEq for Slot {
    fn eq(&self, other: &Self) -> bool {
        self.plugin().map(Arc::as_ptr) == other.plugin().map(Arc::as_ptr)
            && self.error() == other.error()
            && self.broken() == other.broken()
    }
}

/// One consistent view of the plugins. A decision holds on to it from start to end.
#[derive(Clone, Default, PartialEq)]
pub struct PluginSet {
    /// Goes up by one with every change.
    pub generation: u64,
    /// Every plugin, by name.
    pub slots: BTreeMap<String, Slot>,
    /// The plugins whose module is being pulled for the first time.
    pub pulling: BTreeSet<String>,
    /// Every `Plugin` object by name, once they have been listed. One that was refused has no slot.
    pub objects: Option<BTreeMap<String, ObjectLoad>>,
    /// Gatekeeper's objects in the cluster by their uids, once they have been listed.
    pub gatekeeper: Option<BTreeMap<String, GatekeeperLoad>>,
    /// What the plugins were when an earlier process last loaded them.
    pub last_loads: BTreeMap<String, LastLoad>,
    /// `.yaml` files with neither a `source` nor a `.wasm` beside them, which is often a typing mistake.
    pub strays: Vec<String>,
    /// What is wrong in files of Gatekeeper's objects, beyond what the slots say.
    pub file_errors: Vec<String>,
    /// Why the directory could not be read. Its plugins are then as they last were.
    pub directory_error: Option<String>,
    /// The plugins that an operator switched off; `all` stands for every one.
    pub switched_off: BTreeSet<String>,
}

impl PluginSet {
    /// Whether an operator switched this plugin off.
    pub fn is_off(&self, name: &str) -> bool {
        self.switched_off.contains(name) || self.switched_off.contains("all")
    }

    /// The slots that are not switched off.
    pub fn switched_on(&self) -> impl Iterator<Item = (&str, &Slot)> {
        let slots = self.slots.iter().map(|(name, slot)| (name.as_str(), slot));
        slots.filter(|(name, _)| !self.is_off(name))
    }

    /// The plugins that take part in a decision, in the order that they run.
    ///
    /// An enforcing plugin that did not load takes part, and fails. If its failures are ignored it
    /// runs last, so that it takes no decision away from a plugin that works.
    pub fn deciding(&self, interface: Interface) -> Vec<&Arc<Plugin>> {
        let all = self.switched_on().map(|(_, slot)| slot.asked());
        let mut plugins = Vec::from_iter(all.filter(|it| {
            it.interfaces().contains(&interface) && (it.is_loaded() || it.is_enforcing())
        }));
        plugins.sort_by_key(|it| {
            (!it.is_loaded() && !it.config().fails_closed(interface), it.config().order)
        });
        plugins
    }

    /// The admission plugins of one phase, in order, each with the requests that it sees.
    pub fn subscribers(&self, phase: Phase) -> impl Iterator<Item = (&Arc<Plugin>, &Match)> {
        self.deciding(Interface::Admission).into_iter().filter_map(move |plugin| {
            let subscription = plugin.subscription().filter(|it| it.phase == phase)?;
            Some((plugin, &subscription.matching))
        })
    }

    /// Lets the last loads answer for what cannot be read of broken plugins.
    pub(crate) fn recall_last_loads(&mut self) {
        for (name, slot) in &mut self.slots {
            if let Slot::Broken(broken) = slot {
                *broken = broken.recalling(self.last_loads.get(name));
            }
        }
    }
}
