//! The scheduling cycle of a gang.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant};

use quarterdeck_cluster::{Pod, Snapshot};

use super::post_filter::{Waiter, outranking};
use super::scheduler::Scheduler;
use crate::attempt::{Attempt, nominated_node};
use crate::core::{Members, Now, Plan, Refusal};
use crate::gang::GangAttempt;
use crate::preemption::{NoVictims, await_resources};

/// A gang keeps its place in the queue, so after an attempt that failed it rests this many times as long.
const REST: u32 = 3;
/// How often a late member looks whether the others have their volumes.
const VOLUME_LOOK: Duration = Duration::from_secs(1);

impl Scheduler {
    pub(super) async fn schedule_gang(&mut self, attempt: Attempt, now: Now) -> Option<Plan> {
        let (snapshot, pods) = (attempt.snapshot.clone(), self.queue.members(&attempt.pod));
        let waiter = Waiter {
            pod: attempt.pod.clone(),
            pods: pods.clone(),
            revision: attempt.revision(),
            now,
        };
        let whole = snapshot.gang_of(&waiter.pod)?;
        let members = Members::of(&whole, pods).and_then(|members| {
            // If that binding fails, a member that had been bound meanwhile would run alone.
            if whole.placed.iter().any(|it| snapshot.awaits_volumes(&it.key)) {
                let refusal =
                    members.turned_away("its volumes are being bound", Default::default());
                return Err(refusal.retrying_by(now.instant + VOLUME_LOOK));
            }
            Ok(members)
        });
        let members = match members {
            Ok(members) => Arc::new(members),
            Err(refusal) => {
                self.refuse(&waiter, refusal, &snapshot);
                return None;
            }
        };
        let nominated = members
            .pods
            .iter()
            .filter_map(|it| Some((it.key.clone(), nominated_node(&snapshot, it)?)));
        let attempt = Attempt {
            pod: members.pods[0].clone(),
            ..attempt.on(snapshot.without_nominations(&members.pods))
        };
        let mut gang = GangAttempt { attempt, nominated: nominated.collect(), members };
        let mut refusal = match gang.plan(&gang.attempt.snapshot).await {
            Ok(plan) => return Some(plan),
            Err(refusal) => refusal,
        };
        // It has waited since it became complete. A partly bound gang has no time to lose.
        let since = gang
            .members
            .minimum()
            .iter()
            .map(|it| it.created)
            .max()
            .filter(|_| !gang.members.is_partial)
            .unwrap_or(0);
        let (is_oldest, younger) = self.contest_freed_resources(&snapshot, &waiter.pod, since);
        if let Some(attempt) = outranking(&gang.attempt, &younger) {
            gang.attempt = attempt;
            match gang.plan(&gang.attempt.snapshot).await {
                Ok(plan) => return Some(plan),
                Err(truer) => refusal = truer,
            }
        }
        if !gang.members.is_partial {
            let took = now.instant.elapsed();
            self.queue.rest(&waiter.pod, now.instant + took, took * REST);
        }
        let is_short = gang.members.is_partial || gang.members.placed == 0;
        let starves_in = self
            .config
            .gang_wait()
            .saturating_sub(Duration::from_millis(now.timestamp.saturating_sub(since)));
        let starves_in = if gang.members.is_partial {
            Duration::ZERO
        } else {
            starves_in.min(Duration::from_secs(3600))
        };
        let may_reserve = is_short && starves_in.is_zero() && is_oldest;
        if is_short && !starves_in.is_zero() {
            refusal = refusal.retrying_by(now.instant + starves_in);
        }
        if !self.config.preemption && !may_reserve {
            self.refuse(&waiter, refusal, &snapshot);
        } else if let Some(until) = self.pauses.until(&waiter) {
            self.keep_waiting(&waiter, refusal.retrying_by(until), &snapshot);
        } else {
            self.post_filter_gang(&gang, &waiter, refusal, may_reserve.then_some((since, younger)))
                .await;
        }
        None
    }

    /// Whether no older gang has the freed resources kept for it, and the members of a younger one that has.
    fn contest_freed_resources(
        &mut self,
        snapshot: &Snapshot,
        pod: &Pod,
        since: u64,
    ) -> (bool, Vec<Arc<Pod>>) {
        let holder = self.starving.as_ref().filter(|(it, _)| {
            it.gang.as_ref().map(|it| &it.key) != pod.gang.as_ref().map(|it| &it.key)
        });
        let Some((holder, its_since)) = holder else { return (true, Vec::new()) };
        let mut members = self.queue.members(holder);
        members.retain(|it| snapshot.nomination(&it.key).is_some());
        let is_older = members.is_empty()
            || (Reverse(pod.priority), since) < (Reverse(holder.priority), *its_since);
        (is_older, if is_older { members } else { Vec::new() })
    }

    /// `starving` has the gang's age if it may reserve, and the pods that then lose their nominations.
    async fn post_filter_gang(
        &mut self,
        gang: &GangAttempt,
        waiter: &Waiter,
        refusal: Refusal,
        starving: Option<(u64, Vec<Arc<Pod>>)>,
    ) {
        let (started, model) = (Instant::now(), self.scheduling.model.clone());
        let preempted = match self.config.preemption {
            true => self.preemptor.for_gang(gang).await,
            false => Err(NoVictims::default()),
        };
        let awaited = match (&preempted, &starving) {
            (Err(_), Some(_)) => await_resources(gang).await,
            _ => None,
        };
        let refusal = refusal.retrying_by(self.pauses.begin(waiter, started.elapsed()));
        self.starving.take_if(|(it, _)| it.gang == waiter.pod.gang);
        match (preempted, awaited.zip(starving)) {
            (Ok(plan), _) => self.nominate(waiter, plan, refusal, &model.snapshot()),
            (Err(_), Some((plan, (since, younger)))) => {
                model.end_nominations(&younger);
                model.nominate(&waiter.pods, &plan.placements, &[]);
                self.starving = Some((waiter.pod.clone(), since));
                let refusal = refusal.adding("Resources are kept for the gang as they are freed.");
                self.queue.refuse(
                    &waiter.pod,
                    refusal,
                    &model.snapshot(),
                    waiter.revision,
                    waiter.now,
                );
            }
            (Err(why), None) => self.refuse(waiter, why.added_to(refusal), &model.snapshot()),
        }
    }
}
