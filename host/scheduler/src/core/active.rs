//! The pods that wait for a node, in the order in which they get one.
//!
//! The pods of one namespace with the same [`Demand`] form an equivalence class. When its first pod
//! fits no node, the whole class is unschedulable until one of the nodes that changed fits. So the
//! cost of a backlog that cannot fit depends on the number of its classes, not of its pods.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use quarterdeck_cluster::{Demand, Generations, Key, Pod, Snapshot};

use super::changed_nodes::ChangedNodes;

/// Checking the unschedulable classes takes at most one part in this many of the time...
const LOOK_SHARE: u32 = 20;
/// ...unless it is this quick, when it comes before every decision so that priority holds exactly.
const QUICK_LOOK: Duration = Duration::from_millis(2);

/// When a pod's turn comes among those of its priority.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Turn {
    /// Resources are being kept for it, or for its gang.
    First,
    /// By how long it has waited: since this time.
    Since(u64),
}

type Rank = (Reverse<i32>, Turn, Key);

#[derive(Clone, PartialEq, Eq, Hash)]
enum ClassKey {
    /// With the namespace, and whether the pods may preempt.
    Shared(Demand, Arc<str>, bool),
    /// The fate of others says nothing about a gang, or about a pod that has a nomination.
    Own(Key),
}

#[derive(Default)]
pub(super) struct ActiveQueue {
    classes: HashMap<ClassKey, Class>,
    /// The first pod of each schedulable class.
    fronts: BTreeMap<Rank, Arc<Pod>>,
    unschedulable: HashMap<ClassKey, Unschedulable>,
    /// The earliest `retry` among those, or earlier.
    next_retry: Option<Instant>,
    /// The nodes as they were when they fitted no unschedulable class, and their version.
    full: Option<(Generations, u64)>,
    next_look: Option<Instant>,
}

#[derive(Default)]
struct Class {
    pods: BTreeMap<Rank, Arc<Pod>>,
    /// Those that have not been told why they wait.
    untold: HashSet<Key>,
}

struct Unschedulable {
    reason: Arc<str>,
    /// It stands for the class.
    pod: Arc<Pod>,
    /// When the class may try to preempt again.
    retry: Option<Instant>,
}

fn rank(pod: &Pod, turn: Turn) -> Rank {
    (Reverse(pod.priority), turn, pod.key.clone())
}

fn class_of(pod: &Pod, is_first: bool) -> ClassKey {
    match is_first || pod.gang.is_some() {
        true => ClassKey::Own(pod.key.clone()),
        false => ClassKey::Shared(pod.demand(), pod.key.namespace.clone(), pod.may_preempt()),
    }
}

impl ActiveQueue {
    /// Adds a pod, or replaces it with a later version that asks the same. Returns why it has to
    /// wait, if that is known and it has not been told.
    pub fn insert(&mut self, pod: &Arc<Pod>, turn: Turn) -> Option<Arc<str>> {
        let key = class_of(pod, turn == Turn::First);
        let reason = self.unschedulable.get(&key).map(|it| it.reason.clone());
        let is_new = self.edit(key, |class| {
            let is_new = class.pods.insert(rank(pod, turn), pod.clone()).is_none();
            if is_new && reason.is_none() {
                class.untold.insert(pod.key.clone());
            }
            is_new
        });
        reason.filter(|_| is_new)
    }

    pub fn remove(&mut self, pod: &Pod, turn: Turn) {
        self.edit(class_of(pod, turn == Turn::First), |class| {
            class.pods.remove(&rank(pod, turn));
            class.untold.remove(&pod.key);
        });
    }

    pub fn first(&self) -> Option<Arc<Pod>> {
        self.fronts.values().next().cloned()
    }

    /// The first pod of each class that has the highest priority, unless one of them must be first.
    pub fn fronts(&self) -> impl Iterator<Item = &Arc<Pod>> {
        let top = self.fronts.keys().next().filter(|it| it.1 != Turn::First).map(|it| it.0);
        self.fronts.iter().take_while(move |(rank, _)| Some(rank.0) == top).map(|(_, pod)| pod)
    }

    /// Makes the class of a pod that fits no node unschedulable. Returns the pods that need to be told.
    pub fn mark_unschedulable(
        &mut self,
        pod: &Arc<Pod>,
        reason: Arc<str>,
        retry: Option<Instant>,
        snapshot: &Snapshot,
    ) -> HashSet<Key> {
        let key = class_of(pod, false);
        let Some(class) = self.classes.get_mut(&key) else { return HashSet::new() };
        if let Some(front) = class.pods.keys().next() {
            self.fronts.remove(front);
        }
        self.unschedulable.insert(key, Unschedulable { reason, pod: pod.clone(), retry });
        self.next_retry = self.next_retry.into_iter().chain(retry).min();
        self.full.get_or_insert_with(|| {
            (snapshot.nodes().generations(), snapshot.versions().free_resources)
        });
        std::mem::take(&mut class.untold)
    }

    /// Makes the classes that now fit a node schedulable. Returns whether it checked them.
    pub fn requeue(&mut self, snapshot: &Snapshot, now: Instant) -> bool {
        if self.next_due(snapshot, now).is_none_or(|due| due > now) {
            return false;
        }
        let changed = ChangedNodes::since(self.full.as_ref().map(|it| &it.0), snapshot);
        let is_hopeful = |_: &ClassKey, Unschedulable { pod, retry, .. }: &mut Unschedulable| {
            retry.is_some_and(|at| at <= now) || changed.fit(pod)
        };
        for (key, _) in self.unschedulable.extract_if(is_hopeful) {
            let front = self.classes.get(&key).and_then(|class| class.pods.first_key_value());
            self.fronts.extend(front.map(|(rank, pod)| (rank.clone(), pod.clone())));
        }
        self.next_retry = self.unschedulable.values().filter_map(|it| it.retry).min();
        self.full = (!self.unschedulable.is_empty())
            .then(|| (snapshot.nodes().generations(), snapshot.versions().free_resources));
        true
    }

    /// Spaces the checks by how long the one at `now` took.
    pub fn note_requeue_time(&mut self, now: Instant, took: Duration) {
        self.next_look = (took > QUICK_LOOK).then(|| now + took * LOOK_SHARE);
    }

    /// When to call `requeue`, if nothing more changes.
    pub fn next_due(&self, snapshot: &Snapshot, now: Instant) -> Option<Instant> {
        let (_, version) = self.full.as_ref()?;
        let due =
            if *version == snapshot.versions().free_resources { self.next_retry? } else { now };
        Some(self.next_look.map_or(due, |it| it.max(due)))
    }

    /// Changes a class, and keeps `fronts` in step.
    fn edit<T>(&mut self, key: ClassKey, change: impl FnOnce(&mut Class) -> T) -> T {
        let is_schedulable = !self.unschedulable.contains_key(&key);
        let class = self.classes.entry(key.clone()).or_default();
        if let Some(front) = class.pods.keys().next() {
            self.fronts.remove(front);
        }
        let result = change(class);
        match class.pods.first_key_value() {
            Some((rank, pod)) if is_schedulable => {
                drop(self.fronts.insert(rank.clone(), pod.clone()))
            }
            Some(_) => {}
            None => {
                self.classes.remove(&key);
                self.unschedulable.remove(&key);
            }
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use quarterdeck_cluster::{Feed, Model};
    use serde_json::json;

    use super::*;

    const NOW: Turn = Turn::Since(0);

    fn pod(name: &str, priority: i32, cpu: u32) -> Arc<Pod> {
        let json = json!({"spec": {"priority": priority, "overhead": {"cpu": cpu}}});
        Arc::new(Pod::parse(Key::new(None, name), &json.to_string()).unwrap())
    }

    fn drain(queue: &mut ActiveQueue) -> Vec<String> {
        let next = || queue.first().inspect(|pod| queue.remove(pod, NOW));
        std::iter::from_fn(next).map(|pod| pod.key.to_string()).collect()
    }

    #[test]
    fn pods_leave_by_priority_whatever_their_class() {
        let mut queue = ActiveQueue::default();
        for pod in [pod("d", 0, 1), pod("b", 0, 1), pod("c", 0, 2), pod("z", 9, 1)] {
            assert_eq!(queue.insert(&pod, NOW), None);
        }
        assert_eq!(drain(&mut queue), ["z", "b", "c", "d"]);
        assert!(queue.classes.is_empty());
    }

    #[test]
    fn an_unschedulable_class_tells_each_pod_once_and_returns_only_for_a_node_that_fits() {
        let (mut queue, model) = (ActiveQueue::default(), Model::of_manifests(Vec::new()).unwrap());
        let (a, b, late) = (pod("a", 0, 4), pod("b", 0, 4), pod("late", 0, 4));
        for pod in [&a, &b, &pod("small", 0, 1)] {
            queue.insert(pod, NOW);
        }
        assert_eq!(queue.mark_unschedulable(&a, "full".into(), None, &model.snapshot()).len(), 2);
        assert_eq!(
            [queue.insert(&late, NOW), queue.insert(&late, NOW)],
            [Some("full".into()), None]
        );
        assert_eq!(drain(&mut queue), ["small"]);

        for (cpu, expected) in [(3, &[][..]), (4, &["a", "b", "late"])] {
            let node = json!({"status": {"allocatable": {"cpu": cpu, "pods": 9}}}).to_string();
            model.simulate(&Feed::Nodes, Key::new(None, "node"), Some(&node)).unwrap();
            queue.requeue(&model.snapshot(), Instant::now() + Duration::from_secs(3600));
            assert_eq!(drain(&mut queue), expected);
        }
    }
}
