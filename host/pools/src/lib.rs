//! Node pools: machines that are made when jobs wait, and given back afterwards.
//!
//! The `manager` runs a `controller` for each pool. That gathers facts (`planning`, `claims`, `sizing`),
//! asks the plugin, saves what it means to do (`state`), and only then acts (`nodes`, `driver`).

mod claims;
mod config;
mod consolidation;
mod controller;
mod driver;
mod lifecycle;
mod manager;
mod metrics;
mod moves;
mod node_pool;
mod nodes;
pub mod offline;
mod orphans;
mod planning;
mod simulation;
mod sizing;
mod state;
mod template;

use std::collections::BTreeMap;
use std::sync::Arc;

use prometheus_client::registry::Registry;
use quarterdeck_cluster::{Model, Query};
use quarterdeck_control::events::Events;
use quarterdeck_control::leadership::Leadership;
use quarterdeck_policy::Invoker;
use quarterdeck_victims::LoadReader;

pub use self::config::{Drivers, Pool, validate};
use self::controller::Shared;
pub use self::driver::supervisor;
use self::manager::Manager;
use self::metrics::Metrics;
pub use self::metrics::{PoolStatus, register_gauges};
pub use self::node_pool::definition;

/// The pool-sizing decision, for the pools of the configuration and for NodePools.
pub struct Pools(Arc<Shared>);

impl Pools {
    /// The pools keep their state in `namespace`. NodePools count only if there are `drivers`.
    pub fn new(
        invoker: Arc<Invoker>,
        model: Arc<Model>,
        namespace: &str,
        pools: Vec<Pool>,
        drivers: BTreeMap<String, Drivers>,
    ) -> Arc<Self> {
        let (namespace, metrics) = (namespace.into(), Metrics::new());
        let pools = pools.into_iter().map(Arc::new).collect();
        Arc::new(Self(Arc::new(Shared { invoker, model, namespace, pools, drivers, metrics })))
    }

    /// What the model must keep for the pools.
    pub fn queries(&self) -> Vec<Query> {
        self.0.queries()
    }

    /// Runs each pool's controller until the leadership ends.
    pub fn start(&self, leadership: &Leadership, events: &Events, loads: Arc<LoadReader>) {
        leadership
            .spawn(Manager::new(self.0.clone(), leadership.clone(), events.clone(), loads).run());
    }

    /// Waits for the drivers that the end of the leadership interrupted.
    pub async fn finish(&self) {
        futures::future::join_all(self.status().keys().map(|it| driver::until_ended(it))).await;
    }

    /// Drops the pools from the status, since another replica now answers for them.
    pub fn step_down(&self) {
        self.0.metrics.states.lock().clear();
    }

    /// By name. It is empty on a replica that does not lead.
    pub fn status(&self) -> BTreeMap<String, PoolStatus> {
        self.0.metrics.states.lock().clone()
    }

    /// Adds the counters and histograms. [`register_gauges`] has the rest.
    pub fn register_metrics(&self, registry: &mut Registry) {
        self.0.metrics.register(registry);
    }
}
