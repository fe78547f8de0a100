//! What every decision shares: the plugins, the cluster, and the record of what happened.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use quarterdeck_cluster::{Feed, Model, Progress, Query, Snapshot};
use quarterdeck_formats::Labels;
use quarterdeck_runtime::{Failure, Interface, Match, Plugin, PluginSet};
use tokio::sync::watch;

use crate::facts;
use crate::metrics::Metrics;

/// How long a kind stays after its last grant has gone. A request that began under the old plugins
/// may still read it.
const GRANT_LINGER: Duration = Duration::from_secs(30);

/// The plugins and the cluster that they decide about.
pub struct Host {
    plugins: watch::Receiver<Arc<PluginSet>>,
    pub(crate) model: Arc<Model>,
    pub(crate) metrics: Metrics,
    /// The namespace of the daemon's own pods.
    pub(crate) namespace: String,
}

/// A plugin's answer, as far as metrics are concerned.
pub(crate) trait Answer {
    /// One of a few fixed words.
    fn outcome(&self) -> &'static str;
}

impl Host {
    /// A host whose plugins change as `plugins` does.
    pub fn new(
        plugins: watch::Receiver<Arc<PluginSet>>,
        model: Arc<Model>,
        namespace: String,
    ) -> Arc<Self> {
        Arc::new(Self { plugins, model, metrics: Metrics::new(), namespace })
    }

    /// A host whose plugins never change.
    pub fn fixed(plugins: PluginSet, model: Arc<Model>, namespace: String) -> Arc<Self> {
        Self::new(watch::channel(Arc::new(plugins)).1, model, namespace)
    }

    pub(crate) fn plugins(&self) -> Arc<PluginSet> {
        self.plugins.borrow().clone()
    }

    pub(crate) fn plugin_changes(&self) -> watch::Receiver<Arc<PluginSet>> {
        self.plugins.clone()
    }

    /// The namespaces that no plugin is asked about, so that the cluster and the daemon can
    /// always start.
    pub(crate) fn protected_namespaces(&self) -> [&str; 2] {
        ["kube-system", &self.namespace]
    }

    /// Whether a plugin's selectors take in a pod, or a workload, with these labels.
    pub(crate) fn selects(
        &self,
        matching: &Match,
        snapshot: &Snapshot,
        namespace: &str,
        labels: &Labels,
    ) -> bool {
        // A namespace that the watch has yet to show must not be a way around a plugin.
        let is_unseen = || self.model.is_live() && !snapshot.has_namespace(namespace);
        let selector = &matching.namespace_selector;
        !self.protected_namespaces().contains(&namespace)
            && matching.object_selector.matches(labels)
            && (selector.is_empty()
                || is_unseen()
                || selector.matches(&snapshot.namespace_labels(namespace)))
    }

    /// Keeps in the model the kinds that the plugins may read, and those that the host needs.
    pub(crate) async fn follow_grants(self: Arc<Self>, own: Vec<Query>) {
        let (mut changes, mut kept) = (self.plugin_changes(), HashSet::new());
        loop {
            let mut wanted = granted(&changes.borrow_and_update());
            wanted.extend(own.iter().cloned());
            kept.extend(wanted.iter().cloned());
            self.model.keep_only(&kept);
            tokio::select! {
                Ok(()) = changes.changed() => {}
                () = tokio::time::sleep(GRANT_LINGER), if kept != wanted => kept = wanted,
                else => return,
            }
        }
    }

    /// What the first sync is still waiting for. A grant that failed fails only its plugin.
    pub(crate) fn unsynced(&self, snapshot: &Snapshot) -> Vec<String> {
        let core = Feed::CORE.into_iter().filter_map(|feed| match snapshot.progress(&feed)? {
            Progress::Synced => None,
            Progress::Listing => Some(feed.to_string()),
            Progress::Failed(cause) => Some(format!("{feed} ({cause})")),
        });
        let grants = granted(&self.plugins()).into_iter().map(Feed::Objects);
        let listing =
            grants.filter(|feed| matches!(snapshot.progress(feed), None | Some(Progress::Listing)));
        core.chain(listing.map(|feed| feed.to_string())).collect()
    }

    /// Gives the grants of plugins that were only just loaded some time to be listed.
    pub(crate) async fn await_grants(
        &self,
        plugins: impl Iterator<Item = &Arc<Plugin>>,
        patience: Duration,
    ) {
        let queries: Vec<_> = plugins.flat_map(|plugin| facts::queries(plugin)).collect();
        if !queries.is_empty() {
            let listed = futures::future::join_all(queries.iter().map(|it| self.model.require(it)));
            // A grant that is still missing fails its own plugin, in `consult`.
            let _ = tokio::time::timeout(patience, listed).await;
        }
    }

    /// Makes one call to a plugin, counts it, and logs it if it fails.
    pub(crate) async fn consult<T: Answer>(
        &self,
        plugin: &Plugin,
        interface: Interface,
        snapshot: &Snapshot,
        call: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let start = Instant::now();
        let result = match facts::grant_error(plugin, snapshot) {
            Some(error) => Err(Failure::Unavailable(error)),
            None => call.await,
        };
        let outcome = result.as_ref().map(Answer::outcome);
        self.metrics.decided(plugin, interface, outcome, start.elapsed());
        if let Err(failure) = &result
            && plugin.may_log()
        {
            let (plugin, cause) = (plugin.name(), failure.cause());
            tracing::warn!(plugin, %interface, cause, error = %failure, "plugin failed");
        }
        result
    }
}

fn granted(plugins: &PluginSet) -> HashSet<Query> {
    let serving = plugins.switched_on().filter_map(|(_, slot)| slot.plugin());
    serving.flat_map(|plugin| facts::queries(plugin)).collect()
}
