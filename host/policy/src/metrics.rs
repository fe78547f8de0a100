//! The metrics of calls to plugins. A plugin's series go when it does, so their number is bounded.

use std::borrow::Cow;
use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use quarterdeck_sandbox::{Failure, Interface};

use crate::plugin::Plugin;
use crate::set::PluginSet;
use crate::usage::{Usage, Window};

/// The labels of one series. Every value is a name from the operator, or one of a few fixed words.
pub type LabelSet<const N: usize> = [(&'static str, Cow<'static, str>); N];

/// Counters that differ in `N` labels.
pub type Counters<const N: usize> = Family<LabelSet<N>, Counter>;

pub struct PluginMetrics {
    pub records: Counters<1>,
    decisions: Counters<4>,
    failures: Counters<3>,
    durations: Family<LabelSet<2>, Histogram>,
    plugins: Mutex<HashMap<String, (Vec<Series>, Window)>>,
}

/// What one kind of call counts in. Finding these by their labels costs as much as a short call.
struct Series {
    kind: Kind,
    counters: Vec<Counter>,
    durations: Histogram,
}

/// All that labels a call, besides its plugin.
#[derive(Clone, Copy, PartialEq)]
struct Kind {
    interface: &'static str,
    mode: &'static str,
    outcome: &'static str,
    cause: Option<&'static str>,
}

impl Kind {
    fn labels(self, plugin: &str) -> (LabelSet<4>, Option<LabelSet<3>>, LabelSet<2>) {
        let name = || ("plugin", plugin.to_owned().into());
        let interface = || ("interface", self.interface.into());
        (
            [name(), interface(), ("mode", self.mode.into()), ("outcome", self.outcome.into())],
            self.cause.map(|cause| [name(), interface(), ("cause", cause.into())]),
            [name(), interface()],
        )
    }
}

impl PluginMetrics {
    pub fn new() -> Self {
        Self {
            records: Family::default(),
            decisions: Family::default(),
            failures: Family::default(),
            // From 25 µs to 6.5 s.
            durations: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(25e-6, 4.0, 10))
            }),
            plugins: Mutex::default(),
        }
    }

    pub fn decided(
        &self,
        plugin: &Plugin,
        interface: Interface,
        outcome: Result<&'static str, &Failure>,
        took: Duration,
    ) {
        let (name, mode, cause) =
            (plugin.name(), plugin.config().mode.name(), outcome.err().map(Failure::cause));
        let kind =
            Kind { interface: interface.name(), mode, outcome: outcome.unwrap_or("fail"), cause };
        let (now, mut plugins) = (quarterdeck_formats::now(), self.plugins.lock());
        let (all, window) = match plugins.get_mut(name) {
            Some(known) => known,
            None => plugins.entry(name.into()).or_default(),
        };
        let series = match all.iter().position(|it| it.kind == kind) {
            Some(at) => &all[at],
            None => all.push_mut(self.series(name, kind)),
        };
        series.counters.iter().for_each(|it| _ = it.inc());
        series.durations.observe(took.as_secs_f64());
        window.note(now, took, cause);
    }

    fn series(&self, plugin: &str, kind: Kind) -> Series {
        let (decision, failure, duration) = kind.labels(plugin);
        let mut counters = vec![self.decisions.get_or_create_owned(&decision)];
        counters.extend(failure.map(|labels| self.failures.get_or_create_owned(&labels)));
        Series { kind, counters, durations: self.durations.get_or_create_owned(&duration) }
    }

    /// Counts a call to a monitored plugin that was never made, since too many were under way.
    pub fn dropped(&self, plugin: &Plugin, interface: Interface) {
        self.decided(plugin, interface, Err(&Failure::Overloaded), Duration::ZERO);
    }

    pub fn usage(&self, plugin: &str) -> Usage {
        self.plugins
            .lock()
            .get(plugin)
            .map(|(_, it)| it.usage(quarterdeck_formats::now()))
            .unwrap_or_default()
    }

    pub fn keep_only(&self, set: &PluginSet) {
        for (name, (series, _)) in
            self.plugins.lock().extract_if(|name, _| !set.slots.contains_key(name))
        {
            for (decision, failure, duration) in series.iter().map(|it| it.kind.labels(&name)) {
                self.decisions.remove(&decision);
                failure.iter().for_each(|labels| _ = self.failures.remove(labels));
                self.durations.remove(&duration);
            }
        }
    }

    pub fn register(&self, registry: &mut Registry) {
        registry.register("decisions", "Calls to plugins, by outcome", self.decisions.clone());
        registry.register("failures", "Failed calls to plugins, by cause", self.failures.clone());
        let help = "Time for a call to a plugin, its wait in the queue included";
        registry.register("decision_duration_seconds", help, self.durations.clone());
        registry.register(
            "records",
            "Records for the decision log, by result",
            self.records.clone(),
        );
    }
}

/// Gauges with these labels, for one scrape.
pub fn gauges<'a, const N: usize, I: IntoIterator<Item = ([&'a str; N], usize)>>(
    labels: [&'static str; N],
    values: I,
) -> Family<LabelSet<N>, Gauge> {
    let family = Family::<LabelSet<N>, Gauge>::default();
    for (names, value) in values {
        family
            .get_or_create(&std::array::from_fn(|at| (labels[at], names[at].to_owned().into())))
            .set(value as i64);
    }
    family
}
