//! Counts how many members of a gang some nodes have the resources for. That is exact for members
//! that are alike and have no other constraints, and otherwise never too low.

use std::collections::HashMap;
use std::sync::Arc;

use quarterdeck_cluster::{Fit, Pod, Snapshot};

pub(crate) struct Slots<'a> {
    snapshot: &'a Snapshot,
    /// For each demand: one such member, how many there are, and the nodes that may suit them.
    classes: Vec<(&'a Pod, usize, Vec<u32>)>,
}

/// The slots of some nodes, for each demand.
pub(crate) struct Tally {
    by_node: HashMap<u32, Vec<usize>>,
    sums: Vec<usize>,
}

impl<'a> Slots<'a> {
    /// `fit` says which nodes to look at.
    pub fn new(
        snapshot: &'a Snapshot,
        pods: &'a [Arc<Pod>],
        fit: impl Fn(&'a Snapshot, &'a Pod) -> Fit<'a>,
    ) -> Self {
        let (mut classes, mut places) = (Vec::<(&Pod, usize, Vec<u32>)>::new(), HashMap::new());
        for pod in pods {
            let at = *places.entry(pod.demand()).or_insert_with(|| {
                classes.push((pod, 0, fit(snapshot, pod).feasible().nodes));
                classes.len() - 1
            });
            classes[at].1 += 1;
        }
        Self { snapshot, classes }
    }

    /// Those that may suit any member, ascending.
    pub fn nodes(&self) -> Vec<u32> {
        let mut nodes = Vec::from_iter(self.classes.iter().flat_map(|it| &it.2).copied());
        nodes.sort_unstable();
        nodes.dedup();
        nodes
    }

    /// Whether all members ask for the same.
    pub fn is_uniform(&self) -> bool {
        self.classes.len() == 1
    }

    /// Counts beside the pods that stay.
    pub fn tally(&self, nodes: &[u32], stays: &impl Fn(&Pod) -> bool) -> Tally {
        let by_node = HashMap::from_iter(nodes.iter().map(|&node| (node, self.on(node, stays))));
        let sum = |at: usize| by_node.values().map(|it: &Vec<usize>| it[at]).sum();
        Tally { sums: (0..self.classes.len()).map(sum).collect(), by_node }
    }

    /// How many members fit, if each demand had `margin` more of them.
    pub fn fitting(&self, tally: &Tally, margin: usize) -> usize {
        self.fitting_in(&tally.sums, margin)
    }

    /// Counts some nodes again, and keeps the result only if `wanted` members still fit.
    pub fn recount(
        &self,
        tally: &mut Tally,
        nodes: &[u32],
        stays: &impl Fn(&Pod) -> bool,
        (wanted, margin): (usize, usize),
    ) -> bool {
        let (mut sums, mut counts) = (tally.sums.clone(), Vec::new());
        for (&node, old) in nodes.iter().filter_map(|it| tally.by_node.get_key_value(it)) {
            let new = self.on(node, stays);
            sums.iter_mut()
                .zip(old.iter().zip(&new))
                .for_each(|(sum, (old, new))| *sum = *sum + new - old);
            counts.push((node, new));
        }
        let holds = self.fitting_in(&sums, margin) >= wanted;
        if holds {
            tally.sums = sums;
            tally.by_node.extend(counts);
        }
        holds
    }

    /// How many members must fit for `needed` of them to do so with a margin.
    pub fn with_margin(&self, needed: usize, margin: usize) -> usize {
        needed + margin * self.classes.len()
    }

    fn fitting_in(&self, sums: &[usize], margin: usize) -> usize {
        self.classes.iter().zip(sums).map(|((_, count, _), &sum)| sum.min(count + margin)).sum()
    }

    fn on(&self, node: u32, stays: &impl Fn(&Pod) -> bool) -> Vec<usize> {
        let of = |(pod, _, nodes): &(&Pod, usize, Vec<u32>)| {
            let row =
                self.snapshot.nodes().row(node).filter(|_| nodes.binary_search(&node).is_ok());
            // A node may claim any number of pods, and the sums must not overflow.
            row.map_or(0, |row| row.slots(pod, stays).min(1 << 20))
        };
        self.classes.iter().map(of).collect()
    }
}
