//! One file for each decision: what a plugin is asked, and how its answer is checked and shown.
//!
//! The rest of the host acts on a checked answer without looking again. Text in a checked answer is
//! one line, of bounded length.

mod admission;
mod consolidation;
mod drain;
mod gang_scheduling;
mod patch;
mod pool_choice;
mod pool_sizing;
mod preemption;
mod queue_sort;
mod scale_down;
mod scheduling;
mod subject;
mod topology;

use std::sync::Arc;

use quarterdeck_formats::admission::AdmissionRequest;
use serde_json::{Value, json};

pub use self::admission::{Review, Verdict};
pub use self::consolidation::Vacate;
pub use self::pool_choice::Preference;
pub use self::queue_sort::Next;
pub use self::scheduling::MAX_SCORE;
pub use self::subject::Subject;
pub use self::topology::Topology;
use crate::{Call, Evaluator, Facts, Failure, Interface, Json, quote, wit};

/// The input of one decision.
pub trait Question: Json + Clone + Send + Sync + 'static {
    /// The checked answer.
    type Answer: Answer;

    /// The interface that answers the question.
    const INTERFACE: Interface;

    /// Runs the guest on this thread, and checks its answer.
    fn ask(&self, evaluator: &dyn Evaluator, call: &mut Call) -> Result<Self::Answer, Failure>;

    /// What the question is about, and then whatever else the answer affects.
    fn subjects(&self, answer: Option<&Self::Answer>) -> Vec<Subject>;

    /// The answer in a few words.
    fn reason(&self, answer: &Self::Answer, facts: &dyn Facts) -> String;

    /// Roughly the bytes that a call holds while it waits for a plugin in monitor mode.
    fn monitoring_cost(&self) -> usize {
        256 << 10
    }

    /// Logs what a plugin in monitor mode would have done.
    fn log_monitored(&self, plugin: &str, answer: &Self::Answer, facts: &dyn Facts) {
        let object = self.subjects(None).first().map(ToString::to_string);
        let reason = quote(&self.reason(answer, facts));
        tracing::info!(plugin, object, reason, "would {}", answer.outcome());
    }
}

/// What a plugin answers, as metrics, logs and test cases show it.
pub trait Answer: Clone + Send + Sync + 'static {
    /// One of a few fixed words.
    fn outcome(&self) -> &'static str;

    /// The rest of the answer, as a JSON object.
    fn details(&self) -> Value;

    /// Whether the answer leaves things as they would be without the plugin.
    fn is_routine(&self) -> bool {
        ["allow", "pass", "abstain", "keep", "choose", "rank", "release"].contains(&self.outcome())
    }

    /// The stored form.
    fn write(&self) -> Value {
        let mut written = self.details();
        written["outcome"] = self.outcome().into();
        written
    }
}

impl<T: Answer> Answer for Result<T, Failure> {
    fn outcome(&self) -> &'static str {
        self.as_ref().map_or("fail", T::outcome)
    }

    fn details(&self) -> Value {
        match self {
            Ok(answer) => answer.details(),
            Err(failure) => json!({"cause": failure.cause(), "reason": failure.to_string()}),
        }
    }
}

/// Work on a question whose interface is known only at run time, as in a decision log.
pub trait ForQuestion {
    /// What the work gives.
    type Output;

    /// Does the work for one type of question.
    fn run<Q: Question>(self) -> Self::Output;
}

/// Runs `work` with the type of question that an interface answers.
pub fn for_question<F: ForQuestion>(interface: Interface, work: F) -> F::Output {
    match interface {
        Interface::Admission => work.run::<Arc<AdmissionRequest>>(),
        Interface::Scheduling => work.run::<Arc<wit::Pod>>(),
        Interface::Topology => work.run::<Topology>(),
        Interface::ScaleDown => work.run::<Arc<wit::scale_down::Request>>(),
        Interface::PoolSizing => work.run::<Arc<wit::pool_sizing::Pool>>(),
        Interface::GangScheduling => work.run::<Arc<wit::gang_scheduling::Members>>(),
        Interface::QueueSort => work.run::<Arc<Vec<wit::Pod>>>(),
        Interface::Preemption => work.run::<Arc<wit::preemption::Contest>>(),
        Interface::Drain => work.run::<Arc<wit::drain::Removal>>(),
        Interface::PoolChoice => work.run::<Arc<wit::pool_choice::Tender>>(),
        Interface::Consolidation => work.run::<Arc<wit::consolidation::Occupancy>>(),
    }
}

/// The first few of some pods, which is as many as a record of the decision can afford.
fn of_pods(pods: &[wit::Pod]) -> Vec<Subject> {
    pods.iter().take(16).map(|it| Subject::new("pod", Some(&it.namespace), &it.name)).collect()
}

fn accepted<T>(checked: anyhow::Result<T>) -> Result<T, Failure> {
    checked.map_err(|error| Failure::BadAnswer(quote(&format!("{error:#}"))))
}

/// Positions in a list of `count` things, none of them twice.
fn distinct(count: usize, positions: Vec<u32>) -> anyhow::Result<Vec<u32>> {
    let mut seen = vec![false; count];
    for &at in &positions {
        let is_new = seen.get_mut(at as usize).is_some_and(|it| !std::mem::replace(it, true));
        anyhow::ensure!(is_new, "position {at} is unknown or repeated");
    }
    Ok(positions)
}

#[cfg(test)]
mod tests {
    #[test]
    fn positions_must_be_known_and_distinct() {
        let accepts = |positions: &[u32]| super::distinct(2, positions.into()).is_ok();
        assert!(accepts(&[]) && accepts(&[1, 0]) && !accepts(&[2]) && !accepts(&[1, 1]));
    }
}
