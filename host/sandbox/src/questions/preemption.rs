//! The `preemption` interface: which pods should rather be preempted?

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{Answer, Question, Subject, accepted, of_pods};
use crate::wit::preemption::{Contest, Ranking};
use crate::{Call, Evaluator, Facts, Failure, Interface};

impl Question for Arc<Contest> {
    type Answer = Ranking;

    const INTERFACE: Interface = Interface::Preemption;

    fn ask(&self, evaluator: &dyn Evaluator, call: &mut Call) -> Result<Ranking, Failure> {
        accepted(check(self.victims.len(), evaluator.rank(call, self)?))
    }

    fn subjects(&self, _: Option<&Ranking>) -> Vec<Subject> {
        of_pods(&self.preemptors)
    }

    fn reason(&self, Ranking { spared, reclaimable, .. }: &Ranking, _: &dyn Facts) -> String {
        format!(
            "of {} pods, {} spared and {} reclaimable",
            self.victims.len(),
            spared.len(),
            reclaimable.len()
        )
    }
}

impl Answer for Ranking {
    fn outcome(&self) -> &'static str {
        "rank"
    }

    fn details(&self) -> Value {
        json!({"costs": self.costs, "spared": self.spared, "reclaimable": self.reclaimable})
    }
}

fn check(count: usize, ranking: Ranking) -> Result<Ranking> {
    let costs = ranking.costs.len();
    ensure!(costs == 0 || costs == count, "{costs} costs for {count} pods");
    let known = ranking.spared.iter().chain(&ranking.reclaimable).all(|&at| (at as usize) < count);
    ensure!(known, "it names a pod that is not among the {count}");
    Ok(ranking)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ranking_must_stay_within_its_pods() {
        let accepts = |costs: &[u32], spared: &[u32], reclaimable: &[u32]| {
            check(
                2,
                Ranking {
                    costs: costs.into(),
                    spared: spared.into(),
                    reclaimable: reclaimable.into(),
                },
            )
            .is_ok()
        };
        assert!(accepts(&[], &[1], &[0]) && accepts(&[9, 9], &[], &[]));
        assert!(!accepts(&[9], &[], &[]) && !accepts(&[], &[2], &[]) && !accepts(&[], &[], &[2]));
    }
}
