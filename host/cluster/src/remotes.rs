//! The clusters behind virtual nodes.

use std::sync::Arc;

use quarterdeck_formats::Selector;

use crate::capacity::Report;
use crate::{Pod, Snapshot};

/// A pod is in every report from this long after it started: the second that its start time was
/// cut to, and a little for the provider's watch.
pub(crate) const REPORTING_LAG_MS: u64 = 1200;

/// Which nodes are virtual, and what is known of the clusters behind them.
#[derive(Debug, Default, Clone)]
pub struct Remotes {
    /// Nodes that are virtual even if no remote cluster claims them.
    pub virtual_nodes: Option<Selector>,
    /// The first that selects a node is the one behind it.
    pub clusters: Vec<Remote>,
}

/// One remote cluster.
#[derive(Debug, Clone)]
pub struct Remote {
    /// The virtual nodes that stand for it.
    pub nodes: Selector,
    /// Its latest report, or why there is none that can be trusted.
    pub report: Result<Arc<Report>, Arc<str>>,
}

impl Snapshot {
    /// The indexes of the virtual nodes, ascending.
    pub fn virtual_nodes(&self) -> Vec<u32> {
        let claimed = self.remotes.clusters.iter().map(|remote| &remote.nodes);
        let selections = claimed.chain(&self.remotes.virtual_nodes).map(|it| self.nodes.select(it));
        let mut nodes: Vec<_> = selections.flat_map(|nodes| nodes.to_vec()).collect();
        nodes.sort_unstable();
        nodes.dedup();
        nodes
    }

    /// The report behind a node.
    pub fn remote_report(&self, node: u32) -> Result<&Arc<Report>, &str> {
        let labels = self.nodes.row(node).and_then(|row| Some(&row.node.as_ref()?.labels));
        let mut clusters = self.remotes.clusters.iter();
        match clusters.find(|remote| labels.is_some_and(|it| remote.nodes.matches(it))) {
            Some(remote) => remote.report.as_ref().map_err(|cause| &**cause),
            None => Err("no capacity report is configured for it"),
        }
    }

    /// The pods on a virtual node that its report may not count yet. Both times come from the
    /// remote cluster and are kept in objects, so neither a restart nor the local clock matters.
    pub fn in_flight(&self, node: u32) -> impl Iterator<Item = &Arc<Pod>> {
        let written = self.remote_report(node).map_or(0, |report| report.written);
        let pods = self.nodes.row(node).into_iter().flat_map(|row| &row.pods);
        pods.filter(move |pod| pod.started.is_none_or(|at| at + REPORTING_LAG_MS > written))
    }

    /// What is known of remote clusters.
    pub fn remotes(&self) -> &Remotes {
        &self.remotes
    }
}
