//! The plugins that are in force, and what their calls share.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use prometheus_client::registry::Registry;
use quarterdeck_cluster::{Feed, Model, Progress, Query, Snapshot};
use quarterdeck_formats::Labels;
use quarterdeck_formats::admission::AdmissionRequest;
use quarterdeck_formats::kinds::Kinds;
use quarterdeck_sandbox::{Interface, Question};
use tokio::sync::{Semaphore, watch};

use crate::exception::Exception;
use crate::facts;
use crate::log::{self, Log};
use crate::matching::Match;
use crate::metrics::PluginMetrics;
use crate::plugin::Plugin;
use crate::recent::{Decision, Recent};
use crate::set::PluginSet;
use crate::usage::Usage;

/// How long a kind stays after its last grant has gone. A request that began under the old plugins
/// may still read it.
const GRANT_LINGER: Duration = Duration::from_secs(30);

/// Bytes that may wait for plugins in monitor mode, for each interface. No caller waits for those
/// plugins, so nothing else holds their calls back.
const MONITOR_BYTES: usize = 64 << 20;

/// The namespaces that no plugin is asked about, besides `kube-system`.
#[derive(Clone)]
pub struct Namespaces {
    /// That of the daemon's own pods.
    pub own: String,
    /// Those that its pods cannot start without.
    pub others: Vec<String>,
}

impl Namespaces {
    /// Every namespace that no plugin is asked about.
    pub fn protected(&self) -> Vec<String> {
        [&["kube-system".into(), self.own.clone()], &self.others[..]].concat()
    }
}

impl From<&str> for Namespaces {
    fn from(own: &str) -> Self {
        Self { own: own.into(), others: Vec::new() }
    }
}

/// Calls the current plugins, with [`Invoker::invoke`].
pub struct Invoker {
    plugins: watch::Receiver<Arc<PluginSet>>,
    /// No plugin is asked about these, so that the cluster and the daemon can always start.
    protected_namespaces: Vec<String>,
    pub(crate) model: Arc<Model>,
    pub(crate) metrics: PluginMetrics,
    pub(crate) recent: Recent,
    pub(crate) log: Option<Log>,
    /// One for each of [`Interface::ALL`]. An offline command has none.
    pub(crate) monitor_permits: Option<[Arc<Semaphore>; Interface::ALL.len()]>,
}

impl Invoker {
    /// For a daemon. Plugins in monitor mode run in the background, and breakers are heeded.
    pub fn new(
        plugins: watch::Receiver<Arc<PluginSet>>,
        model: Arc<Model>,
        namespaces: &Namespaces,
        log: Option<log::Config>,
    ) -> Result<Arc<Self>> {
        let monitor_permits = Some(Interface::ALL.map(|_| Semaphore::new(MONITOR_BYTES).into()));
        Ok(Arc::new(Self { monitor_permits, ..Self::assemble(plugins, model, namespaces, log)? }))
    }

    /// For a command. Every call is made and awaited, so the result does not depend on timing.
    pub fn offline(
        plugins: PluginSet,
        model: Arc<Model>,
        namespaces: &Namespaces,
        log: Option<log::Config>,
    ) -> Result<Arc<Self>> {
        Self::assemble(watch::channel(Arc::new(plugins)).1, model, namespaces, log).map(Arc::new)
    }

    fn assemble(
        plugins: watch::Receiver<Arc<PluginSet>>,
        model: Arc<Model>,
        namespaces: &Namespaces,
        log: Option<log::Config>,
    ) -> Result<Self> {
        let metrics = PluginMetrics::new();
        Ok(Self {
            plugins,
            protected_namespaces: namespaces.protected(),
            model,
            log: log.map(|config| Log::start(config, metrics.records.clone())).transpose()?,
            metrics,
            recent: Recent::default(),
            monitor_permits: None,
        })
    }

    /// The plugins now. A decision holds on to one set from start to end.
    pub fn plugins(&self) -> Arc<PluginSet> {
        self.plugins.borrow().clone()
    }

    /// The plugins now, and after every change.
    pub fn plugin_changes(&self) -> watch::Receiver<Arc<PluginSet>> {
        self.plugins.clone()
    }

    /// The namespaces that no plugin is asked about.
    pub fn protected_namespaces(&self) -> &[String] {
        &self.protected_namespaces
    }

    /// Whether a plugin's selectors take in a pod, or a workload, with these labels.
    pub fn selects(
        &self,
        matching: &Match,
        snapshot: &Snapshot,
        namespace: &str,
        labels: &Labels,
    ) -> bool {
        // A namespace that the watch has yet to show must not be a way around a plugin.
        let is_unseen = || self.model.is_live() && !snapshot.has_namespace(namespace);
        let selector = &matching.namespace_selector;
        !self.protected_namespaces.iter().any(|it| it == namespace)
            && matching.object_selector.matches(labels)
            && (selector.is_empty()
                || is_unseen()
                || selector.matches(&snapshot.namespace_labels(namespace)))
    }

    /// Keeps in the model the kinds that the plugins may read, and in the metrics only the plugins
    /// that there are.
    pub async fn follow_plugins(self: Arc<Self>) {
        let (mut changes, mut kept) = (self.plugin_changes(), HashSet::new());
        loop {
            let wanted = granted(&changes.borrow_and_update());
            self.prune_metrics();
            kept.extend(wanted.iter().cloned());
            self.model.keep_for("grants", &kept);
            tokio::select! {
                Ok(()) = changes.changed() => {}
                () = tokio::time::sleep(GRANT_LINGER), if kept != wanted => kept = wanted,
                else => return,
            }
        }
    }

    /// What the first sync is still waiting for. A grant that failed fails only its plugin.
    pub fn unsynced(&self) -> Vec<String> {
        let snapshot = self.model.snapshot();
        let core = Feed::CORE.into_iter().filter_map(|feed| match snapshot.progress(&feed)? {
            Progress::Synced => None,
            Progress::Listing => Some(feed.to_string()),
            Progress::Failed(cause) => Some(format!("{feed} ({cause})")),
        });
        let listing = granted(&self.plugins()).into_iter().filter(|it| snapshot.is_listing(it));
        core.chain(listing.map(|query| Feed::Objects(query).to_string())).collect()
    }

    /// Gives the grants of plugins that were only just loaded some time to be listed.
    pub async fn await_grants(
        &self,
        plugins: impl Iterator<Item = &Arc<Plugin>>,
        patience: Duration,
    ) {
        let queries: Vec<_> = plugins.flat_map(|plugin| facts::queries(plugin)).collect();
        if !queries.is_empty() {
            let listed = futures::future::join_all(queries.iter().map(|it| self.model.require(it)));
            // A grant that is still missing fails its own plugin, in `invoke`.
            let _ = tokio::time::timeout(patience, listed).await;
        }
    }

    /// The latest decisions about an object, or by a plugin if `kind` is `plugin`. Oldest first.
    pub fn recent(&self, kind: &str, namespace: &str, name: &str, kinds: &Kinds) -> Vec<Decision> {
        self.recent.about(kind, namespace, name, kinds)
    }

    /// Counts and remembers a request that a plugin was not asked about, because of an exception.
    pub fn note_excepted(
        &self,
        plugin: &Plugin,
        request: &Arc<AdmissionRequest>,
        exception: &Exception,
    ) {
        self.metrics.decided(plugin, Interface::Admission, Ok("except"), Duration::ZERO);
        self.recent.note_excepted(plugin, request.subjects(None), exception.to_string());
    }

    /// How one plugin's calls have gone lately.
    pub fn usage(&self, plugin: &str) -> Usage {
        self.metrics.usage(plugin)
    }

    /// Drops the series of plugins that are gone, which a late call may have made again.
    pub fn prune_metrics(&self) {
        self.metrics.keep_only(&self.plugins());
    }

    /// Adds the metrics of calls and of the decision log.
    pub fn register_metrics(&self, registry: &mut Registry) {
        self.metrics.register(registry);
    }

    /// Waits for the decision log to be written.
    pub async fn flush_log(&self) -> Result<()> {
        match &self.log {
            Some(log) => log.finish().await,
            None => Ok(()),
        }
    }
}

fn granted(plugins: &PluginSet) -> HashSet<Query> {
    let serving = plugins.switched_on().filter_map(|(_, slot)| slot.plugin());
    serving.flat_map(|plugin| facts::queries(plugin)).collect()
}
