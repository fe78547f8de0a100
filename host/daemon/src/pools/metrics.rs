//! The metrics of pools.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::metrics::LabelSet;

pub(crate) struct Metrics {
    nodes: Family<LabelSet<2>, Gauge>,
    node_seconds: Family<LabelSet<1>, Counter<f64, AtomicU64>>,
    waits: Family<LabelSet<1>, Histogram>,
    sizings: Family<LabelSet<1>, Histogram>,
    pending: Family<LabelSet<1>, Gauge>,
    runs: Family<LabelSet<2>, Counter>,
    problems: Family<LabelSet<1>, Gauge>,
}

fn of(pool: &str) -> (&'static str, std::borrow::Cow<'static, str>) {
    ("pool", pool.to_owned().into())
}

impl Metrics {
    pub fn new() -> Self {
        Self {
            nodes: Family::default(),
            node_seconds: Family::default(),
            // From a second to three days.
            waits: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(1.0, 4.0, 10))
            }),
            sizings: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(1e-3, 4.0, 7))
            }),
            pending: Family::default(),
            runs: Family::default(),
            problems: Family::default(),
        }
    }

    pub fn register(&self, registry: &mut Registry) {
        registry.register("pool_nodes", "Machines, by phase", self.nodes.clone());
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
        registry.register(
            "pool_pending_pods",
            "Pods that wait for a new node",
            self.pending.clone(),
        );
        registry.register("pool_driver_runs", "Runs of the driver, by result", self.runs.clone());
        registry.register(
            "pool_problem",
            "1 while a pool cannot read or save",
            self.problems.clone(),
        );
    }

    pub(super) fn set_nodes(&self, pool: &str, phase: &'static str, count: usize) {
        self.nodes.get_or_create(&[of(pool), ("phase", phase.into())]).set(count as i64);
    }

    pub(super) fn used(&self, pool: &str, time: Duration) {
        self.node_seconds.get_or_create(&[of(pool)]).inc_by(time.as_secs_f64());
    }

    pub(super) fn waited(&self, pool: &str, time: Duration) {
        self.waits.get_or_create(&[of(pool)]).observe(time.as_secs_f64());
    }

    pub(super) fn sized(&self, pool: &str, pending: usize, took: Duration) {
        self.sizings.get_or_create(&[of(pool)]).observe(took.as_secs_f64());
        self.pending.get_or_create(&[of(pool)]).set(pending as i64);
    }

    pub(super) fn driver_ran(&self, pool: &str, is_ok: bool) {
        self.runs
            .get_or_create(&[of(pool), ("result", if is_ok { "ok" } else { "failed" }.into())])
            .inc();
    }

    pub(super) fn set_problem(&self, pool: &str, has_one: bool) {
        self.problems.get_or_create(&[of(pool)]).set(has_one.into());
    }
}
