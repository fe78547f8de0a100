//! The metrics of pools.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use quarterdeck_policy::{Counters, LabelSet, gauges};
use serde::{Deserialize, Serialize};

use crate::node_pool;
use crate::planning::Need;
use crate::state::{Phase, State};

pub(crate) struct Metrics {
    /// Empty on a replica that does not lead.
    pub states: Mutex<BTreeMap<String, PoolStatus>>,
    node_seconds: Family<LabelSet<1>, Counter<f64, AtomicU64>>,
    waits: Family<LabelSet<1>, Histogram>,
    sizings: Family<LabelSet<1>, Histogram>,
    runs: Counters<2>,
}

/// One pool in `/plugins`.
#[derive(Default, Clone, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PoolStatus {
    /// By phase.
    pub nodes: BTreeMap<String, usize>,
    /// The pods that wait for a new node of the pool.
    pub pending_pods: usize,
    /// Why the pool is not doing what it should.
    pub problem: Option<String>,
    #[serde(skip)]
    pub(crate) details: node_pool::Status,
}

fn of(pool: &str) -> (&'static str, std::borrow::Cow<'static, str>) {
    ("pool", pool.to_owned().into())
}

impl Metrics {
    pub fn new() -> Self {
        Self {
            states: Mutex::default(),
            node_seconds: Family::default(),
            // From a second to three days.
            waits: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(1.0, 4.0, 10))
            }),
            sizings: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(1e-3, 4.0, 7))
            }),
            runs: Family::default(),
        }
    }

    pub fn register(&self, registry: &mut Registry) {
        registry.register(
            "pool_node_seconds",
            "Time for which machines existed",
            self.node_seconds.clone(),
        );
        registry.register(
            "pool_job_wait_seconds",
            "From a pod's creation to its node",
            self.waits.clone(),
        );
        registry.register(
            "pool_sizing_seconds",
            "Time to gather the facts and ask the plugin",
            self.sizings.clone(),
        );

        registry.register("pool_driver_runs", "Runs of the driver, by result", self.runs.clone());
    }

    pub(super) fn set_state(&self, pool: &str, state: &State, need: &Need) {
        let count = |phase| state.machines.values().filter(|it| it.phase == phase).count();
        let mut states = self.states.lock();
        let status = states.entry(pool.into()).or_default();
        status.nodes = Phase::ALL.into_iter().map(|it| (it.name().into(), count(it))).collect();
        (status.pending_pods, status.details) =
            (need.pending.len(), node_pool::Status::new(state, need));
    }

    pub(super) fn used(&self, pool: &str, time: Duration) {
        self.node_seconds.get_or_create(&[of(pool)]).inc_by(time.as_secs_f64());
    }

    pub(super) fn waited(&self, pool: &str, time: Duration) {
        self.waits.get_or_create(&[of(pool)]).observe(time.as_secs_f64());
    }

    pub(super) fn sized(&self, pool: &str, took: Duration) {
        self.sizings.get_or_create(&[of(pool)]).observe(took.as_secs_f64());
    }

    pub(super) fn driver_ran(&self, pool: &str, is_ok: bool) {
        self.runs
            .get_or_create(&[of(pool), ("result", if is_ok { "ok" } else { "failed" }.into())])
            .inc();
    }

    pub(super) fn set_problem(&self, pool: &str, problem: Option<&str>) {
        self.states.lock().entry(pool.into()).or_default().problem = problem.map(String::from);
    }
}

/// Adds the gauges of one scrape, which are read from the status so that they cannot drift from it.
pub fn register_gauges(pools: &BTreeMap<String, PoolStatus>, registry: &mut Registry) {
    let phases = pools.iter().flat_map(|(pool, it)| {
        it.nodes.iter().map(move |(phase, count)| ([&**pool, phase], *count))
    });
    registry.register("pool_nodes", "Machines, by phase", gauges(["pool", "phase"], phases));
    let pending = gauges(["pool"], pools.iter().map(|(pool, it)| ([&**pool], it.pending_pods)));
    registry.register("pool_pending_pods", "Pods that wait for a new node", pending);
    let problems =
        gauges(["pool"], pools.iter().map(|(pool, it)| ([&**pool], it.problem.is_some().into())));
    registry.register("pool_problem", "1 while `status` shows a problem with a pool", problems);
}
