//! Whether the nodes that changed give a pod that fitted no node a reason to try again.

use quarterdeck_cluster::{Fit, Generations, Pod, Row, Snapshot, suits_any};

pub(super) struct ChangedNodes<'a> {
    snapshot: &'a Snapshot,
    /// In ascending order.
    nodes: Vec<u32>,
    /// The lowest priority of a pod that has a nomination.
    lowest: Option<i32>,
}

impl<'a> ChangedNodes<'a> {
    pub fn since(earlier: Option<&Generations>, snapshot: &'a Snapshot) -> Self {
        let nodes = earlier.map(|it| snapshot.nodes().changed_since(it)).unwrap_or_default();
        Self { snapshot, nodes, lowest: snapshot.nominated().next().map(|it| it.priority) }
    }

    /// Whether one of them meets the pod's demand.
    pub fn fit(&self, pod: &Pod) -> bool {
        let Self { snapshot, nodes, lowest } = self;
        let mut rows = nodes.iter().filter_map(|&node| snapshot.nodes().row(node));
        suits_any(snapshot, pod, nodes)
            || lowest.is_some_and(|it| it < pod.priority)
                && rows.any(|row| row.slots(pod, |it| self.keeps_out(it, pod)) > 0)
    }

    /// Whether a preemptor's nominated node fits it now, or would not fit it once its victims end.
    pub fn end_wait_of(&self, pod: &Pod) -> bool {
        let table = self.snapshot.nodes();
        let Some(own) = self.snapshot.nomination(&pod.key).and_then(|it| table.find(it)) else {
            return true;
        };
        let stays = |it: &Pod| it.key != pod.key && self.keeps_out(it, pod);
        let is_being_vacated = |row: &Row| {
            row.slots(pod, stays) == 0
                && row.slots(pod, |it| stays(it) && !it.terminating) > 0
                && Fit::of_empty_nodes(self.snapshot, pod).objection(own).is_none()
        };
        self.nodes.binary_search(&own).is_ok() && !table.row(own).is_some_and(is_being_vacated)
    }

    /// A nomination keeps nothing from a pod of higher priority.
    fn keeps_out(&self, other: &Pod, pod: &Pod) -> bool {
        other.priority >= pod.priority || self.snapshot.nomination(&other.key).is_none()
    }
}
