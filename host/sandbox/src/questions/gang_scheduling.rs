//! The `gang-scheduling` interface: within which nodes may a gang go?

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{Answer, Question, Subject, accepted, of_pods};
use crate::wit::gang_scheduling::{Members, Scope};
use crate::{Call, Evaluator, Facts, Failure, Interface, quote};

const MAX_SETS: usize = 4096;

impl Question for Arc<Members> {
    type Answer = Scope;

    const INTERFACE: Interface = Interface::GangScheduling;

    fn ask(&self, evaluator: &dyn Evaluator, call: &mut Call) -> Result<Scope, Failure> {
        let nodes = call.context.facts.candidates().map_or(0, |candidates| candidates.count());
        accepted(check(nodes, evaluator.confine(call, self, nodes)?))
    }

    fn subjects(&self, _: Option<&Scope>) -> Vec<Subject> {
        of_pods(&self.pods)
    }

    fn reason(&self, scope: &Scope, _: &dyn Facts) -> String {
        match scope {
            Scope::Anywhere => String::new(),
            Scope::Within(sets) => format!("{} set(s) of nodes", sets.len()),
            Scope::Refuse(reason) => reason.clone(),
        }
    }
}

impl Answer for Scope {
    fn outcome(&self) -> &'static str {
        match self {
            Self::Anywhere => "abstain",
            Self::Within(_) => "confine",
            Self::Refuse(_) => "refuse",
        }
    }

    fn details(&self) -> Value {
        match self {
            Self::Anywhere => json!({}),
            Self::Within(sets) => json!({"within": sets}),
            Self::Refuse(reason) => json!({"reason": reason}),
        }
    }
}

fn check(node_count: u32, scope: Scope) -> Result<Scope> {
    match &scope {
        Scope::Anywhere => {}
        Scope::Refuse(reason) => return Ok(Scope::Refuse(quote(reason))),
        Scope::Within(sets) => {
            ensure!(
                (1..=MAX_SETS).contains(&sets.len()),
                "it must name from 1 to {MAX_SETS} sets of nodes"
            );
            let known = sets.iter().flatten().all(|&node| node < node_count);
            ensure!(known, "it names a node that is not among the {node_count}");
        }
    }
    Ok(scope)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn there_must_be_a_set_and_only_known_nodes() {
        let accepts = |sets: &[Vec<u32>]| check(2, Scope::Within(sets.into())).is_ok();
        assert!(accepts(&[vec![1], vec![0, 1]]) && !accepts(&[]) && !accepts(&[vec![2]]));
    }
}
