//! What a plugin can learn about the world during one decision.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Instant;

use crate::{Grant, wit};

const NO_CLUSTER: &str = "the cluster can only be read during a decision";

/// The circumstances of one decision, shared by every plugin that takes part in it.
#[derive(Clone)]
pub struct Context {
    /// What plugins can read.
    pub facts: Arc<dyn Facts>,
    /// When the decision began. It starts the guest's clock and seeds its randomness.
    pub now: wit::Instant,
    /// When the caller stops waiting. Unlike a plugin's `timeout`, time in the queue counts.
    pub deadline: Instant,
}

impl Context {
    /// A decision that begins now.
    pub fn new(facts: Arc<dyn Facts>, deadline: Instant) -> Self {
        Self { facts, now: quarterdeck_formats::now(), deadline }
    }
}

/// An immutable view of the world. Its methods run on the guest's thread and must not block.
///
/// The sandbox has already checked that the plugin holds a grant that covers the read.
/// An error is returned to the plugin as text.
pub trait Facts: Send + Sync {
    /// One object as JSON, by its namespace and name.
    fn object(&self, _: &Grant, _: Option<&str>, _: &str) -> Result<Option<Arc<str>>, String> {
        Err(NO_CLUSTER.into())
    }

    /// The objects of one namespace, or of all, ordered by namespace and name.
    fn objects(&self, _: &Grant, _: Option<&str>) -> Result<Vec<Arc<str>>, String> {
        Err(NO_CLUSTER.into())
    }

    /// See `usage` in the WIT. There is a namespace, a label, or both.
    fn usage(&self, _: Option<&str>, _: Option<&wit::Label>) -> wit::usage::Totals {
        wit::usage::Totals::default()
    }

    /// The nodes on offer, during a scheduling decision.
    fn candidates(&self) -> Option<&dyn Candidates> {
        None
    }

    /// See `workload` in the WIT.
    fn replicas(&self) -> Vec<wit::workload::Replica> {
        Vec::new()
    }

    /// See `workload` in the WIT.
    fn spreads(&self) -> Vec<wit::workload::Spread> {
        Vec::new()
    }

    /// See `simulation` in the WIT.
    fn pool_shortfall(&self) -> Option<wit::simulation::Shortfall> {
        None
    }
}

/// The nodes of one scheduling decision. See `candidates`, `capacity` and `gang` in the WIT for what each
/// method means.
///
/// The sandbox has already checked that a `node` is below [`Candidates::count`], and that no name
/// is longer than Kubernetes allows.
#[allow(missing_docs, reason = "documented in the WIT")]
pub trait Candidates {
    fn count(&self) -> u32;
    fn allocatable(&self, resource: &str) -> Vec<i64>;
    fn free(&self, resource: &str) -> Vec<i64>;
    fn label_column(&self, key: &str) -> Vec<u32>;
    fn pod_count(&self, namespace: Option<&str>, labels: &[wit::Label]) -> Vec<u32>;
    fn label_value(&self, key: &str, id: u32) -> Option<String>;
    fn label_id(&self, key: &str, value: &str) -> Option<u32>;
    fn find_node(&self, name: &str) -> Option<u32>;
    fn node_name(&self, node: u32) -> String;
    fn node_pods(&self, node: u32) -> Vec<wit::Pod>;
    fn pod_object(&self) -> String;
    fn affinity_count(&self, term: &str) -> Result<Vec<u32>, String>;
    fn spread_count(&self, constraint: &str) -> Result<Vec<u32>, String>;
    fn untolerated_taints(&self) -> Vec<u32>;
    fn label_count(&self, key: &str) -> u32;
    fn allow_reuse(&self, from_counts: Vec<u16>);
    fn own_gang(&self) -> Option<wit::gang::Progress>;
    fn member_count(&self, key: &str) -> Vec<u32>;
    fn virtual_nodes(&self) -> Vec<u32>;
    fn remote_report(&self, node: u32) -> Result<wit::capacity::Report, String>;
    fn in_flight(&self, node: u32) -> Vec<wit::Pod>;
    fn waiting_pods(
        &self,
        node: u32,
        created: RangeInclusive<wit::Instant>,
        tolerated: &[wit::capacity::Taint],
    ) -> Vec<wit::Pod>;
}

/// No world at all, as while a plugin loads.
pub struct NoFacts;

impl Facts for NoFacts {}
