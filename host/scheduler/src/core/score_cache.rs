//! Keeps the plugins' scores from one pod to the next of its shape, so that the cost of a decision
//! follows the nodes that have changed and not the size of the cluster.
//!
//! Within one of the [`Groups`], affinity and spread treat all nodes alike, so only the node with
//! the highest kept score can win. The plugins are asked about that node of each group, about the
//! groups' exceptions, and about the nodes that have changed. The best of those is the best of all.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};

use quarterdeck_cluster::preferences::Rule;
use quarterdeck_cluster::{Fit, Generations, Groups, NodeTable, Pod, Shape, Snapshot};
use quarterdeck_policy::Plugin;
use quarterdeck_sandbox::MAX_SCORE;

use super::score::{best, start};
use super::verdict::Verdict;

/// Each shape takes two bytes for each node that its node rules allow.
const MAX_BYTES: usize = 48 << 20;
/// A shape is dropped after one or two times this many changes to nodes, if no pod has used it.
const MAX_CHANGES: usize = 4096;

/// The node does not fit, or has no answer yet.
const NOTHING: u16 = 0;
/// Such a node still stands for its group, so that an earlier plugin sees every count that there is.
const REJECTED: u16 = 1;
const LOWEST: u16 = 2;

#[derive(Default)]
pub(crate) struct ScoreCache {
    shapes: HashMap<Shape, Entry>,
    bytes: usize,
    generations: Generations,
    /// The nodes that changed lately, oldest first.
    changes: VecDeque<u32>,
    /// How many changes came before those.
    forgotten: usize,
}

struct Entry {
    answers: Answers,
    /// The model owns them, and drops them when a node changes.
    groups: Weak<Groups>,
    /// How many changes the answers have taken in.
    seen: usize,
}

/// What the plugins said about the nodes, for one shape.
pub(crate) struct Scores {
    answers: Answers,
    groups: Arc<Groups>,
}

struct Answers {
    plugins: Vec<Weak<Plugin>>,
    /// What a total is divided by to fit 16 bits.
    unit: u32,
    rules: Vec<Rule>,
    /// In the order of `groups.nodes`.
    by_position: Vec<u16>,
    /// The nodes that the plugins must be asked about, when those nodes next pass the filter.
    unknown: Vec<u32>,
    /// The size of the first pod, which bounds that of the shape.
    pod_bytes: usize,
}

impl Answers {
    fn bytes(&self) -> usize {
        self.pod_bytes + size_of_val(&*self.by_position) + size_of_val(&*self.unknown)
    }
}

impl ScoreCache {
    /// The scores of a shape, without those of the nodes that have changed since.
    pub fn take(&mut self, shape: &Shape, nodes: &NodeTable) -> Option<Scores> {
        self.follow(nodes);
        let Entry { answers, groups, seen } = self.shapes.remove(shape)?;
        self.bytes -= answers.bytes();
        let mut scores = Scores { answers, groups: groups.upgrade()? };
        let changes = self.changes.range(seen.checked_sub(self.forgotten)?..);
        changes.for_each(|&node| scores.forget(node));
        Some(scores)
    }

    /// The scores must be about the nodes that `take` was last given.
    pub fn put(&mut self, shape: Shape, Scores { answers, groups }: Scores) {
        self.bytes += answers.bytes();
        let (groups, seen) = (Arc::downgrade(&groups), self.forgotten + self.changes.len());
        let replaced = self.shapes.insert(shape, Entry { answers, groups, seen });
        self.bytes -= replaced.map_or(0, |it| it.answers.bytes());
        while self.bytes > MAX_BYTES
            && let Some(oldest) = self.shapes.values().map(|it| it.seen).min()
        {
            self.evict_up_to(oldest);
        }
    }

    fn follow(&mut self, nodes: &NodeTable) {
        let earlier = std::mem::replace(&mut self.generations, nodes.generations());
        if !self.shapes.is_empty() {
            self.changes.extend(nodes.changed_since(&earlier));
        }
        if self.changes.len() > 2 * MAX_CHANGES {
            let excess = self.changes.len() - MAX_CHANGES;
            self.changes.drain(..excess);
            self.forgotten += excess;
            self.evict_up_to(self.forgotten);
        }
    }

    fn evict_up_to(&mut self, seen: usize) {
        let evicted = self.shapes.extract_if(|_, it| it.seen <= seen);
        self.bytes -= evicted.map(|(_, it)| it.answers.bytes()).sum::<usize>();
    }
}

impl Scores {
    /// From a verdict on all feasible nodes. `None` if it must not be reused.
    pub fn new(
        snapshot: &Snapshot,
        pod: &Pod,
        plugins: &[Arc<Plugin>],
        verdict: &Verdict,
    ) -> Option<Self> {
        let rules = verdict.reusable.as_ref().filter(|_| !verdict.nodes.is_empty())?.rules.clone();
        let (groups, _) = Groups::of(snapshot, pod, &Fit::new(snapshot, pod).ok()?, &rules);
        // Only a sum of weights above six can make two totals fall together.
        let weights: u32 = plugins.iter().map(|it| it.config().weight()).sum();
        let answers = Answers {
            plugins: plugins.iter().map(Arc::downgrade).collect(),
            unit: (weights * u32::from(MAX_SCORE)).div_ceil((u16::MAX - LOWEST).into()).max(1),
            rules,
            by_position: vec![NOTHING; groups.nodes.len()],
            unknown: Vec::new(),
            pod_bytes: pod.pending.as_ref()?.json.len(),
        };
        let mut scores = Self { answers, groups };
        scores.record(verdict);
        let all = scores.groups.nodes.iter().zip(&scores.answers.by_position);
        scores.answers.unknown = all.filter(|it| *it.1 == NOTHING).map(|it| *it.0).collect();
        Some(scores)
    }

    /// The feasible nodes that could win, ascending. `None` if these scores no longer apply.
    pub fn shortlist(
        &mut self,
        snapshot: &Snapshot,
        pod: &Pod,
        plugins: &[Arc<Plugin>],
    ) -> Option<Vec<u32>> {
        let fit = Fit::new(snapshot, pod).ok()?;
        let (groups, exceptions) = Groups::of(snapshot, pod, &fit, &self.answers.rules);
        let has_same_plugins =
            plugins.iter().map(Arc::as_ptr).eq(self.answers.plugins.iter().map(Weak::as_ptr));
        if !has_same_plugins || !Arc::ptr_eq(&groups, &self.groups) {
            return None;
        }
        for node in exceptions {
            if self.of(node) != NOTHING {
                self.forget(node);
            }
        }
        // A node that lacks resources can gain them only by a change, which will be seen.
        self.answers.unknown =
            Fit::of_demand(snapshot, pod).among_suitable(std::mem::take(&mut self.answers.unknown));
        self.answers.unknown.sort_unstable();
        self.answers.unknown.dedup();

        let first = self.first(pod);
        let leaders = groups.ranges.iter().filter_map(|range| {
            let (nodes, scores) =
                (&groups.nodes[range.clone()], &self.answers.by_position[range.clone()]);
            let at = best(scores, nodes.partition_point(|&it| it < first))?;
            (scores[at] != NOTHING).then(|| nodes[at])
        });
        let mut shortlist =
            fit.among_suitable(self.answers.unknown.iter().copied().chain(leaders).collect());
        shortlist.sort_unstable();
        Some(shortlist)
    }

    /// Takes in the verdict on a shortlist, and returns the best node of the cluster. `None` if the
    /// verdict does not show which node that is.
    pub fn select(&mut self, pod: &Pod, verdict: &Verdict) -> Option<u32> {
        verdict.reusable.as_ref().filter(|it| it.rules == self.answers.rules)?;
        self.record(verdict);
        let mut unknown = std::mem::take(&mut self.answers.unknown);
        unknown.retain(|&node| self.of(node) == NOTHING);
        unknown.shrink_to_fit();
        self.answers.unknown = unknown;
        // Ties go round the whole cluster, or the nodes that have just changed would win most.
        let first = self.first(pod);
        let passed = verdict.totals().into_iter().zip(verdict.nodes.iter().copied());
        passed
            .max_by_key(|&(total, node)| (total, Reverse(node.wrapping_sub(first))))
            .map(|it| it.1)
    }

    fn record(&mut self, verdict: &Verdict) {
        let unit = self.answers.unit;
        let totals = verdict.reusable_totals().into_iter().map(|it| LOWEST + (it / unit) as u16);
        let rejected = verdict.rejected.iter().flat_map(|it| &it.1).map(|node| (node, REJECTED));
        verdict.nodes.iter().zip(totals).chain(rejected).for_each(|(&node, score)| {
            if let Some(at) = self.groups.position(node) {
                self.answers.by_position[at] = score;
            }
        });
    }

    /// The node at which a pod's search starts.
    fn first(&self, pod: &Pod) -> u32 {
        self.groups.nodes.get(start(pod, self.groups.nodes.len())).copied().unwrap_or(0)
    }

    fn of(&self, node: u32) -> u16 {
        self.groups.position(node).map_or(NOTHING, |at| self.answers.by_position[at])
    }

    fn forget(&mut self, node: u32) {
        if let Some(at) = self.groups.position(node) {
            self.answers.by_position[at] = NOTHING;
            self.answers.unknown.push(node);
        }
    }
}
