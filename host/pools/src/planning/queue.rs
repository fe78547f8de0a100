//! The unschedulable pods, in the order in which they are placed.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use quarterdeck_cluster::{Demand, Gang, Pod, Snapshot};
use quarterdeck_scheduler::Simulation;

use super::notes::Notes;
use super::site::Site;

/// One pod, or the members that a gang needs, which get nodes together or not at all.
pub(super) struct Unit {
    pub pods: Vec<Arc<Pod>>,
    pub gang: Option<Gang>,
    /// By site, why an empty node does not suit the first pod.
    pub objections: Arc<[Option<String>]>,
}

/// The same for each demand that has come up.
#[derive(Default)]
pub(super) struct Objections(HashMap<Demand, Arc<[Option<String>]>>);

impl Objections {
    pub fn to(&mut self, pod: &Pod, sites: &[Site]) -> Arc<[Option<String>]> {
        let each = || sites.iter().map(|site| site.prospect.objection(pod)).collect();
        self.0.entry(pod.demand()).or_insert_with(each).clone()
    }
}

impl Unit {
    pub fn suitable(&self) -> Vec<usize> {
        (0..self.objections.len()).filter(|&at| self.objections[at].is_none()).collect()
    }
}

/// Higher priorities first, and then those with the least choice, and then the largest.
pub(super) fn units(
    cluster: &Snapshot,
    sites: &[Site],
    objections: &mut Objections,
    notes: &mut Notes,
) -> Vec<Unit> {
    let (mut units, mut gangs) = (Vec::new(), HashSet::new());
    let is_unschedulable = |pod: &&Arc<Pod>| {
        pod.pending.as_ref().is_some_and(|it| it.unschedulable)
            && !pod.comes_with_node
            && !pod.terminating
    };
    for pod in cluster.waiting().iter().filter(is_unschedulable) {
        if pod.gang.as_ref().is_some_and(|it| !gangs.insert(&it.key)) {
            continue;
        }
        let (mut singles, mut whole) = (vec![pod.clone()], None);
        if let Some(gang) = cluster.gang_of(pod) {
            match Simulation::members(&gang) {
                // Members beyond the minimum get machines once the gang runs.
                Ok((pods, needed)) if gang.shortfall() > 0 => {
                    (singles, whole) = (Vec::new(), Some((pods[..needed].to_vec(), Some(gang))))
                }
                Ok((pods, _)) => singles = pods,
                Err(why) => {
                    notes.refuse(&gang.waiting, format!("No pool takes the pod yet. {why}"));
                    continue;
                }
            }
        }
        for (pods, gang) in singles.into_iter().map(|it| (vec![it], None)).chain(whole) {
            units.push(Unit { objections: objections.to(&pods[0], sites), pods, gang });
        }
    }
    units.sort_by_cached_key(|unit| {
        let (pod, choices) =
            (&unit.pods[0], unit.objections.iter().filter(|it| it.is_none()).count());
        let extended = pod.requests.iter().filter(|it| it.0.contains('/')).map(|it| it.1).max();
        let size = unit
            .gang
            .is_none()
            .then(|| Reverse((extended, pod.requests.get("cpu"), pod.requests.get("memory"))));
        (Reverse(pod.priority), choices, size, pod.created)
    });
    units
}
