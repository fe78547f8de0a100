//! Pods and nodes by topology domain.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use quarterdeck_formats::Selector;

use crate::column::Generations;
use crate::memo::{LabelColumn, Memo};
use crate::node_rules::NodeRules;

const BLOCK: usize = 64;

/// How many of some pods are in each domain of one topology key.
#[derive(Debug, Clone)]
pub(crate) struct Domains {
    pub key: Box<str>,
    column: Arc<LabelColumn>,
    /// By the id of the label's value. A key can have a value for each node, and few have a count.
    counts: Vec<Option<Box<[u32; BLOCK]>>>,
    /// The nodes that have the key and any of the pods.
    by_node: HashMap<u32, u32>,
}

/// The nodes that a spread constraint counts.
#[derive(Debug)]
pub(crate) struct Eligible {
    pub by_node: Vec<bool>,
    /// The ids of their domains.
    pub ids: Vec<u32>,
}

/// What decides which nodes those are.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Eligibility {
    pub rules: Arc<NodeRules>,
    pub honours_affinity: bool,
    pub honours_taints: bool,
    pub key: Box<str>,
    /// The topology keys that a node must have.
    pub required_keys: Vec<Box<str>>,
}

/// The nodes that meet a pod's node rules, grouped by their topology domains.
#[derive(Debug)]
pub struct Groups {
    /// One group after another, and ascending within each.
    pub nodes: Vec<u32>,
    /// Where each group is in `nodes`.
    pub ranges: Vec<Range<usize>>,
    /// By a node's index.
    positions: Vec<u32>,
}

/// A count, as it was for some version of the nodes.
#[derive(Debug, Clone)]
pub(crate) struct Counted {
    pub generations: Generations,
    pub domains: Arc<Domains>,
    /// How many pods the last count from nothing looked at.
    pub visited: usize,
}

#[derive(Debug, Default)]
pub(crate) struct DomainMemos {
    pub eligible: Memo<Eligibility, Eligible>,
    /// By the nodes, the namespace and the selector of the count.
    pub counted: Memo<(Eligibility, Arc<str>, Selector), Counted>,
    pub groups: Memo<(Arc<NodeRules>, Vec<Box<str>>), Groups>,
}

impl Domains {
    pub fn empty(key: &str, column: Arc<LabelColumn>) -> Self {
        let (counts, by_node) = (vec![None; column.count() / BLOCK + 1], HashMap::new());
        Self { key: key.into(), column, counts, by_node }
    }

    /// 0 for a node without the key.
    pub fn count(&self, node: u32) -> u32 {
        self.in_domain(self.column.of(node))
    }

    pub fn has_key(&self, node: u32) -> bool {
        self.column.of(node) != 0
    }

    pub fn is_empty(&self) -> bool {
        self.by_node.is_empty()
    }

    /// The nodes that have any of the pods, in no order.
    pub fn occupied(&self) -> impl Iterator<Item = u32> {
        self.by_node.keys().copied()
    }

    /// The lowest count in any eligible domain, or 0 if there are fewer than `min_domains`.
    pub fn minimum(&self, Eligible { ids, .. }: &Eligible, min_domains: usize) -> u32 {
        if ids.len() < min_domains || ids.len() > self.by_node.len() {
            return 0;
        }
        ids.iter().map(|&id| self.in_domain(id)).min().unwrap_or(0)
    }

    pub fn change(&mut self, node: u32, new_count: impl FnOnce(u32) -> u32) {
        let id = self.column.of(node) as usize;
        if id == 0 {
            return;
        }
        let block = self.counts[id / BLOCK].get_or_insert_with(|| Box::new([0; BLOCK]));
        let old = self.by_node.remove(&node).unwrap_or(0);
        let (new, count) = (new_count(old), &mut block[id % BLOCK]);
        *count = *count - old + new;
        self.by_node.extend((new > 0).then_some((node, new)));
    }

    fn in_domain(&self, id: u32) -> u32 {
        self.counts[id as usize / BLOCK].as_ref().map_or(0, |block| block[id as usize % BLOCK])
    }
}

impl Groups {
    /// `nodes` is ascending, and there is a column for each topology key.
    pub(crate) fn new(mut nodes: Vec<u32>, columns: &[Arc<LabelColumn>]) -> Self {
        let mut positions = vec![u32::MAX; nodes.last().map_or(0, |it| *it as usize + 1)];
        columns.iter().for_each(|column| nodes.sort_by_key(|&node| column.of(node)));
        (0..).zip(&nodes).for_each(|(at, &node)| positions[node as usize] = at);
        let groups = nodes.chunk_by(|&a, &b| columns.iter().all(|it| it.of(a) == it.of(b)));
        let start = |group: &[u32]| positions[group[0] as usize] as usize;
        let ranges = groups.map(|group| start(group)..start(group) + group.len()).collect();
        Self { nodes, ranges, positions }
    }

    /// Where a node is in `nodes`.
    #[inline]
    pub fn position(&self, node: u32) -> Option<usize> {
        self.positions.get(node as usize).filter(|it| **it != u32::MAX).map(|it| *it as usize)
    }
}
