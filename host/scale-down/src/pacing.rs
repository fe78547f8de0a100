//! Asks the `drain` plugins when some pods may go.

use std::sync::Arc;

use quarterdeck_cluster::Pod;
use quarterdeck_control::events::Subject;
use quarterdeck_policy::{Invocation, Outcome, facts};
use quarterdeck_sandbox::wit::Kind;
use quarterdeck_sandbox::wit::drain::{self, Cause, Schedule, Step};
use quarterdeck_victims::{Loads, MatchingPlugins, OptIn, abridged};

use crate::pod_hold::{PodHold, is_drainable};

pub(crate) struct Removal<'a> {
    pub cause: Cause,
    pub subject: &'a Subject,
    pub opt_in: &'a OptIn,
    pub victims: &'a [Arc<Pod>],
    pub loads: &'a Loads,
    /// When the reading of the loads began.
    pub read_at: u64,
    /// How many other pods of the workload are serving.
    pub serving: usize,
    pub held_since: Option<u64>,
}

impl Removal<'_> {
    /// The answer of the first enforcing plugin that does not abstain. Both texts name that plugin.
    pub async fn pace(&self, matching: &MatchingPlugins) -> Result<Option<Schedule>, String> {
        let (question, mut answer) = (Arc::new(self.facts()), Ok(None));
        let invocation = Invocation::new(matching.snapshot.clone(), matching.deadline);
        for plugin in &matching.plugins {
            if plugin.is_enforcing() && answer != Ok(None) {
                continue;
            }
            let signed = |text: &str| format!("{}: {text}", plugin.name());
            match matching.invoker.invoke(plugin, &invocation, &question).await {
                Outcome::Answered(it) => {
                    answer = Ok(it.map(|it| Schedule { reason: signed(&it.reason), ..it }));
                }
                Outcome::FailedClosed(it) | Outcome::Ignored(it) => {
                    answer = Err(signed(&it.to_string()))
                }
                Outcome::Monitored(_) => {}
            }
        }
        answer
    }

    fn facts(&self) -> drain::Removal {
        let Subject { api_version, kind, key, .. } = self.subject;
        let victim = |pod: &Arc<Pod>| drain::Victim {
            name: pod.key.name.to_string(),
            labels: facts::labels(&pod.labels),
            ready: pod.ready,
            load: self.loads.of(pod),
            drainable: self.opt_in.allows_draining() && is_drainable(pod),
            drained_for: PodHold::on(pod)
                .and_then(|it| Some(self.read_at.saturating_sub(it.started?))),
        };
        drain::Removal {
            cause: self.cause,
            kind: Kind { api_version: api_version.to_string(), kind: kind.to_string() },
            namespace: key.namespace.to_string(),
            name: key.name.to_string(),
            victims: self.victims.iter().map(victim).collect(),
            serving: self.serving as u32,
            held_since: self.held_since,
        }
    }
}

/// The victims that get one step.
pub(crate) fn at_step(step: Step, victims: &[Arc<Pod>], schedule: &Schedule) -> Vec<Arc<Pod>> {
    let each = victims.iter().zip(&schedule.steps);
    each.filter(|(_, its)| **its == step).map(|(pod, _)| pod.clone()).collect()
}

pub(crate) fn releases_all(schedule: &Schedule) -> bool {
    schedule.steps.iter().all(|it| *it == Step::Release)
}

/// Names the victims that have to stay, for people.
pub(crate) fn describe(victims: &[Arc<Pod>], schedule: &Schedule) -> String {
    let states = [(Step::Drain, "Out of their Services"), (Step::Wait, "Still in their Services")];
    let lists = states.into_iter().filter_map(|(step, state)| {
        let pods = at_step(step, victims, schedule);
        let names = abridged(pods.iter().map(|it| it.key.name.to_string()));
        (!pods.is_empty()).then(|| format!("{state}: {names}"))
    });
    Vec::from_iter(lists).join(". ")
}
