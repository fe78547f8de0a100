//! The `scale-down` interface: which pods or nodes should be given up?

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Answer, Question, Subject, accepted};
use crate::wit::scale_down::{self, Cause, Choice};
use crate::{Call, Evaluator, Facts, Failure, Interface, quote};

impl Question for Arc<scale_down::Request> {
    type Answer = Choice;

    const INTERFACE: Interface = Interface::ScaleDown;

    fn ask(&self, evaluator: &dyn Evaluator, call: &mut Call) -> Result<Self::Answer, Failure> {
        accepted(check(self, evaluator.choose(call, self)?))
    }

    fn subjects(&self, choice: Option<&Choice>) -> Vec<Subject> {
        let (kind, member) = match self.cause {
            Cause::Pool => ("pool", "node"),
            Cause::Workload | Cause::Preemption => (self.subject.kind.kind.as_str(), "pod"),
        };
        let own = Subject::new(kind, self.subject.namespace.as_deref(), &self.subject.name);
        // A preemption's reason may speak of any candidate, which a tenant must not be shown.
        let is_foreign = |it: &&scale_down::Candidate| {
            self.cause == Cause::Preemption && it.namespace != self.subject.namespace
        };
        let mut victims = Vec::from_iter(victims(self, choice).take(100));
        if !victims.iter().any(is_foreign) {
            victims.extend(self.candidates.iter().find(is_foreign));
        }
        let victims = victims.into_iter();
        let victims = victims.map(|it| Subject::new(member, it.namespace.as_deref(), &it.name));
        [own].into_iter().chain(victims).collect()
    }

    fn reason(&self, choice: &Choice, _: &dyn Facts) -> String {
        match choice {
            Choice::Abstain => String::new(),
            Choice::Hold(hold) => hold.reason.clone(),
            Choice::Remove(chosen) => {
                let names = Vec::from_iter(victims(self, Some(choice)).map(|it| it.name.as_str()));
                format!("{}: {}", chosen.reason, names.join(", "))
            }
        }
    }
}

fn victims<'a>(
    request: &'a scale_down::Request,
    choice: Option<&'a Choice>,
) -> impl Iterator<Item = &'a scale_down::Candidate> {
    let positions = match choice {
        Some(Choice::Remove(victims)) => &victims.positions[..],
        _ => &[],
    };
    positions.iter().filter_map(|&at| request.candidates.get(at as usize))
}

impl Answer for Choice {
    fn outcome(&self) -> &'static str {
        match self {
            Self::Abstain => "abstain",
            Self::Remove(_) => "remove",
            Self::Hold(_) => "hold",
        }
    }

    fn details(&self) -> Value {
        match self {
            Self::Abstain => json!({}),
            Self::Remove(it) => json!({"positions": it.positions, "reason": it.reason}),
            Self::Hold(it) => json!({"until": it.until, "reason": it.reason}),
        }
    }
}

fn check(request: &scale_down::Request, mut choice: Choice) -> Result<Choice> {
    match &mut choice {
        Choice::Abstain => {}
        Choice::Hold(hold) => hold.reason = quote(&hold.reason),
        Choice::Remove(victims) => {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wit::Kind;

    fn request() -> scale_down::Request {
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
        scale_down::Request {
            cause: Cause::Workload,
            subject: scale_down::Subject { kind, namespace: None, name: "web".into() },
            candidates: [true, false, false].map(candidate).into(),
            count: 2,
            held_since: None,
        }
    }

    #[test]
    fn a_preemption_that_is_held_still_involves_the_other_namespace() {
        let mut request = scale_down::Request { cause: Cause::Preemption, ..request() };
        request.candidates[2].namespace = Some("other".into());
        let hold = Choice::Hold(scale_down::Hold { until: 0, reason: "it is busy".into() });
        let subjects = Arc::new(request).subjects(Some(&hold));
        assert_eq!(Vec::from_iter(subjects.iter().map(Subject::namespace)), [None, Some("other")]);
    }

    #[test]
    fn victims_must_be_the_right_number_distinct_and_include_the_doomed() {
        let request = request();
        let accepts = |positions: &[u32]| {
            let victims =
                scale_down::Victims { positions: positions.into(), reason: String::new() };
            check(&request, Choice::Remove(victims)).is_ok()
        };
        assert!(accepts(&[2, 0]));
        assert!(!accepts(&[0]) && !accepts(&[0, 0]) && !accepts(&[0, 3]) && !accepts(&[1, 2]));
    }
}
