//! The score stage: from the plugins' verdict to one node.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use quarterdeck_cluster::{Feasible, Placement, Pod, Snapshot};

use super::filter::{Refusal, summary};
use super::plan::Plan;
use super::unschedulable::QueueingHints;
use super::verdict::Verdict;

/// The best of the nodes that passed, or why none did.
pub(crate) fn select(
    snapshot: &Snapshot,
    pod: &Arc<Pod>,
    unsuitable: &Feasible,
    verdict: &Verdict,
) -> Result<Plan, Refusal> {
    let winner = best(&verdict.totals(), pod).and_then(|at| verdict.nodes.get(at));
    if let Some(placement) = winner.and_then(|&node| Placement::on(snapshot, pod.clone(), node)) {
        return Ok(placement.into());
    }
    let own = unsuitable.ruled_out.iter().map(|(reason, count)| (&**reason, *count));
    let rejected = verdict.rejected.iter().map(|(reason, nodes)| (&**reason, nodes.len()));
    let arrivals = verdict.hints.arrivals || pod.depends_on_neighbours();
    let message = summary(snapshot, own.chain(rejected));
    Err(Refusal::Other(message, QueueingHints { arrivals, ..verdict.hints }))
}

/// Each pod starts its search somewhere else, so that ties spread and yet can be reproduced.
fn best(totals: &[u32], pod: &Pod) -> Option<usize> {
    let highest = totals.iter().copied().fold(0, u32::max);
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((&pod.key, &pod.uid));
    let start = hash.checked_rem(totals.len() as u64)? as usize;
    let (before, after) = totals.split_at(start);
    let find = |totals: &[u32]| totals.iter().position(|&total| total == highest);
    find(after).map(|at| start + at).or_else(|| find(before))
}
