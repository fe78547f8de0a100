//! The post-filter stage: which pods must go so that another fits. It follows kube-scheduler, and
//! adds the plugins' ranking and whole gangs.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use quarterdeck_cluster::{Fit, GangKey, Key, Pod, Snapshot};

/// A pod that is still there this many milliseconds after its grace period is not waited for.
const OVERDUE: u64 = 60_000;

type Pods = Arc<[Arc<Pod>]>;

/// What the `preemption` plugins have said, put together.
#[derive(Default)]
pub(crate) struct Ranking {
    pub costs: HashMap<Key, u32>,
    pub spared: HashSet<Key>,
    pub reclaimable: HashSet<Key>,
}

/// Pods that go or stay together: one pod, or a whole gang.
#[derive(Clone)]
pub(crate) struct Unit {
    pub pods: Pods,
    /// How many of them break a disruption budget.
    violations: usize,
}

/// Less is better. These are kube-scheduler's criteria in its order, with the plugins' cost added.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Harm {
    pub violations: usize,
    top_priority: Option<i32>,
    top_cost: u32,
    priority_sum: i64,
    count: usize,
    top_start: Reverse<u64>,
}

/// One pod's search for victims.
pub(crate) struct Search {
    pub snapshot: Arc<Snapshot>,
    pub pod: Arc<Pod>,
    pub ranking: Ranking,
    /// The plugins that have spared any pod.
    pub sparing: BTreeSet<String>,
    now: u64,
    /// Whether a plugin could make a pod of equal priority reclaimable.
    considers_equals: bool,
    /// The members of the potential victims' gangs, and how many of those each gang can lose.
    gangs: HashMap<GangKey, (Pods, usize)>,
}

/// Whether `other` will make way for a pod without anything being done.
pub(super) fn is_leaving(snapshot: &Snapshot, pod: &Pod, other: &Pod, now: u64) -> bool {
    let is_lower = other.priority < pod.priority;
    match other.terminating {
        true => (is_lower || other.preempted) && other.deletion.is_none_or(|at| now < at + OVERDUE),
        false => is_lower && other.node.is_none() && snapshot.nomination(&other.key).is_some(),
    }
}

impl Search {
    pub fn new(snapshot: Arc<Snapshot>, pod: Arc<Pod>, now: u64, considers_equals: bool) -> Self {
        Self {
            snapshot,
            pod,
            ranking: Ranking::default(),
            sparing: BTreeSet::new(),
            now,
            considers_equals,
            gangs: HashMap::new(),
        }
    }

    pub fn is_leaving(&self, other: &Pod) -> bool {
        is_leaving(&self.snapshot, &self.pod, other, self.now)
    }

    pub fn leaving_on<'a>(&'a self, nodes: &'a [u32]) -> impl Iterator<Item = &'a Arc<Pod>> {
        self.pods_on(nodes).filter(|it| self.is_leaving(it))
    }

    /// The victims that are still ending, on any node.
    pub fn preempted(&self) -> Vec<Arc<Pod>> {
        let pods = self.snapshot.nodes().pods_of_unsettled();
        pods.filter(|it| it.preempted && self.is_leaving(it)).cloned().collect()
    }

    /// Whether the pod would have its resources on a node, once every potential victim had gone.
    pub fn is_hopeful(&self, node: u32) -> bool {
        self.has_slot(node, |it| !self.is_leaving(it) && !self.is_potential(it))
    }

    /// Whether it will have them there without any victim.
    pub fn is_being_vacated(&self, node: u32) -> bool {
        self.leaving_on(&[node]).next().is_some() && self.has_slot(node, |it| !self.is_leaving(it))
    }

    /// The potential victims on some nodes, with the other members of their gangs.
    pub fn gather(&mut self, nodes: &[u32]) -> Vec<Arc<Pod>> {
        let (mut all, mut seen) = (Vec::new(), HashSet::new());
        for pod in Vec::from_iter(self.pods_on(nodes).filter(|it| self.is_potential(it)).cloned()) {
            let Some(membership) = &pod.gang else {
                all.push(pod);
                continue;
            };
            if let Some(gang) =
                seen.insert(membership.key.clone()).then(|| self.snapshot.gang_of(&pod)).flatten()
            {
                let nominated = gang.waiting.iter().filter(|it| self.is_nominated(it));
                let members = Arc::<[_]>::from_iter(gang.placed.iter().chain(nominated).cloned());
                all.extend(members.iter().filter(|it| self.is_potential(it)).cloned());
                self.gangs.insert(gang.key.clone(), (members, gang.surplus()));
            }
        }
        all
    }

    /// What may be preempted on nodes that have been gathered and ranked, most worth keeping first.
    pub fn units(&self, nodes: &[u32]) -> Vec<Unit> {
        let mut pods = Vec::from_iter(self.pods_on(nodes).filter(|it| self.may_preempt(it)));
        pods.sort_by_cached_key(|it| self.importance(it));
        let (mut units, mut lost) = (Vec::<Arc<[_]>>::new(), HashMap::new());
        for pod in pods.into_iter().rev() {
            let Some((key, (members, surplus))) =
                pod.gang.as_ref().and_then(|it| self.gangs.get_key_value(&it.key))
            else {
                units.push([pod.clone()].into());
                continue;
            };
            let lost = *lost.entry(key).and_modify(|it| *it += 1).or_insert(1);
            if lost <= *surplus {
                units.push([pod.clone()].into());
            } else if lost == surplus + 1
                && members.iter().all(|it| self.may_preempt(it) || self.is_leaving(it))
            {
                units.push(members.clone());
            }
        }
        // Among equals a gang is kept before a single pod, whose loss costs less work.
        units.sort_by_cached_key(|unit| {
            let (priority, cost, start, key) = unit.iter().map(|it| self.importance(it)).min()?;
            Some((priority, cost, Reverse(unit.len()), start, key))
        });
        let mut seen = HashSet::new();
        let breaking = self
            .snapshot
            .budgets()
            .broken_by(units.iter().flat_map(|it| &**it).filter(|it| seen.insert(&it.key)));
        let count = |pods: &[Arc<Pod>]| pods.iter().filter(|it| breaking.contains(&it.key)).count();
        let mut units = Vec::from_iter(
            units.iter().map(|pods| Unit { violations: count(pods), pods: pods.clone() }),
        );
        units.sort_by_key(|it| it.violations == 0);
        units
    }

    /// The pods on some nodes that a gang could wait for, those that are least likely to end first.
    pub fn awaitable(&self, nodes: &[u32]) -> Vec<Unit> {
        let rows = nodes.iter().filter_map(|&it| self.snapshot.nodes().row(it));
        let pods = rows.flat_map(|row| row.pods.iter().map(move |pod| (row, pod)));
        // A partly bound gang never ends, and may itself need what would be kept.
        let mut partial = HashMap::new();
        let mut is_partial = |pod: &Pod| {
            let ask = || self.snapshot.gang_of(pod).is_some_and(|it| it.is_partial());
            pod.gang.as_ref().is_some_and(|it| *partial.entry(it.key.clone()).or_insert_with(ask))
        };
        let mut pods = Vec::from_iter(pods.filter(|(_, it)| {
            (it.terminating || !(it.comes_with_node || it.is_service || is_partial(it)))
                && !self.is_leaving(it)
                && !self.is_nominated(it)
                && !self.is_mate(it)
        }));
        // A node that has been draining has few pods, and so is chosen again.
        pods.sort_by_key(|(row, pod)| (pod.terminating, Reverse(row.pods.len()), &row.name));
        pods.into_iter()
            .map(|(_, pod)| Unit { pods: [pod.clone()].into(), violations: 0 })
            .collect()
    }

    /// The fewest units that must go for the pod to fit one node. `None` if that takes none, or
    /// more than there are.
    pub fn victims_on(&self, node: u32, needs_more_than_slots: bool) -> Option<Vec<Unit>> {
        let meets_the_rest = |gone: &Gone| {
            let leaving = Vec::from_iter(self.leaving_on(&[node]).map(|it| it.key.clone()));
            let snapshot =
                self.snapshot.without(gone.0.keys().map(|&it| it.clone()).chain(leaving));
            Fit::new(&snapshot, &self.pod).is_ok_and(|it| it.objection(node).is_none())
        };
        let fits = |gone: &Gone, _: &[Arc<Pod>]| {
            self.has_slot(node, |it| !self.is_leaving(it) && !gone.has(it))
                && (!needs_more_than_slots || meets_the_rest(gone))
        };
        reprieve(&self.units(&[node]), fits).filter(|it| !it.is_empty())
    }

    pub fn harm(&self, units: &[Unit]) -> Harm {
        let mut pods = pods_of(units);
        pods.retain(|it| !self.is_nominated(it));
        let top_priority = pods.iter().map(|it| it.priority).max();
        let top = || pods.iter().filter(|it| Some(it.priority) == top_priority);
        Harm {
            violations: units.iter().map(|it| it.violations).sum(),
            top_priority,
            top_cost: top().map(|it| self.cost(it)).max().unwrap_or(0),
            // Without the offset, more victims of a negative priority would seem better than fewer.
            priority_sum: pods.iter().map(|it| i64::from(it.priority) + (1 << 31)).sum(),
            count: pods.len(),
            top_start: Reverse(top().map(|it| it.started.unwrap_or(self.now)).min().unwrap_or(0)),
        }
    }

    fn importance(&self, pod: &Pod) -> (Reverse<i32>, Reverse<u32>, u64, Key) {
        let start = if self.is_nominated(pod) { u64::MAX } else { pod.started.unwrap_or(self.now) };
        (Reverse(pod.priority), Reverse(self.cost(pod)), start, pod.key.clone())
    }

    fn cost(&self, pod: &Pod) -> u32 {
        self.ranking.costs.get(&pod.key).copied().unwrap_or(0)
    }

    fn is_potential(&self, other: &Pod) -> bool {
        let own = self.pod.priority;
        (other.priority < own || (other.priority == own && self.considers_equals))
            && !other.terminating
            && !self.is_leaving(other)
            && !self.is_mate(other)
    }

    fn may_preempt(&self, other: &Pod) -> bool {
        self.is_potential(other)
            && !self.ranking.spared.contains(&other.key)
            && (other.priority < self.pod.priority || self.ranking.reclaimable.contains(&other.key))
    }

    fn is_mate(&self, other: &Pod) -> bool {
        other
            .gang
            .as_ref()
            .zip(self.pod.gang.as_ref())
            .is_some_and(|(one, other)| one.key == other.key)
    }

    fn is_nominated(&self, other: &Pod) -> bool {
        other.node.is_none() && self.snapshot.nomination(&other.key).is_some()
    }

    fn has_slot(&self, node: u32, stays: impl Fn(&Pod) -> bool) -> bool {
        self.snapshot.nodes().row(node).is_some_and(|row| row.slots(&self.pod, stays) > 0)
    }

    fn pods_on<'a>(&'a self, nodes: &'a [u32]) -> impl Iterator<Item = &'a Arc<Pod>> {
        nodes.iter().filter_map(|&it| self.snapshot.nodes().row(it)).flat_map(|row| &row.pods)
    }
}

/// The pods of some units, each with the number of units that it is in.
#[derive(Default)]
pub(crate) struct Gone<'a>(HashMap<&'a Key, u32>);

impl<'a> Gone<'a> {
    pub fn of(units: &'a [Unit]) -> Self {
        let mut gone = Self::default();
        units.iter().for_each(|it| gone.add(it));
        gone
    }

    pub fn has(&self, pod: &Pod) -> bool {
        self.0.contains_key(&pod.key)
    }

    fn add(&mut self, unit: &'a Unit) {
        unit.pods.iter().for_each(|it| *self.0.entry(&it.key).or_default() += 1);
    }

    fn remove(&mut self, unit: &'a Unit) {
        for pod in &*unit.pods {
            if self.0.get_mut(&pod.key).is_some_and(|count| {
                *count -= 1;
                *count == 0
            }) {
                self.0.remove(&pod.key);
            }
        }
    }
}

/// Takes all units away, and puts back in turn each one that `fits` allows. That is also given the
/// pods which have just come back. Returns the other units, or `None` if even all are not enough.
pub(crate) fn reprieve(
    units: &[Unit],
    mut fits: impl FnMut(&Gone, &[Arc<Pod>]) -> bool,
) -> Option<Vec<Unit>> {
    let (mut gone, mut victims) = (Gone::of(units), Vec::new());
    fits(&gone, &[]).then_some(())?;
    for unit in units {
        gone.remove(unit);
        if !fits(&gone, &unit.pods) {
            gone.add(unit);
            victims.push(unit.clone());
        }
    }
    Some(victims)
}

/// Each pod once.
pub(crate) fn pods_of(units: &[Unit]) -> Vec<Arc<Pod>> {
    let mut seen = HashSet::new();
    units.iter().flat_map(|it| &*it.pods).filter(|it| seen.insert(&it.key)).cloned().collect()
}
