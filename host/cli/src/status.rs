//! What `/plugins`, `status`, `inspect` and `check` say about a daemon.

use std::collections::BTreeMap;
use std::time::Instant;

use quarterdeck_capacity::ReportStatus;
use quarterdeck_cluster::Snapshot;
use quarterdeck_control::plugins::Removals;
use quarterdeck_control::webhooks::Registered;
use quarterdeck_policy::{Invoker, PluginSet, PluginStatus, facts};
use quarterdeck_pools::PoolStatus;
use quarterdeck_scheduler::unreadable;
use serde::{Deserialize, Serialize};

/// `status` reads it too, perhaps from a daemon of another release.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub is_node_daemon: bool,
    pub replica: Option<String>,
    pub is_leader: bool,
    /// Why it is not ready, if it is not.
    pub waiting_for: Option<String>,
    pub generation: u64,
    pub directory_error: Option<String>,
    pub registration_error: Option<String>,
    /// Why the record of the plugins' last loads cannot be kept.
    pub record_error: Option<String>,
    /// Why `Plugin` objects or Gatekeeper's cannot be read, or their status cannot be written.
    pub objects_error: Option<String>,
    /// The `Plugin` objects that are not among `plugins`, each with the reason.
    pub refused_objects: BTreeMap<String, String>,
    /// What is wrong with Gatekeeper's objects, beyond what `plugins` says.
    pub gatekeeper_errors: Vec<String>,
    /// Why the audit is incomplete.
    pub audit_error: Option<String>,
    pub stray_files: Vec<String>,
    /// The enforcing plugins that went lately.
    pub removed_plugins: Vec<String>,
    /// What the annotation that switches plugins off says.
    pub switched_off: Vec<String>,
    pub plugins: Vec<PluginStatus>,
    pub pools: BTreeMap<String, PoolStatus>,
    pub capacity_reports: Vec<ReportStatus>,
    /// The objects that the model holds without some of their fields.
    pub unreadable: Vec<String>,
    /// Why the first few gangs wait.
    pub waiting_gangs: Vec<String>,
}

impl Status {
    pub fn of_files(set: &PluginSet) -> Self {
        let plugins = set.slots.iter().map(|(name, slot)| PluginStatus::new(set, name, slot));
        let objects = set.objects.iter().flatten();
        let refused =
            objects.filter(|(name, it)| it.is_shadowed() || !set.slots.contains_key(*name));
        let refused =
            refused.filter_map(|(name, it)| Some((name.clone(), it.failure.clone()?.message)));
        let unused =
            set.gatekeeper.iter().flat_map(BTreeMap::values).filter(|it| it.plugin.is_none());
        Self {
            gatekeeper_errors: set
                .file_errors
                .iter()
                .cloned()
                .chain(unused.filter_map(|it| it.error.clone()))
                .collect(),
            refused_objects: refused.collect(),
            generation: set.generation,
            directory_error: set.directory_error.clone(),
            stray_files: set.strays.clone(),
            switched_off: set.switched_off.iter().cloned().collect(),
            plugins: plugins.collect(),
            ..Self::default()
        }
    }

    /// `set` is the very set that decisions use, so the status never runs ahead of them.
    pub fn of_running(set: &PluginSet, invoker: &Invoker, removals: &Removals) -> Self {
        let mut status = Self::of_files(set);
        status.removed_plugins = removals.recent(set, Instant::now());
        status.plugins.iter_mut().for_each(|it| it.usage = Some(invoker.usage(&it.name)));
        status
    }

    /// Adds what the API server has been told of the plugins, and which grants cannot be served.
    pub fn in_cluster(
        mut self,
        set: &PluginSet,
        snapshot: &Snapshot,
        registered: &Registered,
    ) -> Self {
        self.unreadable = unreadable::problems(snapshot);
        self.registration_error = registered.error.clone();
        for (shown, slot) in self.plugins.iter_mut().zip(set.slots.values()) {
            shown.registered =
                registered.generation == Some(set.generation) && registered.has(&shown.name);
            let deciding = slot.plugin().filter(|_| !set.is_off(&shown.name));
            let grant_error = deciding.and_then(|plugin| facts::grant_error(plugin, snapshot));
            shown.error = shown.error.take().or(grant_error);
        }
        self
    }
}
