//! What deciding and acting on scale-downs in a cluster takes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::{Client, ResourceExt};
use quarterdeck_cluster::Model;
use quarterdeck_control::events::{Event, Events, Subject};
use quarterdeck_control::webhooks::scale_down::TIMEOUT_SECONDS;
use quarterdeck_policy::Invoker;
use quarterdeck_sandbox::Interface;
use quarterdeck_victims::{LoadReader, MatchingPlugins, OptIn, Workload};
use tokio::sync::{Mutex, Notify};

use crate::config::Config;
use crate::decision::Decision;

/// How long the plugins have, their time in the queue included.
pub(crate) const PLUGIN_BUDGET: Duration = Duration::from_secs(2);
/// For one request of the API server.
pub(crate) const BUDGET: Duration = Duration::from_secs(TIMEOUT_SECONDS - 1);
const REVISION: &str = "deployment.kubernetes.io/revision";

/// The scale-down decision of a daemon that has a cluster.
pub struct ScaleDown {
    pub(crate) invoker: Arc<Invoker>,
    pub(crate) model: Arc<Model>,
    pub(crate) client: Client,
    pub(crate) events: Events,
    pub(crate) config: Config,
    pub(crate) loads: Arc<LoadReader>,
    pub(crate) new_hold: Notify,
    /// Evictions take turns to spend a disruption budget.
    pub(crate) evictions: Mutex<()>,
}

impl ScaleDown {
    /// Also takes over the marks, holds and drains that an earlier process left.
    pub fn start(
        invoker: Arc<Invoker>,
        model: Arc<Model>,
        client: Client,
        events: Events,
        loads: Arc<LoadReader>,
        config: Config,
    ) -> Arc<Self> {
        let this = Arc::new(Self {
            invoker,
            model,
            client,
            events,
            config,
            loads,
            new_hold: Notify::new(),
            evictions: Mutex::new(()),
        });
        tokio::spawn(this.clone().undo_stale_marks());
        tokio::spawn(this.clone().keep_holds());
        tokio::spawn(this.clone().undo_stale_drains());
        this
    }

    /// The plugins that a workload has opted in to, once what they may read is in the model.
    pub(crate) async fn matching(&self, opt_in: &OptIn, interface: Interface) -> MatchingPlugins {
        let (invoker, all) = (self.invoker.clone(), self.invoker.plugins());
        let enforcing = all.deciding(interface).into_iter().filter(|it| it.is_enforcing());
        invoker.await_grants(enforcing, PLUGIN_BUDGET).await;
        let snapshot = self.model.snapshot();
        let plugins = opt_in.plugins(&invoker, &all, &snapshot, interface);
        MatchingPlugins { invoker, plugins, snapshot, deadline: Instant::now() + PLUGIN_BUDGET }
    }

    /// Reads the loads of a workload's pods, and asks the plugins which should go and when.
    pub(crate) async fn decide(
        &self,
        workload: &Workload,
        replicas: u32,
        held_since: Option<u64>,
    ) -> Decision {
        let mut choosing = self.matching(&workload.opt_in, Interface::ScaleDown).await;
        let mut pacing = self.matching(&workload.opt_in, Interface::Drain).await;
        // Its Deployment would only make the pods again.
        pacing.plugins.retain(|_| !is_withdrawn(workload));
        let mut decision = Decision::new(workload.pods(&choosing.snapshot), replicas);
        let all = [&choosing.plugins[..], &pacing.plugins].concat();
        if !all.is_empty() && decision.count > 0 {
            decision.loads = self.loads.read(&workload.opt_in, &all, &decision.candidates).await;
            let deadline = Instant::now() + PLUGIN_BUDGET;
            (choosing.deadline, pacing.deadline) = (deadline, deadline);
            decision.ask(&choosing, workload, held_since).await;
            decision.pace(&pacing, workload, held_since).await;
        }
        decision
    }

    pub(crate) fn tell(&self, about: &Subject, reason: &'static str, text: String) {
        let (about, is_warning) = (about.clone(), reason != "VictimsPicked");
        let line = quarterdeck_formats::text::one_line(&text, 1000);
        tracing::info!(workload = %about.key, reason, text = &*line, "scale-down");
        self.events.record(Event { about, is_warning, action: "ScaleDown", reason, text });
    }
}

/// Whether the Deployment has been acted on as it now is, and wants this ReplicaSet no smaller.
pub(crate) fn is_withdrawn(workload: &Workload) -> bool {
    workload.deployment.as_ref().is_some_and(|it| {
        let observed = it.status.as_ref().and_then(|status| status.observed_generation);
        let wanted = it.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(1);
        observed == it.metadata.generation
            && it.annotations().get(REVISION) == workload.set.annotations().get(REVISION)
            && i64::from(wanted) >= workload.replicas().into()
    })
}
