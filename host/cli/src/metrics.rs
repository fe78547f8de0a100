//! The `/metrics` page: each crate's own counters, and gauges that are read from the status.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::encoding::text;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use quarterdeck_cluster::{Model, Snapshot};
use quarterdeck_control::server::SHED;
use quarterdeck_policy::{Invoker, gauges};
use quarterdeck_scheduler::unreadable;

use crate::status::Status;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const PREFIX: &str = "quarterdeck";

pub struct Metrics {
    invoker: Arc<Invoker>,
    model: Arc<Model>,
    counters: Mutex<Registry>,
}

impl Metrics {
    pub fn new(invoker: Arc<Invoker>, model: Arc<Model>) -> Arc<Self> {
        let mut registry = Registry::with_prefix(PREFIX);
        invoker.register_metrics(&mut registry);
        registry.register(
            "shed",
            "Requests and connections refused because of overload",
            SHED.clone(),
        );
        Arc::new(Self { invoker, model, counters: registry.into() })
    }

    /// Lets a part of the daemon add its metrics.
    pub fn add(&self, register: impl FnOnce(&mut Registry)) {
        register(&mut self.counters.lock());
    }

    /// The OpenMetrics text.
    pub fn encode(&self, status: &Status) -> Result<String, fmt::Error> {
        self.invoker.prune_metrics();
        let mut page = String::new();
        text::encode_registry(&mut page, &self.counters.lock())?;
        text::encode(&mut page, &gauges_of(status, &self.model.snapshot()))?;
        Ok(page)
    }
}

/// Read from the present state, so that they cannot drift from it.
fn gauges_of(status: &Status, snapshot: &Snapshot) -> Registry {
    let mut registry = Registry::with_prefix(PREFIX);
    quarterdeck_pools::register_gauges(&status.pools, &mut registry);
    let is_leader = ConstGauge::new(i64::from(status.is_leader));
    registry.register("leader", "1 while this replica leads", is_leader);
    let ready = [(
        [if status.is_node_daemon { "node" } else { "cluster" }],
        status.waiting_for.is_none().into(),
    )];
    registry.register("ready", "1 while /readyz answers 200", gauges(["daemon"], ready));

    let reports =
        status.capacity_reports.iter().map(|it| ([&*it.role, &*it.name], it.is_up.into()));
    let help = "1 while a capacity report is being published, or is followed and fresh";
    registry.register("capacity_report_up", help, gauges(["role", "report"], reports));
    let count = |state: &str| status.plugins.iter().filter(|it| it.state == state).count();
    let states =
        ["serving", "pulling", "stale", "broken", "off"].map(|state| ([state], count(state)));
    registry.register("plugins", "Plugins, by state", gauges(["state"], states));
    let breakers = status.plugins.iter().map(|it| ([&*it.name], (!it.paused.is_empty()).into()));
    registry.register("breaker_open", "1 while a plugin is paused", gauges(["plugin"], breakers));
    let help = "Enforcing plugins that were removed in the last hour";
    let removed = ConstGauge::new(status.removed_plugins.len() as i64);
    registry.register("removed_plugins", help, removed);
    let unreadable = gauges(["kind"], unreadable::counts(snapshot));
    registry.register("unreadable_objects", "Objects with unreadable fields", unreadable);
    let kinds = [(["Node"], snapshot.nodes().count()), (["Pod"], snapshot.pods().len())];
    registry.register("model_objects", "Objects in the cluster model", gauges(["kind"], kinds));
    let problems = [
        ("directory", status.directory_error.is_some()),
        ("registration", status.registration_error.is_some()),
        ("objects", status.objects_error.is_some() || !status.refused_objects.is_empty()),
        ("gatekeeper", !status.gatekeeper_errors.is_empty()),
        ("audit", status.audit_error.is_some()),
        ("module", !status.stray_files.is_empty()),
    ];
    let problems = problems.map(|(part, is_present)| ([part], usize::from(is_present)));
    registry.register("problem", "1 while /plugins shows this error", gauges(["part"], problems));

    registry
}
