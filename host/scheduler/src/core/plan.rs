//! The reserve stage: what a scheduling cycle decided, taken as a whole or not at all.

use std::sync::Arc;

use quarterdeck_cluster::{GangKey, Group, Model, Placement, Pod};

/// The nodes and the volumes that one pod or one gang gets.
#[derive(Clone, Default)]
pub struct Plan {
    /// At most one for each pod.
    pub placements: Vec<Placement>,
    /// The pods that must be deleted before those can be bound.
    pub victims: Vec<Arc<Pod>>,
    /// The gang that the placed pods belong to.
    pub gang: Option<(GangKey, Group)>,
}

impl Plan {
    /// The plan for a pod that is scheduled by itself, and whose volumes another scheduler arranges.
    pub fn single(pod: Arc<Pod>, node: Arc<str>) -> Self {
        Placement { pod, node, volumes: Vec::new() }.into()
    }

    /// Counts every pod as being on its node, or none if any of them is no longer waiting.
    #[must_use]
    pub fn reserve(&self, model: &Model) -> bool {
        model.reserve(&self.placements)
    }
}

impl From<Placement> for Plan {
    fn from(placement: Placement) -> Self {
        Self { placements: vec![placement], ..Self::default() }
    }
}
