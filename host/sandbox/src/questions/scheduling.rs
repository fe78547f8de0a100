//! The `scheduling` interface: where may a pod go?

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{Answer, Question, Subject, accepted};
use crate::wit::scheduling::Placement;
use crate::{Call, Evaluator, Facts, Failure, Interface, quote, wit};

/// The highest score that a scheduling plugin may give.
pub const MAX_SCORE: u16 = 10_000;

impl Question for Arc<wit::Pod> {
    type Answer = Placement;

    const INTERFACE: Interface = Interface::Scheduling;

    fn ask(&self, evaluator: &dyn Evaluator, call: &mut Call) -> Result<Self::Answer, Failure> {
        let nodes = call.context.facts.candidates().map_or(0, |candidates| candidates.count());
        accepted(check(nodes, evaluator.place(call, self, nodes)?))
    }

    /// A waiting call keeps a whole snapshot of the cluster alive.
    fn monitoring_cost(&self) -> usize {
        1 << 20
    }

    fn subjects(&self, _: Option<&Self::Answer>) -> Vec<Subject> {
        vec![Subject::new("pod", Some(&self.namespace), &self.name)]
    }

    fn reason(&self, placement: &Self::Answer, facts: &dyn Facts) -> String {
        let Some(nodes) = facts.candidates() else { return String::new() };
        let rejections = placement.rejections.iter().filter(|it| !it.nodes.is_empty()).take(5);
        let rejected = rejections
            .map(|it| format!("{} of {} nodes: {}", it.nodes.len(), nodes.count(), it.reason));
        let highest = placement.scores.iter().copied().fold(0, u16::max);
        let best = placement.scores.iter().position(|&score| score == highest);
        let best =
            best.map(|at| format!("top score {highest}, for {}", nodes.node_name(at as u32)));
        Vec::from_iter(rejected.chain(best)).join("; ")
    }
}

impl Answer for Placement {
    fn outcome(&self) -> &'static str {
        if self.rejections.iter().all(|it| it.nodes.is_empty()) { "pass" } else { "reject" }
    }

    fn details(&self) -> Value {
        let rejections = self.rejections.iter().filter(|it| !it.nodes.is_empty());
        let rejections = rejections.map(|it| json!({"reason": it.reason, "nodes": it.nodes}));
        json!({
            "rejections": rejections.collect::<Value>(),
            "scores": self.scores,
            "retryAfter": self.retry_after,
        })
    }
}

fn check(node_count: u32, mut placement: Placement) -> Result<Placement> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_placement_must_stay_within_its_nodes_and_scores() {
        let accepts = |rejected: &[u32], scores: &[u16]| {
            let rejections =
                vec![wit::scheduling::Rejection { reason: "no".into(), nodes: rejected.into() }];
            let answer = Placement { rejections, scores: scores.into(), retry_after: None };
            check(2, answer).is_ok()
        };
        assert!(accepts(&[1], &[]) && accepts(&[], &[0, MAX_SCORE]));
        assert!(!accepts(&[2], &[]) && !accepts(&[], &[1]) && !accepts(&[], &[0, MAX_SCORE + 1]));
    }
}
