//! The `drain` interface: may these pods go yet?

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{Answer, Question, Subject, accepted};
use crate::wit::drain::{Cause, Removal, Schedule, Step};
use crate::{Call, Evaluator, Facts, Failure, Interface, Json, quote};

impl Question for Arc<Removal> {
    type Answer = Option<Schedule>;

    const INTERFACE: Interface = Interface::Drain;

    fn ask(&self, evaluator: &dyn Evaluator, call: &mut Call) -> Result<Self::Answer, Failure> {
        accepted(evaluator.pace(call, self)?.map(|it| check(self, it)).transpose())
    }

    fn subjects(&self, _: Option<&Self::Answer>) -> Vec<Subject> {
        let named = |kind, name| Subject::new(kind, Some(&self.namespace), name);
        let own = (self.cause != Cause::Eviction).then(|| named(&self.kind.kind, &self.name));
        own.into_iter()
            .chain(self.victims.iter().take(100).map(|it| named("pod", &it.name)))
            .collect()
    }

    fn reason(&self, schedule: &Self::Answer, _: &dyn Facts) -> String {
        schedule.as_ref().map(|it| it.reason.clone()).unwrap_or_default()
    }
}

impl Answer for Option<Schedule> {
    fn outcome(&self) -> &'static str {
        match self {
            None => "abstain",
            Some(it) if it.steps.iter().all(|step| *step == Step::Release) => "release",
            Some(_) => "hold",
        }
    }

    fn details(&self) -> Value {
        self.as_ref().map_or(json!({}), |Schedule { steps, reason, until, ask_again }| {
            json!({"steps": steps.write(), "reason": reason, "until": until, "askAgain": ask_again})
        })
    }
}

fn check(Removal { victims, .. }: &Removal, schedule: Schedule) -> Result<Schedule> {
    let (given, wanted) = (schedule.steps.len(), victims.len());
    ensure!(given == wanted, "{given} steps for {wanted} victims");
    let mut each = victims.iter().zip(&schedule.steps);
    let is_possible = each.all(|(victim, step)| victim.drainable || *step != Step::Drain);
    ensure!(is_possible, "it drains a pod that is not drainable");
    Ok(Schedule { reason: quote(&schedule.reason), ..schedule })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_victim_needs_one_step_that_is_possible() {
        let removal = Removal::read(json!({"victims": [{"drainable": true}, {}]})).unwrap();
        let accepts = |steps: &[Step]| {
            let (reason, until, ask_again) = Default::default();
            check(&removal, Schedule { steps: steps.into(), reason, until, ask_again }).is_ok()
        };
        assert!(accepts(&[Step::Drain, Step::Wait]));
        assert!(!accepts(&[Step::Release]) && !accepts(&[Step::Drain, Step::Drain]));
    }
}
