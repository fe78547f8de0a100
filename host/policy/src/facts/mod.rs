//! What plugins read during a call.

mod candidates;
mod convert;
mod recorded;

use std::sync::Arc;

use quarterdeck_cluster::{Query, Snapshot};
use quarterdeck_sandbox::{Candidates, Facts, Grant, wit};

pub use self::candidates::{Offer, Reuse};
pub use self::convert::{amounts, labels, pod, report};
pub(crate) use self::recorded::MAX_WEIGHT;
pub use self::recorded::RecordedFacts;
use crate::plugin::Plugin;

/// The objects that every decision can read, and the facts of one decision.
pub struct ClusterFacts {
    /// Where the objects come from.
    pub snapshot: Arc<Snapshot>,
    /// What answers for everything else.
    pub own: Option<Arc<dyn Facts>>,
}

impl Facts for ClusterFacts {
    fn object(
        &self,
        grant: &Grant,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Option<Arc<str>>, String> {
        Ok(self.snapshot.objects(&query(grant))?.get(namespace, name))
    }

    fn objects(&self, grant: &Grant, namespace: Option<&str>) -> Result<Vec<Arc<str>>, String> {
        Ok(self.snapshot.objects(&query(grant))?.list(namespace))
    }

    fn usage(&self, namespace: Option<&str>, label: Option<&wit::Label>) -> wit::usage::Totals {
        match self.own.as_ref().filter(|it| it.candidates().is_some()) {
            // An offer notes that its answer now depends on every node.
            Some(offer) => offer.usage(namespace, label),
            None => convert::usage(&self.snapshot, namespace, label),
        }
    }

    fn candidates(&self) -> Option<&dyn Candidates> {
        self.own.as_ref()?.candidates()
    }

    fn replicas(&self) -> Vec<wit::workload::Replica> {
        self.own.as_ref().map(|it| it.replicas()).unwrap_or_default()
    }

    fn spreads(&self) -> Vec<wit::workload::Spread> {
        self.own.as_ref().map(|it| it.spreads()).unwrap_or_default()
    }

    fn pool_shortfall(&self) -> Option<wit::simulation::Shortfall> {
        self.own.as_ref()?.pool_shortfall()
    }
}

/// What the model must keep for a plugin.
pub fn queries(plugin: &Plugin) -> impl Iterator<Item = Query> {
    plugin.config().grants.iter().map(query)
}

/// Why one of a plugin's grants cannot be served, if so.
pub fn grant_error(plugin: &Plugin, snapshot: &Snapshot) -> Option<String> {
    queries(plugin).find_map(|query| snapshot.objects(&query).err())
}

/// What the model must keep for one grant.
pub fn query(grant: &Grant) -> Query {
    let Grant { api_version, kind, namespace } = grant.clone();
    Query { api_version, kind, namespace }
}
