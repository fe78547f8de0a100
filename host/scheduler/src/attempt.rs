//! Runs the `scheduling` plugins over some nodes. Each sees those that the ones before it passed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use quarterdeck_cluster::{Feasible, Fit, Pod, Snapshot};
use quarterdeck_policy::facts::{self, Offer};
use quarterdeck_policy::{Invocation, Invoker, Mode, Outcome, Plugin, PluginSet};
use quarterdeck_sandbox::wit::scheduling::Placement;
use quarterdeck_sandbox::{Failure, Interface, Question};

use crate::core::{self, Plan, QueueingHints, Refusal, Reusable, Revision, Verdict};

/// When a pod is tried again after a plugin failed on it.
const RETRY_AFTER_FAILURE: Duration = Duration::from_secs(5);

/// One attempt to schedule a pod, with the plugins and the cluster that it goes by.
#[derive(Clone)]
pub(crate) struct Attempt {
    pub invoker: Arc<Invoker>,
    pub plugins: Arc<PluginSet>,
    pub snapshot: Arc<Snapshot>,
    pub pod: Arc<Pod>,
    pub deadline: Instant,
    /// See [`Invocation::is_simulated`].
    pub is_simulated: bool,
}

impl Attempt {
    /// Asks the enforcing plugins.
    pub async fn run_plugins(&self, nodes: Arc<Vec<u32>>) -> Verdict {
        self.run_observed(nodes, Arc::default()).await
    }

    /// The same. `is_queued` shows whether the current call is still waiting for a worker.
    pub async fn run_observed(&self, nodes: Arc<Vec<u32>>, is_queued: Arc<AtomicBool>) -> Verdict {
        let mut verdict =
            Verdict { nodes, reusable: Some(Reusable::default()), ..Verdict::default() };
        if let Some(why) = self.pod.why_unknown().filter(|_| self.is_guarded()) {
            // A plugin would judge less than the pod asks for.
            verdict.reject_all(why);
        }
        let question = Arc::new(facts::pod(&self.pod));
        for plugin in self.applying(Interface::Scheduling, Mode::Enforce) {
            if verdict.nodes.is_empty() {
                break;
            }
            let offer = self.offer(verdict.nodes.clone(), is_queued.clone());
            let outcome = self.ask(plugin, &question, &offer, &mut verdict.hints).await;
            if let Outcome::FailedClosed(failure) | Outcome::Ignored(failure) = &outcome {
                verdict.is_incomplete |= matches!(failure, Failure::Deadline | Failure::Overloaded);
            }
            match outcome {
                Outcome::Answered(placement) => {
                    verdict.apply(plugin, placement, offer.take_reuse(), Instant::now())
                }
                Outcome::Ignored(_) | Outcome::Monitored(_) => verdict.reusable = None,
                Outcome::FailedClosed(failure) => {
                    let reason = self.blocked_by(plugin, &failure, &mut verdict.hints);
                    verdict.reject_all(reason);
                }
            }
        }
        verdict
    }

    /// Shows some nodes to the plugins in monitor mode. Only an offline command gets their answers.
    pub async fn monitor(&self, nodes: &Arc<Vec<u32>>) -> Vec<(&str, Result<Placement, Failure>)> {
        let mut awaited = Vec::new();
        for plugin in self.applying(Interface::Scheduling, Mode::Monitor) {
            let (question, offer) =
                (Arc::new(facts::pod(&self.pod)), self.offer(nodes.clone(), Arc::default()));
            let outcome = self.ask(plugin, &question, &offer, &mut QueueingHints::default()).await;
            awaited.extend(outcome.into_result().map(|answer| (plugin.name(), answer)));
        }
        awaited
    }

    /// The plan for the best of the nodes that passed, or why none did.
    pub fn select(&self, unsuitable: &Feasible, verdict: &Verdict) -> Result<Plan, Refusal> {
        core::select(&self.snapshot, &self.pod, unsuitable, verdict)
    }

    /// A plan on one node, if the pod fits there and the plugins allow it.
    pub async fn try_node(&self, node: u32) -> Option<Plan> {
        Fit::new(&self.snapshot, &self.pod).ok().filter(|it| it.objection(node).is_none())?;
        self.select(&Feasible::default(), &self.run_plugins(Arc::new(vec![node])).await).ok()
    }

    /// The same attempt on another version of the cluster.
    pub fn on(&self, snapshot: impl Into<Arc<Snapshot>>) -> Self {
        Self { snapshot: snapshot.into(), ..self.clone() }
    }

    /// The reason for a pod that waits because a plugin failed.
    pub fn blocked_by(
        &self,
        plugin: &Plugin,
        failure: &Failure,
        hints: &mut QueueingHints,
    ) -> String {
        let name = plugin.name();
        if !plugin.is_loaded() {
            let is_pulling = self.plugins.pulling.contains(name);
            return format!(
                "{name}: the plugin {}",
                if is_pulling { "is being pulled" } else { "cannot be loaded" }
            );
        }
        hints.retry_within(Instant::now(), RETRY_AFTER_FAILURE);
        // The log has the details, which could differ each time.
        format!("{name}: the plugin failed ({})", failure.cause())
    }

    pub fn revision(&self) -> Revision {
        Revision::of(&self.plugins, &self.snapshot)
    }

    /// Whether any plugin could keep the pod off a node.
    pub fn is_guarded(&self) -> bool {
        self.applying(Interface::Scheduling, Mode::Enforce).next().is_some()
    }

    pub fn offer(&self, nodes: Arc<Vec<u32>>, is_queued: Arc<AtomicBool>) -> Arc<Offer> {
        Offer::new(self.snapshot.clone(), self.pod.clone(), nodes, is_queued)
    }

    /// Asks about some nodes, and adds to `hints` what the plugin read.
    pub async fn ask<Q: Question>(
        &self,
        plugin: &Arc<Plugin>,
        question: &Q,
        offer: &Arc<Offer>,
        hints: &mut QueueingHints,
    ) -> Outcome<Q::Answer> {
        let invocation =
            Invocation::new(self.snapshot.clone(), self.deadline).with_facts(offer.clone());
        let invocation = Invocation { is_simulated: self.is_simulated, ..invocation };
        let outcome = self.invoker.invoke(plugin, &invocation, question).await;
        hints.arrivals |= offer.read_pods.load(Ordering::Relaxed);
        hints.totals |= offer.read_totals.load(Ordering::Relaxed);
        hints.remote |= offer.read_remote.load(Ordering::Relaxed);
        hints.objects |= !plugin.config().grants.is_empty();
        outcome
    }

    pub fn applying(&self, interface: Interface, mode: Mode) -> impl Iterator<Item = &Arc<Plugin>> {
        let plugins = self.plugins.deciding(interface).into_iter();
        plugins.filter(move |it| it.config().mode == mode && self.selects(it, &self.pod))
    }

    /// Whether a plugin's `match` takes in a pod.
    pub fn selects(&self, plugin: &Plugin, pod: &Pod) -> bool {
        self.invoker.selects(
            &plugin.config().matching,
            &self.snapshot,
            &pod.key.namespace,
            &pod.labels,
        )
    }
}

/// The node that a pod was nominated for, perhaps by an earlier leader.
pub(crate) fn nominated_node(snapshot: &Snapshot, pod: &Pod) -> Option<u32> {
    let name = snapshot.nomination(&pod.key).map(|it| &**it);
    snapshot.nodes().find(name.or_else(|| Some(&pod.pending.as_ref()?.nominated_node))?)
}
