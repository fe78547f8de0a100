//! The `pool-choice` interface: which pool should get these pods?

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Answer, Question, Subject, accepted, distinct};
use crate::wit::pool_choice::Tender;
use crate::{Call, Evaluator, Facts, Failure, Interface};

/// Positions among the offers, the best first. `None` abstains.
#[derive(Debug, Clone, PartialEq)]
pub struct Preference(pub Option<Vec<u32>>);

impl Question for Arc<Tender> {
    type Answer = Preference;

    const INTERFACE: Interface = Interface::PoolChoice;

    fn ask(&self, evaluator: &dyn Evaluator, call: &mut Call) -> Result<Preference, Failure> {
        let order = evaluator.prefer(call, self)?.map(|it| distinct(self.offers.len(), it));
        accepted(order.transpose()).map(Preference)
    }

    fn subjects(&self, _: Option<&Preference>) -> Vec<Subject> {
        self.offers.iter().take(100).map(|it| Subject::new("pool", None, &it.name)).collect()
    }

    fn reason(&self, Preference(order): &Preference, _: &dyn Facts) -> String {
        let names = order.iter().flatten().map(|&at| self.offers[at as usize].name.as_str());
        Vec::from_iter(names).join(", then ")
    }
}

impl Answer for Preference {
    fn outcome(&self) -> &'static str {
        if self.0.is_some() { "rank" } else { "abstain" }
    }

    fn details(&self) -> Value {
        self.0.as_ref().map_or(json!({}), |positions| json!({"positions": positions}))
    }
}
