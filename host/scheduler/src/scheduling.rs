//! What the watch-driven scheduler and the extender share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use quarterdeck_cluster::{Model, Pod};
use quarterdeck_policy::{Counters, Invoker, PluginSet};
use quarterdeck_sandbox::Interface;

use crate::attempt::Attempt;
use crate::cycle::Cycles;

/// How long a decision waits for the grants of a plugin that was only just loaded.
const GRANT_PATIENCE: Duration = Duration::from_secs(2);

/// The scheduling decision.
pub struct Scheduling {
    pub(crate) invoker: Arc<Invoker>,
    pub(crate) model: Arc<Model>,
    pub(crate) cycles: Cycles,
    pub(crate) pending_pods: Gauge,
    pub(crate) pending_gangs: Gauge,
    /// Why each gang waits, as of when the scheduler was last idle.
    pub(crate) waiting_gangs: Mutex<Vec<Arc<str>>>,
    pub(crate) victims: Counter,
    pub(crate) score_cache_hits: Counter,
    binds: Counters<2>,
}

impl Scheduling {
    /// Scheduling with these plugins, in this cluster.
    pub fn new(invoker: Arc<Invoker>, model: Arc<Model>) -> Arc<Self> {
        let (pending_pods, pending_gangs, waiting_gangs, victims, score_cache_hits, binds) =
            Default::default();
        Arc::new(Self {
            invoker,
            model,
            cycles: Cycles::new(),
            pending_pods,
            pending_gangs,
            waiting_gangs,
            victims,
            score_cache_hits,
            binds,
        })
    }

    /// Adds the metrics of bindings and of the queue.
    pub fn register_metrics(&self, registry: &mut Registry) {
        registry.register("binds", "Bindings of pods to nodes, by result", self.binds.clone());
        let help = "Pods that wait for the watch-driven scheduler";
        registry.register("pending_pods", help, self.pending_pods.clone());
        registry.register(
            "pending_gangs",
            "Gangs that have such a pod",
            self.pending_gangs.clone(),
        );
        registry.register("preemption_victims", "Pods that it has preempted", self.victims.clone());
        let help = "Pods that it has placed by the scores of an earlier pod of their shape";
        registry.register("score_cache_hits", help, self.score_cache_hits.clone());
    }

    /// Why the first few gangs wait, for `status`.
    pub fn waiting_gangs(&self) -> Vec<String> {
        let mut reasons = self.waiting_gangs.lock().clone();
        reasons.sort_unstable();
        reasons.iter().take(20).map(|it| it.to_string()).collect()
    }

    /// Drops what only a leader may count, or a sum over replicas would count it twice.
    pub fn step_down(&self) {
        self.pending_pods.set(0);
        self.pending_gangs.set(0);
        self.waiting_gangs.lock().clear();
        self.model.forget_preemptions();
    }

    pub(crate) fn count_bind(&self, path: &'static str, result: &'static str) {
        self.binds.get_or_create(&[("path", path.into()), ("result", result.into())]).inc();
    }

    /// A pod with the latest plugins and the latest snapshot.
    pub(crate) async fn attempt(&self, pod: Arc<Pod>, budget: Duration) -> Attempt {
        let (invoker, plugins) = (self.invoker.clone(), self.ready_plugins().await);
        Attempt {
            snapshot: self.model.snapshot(),
            invoker,
            plugins,
            pod,
            deadline: Instant::now() + budget,
            is_simulated: false,
        }
    }

    /// The plugins, once what they may read is in the model.
    pub(crate) async fn ready_plugins(&self) -> Arc<PluginSet> {
        let plugins = self.invoker.plugins();
        let stages = [Interface::Scheduling, Interface::GangScheduling, Interface::Preemption];
        let enforcing = Vec::from_iter(
            stages.into_iter().flat_map(|it| plugins.deciding(it)).filter(|it| it.is_enforcing()),
        );
        self.invoker.await_grants(enforcing.into_iter(), GRANT_PATIENCE).await;
        plugins
    }
}

/// Sleeps for ever if there is no time.
pub(crate) async fn sleep_until(due: Option<Instant>) {
    match due {
        Some(due) => tokio::time::sleep_until(due.into()).await,
        None => std::future::pending().await,
    }
}
