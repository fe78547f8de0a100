//! Whether the nodes that changed give a pod that fitted no node a reason to try again.

use quarterdeck_cluster::{Fit, Generations, Pod, Row, Snapshot, suits_any};

use super::victims::is_leaving;

pub(super) struct ChangedNodes<'a> {
    snapshot: &'a Snapshot,
    /// In ascending order.
    nodes: Vec<u32>,
    /// Those that have nominated pods, each with the lowest priority of these.
    nominated: Vec<(&'a Row, i32)>,
}

impl<'a> ChangedNodes<'a> {
    pub fn since(earlier: Option<&Generations>, snapshot: &'a Snapshot) -> Self {
        let table = snapshot.nodes();
        let nodes = earlier.map(|it| table.changed_since(it)).unwrap_or_default();
        let with_lowest = |row: &'a Row| {
            let unbound = row.pods.iter().filter(|it| it.node.is_none());
            let nominated = unbound.filter(|it| snapshot.nomination(&it.key).is_some());
            Some((row, nominated.map(|it| it.priority).min()?))
        };
        let nominated = nodes.iter().filter_map(|&it| with_lowest(table.row(it)?)).collect();
        Self { snapshot, nodes, nominated }
    }

    /// Whether one of them meets the pod's demand.
    pub fn fit(&self, pod: &Pod) -> bool {
        let mut outranked = self.nominated.iter().filter(|(_, lowest)| *lowest < pod.priority);
        suits_any(self.snapshot, pod, &self.nodes)
            || outranked.any(|(row, _)| row.slots(pod, |it| self.keeps_out(it, pod)) > 0)
    }

    /// Whether a preemptor's nominated node fits it now, or would not fit it once its victims end.
    pub fn end_wait_of(&self, pod: &Pod, now: u64) -> bool {
        let table = self.snapshot.nodes();
        let Some(own) = self.snapshot.nomination(&pod.key).and_then(|it| table.find(it)) else {
            return true;
        };
        let stays = |it: &Pod| it.key != pod.key && self.keeps_out(it, pod);
        let is_being_vacated = |row: &Row| {
            row.slots(pod, stays) == 0
                && row.slots(pod, |it| stays(it) && !is_leaving(self.snapshot, pod, it, now)) > 0
                && Fit::of_empty_nodes(self.snapshot, pod).objection(own).is_none()
        };
        self.nodes.binary_search(&own).is_ok() && !table.row(own).is_some_and(is_being_vacated)
    }

    /// A nomination keeps nothing from a pod of higher priority.
    fn keeps_out(&self, other: &Pod, pod: &Pod) -> bool {
        other.priority >= pod.priority || self.snapshot.nomination(&other.key).is_none()
    }
}
