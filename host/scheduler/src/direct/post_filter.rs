//! What becomes of a pod or a gang that got no node: a nomination, or a reason.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use quarterdeck_cluster::{Key, Pod, Snapshot};

use super::scheduler::{Action, Scheduler};
use crate::attempt::Attempt;
use crate::core::{self, Now, Plan, Refusal, Revision};

/// Searching for victims takes about one part in this many of the time, however many pods wait.
const SEARCH_SHARE: u32 = 20;
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// A pod, or a gang, in its cycle.
pub(super) struct Waiter {
    /// The pod that is in the queue.
    pub pod: Arc<Pod>,
    /// That pod, or all waiting members of its gang.
    pub pods: Vec<Arc<Pod>>,
    pub revision: Revision,
    pub now: Now,
}

/// Until when some pods do not search for victims again.
#[derive(Default)]
pub(super) struct Pauses(HashMap<Key, Instant>);

impl Pauses {
    pub fn until(&self, waiter: &Waiter) -> Option<Instant> {
        self.0.get(&waiter.pod.key).copied().filter(|it| *it > waiter.now.instant)
    }

    pub fn begin(&mut self, waiter: &Waiter, took: Duration) -> Instant {
        self.0.retain(|_, until| *until > waiter.now.instant);
        let pause = took * SEARCH_SHARE * (self.0.len() as u32 + 1);
        let until = waiter.now.instant + pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        self.0.insert(waiter.pod.key.clone(), until);
        until
    }
}

/// The attempt without the nominations of pods of lower priority and of `others`, if there are any.
pub(super) fn outranking(attempt: &Attempt, others: &[Arc<Pod>]) -> Option<Attempt> {
    let lower = attempt.snapshot.nominated().take_while(|it| it.priority < attempt.pod.priority);
    let snapshot = attempt.snapshot.without_nominations(lower.chain(others));
    (!Arc::ptr_eq(&snapshot, &attempt.snapshot)).then(|| attempt.on(snapshot))
}

impl Scheduler {
    pub(super) async fn post_filter_pod(
        &mut self,
        attempt: &Attempt,
        waiter: Waiter,
        nominated: Option<u32>,
        refusal: Refusal,
    ) {
        let (Attempt { snapshot, pod, .. }, started) = (attempt, Instant::now());
        let current = self.scheduling.model.snapshot();
        if !self.config.preemption || !pod.may_preempt() {
            return self.refuse(
                &waiter,
                core::without_preemption(refusal, snapshot, pod),
                snapshot,
            );
        } else if let Some(until) = self.pauses.until(&waiter) {
            return self.keep_waiting(&waiter, refusal.retrying_by(until), &current);
        }
        drop(current);
        match self.preemptor.for_pod(attempt, nominated).await {
            // The pods that it waits for may never go, so it looks again.
            Ok(plan) => self.nominate(
                &waiter,
                plan,
                refusal.retrying_by(waiter.now.instant + LONGEST_PAUSE),
                snapshot,
            ),
            Err(why) => {
                let until = self.pauses.begin(&waiter, started.elapsed());
                self.refuse(&waiter, why.added_to(refusal).retrying_by(until), snapshot);
            }
        }
    }

    /// Counts the pods of a plan on their nodes, and has its victims deleted.
    pub(super) fn nominate(
        &mut self,
        waiter: &Waiter,
        plan: Plan,
        refusal: Refusal,
        snapshot: &Snapshot,
    ) {
        let model = &self.scheduling.model;
        let before = model.snapshot();
        let is_known = plan.victims.is_empty()
            && plan.placements.iter().all(|it| before.nomination(&it.pod.key) == Some(&it.node));
        let victims = Vec::from_iter(
            plan.victims
                .iter()
                .filter(|it| before.node_of(&it.key).is_some() && !it.terminating)
                .cloned(),
        );
        model.nominate(&waiter.pods, &plan.placements, &plan.victims);
        if !is_known {
            let message = format!("{} It waits for preempted pods to end.", refusal.message());
            let message = Arc::<str>::from(message);
            self.queue.note_gang_reason(&waiter.pod, message.clone(), &before);
            self.actions.push(Action::Preempt(Plan { victims, ..plan }, message));
        }
        self.queue.await_victims(&waiter.pod, refusal, snapshot, waiter.revision);
    }

    /// Ends any nomination, and says why.
    pub(super) fn refuse(&mut self, waiter: &Waiter, refusal: Refusal, snapshot: &Snapshot) {
        self.scheduling.model.end_nominations(&waiter.pods);
        self.queue.refuse(&waiter.pod, refusal, snapshot, waiter.revision, waiter.now);
    }

    /// During a pause, the nomination and the reason from the last search stand.
    pub(super) fn keep_waiting(&mut self, waiter: &Waiter, refusal: Refusal, snapshot: &Snapshot) {
        match refusal {
            Refusal::NoNodeFits(..) => {
                self.queue.refuse(&waiter.pod, refusal, snapshot, waiter.revision, waiter.now)
            }
            Refusal::Other(_, hints) => {
                self.queue.mark_unschedulable(&waiter.pod, waiter.revision, hints)
            }
        }
    }
}
