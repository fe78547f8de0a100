//! Checks what plugins answer, so that the rest of the host can act on it without looking again.
//!
//! Text in a checked answer is one line, of bounded length.

mod patch;

use anyhow::{Context, Result, ensure};

use crate::failure::quote;
use crate::wit::admission::{self, Operation, Phase};
use crate::wit::{pool_sizing, scale_down, scheduling, topology};

/// The API server passes on 4,096 characters of warnings in all.
const MAX_WARNINGS: usize = 32;

/// The highest score that a scheduling plugin may give.
const MAX_SCORE: u16 = 10_000;

/// A checked answer from an admission plugin.
#[derive(Debug, Clone, PartialEq)]
pub struct Review {
    /// What should become of the request.
    pub verdict: Verdict,
    /// For the client.
    pub warnings: Vec<String>,
}

/// What an admission plugin wants done.
#[derive(Debug, Clone, PartialEq)]
pub enum Verdict {
    /// Nothing.
    Allow,
    /// Change the object.
    Patch {
        /// The changes, of which there is at least one.
        patch: json_patch::Patch,
        /// The object once they are made.
        patched: String,
    },
    /// Refuse the request for this reason.
    Deny(String),
}

pub(crate) fn review(
    phase: Phase,
    request: &admission::Request,
    decision: admission::Decision,
) -> Result<Review> {
    let verdict = match decision.verdict {
        admission::Verdict::Allow => Verdict::Allow,
        admission::Verdict::Deny(reason) => Verdict::Deny(quote(&reason)),
        admission::Verdict::Patch(patch) => patched(phase, request, &patch)?,
    };
    let warnings = decision.warnings.iter().take(MAX_WARNINGS).map(|it| quote(it)).collect();
    Ok(Review { verdict, warnings })
}

/// The API server refuses a request whose patch is wrong even under `failurePolicy: Ignore`, so
/// the patch is tried here first.
fn patched(phase: Phase, request: &admission::Request, patch: &str) -> Result<Verdict> {
    let patch: json_patch::Patch = serde_json::from_str(patch).context("reading the JSON Patch")?;
    if patch.is_empty() {
        return Ok(Verdict::Allow);
    }
    ensure!(phase == Phase::Mutate, "a validator may not patch");
    let object = request.object.as_deref();
    let object =
        object.filter(|_| matches!(request.operation, Operation::Create | Operation::Update));
    let patched =
        patch::apply(object.context("only a create or an update can be patched")?, &patch)?;
    Ok(Verdict::Patch { patch, patched })
}

pub(crate) fn placement(
    node_count: u32,
    mut placement: scheduling::Placement,
) -> Result<scheduling::Placement> {
    let scores = placement.scores.len();
    ensure!(scores == 0 || scores == node_count as usize, "{scores} scores for {node_count} nodes");
    let highest = placement.scores.iter().copied().fold(0, u16::max);
    ensure!(highest <= MAX_SCORE, "a score of {highest} is above {MAX_SCORE}");
    for rejection in &mut placement.rejections {
        let known = rejection.nodes.iter().all(|&node| node < node_count);
        ensure!(known, "it rejects a node that is not among the {node_count}");
        rejection.reason = quote(&rejection.reason);
    }
    Ok(placement)
}

pub(crate) fn alignment(
    machine: &topology::Machine,
    mut alignment: topology::Alignment,
) -> Result<topology::Alignment> {
    if let Some(nodes) = &alignment.nodes {
        ensure!(!nodes.is_empty(), "the set of NUMA nodes is empty");
        ensure!(nodes.is_sorted_by(|a, b| a < b), "the NUMA nodes are not in ascending order");
        let known = nodes.iter().all(|node| machine.nodes.contains(node));
        ensure!(known, "it names a NUMA node that the machine does not have");
    }
    alignment.refusal = alignment.refusal.as_deref().map(quote);
    Ok(alignment)
}

pub(crate) fn choice(
    request: &scale_down::Request,
    mut choice: scale_down::Choice,
) -> Result<scale_down::Choice> {
    match &mut choice {
        scale_down::Choice::Abstain => {}
        scale_down::Choice::Hold(hold) => hold.reason = quote(&hold.reason),
        scale_down::Choice::Remove(victims) => {
            let (given, wanted) = (victims.positions.len(), request.count as usize);
            ensure!(given == wanted, "{given} victims instead of {wanted}");
            let mut chosen = vec![false; request.candidates.len()];
            for &position in &victims.positions {
                let mark = chosen.get_mut(position as usize).filter(|chosen| !**chosen);
                *mark.with_context(|| format!("victim {position} is unknown or repeated"))? = true;
            }
            let spared =
                request.candidates.iter().zip(chosen).find(|(it, gone)| it.doomed && !gone);
            ensure!(spared.is_none(), "it spares a candidate that Kubernetes removes anyway");
            victims.reason = quote(&victims.reason);
        }
    }
    Ok(choice)
}

pub(crate) fn plan(plan: pool_sizing::Plan) -> Result<pool_sizing::Plan> {
    ensure!(plan.add == 0 || plan.remove == 0, "it both adds and removes nodes");
    Ok(pool_sizing::Plan { reason: quote(&plan.reason), ..plan })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wit::Kind;

    #[test]
    fn a_placement_must_stay_within_its_nodes_and_scores() {
        let accepts = |rejected: &[u32], scores: &[u16]| {
            let rejections =
                vec![scheduling::Rejection { reason: "no".into(), nodes: rejected.into() }];
            let answer =
                scheduling::Placement { rejections, scores: scores.into(), retry_after: None };
            placement(2, answer).is_ok()
        };
        assert!(accepts(&[1], &[]) && accepts(&[], &[0, MAX_SCORE]));
        assert!(!accepts(&[2], &[]) && !accepts(&[], &[1]) && !accepts(&[], &[0, MAX_SCORE + 1]));
    }

    #[test]
    fn an_alignment_must_be_a_set_of_the_machines_nodes() {
        let accepts = |nodes: &[u32]| {
            let machine = topology::Machine { nodes: vec![0, 72], distances: Vec::new() };
            let nodes = Some(nodes.into());
            let answer =
                topology::Alignment { nodes, preferred: true, refusal: None, proven_best: true };
            alignment(&machine, answer).is_ok()
        };
        assert!(accepts(&[0, 72]));
        assert!(!accepts(&[]) && !accepts(&[1]) && !accepts(&[72, 0]) && !accepts(&[0, 0]));
    }

    #[test]
    fn victims_must_be_the_right_number_distinct_and_include_the_doomed() {
        let candidate = |doomed: bool| scale_down::Candidate {
            ready: !doomed,
            namespace: None,
            name: "pod".into(),
            labels: Vec::new(),
            created: 0,
            load: None,
            node: None,
            zone: None,
            node_pods: 0,
            doomed,
        };
        let kind = Kind { api_version: "apps/v1".into(), kind: "ReplicaSet".into() };
        let request = scale_down::Request {
            cause: scale_down::Cause::Workload,
            subject: scale_down::Subject { kind, namespace: None, name: "web".into() },
            candidates: [true, false, false].map(candidate).into(),
            count: 2,
            held_since: None,
        };
        let accepts = |positions: &[u32]| {
            let victims =
                scale_down::Victims { positions: positions.into(), reason: String::new() };
            choice(&request, scale_down::Choice::Remove(victims)).is_ok()
        };
        assert!(accepts(&[2, 0]));
        assert!(!accepts(&[0]) && !accepts(&[0, 0]) && !accepts(&[0, 3]) && !accepts(&[1, 2]));
    }

    #[test]
    fn a_plan_may_add_or_remove_but_not_both() {
        let accepts = |add, remove| {
            plan(pool_sizing::Plan { add, remove, reason: String::new(), ask_again: None }).is_ok()
        };
        assert!(accepts(1, 0) && accepts(0, 1) && !accepts(1, 1));
    }
}
