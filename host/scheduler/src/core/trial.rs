//! Places the members of a gang one after another, on a copy of the cluster.

use std::collections::HashMap;
use std::sync::Arc;

use quarterdeck_cluster::{Demand, Feasible, Fit, Placement, Pod, Snapshot};

use super::filter::{self, Refusal};
use super::members::Members;
use super::score::select;
use super::verdict::Verdict;

pub(crate) struct Trial<'a> {
    pub snapshot: Arc<Snapshot>,
    pub placements: Vec<Placement>,
    /// The only nodes that may be used, ascending.
    within: Option<&'a [u32]>,
    /// The nodes that still meet each demand. They only get fewer.
    open: HashMap<Demand, Vec<u32>>,
}

impl<'a> Trial<'a> {
    pub fn new(snapshot: Arc<Snapshot>, within: Option<&'a [u32]>) -> Self {
        Self { snapshot, placements: Vec::new(), within, open: HashMap::new() }
    }

    /// Why a gang does not fit, found without any plugin.
    pub fn explain(mut self, members: &Members) -> Refusal {
        let mut first = None;
        for pod in &members.pods {
            match self
                .feasible(pod)
                .first()
                .and_then(|&it| Placement::on(&self.snapshot, pod.clone(), it))
            {
                Some(placement) => self.reserve(placement),
                None => _ = first.get_or_insert_with(|| self.refusal(pod, &Verdict::default())),
            }
        }
        let unknown =
            || Refusal::NoNodeFits("the nodes that the plugins allow do not hold it.".into(), None);
        members.refusal(self.placements.len(), first.unwrap_or_else(unknown))
    }

    /// The nodes that meet a pod's hard constraints now.
    pub fn feasible(&mut self, pod: &Pod) -> Vec<u32> {
        let (demand, within) = (Fit::of_demand(&self.snapshot, pod), self.within);
        let open = self.open.entry(pod.demand()).or_insert_with(|| {
            let mut nodes = demand.feasible().nodes;
            nodes.retain(|node| within.is_none_or(|it| it.binary_search(node).is_ok()));
            nodes
        });
        *open = demand.among_suitable(std::mem::take(open));
        Fit::new(&self.snapshot, pod).map(|it| it.among_suitable(open.clone())).unwrap_or_default()
    }

    pub fn reserve(&mut self, placement: Placement) {
        if Arc::make_mut(&mut self.snapshot).reserve(&placement) {
            self.placements.push(placement);
        }
    }

    /// Why a pod got no node, given the verdict on its feasible nodes.
    pub fn refusal(&self, pod: &Arc<Pod>, verdict: &Verdict) -> Refusal {
        let Feasible { nodes, mut ruled_out } = match filter::feasible(&self.snapshot, pod) {
            Ok(feasible) => feasible,
            Err(refusal) => return refusal,
        };
        let outside = nodes
            .iter()
            .filter(|it| self.within.is_some_and(|all| all.binary_search(it).is_err()))
            .count();
        ruled_out.extend(
            (outside > 0)
                .then(|| ("node(s) were not among those chosen for the gang".into(), outside)),
        );
        let refusal = select(&self.snapshot, pod, &Feasible { nodes, ruled_out }, verdict).err();
        refusal.unwrap_or_else(|| Refusal::NoNodeFits("its volumes have changed.".into(), None))
    }
}
