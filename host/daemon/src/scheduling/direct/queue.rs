//! The pods that wait for a node, in the order in which they get one.
//!
//! Pods with the same [`Demand`] stand in one line. When the first finds no room the whole line is
//! shut, and it opens when one of the nodes that changed has room. So the cost of a backlog that
//! cannot fit depends on the number of its shapes, not of its pods.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use quarterdeck_cluster::{Demand, Key, NodeTable, Pod, Snapshot, suits_any};

/// Looking for room for the shut lines takes at most one part in this many of the time...
const LOOK_SHARE: u32 = 20;
/// ...unless it is this quick, when it comes before every decision so that priority holds exactly.
const QUICK_LOOK: Duration = Duration::from_millis(2);

/// Priority, and then since when it has stood in line.
type Rank = (Reverse<i32>, u64, Key);

#[derive(Default)]
pub(super) struct Queue {
    lines: HashMap<Demand, Line>,
    /// The first pod of each open line.
    fronts: BTreeMap<Rank, Arc<Pod>>,
    /// Why each shut line is, and one pod that stands for it.
    shut: HashMap<Demand, (Arc<str>, Arc<Pod>)>,
    /// The nodes as they were when no shut line had room, and their version.
    full: Option<(NodeTable, u64)>,
    next_look: Option<Instant>,
}

#[derive(Default)]
struct Line {
    pods: BTreeMap<Rank, Arc<Pod>>,
    /// Those that have not been told why they wait.
    untold: HashSet<Key>,
}

fn rank(pod: &Pod, since: u64) -> Rank {
    (Reverse(pod.priority), since, pod.key.clone())
}

impl Queue {
    /// Adds a pod, or replaces it with a later version that asks the same. Returns why it has to
    /// wait, if that is known and it has not been told.
    pub fn insert(&mut self, pod: &Arc<Pod>, since: u64) -> Option<Arc<str>> {
        let demand = pod.demand();
        let reason = self.shut.get(&demand).map(|(reason, _)| reason.clone());
        let is_new = self.edit(demand, |line| {
            let is_new = line.pods.insert(rank(pod, since), pod.clone()).is_none();
            if is_new && reason.is_none() {
                line.untold.insert(pod.key.clone());
            }
            is_new
        });
        reason.filter(|_| is_new)
    }

    pub fn remove(&mut self, pod: &Pod, since: u64) {
        self.edit(pod.demand(), |line| {
            line.pods.remove(&rank(pod, since));
            line.untold.remove(&pod.key);
        });
    }

    pub fn first(&self) -> Option<Arc<Pod>> {
        self.fronts.values().next().cloned()
    }

    /// Shuts the line of a pod that found no room. Returns the pods that need to be told.
    pub fn shut(&mut self, pod: &Arc<Pod>, reason: Arc<str>, snapshot: &Snapshot) -> HashSet<Key> {
        let demand = pod.demand();
        let Some(line) = self.lines.get_mut(&demand) else { return HashSet::new() };
        if let Some(front) = line.pods.keys().next() {
            self.fronts.remove(front);
        }
        self.shut.insert(demand, (reason, pod.clone()));
        self.full.get_or_insert_with(|| (snapshot.nodes().clone(), snapshot.versions().room));
        std::mem::take(&mut line.untold)
    }

    /// Opens the lines for which there is now room.
    pub fn reopen(&mut self, snapshot: &Snapshot, now: Instant) {
        if self.next_due(snapshot, now).is_none_or(|due| due > now) {
            return;
        }
        let (nodes, started) = (snapshot.nodes(), Instant::now());
        let changed = self.full.take().map(|(earlier, _)| nodes.changed_since(&earlier));
        let changed = changed.unwrap_or_default();
        for (demand, _) in self.shut.extract_if(|_, (_, pod)| suits_any(snapshot, pod, &changed)) {
            let front = self.lines.get(&demand).and_then(|line| line.pods.first_key_value());
            self.fronts.extend(front.map(|(rank, pod)| (rank.clone(), pod.clone())));
        }
        self.full = (!self.shut.is_empty()).then(|| (nodes.clone(), snapshot.versions().room));
        let took = started.elapsed();
        self.next_look = (took > QUICK_LOOK).then(|| now + took * LOOK_SHARE);
    }

    /// When to call `reopen`, if nothing more changes.
    pub fn next_due(&self, snapshot: &Snapshot, now: Instant) -> Option<Instant> {
        let (_, room) = self.full.as_ref()?;
        (*room != snapshot.versions().room).then(|| self.next_look.unwrap_or(now))
    }

    /// Changes a line, and keeps `fronts` in step.
    fn edit<T>(&mut self, demand: Demand, change: impl FnOnce(&mut Line) -> T) -> T {
        let is_open = !self.shut.contains_key(&demand);
        let line = self.lines.entry(demand.clone()).or_default();
        if let Some(front) = line.pods.keys().next() {
            self.fronts.remove(front);
        }
        let result = change(line);
        match line.pods.first_key_value() {
            Some((rank, pod)) if is_open => drop(self.fronts.insert(rank.clone(), pod.clone())),
            Some(_) => {}
            None => {
                self.lines.remove(&demand);
                self.shut.remove(&demand);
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

    fn pod(name: &str, priority: i32, cpu: u32) -> Arc<Pod> {
        let json = json!({"spec": {"priority": priority, "overhead": {"cpu": cpu}}});
        Arc::new(Pod::parse(Key::new(None, name), &json.to_string()).unwrap())
    }

    fn drain(queue: &mut Queue) -> Vec<String> {
        let next = || queue.first().inspect(|pod| queue.remove(pod, 0));
        std::iter::from_fn(next).map(|pod| pod.key.to_string()).collect()
    }

    #[test]
    fn pods_leave_by_priority_whatever_their_line() {
        let mut queue = Queue::default();
        for pod in [pod("d", 0, 1), pod("b", 0, 1), pod("c", 0, 2), pod("z", 9, 1)] {
            assert_eq!(queue.insert(&pod, 0), None);
        }
        assert_eq!(drain(&mut queue), ["z", "b", "c", "d"]);
        assert!(queue.lines.is_empty());
    }

    #[test]
    fn a_shut_line_tells_each_pod_once_and_opens_only_for_a_node_with_room() {
        let (mut queue, model) = (Queue::default(), Model::of_manifests(Vec::new()).unwrap());
        let (a, b, late) = (pod("a", 0, 4), pod("b", 0, 4), pod("late", 0, 4));
        for pod in [&a, &b, &pod("small", 0, 1)] {
            queue.insert(pod, 0);
        }
        assert_eq!(queue.shut(&a, "full".into(), &model.snapshot()).len(), 2);
        assert_eq!([queue.insert(&late, 0), queue.insert(&late, 0)], [Some("full".into()), None]);
        assert_eq!(drain(&mut queue), ["small"]);

        for (cpu, expected) in [(3, &[][..]), (4, &["a", "b", "late"])] {
            let node = json!({"status": {"allocatable": {"cpu": cpu, "pods": 9}}}).to_string();
            model.simulate(&Feed::Nodes, Key::new(None, "node"), Some(&node)).unwrap();
            queue.reopen(&model.snapshot(), Instant::now() + Duration::from_secs(3600));
            assert_eq!(drain(&mut queue), expected);
        }
    }
}
