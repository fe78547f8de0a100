//! The `queue-sort` interface: which waiting pod is next?

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Answer, Question, Subject, of_pods};
use crate::{Call, Evaluator, Facts, Failure, Interface, wit};

/// The position of a pod among those that the plugin was given.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Next(pub usize);

impl Question for Arc<Vec<wit::Pod>> {
    type Answer = Next;

    const INTERFACE: Interface = Interface::QueueSort;

    fn ask(&self, evaluator: &dyn Evaluator, call: &mut Call) -> Result<Next, Failure> {
        match evaluator.next(call, self)? as usize {
            position if position < self.len() => Ok(Next(position)),
            _ => Err(Failure::BadAnswer(format!(
                "it names a pod that is not among the {}",
                self.len()
            ))),
        }
    }

    fn subjects(&self, next: Option<&Next>) -> Vec<Subject> {
        let at = next.map_or(0, |it| it.0);
        of_pods(self.get(at..=at).unwrap_or_default())
    }

    fn reason(&self, _: &Next, _: &dyn Facts) -> String {
        String::new()
    }
}

impl Answer for Next {
    fn outcome(&self) -> &'static str {
        "choose"
    }

    fn details(&self) -> Value {
        json!({"position": self.0})
    }
}
