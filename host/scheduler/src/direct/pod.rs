//! The scheduling cycle of a pod that is in no gang.

use std::sync::Arc;

use quarterdeck_cluster::Snapshot;
use quarterdeck_policy::PluginSet;

use super::post_filter::{Waiter, outranking};
use super::reuse;
use super::scheduler::Scheduler;
use super::slow::Decided;
use crate::attempt::{Attempt, nominated_node};
use crate::core::{self, Now, Plan, Refusal};
use crate::cycle::{PATIENCE, Pace};

impl Scheduler {
    pub(super) async fn schedule_pod(&mut self, mut attempt: Attempt, now: Now) -> Option<Plan> {
        let (pod, revision) = (attempt.pod.clone(), attempt.revision());
        let nominated = nominated_node(&attempt.snapshot, &pod);
        attempt.snapshot = attempt.snapshot.without_nominations([&pod]);
        if let Some(node) = nominated
            && let Some(plan) = attempt.try_node(node).await
        {
            return Some(plan);
        }
        let mut refusal = match self.filter_and_score(&attempt, now).await? {
            Ok(plan) => return Some(plan),
            Err(refusal) => refusal,
        };
        if let Some(attempt) = outranking(&attempt, &[]) {
            match self.filter_and_score(&attempt, now).await? {
                Ok(plan) => return Some(plan),
                Err(truer) => refusal = truer,
            }
        }
        let waiter = Waiter { pod: pod.clone(), pods: vec![pod], revision, now };
        self.post_filter_pod(&attempt, waiter, nominated, refusal).await;
        None
    }

    /// `None` if the plugins are too slow for an answer in this cycle.
    async fn filter_and_score(
        &mut self,
        attempt: &Attempt,
        now: Now,
    ) -> Option<Result<Plan, Refusal>> {
        let (Attempt { pod, snapshot, .. }, shape) = (attempt, reuse::shape(attempt));
        if let Some(shape) = &shape
            && let Some(plan) = self.reuse_scores(attempt, shape).await
        {
            return Some(Ok(plan));
        }
        let mut feasible = match core::feasible(snapshot, pod) {
            Ok(feasible) => feasible,
            Err(refusal) => return Some(Err(refusal)),
        };
        let nodes = Arc::new(std::mem::take(&mut feasible.nodes));
        attempt.monitor(&nodes).await;
        if self.queue.defer_if_slow(pod, now) {
            return None;
        }
        let cycles = &self.scheduling.cycles;
        let pace = cycles.run_within(attempt, nodes, PATIENCE, cycles.try_slow_permit()).await;
        if !matches!(pace, Pace::Stopped { was_queued: true }) {
            self.queue.note_pace(&pod.key, matches!(pace, Pace::Quick(_)));
        }
        match pace {
            Pace::Quick(verdict) => {
                shape.into_iter().for_each(|it| self.keep_scores(attempt, it, &verdict));
                return Some(attempt.select(&feasible, &verdict));
            }
            Pace::Slow(rest) => {
                self.queue.mark_slow(pod, now);
                self.slow.go_on(attempt.clone(), feasible, rest);
            }
            // The time is read again, so that the pods which came meanwhile go first.
            Pace::Stopped { .. } => self.queue.requeue(&pod.key, snapshot, self.now()),
        }
        None
    }

    /// A slow decision that has ended. If there is none and none is running, this starts the next:
    /// only now will its snapshot hold the reservation of the one before.
    pub(super) fn take_decided(&mut self) -> Option<Decided> {
        let decided = self.slow.take_decided();
        match &decided {
            Some(it) if it.was_quick => self.queue.note_pace(&it.attempt.pod.key, true),
            None if self.slow.is_idle() => {
                self.slow.start(self.scheduling.clone(), self.queue.next_slow()?)
            }
            _ => {}
        }
        decided
    }

    /// Acts on a slow decision, as far as it still holds after the pods that went first.
    pub(super) fn settle(
        &mut self,
        Decided { attempt: then, answer, .. }: Decided,
        plugins: Arc<PluginSet>,
        snapshot: Arc<Snapshot>,
        now: Now,
    ) -> Option<Plan> {
        let pod = self.queue.awaiting_verdict(&then.pod)?;
        let latest = Attempt {
            plugins,
            snapshot: snapshot.without_nominations([&pod]),
            pod,
            ..then.clone()
        };
        let latest = outranking(&latest, &[]).unwrap_or(latest);
        let answer = answer.filter(|_| then.plugins.generation == latest.plugins.generation);
        if let Some((unsuitable, verdict)) = answer {
            if verdict.nodes.is_empty() {
                let refusal = then.select(&unsuitable, &verdict).err()?;
                self.scheduling.model.end_nominations(std::slice::from_ref(&latest.pod));
                self.queue.refuse(&latest.pod, refusal, &then.snapshot, then.revision(), now);
                return None;
            }
            if let Ok(feasible) = core::feasible(&latest.snapshot, &latest.pod) {
                let left = verdict.carried_over(&then.snapshot, &latest.snapshot, &feasible.nodes);
                if let Ok(plan) = latest.select(&feasible, &left) {
                    return Some(plan);
                }
            }
        }
        self.queue.requeue(&latest.pod.key, &snapshot, now);
        None
    }
}
