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
    let start = start(pod, verdict.nodes.len());
    let winner = best(&verdict.totals(), start).and_then(|at| verdict.nodes.get(at));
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
pub(super) fn start(pod: &Pod, nodes: usize) -> usize {
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((&pod.key, &pod.uid));
    hash.checked_rem(nodes as u64).unwrap_or(0) as usize
}

/// The position of the first of the highest scores, going round from `start`.
pub(super) fn best<T: Copy + Default + Ord>(scores: &[T], start: usize) -> Option<usize> {
    /// Searching a block for a value compiles to vector instructions, and finding its place does not.
    const BLOCK: usize = 64;
    let highest = scores.iter().copied().fold(T::default(), T::max);
    let find = |scores: &[T]| {
        let skipped = BLOCK * scores.chunks(BLOCK).position(|it| it.contains(&highest))?;
        Some(skipped + scores[skipped..].iter().position(|&it| it == highest)?)
    };
    let (before, after) = scores.split_at_checked(start)?;
    find(after).map(|at| start + at).or_else(|| find(before))
}
