//! Prometheus metrics. Every label value is a name from a file of the operator's, or one of a few fixed words.

use std::time::Duration;

use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};
use quarterdeck_cluster::Snapshot;
use quarterdeck_runtime::{Failure, Interface, Plugin};

use crate::pools;
use crate::status::Status;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub type LabelSet<const N: usize> = [(&'static str, std::borrow::Cow<'static, str>); N];

pub struct Metrics {
    decisions: Family<LabelSet<4>, Counter>,
    failures: Family<LabelSet<3>, Counter>,
    durations: Family<LabelSet<2>, Histogram>,
    binds: Family<LabelSet<2>, Counter>,
    events: Family<LabelSet<1>, Counter>,
    reports: Family<LabelSet<2>, Gauge>,
    pub pending_pods: Gauge,
    pub probes: Counter,
    pub audited: Counter,
    pub records: Family<LabelSet<1>, Counter>,
    pub pools: pools::Metrics,
}

impl Metrics {
    pub fn new() -> Self {
        Self {
            decisions: Family::default(),
            failures: Family::default(),
            // From 25 µs to 6.5 s.
            durations: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(25e-6, 4.0, 10))
            }),
            binds: Family::default(),
            events: Family::default(),
            reports: Family::default(),
            pending_pods: Gauge::default(),
            probes: Counter::default(),
            audited: Counter::default(),
            records: Family::default(),
            pools: pools::Metrics::new(),
        }
    }

    pub fn bound(&self, path: &'static str, result: &'static str) {
        self.binds.get_or_create(&[("path", path.into()), ("result", result.into())]).inc();
    }

    pub fn report_state(&self, role: &'static str, report: &str, is_fresh: bool) {
        let labels = [("role", role.into()), ("report", report.to_owned().into())];
        self.reports.get_or_create(&labels).set(is_fresh.into());
    }

    pub fn event(&self, result: &'static str) {
        self.events.get_or_create(&[("result", result.into())]).inc();
    }

    pub fn decided(
        &self,
        plugin: &Plugin,
        interface: Interface,
        outcome: Result<&'static str, &Failure>,
        took: Duration,
    ) {
        let name = || ("plugin", plugin.name().to_owned().into());
        let interface = || ("interface", interface.name().into());
        if let Err(failure) = outcome {
            self.failures
                .get_or_create(&[name(), interface(), ("cause", failure.cause().into())])
                .inc();
        }
        let mode = ("mode", plugin.config().mode.name().into());
        let outcome = ("outcome", outcome.unwrap_or("fail").into());
        self.decisions.get_or_create(&[name(), interface(), mode, outcome]).inc();
        self.durations.get_or_create(&[name(), interface()]).observe(took.as_secs_f64());
    }

    /// The OpenMetrics text. Gauges are read from the present state, so they cannot drift from it.
    pub fn encode(&self, status: &Status, snapshot: &Snapshot) -> Result<String, std::fmt::Error> {
        let mut registry = Registry::with_prefix("quarterdeck");
        registry.register("decisions", "Calls to plugins, by outcome", self.decisions.clone());
        registry.register("failures", "Failed calls to plugins, by cause", self.failures.clone());
        let help = "Time for a call to a plugin, its wait in the queue included";
        registry.register("decision_duration_seconds", help, self.durations.clone());
        registry.register("binds", "Bindings of pods to nodes, by result", self.binds.clone());
        registry.register("events", "Kubernetes Events, by result", self.events.clone());
        let help = "Pods that wait for the watch-driven scheduler";
        registry.register("pending_pods", help, self.pending_pods.clone());
        let help = "1 while a capacity report is being published, or is followed and fresh";
        registry.register("capacity_report_up", help, self.reports.clone());
        registry.register("probes", "Requests to pods for their load", self.probes.clone());
        registry.register("audited", "Objects that the audit has looked at", self.audited.clone());
        registry.register(
            "records",
            "Records for the decision log, by result",
            self.records.clone(),
        );
        self.pools.register(&mut registry);

        let states = ["serving", "stale", "broken", "off"]
            .map(|state| (state, status.plugins.iter().filter(|it| it.state == state).count()));
        registry.register("plugins", "Plugins, by state", gauges("state", states));
        let kinds = [("Node", snapshot.nodes().count()), ("Pod", snapshot.pods().len())];
        registry.register("model_objects", "Objects in the cluster model", gauges("kind", kinds));
        let problems =
            [("directory", &status.directory_error), ("registration", &status.registration_error)]
                .map(|(part, error)| (part, usize::from(error.is_some())));
        registry.register("problem", "1 while /plugins shows this error", gauges("part", problems));

        let mut text = String::new();
        text::encode(&mut text, &registry)?;
        Ok(text)
    }
}

fn gauges(
    label: &'static str,
    values: impl IntoIterator<Item = (&'static str, usize)>,
) -> impl Metric {
    let family = Family::<LabelSet<1>, Gauge>::default();
    for (name, value) in values {
        family.get_or_create(&[(label, name.into())]).set(value as i64);
    }
    family
}
