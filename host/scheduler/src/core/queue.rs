//! The scheduling queue: which waiting pod is next, and what becomes of one that gets no node.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use quarterdeck_cluster::{
    Fit, GangKey, Generations, Group, Key, Model, Placement, Pod, Snapshot, Waiting,
};

use super::active::{ActiveQueue, Turn};
use super::backoff::Backoff;
use super::changed_nodes::ChangedNodes;
use super::filter::{self, Refusal};
use super::gangs::Gangs;
use super::plan::Plan;
use super::slow::SlowPods;
use super::unschedulable::{QueueingHints, Revision, Unschedulable};

/// How many unschedulable pods may get another try before one of lower priority takes freed resources.
const MAX_OVERTAKING: usize = 16;

/// The time, on both clocks.
#[derive(Clone, Copy)]
pub(crate) struct Now {
    /// For waits.
    pub instant: Instant,
    /// Milliseconds since 1970, which order a pod among the others' creation times.
    pub timestamp: u64,
}

/// What a pod's owner should be told.
pub(crate) enum Notice {
    /// Why no node suits the pod.
    Unschedulable(Arc<Pod>, Arc<str>),
    /// The pod waits among those that the plugins are slow for.
    Slow(Arc<Pod>),
    /// Why a gang waits.
    Gang(GangKey, Group, Arc<str>),
}

/// The waiting pods that name one scheduler.
pub(crate) struct SchedulingQueue {
    scheduler_name: String,
    /// The model's waiting pods, as far as they have been taken in.
    followed: Waiting,
    /// Each of these is in `active`, `unschedulable` or `slow`.
    pods: HashMap<Key, (Arc<Pod>, State)>,
    active: ActiveQueue,
    gangs: Gangs,
    /// The nodes at the last `sync`, while any pod has a nomination.
    nodes: Option<Generations>,
    /// The nodes at the last look at `unschedulable`, while any pod has a nomination.
    checked: Option<Generations>,
    /// With the pod itself, if it is a preemptor that lacks nothing but room on a node.
    unschedulable: Unschedulable<Option<Arc<Pod>>>,
    /// The pods in `unschedulable` by priority, each with the version of the free resources that it
    /// was refused at.
    by_priority: BTreeMap<(Reverse<i32>, Key), u64>,
    /// The priority that those were last put ahead of, until a pod of that priority has had a cycle.
    overtaken: Option<i32>,
    slow: SlowPods,
    backoff: Backoff,
    revision: Revision,
    notices: Vec<Notice>,
    has_new_claims: bool,
}

#[derive(Clone, Copy)]
enum State {
    Active(Turn),
    Unschedulable,
    /// Since this time.
    Slow(u64),
}

impl SchedulingQueue {
    pub fn new(scheduler_name: String, now: Now) -> Self {
        Self {
            scheduler_name,
            followed: Waiting::default(),
            pods: HashMap::new(),
            active: ActiveQueue::default(),
            gangs: Gangs::default(),
            nodes: None,
            checked: None,
            unschedulable: Unschedulable::new(now.instant),
            by_priority: BTreeMap::new(),
            overtaken: None,
            slow: SlowPods::default(),
            backoff: Backoff::default(),
            revision: Revision::default(),
            notices: Vec::new(),
            has_new_claims: false,
        }
    }

    pub fn len(&self) -> usize {
        self.pods.len() + self.gangs.others()
    }

    pub fn gang_count(&self) -> usize {
        self.gangs.count()
    }

    /// Why each gang waits.
    pub fn gang_reasons(&self) -> impl Iterator<Item = &Arc<str>> {
        self.gangs.reasons()
    }

    /// The waiting members of a pod's gang that name this scheduler.
    pub fn members(&self, pod: &Pod) -> Vec<Arc<Pod>> {
        self.gangs.members(pod).cloned().collect()
    }

    /// Requeues the equivalence classes that now fit a node. If it checked any, the result is true,
    /// and the caller passes the time that the check took to `note_requeue_time`.
    pub fn requeue_classes(&mut self, snapshot: &Snapshot, now: Now) -> bool {
        self.active.requeue(snapshot, now.instant)
    }

    pub fn note_requeue_time(&mut self, now: Now, took: Duration) {
        self.active.note_requeue_time(now.instant, took);
    }

    /// Takes in the pods that came, changed or went, and requeues those that are worth another try.
    pub fn sync(&mut self, snapshot: &Snapshot, revision: Revision, now: Now) {
        if self.revision.generation != revision.generation {
            self.unschedulable.end_pause(now.instant);
        }
        self.revision = revision;
        let earlier = std::mem::replace(&mut self.followed, snapshot.waiting().clone());
        for (key, pod) in snapshot.waiting().changes_since(&earlier) {
            let pod = pod.filter(|pod| self.is_mine(pod));
            self.has_new_claims |= pod.is_some_and(|it| it.has_claims());
            let member = pod.filter(|it| it.gang.is_some());
            self.gangs.follow(key, member, now.instant);
            if member.is_none() || self.pods.get(key).is_some_and(|(it, _)| it.gang.is_none()) {
                self.follow(key, pod.filter(|_| member.is_none()), snapshot);
            }
        }
        let gangs = self.gangs.take_changes();
        for key in gangs.iter().filter_map(|(old, _)| old.as_ref()) {
            if self.pods.get(key).is_some_and(|(it, _)| it.gang.is_some()) {
                self.forget(key);
            }
        }
        for pod in gangs.into_iter().filter_map(|(_, new)| new) {
            self.enqueue(pod, None, snapshot);
        }
        for key in self.take_due(snapshot, now).into_iter().chain(self.vacated_for(snapshot)) {
            self.requeue(&key, snapshot, now);
        }
    }

    /// When to come back, if nothing more changes.
    pub fn next_due(&self, snapshot: &Snapshot, now: Now) -> Option<Instant> {
        let due = [
            self.active.next_due(snapshot, now.instant),
            self.unschedulable.next_due(self.revision),
        ];
        due.into_iter().flatten().min()
    }

    /// The pod for the next cycle. It stays in the queue until it is refused or reserved.
    pub fn next(&mut self, snapshot: &Snapshot, now: Now) -> Option<Arc<Pod>> {
        loop {
            let pod = self.first(snapshot, now)?;
            let Some(at) = self.backoff_of(&pod, now) else { return Some(pod) };
            self.mark_unschedulable(
                &pod,
                self.revision,
                QueueingHints { at: Some(at), ..QueueingHints::default() },
            );
            if let Some(gang) = snapshot.gang_of(&pod).filter(|it| it.is_partial()) {
                let reason = format!(
                    "The gang {} is only partly bound. A binding failed, and is tried again.",
                    gang.key
                );
                self.note_gang_reason(&pod, reason.into(), snapshot);
            }
        }
    }

    /// The pods that could as well have the next cycle, with one of each namespace before a second.
    pub fn contenders(&self, most: usize, now: Now) -> Vec<Arc<Pod>> {
        let (mut seen, ready) =
            (HashSet::new(), self.active.fronts().filter(|it| self.backoff_of(it, now).is_none()));
        let (firsts, rest): (Vec<_>, Vec<_>) = ready.partition(|it| seen.insert(&it.key.namespace));
        firsts.into_iter().chain(rest).take(most).cloned().collect()
    }

    /// Keeps a pod that got no node at `revision` until something could change that.
    pub fn refuse(
        &mut self,
        pod: &Arc<Pod>,
        refusal: Refusal,
        snapshot: &Snapshot,
        revision: Revision,
        now: Now,
    ) {
        let has_class = pod.gang.is_none()
            && matches!(self.pods.get(&pod.key), Some((_, State::Active(Turn::Since(_)))));
        match refusal {
            Refusal::NoNodeFits(message, retry) if has_class => {
                let message = Arc::<str>::from(message);
                for key in self.active.mark_unschedulable(pod, message.clone(), retry, snapshot) {
                    if let Some((pod, _)) = self.pods.get(&key) {
                        self.tell_that_no_node_fits(pod.clone(), message.clone(), snapshot);
                    }
                }
            }
            refusal => {
                let (message, mut hints) = refusal.into_parts();
                if let Err(at) = self.tell(pod, message.into(), snapshot, now) {
                    hints.at = hints.at.into_iter().chain([at]).min();
                }
                self.mark_unschedulable(pod, revision, hints);
            }
        }
    }

    /// Like `refuse`, for a pod or a gang that has just been nominated. `snapshot` is its cycle's.
    pub fn await_victims(
        &mut self,
        pod: &Arc<Pod>,
        refusal: Refusal,
        snapshot: &Snapshot,
        revision: Revision,
    ) {
        let lacks_only_room = matches!(refusal, Refusal::NoNodeFits(..))
            && pod.gang.is_none()
            && Fit::demand_is_all(snapshot, pod);
        self.checked.get_or_insert_with(|| snapshot.nodes().generations());
        self.keep(pod, revision, refusal.into_parts().1, lacks_only_room.then(|| pod.clone()));
    }

    /// Notes why a pod's gang waits, and tells only its group.
    pub fn note_gang_reason(&mut self, pod: &Pod, reason: Arc<str>, snapshot: &Snapshot) {
        if pod.gang.as_ref().is_some_and(|it| self.gangs.set_reason(&it.key, &reason)) {
            self.tell_group(pod, reason, snapshot);
        }
    }

    /// Takes a plan's pods out of the queue, and reserves their nodes. If that fails, the pods that
    /// still wait come back with the next `sync`.
    pub fn reserve(&mut self, plan: &Plan, model: &Model, now: Now) -> bool {
        for Placement { pod, .. } in &plan.placements {
            self.gangs.follow(&pod.key, None, now.instant);
            self.forget(&pod.key);
            self.slow.clear_overruns(&pod.key);
            // If the bind fails before the next `sync`, the pod must still seem to come back.
            self.followed.forget(&pod.key);
        }
        plan.reserve(model)
    }

    /// To be called before a `sync` that shows the pod without its reservation.
    pub fn note_failed_binding(&mut self, pod: &Pod, now: Now) {
        self.backoff.note_failure(pod, now.instant);
    }

    /// Gives a pod or its gang no cycle for a while.
    pub fn rest(&mut self, pod: &Pod, now: Instant, wait: Duration) {
        self.backoff.rest(pod, now, wait);
    }

    /// Moves a pod to the back of its priority, or refused pods could starve the rest. A gang keeps
    /// its place, since it needs many resources to be free at once.
    pub fn requeue(&mut self, key: &Key, snapshot: &Snapshot, now: Now) {
        if let Some(pod) = self.forget(key) {
            let since = pod.gang.is_none().then_some(now.timestamp);
            self.enqueue(pod, since, snapshot);
        }
    }

    /// Notes whether the plugins answered for a pod within their time.
    pub fn note_pace(&mut self, key: &Key, was_quick: bool) {
        if was_quick { self.slow.clear_overruns(key) } else { self.slow.note_overrun(key) }
    }

    /// If the plugins are known to be slow for a pod, has it wait for `next_slow`, and returns true.
    pub fn defer_if_slow(&mut self, pod: &Arc<Pod>, now: Now) -> bool {
        if !self.slow.is_known(&pod.key) {
            return false;
        }
        self.mark_slow(pod, now);
        self.slow.insert(pod, now.timestamp);
        if pod.pending.as_ref().is_some_and(|it| it.condition.is_none()) {
            self.notices.push(Notice::Slow(pod.clone()));
        }
        true
    }

    /// Keeps a pod out of the cycles while its plugins run in the background.
    pub fn mark_slow(&mut self, pod: &Arc<Pod>, now: Now) {
        self.forget(&pod.key);
        self.pods.insert(pod.key.clone(), (pod.clone(), State::Slow(now.timestamp)));
    }

    pub fn next_slow(&mut self) -> Option<Arc<Pod>> {
        self.slow.pop()
    }

    /// The latest version of a pod, if it still waits for the slow answer about this version.
    pub fn awaiting_verdict(&self, then: &Pod) -> Option<Arc<Pod>> {
        let (pod, state) = self.pods.get(&then.key)?;
        (matches!(state, State::Slow(_)) && pod.asks_the_same_as(then)).then(|| pod.clone())
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    /// Whether a pod with claims was queued since the last call, so that the model needs volumes.
    pub fn take_has_new_claims(&mut self) -> bool {
        std::mem::take(&mut self.has_new_claims)
    }

    fn first(&mut self, snapshot: &Snapshot, now: Now) -> Option<Arc<Pod>> {
        let Some(priority) = self.active.first().map(|pod| pod.priority) else {
            self.overtaken = None;
            return None;
        };
        if self.overtaken.is_none() {
            let higher =
                self.by_priority.iter().take_while(|((Reverse(its), _), _)| *its > priority);
            let hopeful = higher
                .take(MAX_OVERTAKING)
                .filter(|(_, version)| **version != self.revision.versions.free_resources);
            for key in Vec::from_iter(hopeful.map(|((_, key), _)| key.clone())) {
                self.requeue(&key, snapshot, now);
                self.overtaken = Some(priority);
            }
        }
        self.active.first().inspect(|pod| _ = self.overtaken.take_if(|low| pod.priority <= *low))
    }

    fn backoff_of(&self, pod: &Arc<Pod>, now: Now) -> Option<Instant> {
        let pods = self.gangs.members(pod).chain([pod]).take_while(|_| !self.backoff.is_empty());
        pods.filter_map(|it| self.backoff.until(it, now.instant)).max()
    }

    /// Every victim that ends frees resources, but as a rule only for its own preemptor.
    fn take_due(&mut self, snapshot: &Snapshot, now: Now) -> Vec<Key> {
        if !self.unschedulable.is_due(self.revision, now.instant) {
            return Vec::new();
        }
        let changed = ChangedNodes::since(self.checked.as_ref(), snapshot);
        self.checked = snapshot.nominated().next().map(|_| snapshot.nodes().generations());
        let has_chance = |preemptor: &Option<Arc<Pod>>, were_freed| match preemptor {
            Some(pod) => changed.fit(pod) || changed.end_wait_of(pod, now.timestamp),
            None => were_freed,
        };
        let due = self.unschedulable.take_due_if(self.revision, now.instant, has_chance);
        due.into_iter().map(|(key, _)| key).collect()
    }

    /// The nominated pods from whose node the last victim has gone. They need not wait for a look.
    fn vacated_for(&mut self, snapshot: &Snapshot) -> Vec<Key> {
        let nodes = snapshot.nodes();
        let now = snapshot.nominated().next().map(|_| nodes.generations());
        let changed = std::mem::replace(&mut self.nodes, now).map(|it| nodes.changed_since(&it));
        let rows = changed.into_iter().flatten().filter_map(|node| nodes.row(node));
        let pods =
            rows.filter(|row| !row.pods.iter().any(|it| it.terminating)).flat_map(|row| &row.pods);
        let waits = |it: &&Arc<Pod>| {
            it.gang.is_none() && matches!(self.pods.get(&it.key), Some((_, State::Unschedulable)))
        };
        pods.filter(waits).map(|it| it.key.clone()).collect()
    }

    /// An error is the time at which a gang can be told.
    fn tell(
        &mut self,
        pod: &Arc<Pod>,
        message: Arc<str>,
        snapshot: &Snapshot,
        now: Now,
    ) -> Result<(), Instant> {
        let (pods, is_new) = match &pod.gang {
            Some(membership) => self.gangs.tell(&membership.key, &message, now.instant)?,
            None => (vec![pod.clone()], false),
        };
        self.notices.extend(pods.into_iter().map(|it| Notice::Unschedulable(it, message.clone())));
        if is_new {
            self.tell_group(pod, message, snapshot);
        }
        Ok(())
    }

    fn tell_group(&mut self, pod: &Pod, message: Arc<str>, snapshot: &Snapshot) {
        let notice = snapshot
            .gang_of(pod)
            .and_then(|it| Some(Notice::Gang(it.key, it.group.ok()?, message)));
        self.notices.extend(notice);
    }

    fn is_mine(&self, pod: &Pod) -> bool {
        !pod.terminating
            && pod
                .pending
                .as_ref()
                .is_some_and(|it| *it.scheduler == *self.scheduler_name && !it.gated)
    }

    fn follow(&mut self, key: &Key, pod: Option<&Arc<Pod>>, snapshot: &Snapshot) {
        if let (Some((known, state)), Some(pod)) = (self.pods.get_mut(key), pod)
            && known.asks_the_same_as(pod)
        {
            *known = pod.clone();
            if let State::Active(turn) = *state {
                self.active.insert(pod, turn);
            }
            return;
        }
        self.forget(key);
        self.slow.clear_overruns(key);
        if let Some(pod) = pod {
            self.enqueue(pod.clone(), None, snapshot);
        }
    }

    fn enqueue(&mut self, pod: Arc<Pod>, since: Option<u64>, snapshot: &Snapshot) {
        // After a failover, the API server alone knows of a nomination.
        let is_nominated = |it: &Arc<Pod>| {
            snapshot.nomination(&it.key).is_some()
                || it.pending.as_ref().is_some_and(|it| !it.nominated_node.is_empty())
        };
        let is_first = self.gangs.members(&pod).chain([&pod]).any(is_nominated)
            || snapshot.gang_of(&pod).is_some_and(|it| it.is_partial());
        let turn = if is_first { Turn::First } else { Turn::Since(since.unwrap_or(pod.created)) };
        let refusal = self.active.insert(&pod, turn);
        self.pods.insert(pod.key.clone(), (pod.clone(), State::Active(turn)));
        if let Some(message) = refusal {
            self.tell_that_no_node_fits(pod, message, snapshot);
        }
    }

    fn forget(&mut self, key: &Key) -> Option<Arc<Pod>> {
        let (pod, state) = self.pods.remove(key)?;
        match state {
            State::Active(turn) => self.active.remove(&pod, turn),
            State::Slow(since) => self.slow.remove(&pod, since),
            State::Unschedulable => {
                self.unschedulable.remove(key);
                self.by_priority.remove(&(Reverse(pod.priority), key.clone()));
            }
        }
        Some(pod)
    }

    /// Like `refuse`, for a pod that has been told all that there is to tell.
    pub fn mark_unschedulable(&mut self, pod: &Arc<Pod>, refused: Revision, hints: QueueingHints) {
        self.keep(pod, refused, hints, None);
    }

    fn keep(
        &mut self,
        pod: &Arc<Pod>,
        refused: Revision,
        hints: QueueingHints,
        preemptor: Option<Arc<Pod>>,
    ) {
        self.forget(&pod.key);
        self.unschedulable.insert(pod.key.clone(), refused, hints, preemptor);
        self.by_priority
            .insert((Reverse(pod.priority), pod.key.clone()), refused.versions.free_resources);
        self.pods.insert(pod.key.clone(), (pod.clone(), State::Unschedulable));
    }

    /// A pod that free resources alone would not help is told that instead, and leaves its class.
    fn tell_that_no_node_fits(
        &mut self,
        pod: Arc<Pod>,
        mut message: Arc<str>,
        snapshot: &Snapshot,
    ) {
        if let Some(obstacle) = Fit::obstacle(snapshot, &pod) {
            message = filter::describe(obstacle).into();
            self.mark_unschedulable(&pod, self.revision, QueueingHints::default());
        }
        self.notices.push(Notice::Unschedulable(pod, message));
    }
}
