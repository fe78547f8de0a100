//! The plugins at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::{Interface, Plugin, PluginConfig};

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
    Broken {
        /// Its `.yaml`, if that much could be read.
        config: Option<Arc<PluginConfig>>,
        /// What is wrong, starting with the file's name.
        error: String,
    },
}

impl Slot {
    /// The version that is serving.
    pub fn plugin(&self) -> Option<&Arc<Plugin>> {
        match self {
            Self::Serving(plugin) | Self::Stale { plugin, .. } => Some(plugin),
            Self::Broken { .. } => None,
        }
    }

    /// What is wrong with the files.
    pub fn error(&self) -> Option<&str> {
        match self {
            Self::Serving(_) => None,
            Self::Stale { error, .. } | Self::Broken { error, .. } => Some(error),
        }
    }
}

impl PartialEq for Slot {
    fn eq(&self, other: &Self) -> bool {
        let config = |slot: &Self| match slot {
            Self::Broken { config, .. } => config.clone(),
            Self::Serving(_) | Self::Stale { .. } => None,
        };
        self.plugin().map(Arc::as_ptr) == other.plugin().map(Arc::as_ptr)
            && self.error() == other.error()
            && config(self) == config(other)
    }
}

/// One consistent view of the directory. A decision holds on to it from start to end.
#[derive(Clone, Default, PartialEq)]
pub struct PluginSet {
    /// Goes up by one with every change.
    pub generation: u64,
    /// Every plugin, by name.
    pub slots: BTreeMap<String, Slot>,
    /// `.yaml` files with neither a `source` nor a `.wasm` beside them, which is often a typing mistake.
    pub strays: Vec<String>,
    /// Why the directory could not be read. The slots are then as they last were.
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
    pub fn deciding(&self, interface: Interface) -> Vec<&Arc<Plugin>> {
        let serving = self.switched_on().filter_map(|(_, slot)| slot.plugin());
        let mut plugins: Vec<_> = serving.filter(|it| it.module().exports(interface)).collect();
        plugins.sort_by_key(|plugin| plugin.config().order);
        plugins
    }
}
