//! The unschedulable pods, each kept until something happens that could change the answer.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use quarterdeck_cluster::{Key, Snapshot, Versions};
use quarterdeck_policy::PluginSet;

/// The pause between looks at the cluster is this, `PAUSE_PER_POD` for each pod that the last look
/// brought back, and `PAUSE_PER_CHECK` for each that it left. However busy the cluster is, refused
/// pods then take a small share of the time.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const PAUSE_PER_POD: Duration = Duration::from_millis(2);
const PAUSE_PER_CHECK: Duration = Duration::from_micros(20);

/// The bounds on a wait that a plugin asks for.
const SHORTEST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// What is worth another try, besides new plugins, a changed node, and a pod leaving its node.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct QueueingHints {
    /// A pod was put on a node.
    pub arrivals: bool,
    /// The same, on any node: a plugin read sums over the whole cluster.
    pub totals: bool,
    /// A granted object changed.
    pub objects: bool,
    /// A remote cluster reported, or a pod started or gave up waiting.
    pub remote: bool,
    /// This time has come.
    pub at: Option<Instant>,
}

/// The state of the plugins and the cluster, in a few numbers.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub(crate) struct Revision {
    pub generation: u64,
    pub versions: Versions,
}

pub(crate) struct Unschedulable<T> {
    pods: HashMap<Key, (Revision, QueueingHints, T)>,
    timers: BTreeSet<(Instant, Key)>,
    /// What every pod has been compared with, if that is one revision.
    compared: Option<Revision>,
    next_look: Instant,
}

impl Revision {
    pub fn of(plugins: &PluginSet, snapshot: &Snapshot) -> Self {
        Self { generation: plugins.generation, versions: snapshot.versions() }
    }
}

impl QueueingHints {
    pub fn retry_within(&mut self, now: Instant, wait: Duration) {
        let at = now + wait.clamp(SHORTEST_WAIT, LONGEST_WAIT);
        self.at = Some(self.at.map_or(at, |earlier| earlier.min(at)));
    }

    /// Leaves out free resources.
    fn arose(&self, then: Revision, now: Revision) -> bool {
        then.generation != now.generation
            || self.arrivals && then.versions.arrivals != now.versions.arrivals
            || self.objects && then.versions.objects != now.versions.objects
            || self.remote && then.versions.remote != now.versions.remote
    }
}

impl<T> Unschedulable<T> {
    pub fn new(now: Instant) -> Self {
        let (pods, timers) = Default::default();
        Self { pods, timers, compared: None, next_look: now }
    }

    pub fn is_empty(&self) -> bool {
        self.pods.is_empty()
    }

    pub fn insert(&mut self, key: Key, refused: Revision, hints: QueueingHints, value: T) {
        self.remove(&key);
        self.timers.extend(hints.at.map(|at| (at, key.clone())));
        self.compared.take_if(|compared| *compared != refused);
        self.pods.insert(key, (refused, hints, value));
    }

    pub fn remove(&mut self, key: &Key) -> Option<T> {
        let (_, hints, value) = self.pods.remove(key)?;
        if let Some(at) = hints.at {
            self.timers.remove(&(at, key.clone()));
        }
        Some(value)
    }

    /// Takes out the pods that are worth another try.
    pub fn take_due(&mut self, revision: Revision, now: Instant) -> Vec<(Key, T)> {
        self.take_due_if(revision, now, |_, were_freed| were_freed)
    }

    /// The same, but `has_chance` judges the nodes' changes. It is told whether any resources were
    /// freed since the pod was refused.
    pub fn take_due_if(
        &mut self,
        revision: Revision,
        now: Instant,
        has_chance: impl Fn(&T, bool) -> bool,
    ) -> Vec<(Key, T)> {
        if !self.is_due(revision, now) {
            return Vec::new();
        }
        let rung = self.timers.iter().take_while(|(at, _)| *at <= now).map(|(_, key)| key);
        let changed = self.pods.iter().filter(|(_, (then, hints, value))| {
            let were_freed = then.versions.free_resources != revision.versions.free_resources;
            hints.arose(*then, revision) || has_chance(value, were_freed)
        });
        let keys: Vec<_> = rung.chain(changed.map(|(key, _)| key)).cloned().collect();
        let due: Vec<_> =
            keys.into_iter().filter_map(|key| self.remove(&key).map(|it| (key, it))).collect();
        self.compared = Some(revision);
        self.next_look = now
            + SHORTEST_PAUSE
            + PAUSE_PER_POD * due.len() as u32
            + PAUSE_PER_CHECK * self.pods.len() as u32;
        due
    }

    pub fn is_due(&self, revision: Revision, now: Instant) -> bool {
        self.next_due(revision).is_some_and(|due| due <= now)
    }

    /// When to call `take_due`, if nothing more changes.
    pub fn next_due(&self, revision: Revision) -> Option<Instant> {
        if self.pods.is_empty() {
            None
        } else if self.compared == Some(revision) {
            self.timers.first().map(|(at, _)| self.next_look.max(*at))
        } else {
            Some(self.next_look)
        }
    }

    /// New plugins are rare, and someone is watching for their effect.
    pub fn end_pause(&mut self, now: Instant) {
        self.next_look = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn due_after(change: impl Fn(&mut Revision), wait: Duration) -> Vec<&'static str> {
        let (mut pods, mut revision) = (Unschedulable::new(Instant::now()), Revision::default());
        let now = Instant::now();
        for (name, hints) in [
            ("plain", QueueingHints::default()),
            ("arrivals", QueueingHints { arrivals: true, ..QueueingHints::default() }),
            ("objects", QueueingHints { objects: true, ..QueueingHints::default() }),
            (
                "timer",
                QueueingHints {
                    at: Some(now + Duration::from_secs(9)),
                    ..QueueingHints::default()
                },
            ),
        ] {
            pods.insert(Key::new(None, name), revision, hints, name);
        }
        change(&mut revision);
        let mut due = Vec::from_iter(pods.take_due(revision, now + wait).iter().map(|it| it.1));
        due.sort_unstable();
        due
    }

    #[test]
    fn a_pod_comes_back_only_for_what_could_change_its_answer() {
        let (all, soon) = (["arrivals", "objects", "plain", "timer"], Duration::from_secs(1));
        assert_eq!(due_after(|_| (), soon), [""; 0]);
        assert_eq!(due_after(|_| (), soon * 10), ["timer"]);
        assert_eq!(due_after(|it| it.versions.arrivals += 1, soon), ["arrivals"]);
        assert_eq!(due_after(|it| it.versions.objects += 1, soon), ["objects"]);
        assert_eq!(due_after(|it| it.versions.free_resources += 1, soon), all);
        assert_eq!(due_after(|it| it.generation += 1, soon * 10), all);
    }

    #[test]
    fn a_change_during_the_decision_is_not_missed_and_a_quiet_cluster_needs_no_look() {
        let (mut pods, then) = (Unschedulable::new(Instant::now()), Revision::default());
        let (later, now) = (Revision { generation: 1, ..then }, Instant::now());
        pods.insert(Key::new(None, "a"), later, QueueingHints::default(), ());
        assert_eq!((pods.take_due(later, now).len(), pods.next_due(later)), (0, None));

        pods.insert(Key::new(None, "b"), then, QueueingHints::default(), ());
        let due = pods.take_due(later, pods.next_due(later).unwrap());
        assert_eq!(due, [(Key::new(None, "b"), ())]);
    }
}
