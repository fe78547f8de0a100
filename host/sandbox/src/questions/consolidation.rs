//! The `consolidation` interface: which nodes of a pool are worth emptying?

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Answer, Question, Subject, accepted, distinct};
use crate::wit::consolidation::Occupancy;
use crate::{Call, Evaluator, Facts, Failure, Interface};

/// Positions among the nodes, in the order in which to try them.
#[derive(Debug, Clone, PartialEq)]
pub struct Vacate(pub Vec<u32>);

impl Question for Arc<Occupancy> {
    type Answer = Vacate;

    const INTERFACE: Interface = Interface::Consolidation;

    fn ask(&self, evaluator: &dyn Evaluator, call: &mut Call) -> Result<Vacate, Failure> {
        accepted(distinct(self.nodes.len(), evaluator.vacate(call, self)?)).map(Vacate)
    }

    fn subjects(&self, _: Option<&Vacate>) -> Vec<Subject> {
        vec![Subject::new("pool", None, &self.name)]
    }

    fn reason(&self, Vacate(order): &Vacate, _: &dyn Facts) -> String {
        Vec::from_iter(order.iter().take(10).map(|&at| &*self.nodes[at as usize].name)).join(", ")
    }
}

impl Answer for Vacate {
    fn outcome(&self) -> &'static str {
        if self.0.is_empty() { "keep" } else { "remove" }
    }

    fn details(&self) -> Value {
        json!({"positions": self.0})
    }
}
