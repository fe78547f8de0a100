//! One scale-down of one ReplicaSet: who could go, and what the plugins say.

use std::collections::HashSet;
use std::sync::Arc;

use quarterdeck_cluster::{Pod, Standing};
use quarterdeck_formats::now;
use quarterdeck_sandbox::wit::Kind;
use quarterdeck_sandbox::wit::drain::{self, Schedule, Step};
use quarterdeck_sandbox::wit::scale_down::{Cause, Choice, Request, Subject};
use quarterdeck_victims::{Loads, MatchingPlugins, Workload, abridged};

use crate::facts::WorkloadFacts;
use crate::pacing::{self, Removal, at_step};
use crate::pod_hold::{PodHold, is_drained, is_serving};

#[derive(Default)]
pub(super) struct Decision {
    /// The pods that could go, in the order of how far they have got.
    pub candidates: Vec<Arc<Pod>>,
    /// The pods that Kubernetes keeps whatever they cost, since enough others have got less far.
    pub safe: Vec<Arc<Pod>>,
    /// How many must go.
    pub count: usize,
    /// How many of the first candidates go whatever they cost, or have been drained.
    doomed: usize,
    /// No load was read before this.
    begun: u64,
    pub loads: Loads,
    pub verdict: Verdict,
    pub monitored: Vec<String>,
}

#[derive(Default)]
pub(super) enum Verdict {
    /// Kubernetes' own order applies.
    #[default]
    Abstain,
    /// So it does here, because a plugin failed or could not be asked.
    Fail(String),
    Remove {
        victims: Vec<Arc<Pod>>,
        reason: String,
    },
    Hold {
        reason: String,
        until: u64,
    },
    /// The victims are chosen, and some may not go yet.
    Drain {
        victims: Vec<Arc<Pod>>,
        schedule: Schedule,
    },
}

fn standing(pod: &Pod) -> Option<Standing> {
    pod.replica.as_ref().map(|replica| replica.standing)
}

impl Decision {
    pub fn new(mut pods: Vec<Arc<Pod>>, replicas: u32) -> Self {
        pods.sort_by_cached_key(|it| (standing(it), !is_drained(it), it.key.clone()));
        let count = pods.len().saturating_sub(replicas as usize);
        let Some(last) = pods[..count].last().map(|pod| standing(pod)) else {
            return Self { safe: pods, ..Self::default() };
        };
        let safe = pods.split_off(pods.partition_point(|pod| standing(pod) <= last));
        let doomed = pods.partition_point(|pod| standing(pod) < last || is_drained(pod)).min(count);
        Self { candidates: pods, safe, count, doomed, begun: now(), ..Self::default() }
    }

    pub async fn ask(
        &mut self,
        matching: &MatchingPlugins,
        workload: &Workload,
        held_since: Option<u64>,
    ) {
        let candidates = self.candidates.iter().enumerate();
        let about = &workload.subject;
        let request = Request {
            cause: Cause::Workload,
            subject: Subject {
                kind: Kind {
                    api_version: about.api_version.to_string(),
                    kind: about.kind.to_string(),
                },
                namespace: Some(about.key.namespace.to_string()),
                name: about.key.name.to_string(),
            },
            candidates: candidates
                .map(|(at, pod)| matching.candidate(pod, self.loads.of(pod), at < self.doomed))
                .collect(),
            count: self.count as u32,
            held_since,
        };
        let facts = match WorkloadFacts::gather(&matching.snapshot, workload, &self.candidates) {
            Ok(facts) => facts,
            Err(error) => return self.verdict = Verdict::Fail(format!("{error:#}")),
        };
        let chosen = matching.ask(request, Some(Arc::new(facts))).await;
        self.monitored = chosen.monitored;
        let Some((plugin, outcome)) = chosen.answer else { return };
        let Some(answer) = outcome.into_result() else { return };
        let signed = |text: &str| format!("{}: {text}", plugin.name());
        self.verdict = match answer {
            Ok(Choice::Abstain) => Verdict::Abstain,
            Ok(Choice::Hold(hold)) => {
                Verdict::Hold { reason: signed(&hold.reason), until: hold.until }
            }
            Ok(Choice::Remove(chosen)) => {
                // The sandbox has checked that every position is in range.
                let victims =
                    chosen.positions.iter().map(|&at| self.candidates[at as usize].clone());
                Verdict::Remove { victims: victims.collect(), reason: signed(&chosen.reason) }
            }
            Err(failure) => Verdict::Fail(signed(&failure.to_string())),
        };
    }

    /// Asks the `drain` plugins about the victims that were chosen.
    pub async fn pace(
        &mut self,
        matching: &MatchingPlugins,
        workload: &Workload,
        held_since: Option<u64>,
    ) {
        let victims = match &self.verdict {
            Verdict::Remove { victims, .. } if !matching.plugins.is_empty() => victims.clone(),
            Verdict::Abstain if matching.plugins.iter().any(|it| it.is_enforcing()) => {
                return self.verdict =
                    Verdict::Fail("no scale-down plugin chose the pods to drain".into());
            }
            _ => return,
        };
        let chosen: HashSet<_> = victims.iter().map(|pod| &pod.key).collect();
        let removal = Removal {
            cause: drain::Cause::ReplicaSet,
            subject: &workload.subject,
            opt_in: &workload.opt_in,
            victims: &victims,
            loads: &self.loads,
            read_at: self.begun,
            serving: self.pods().filter(|it| is_serving(it) && !chosen.contains(&it.key)).count(),
            held_since,
        };
        match removal.pace(matching).await {
            Ok(Some(schedule)) if !pacing::releases_all(&schedule) => {
                self.verdict = Verdict::Drain { victims, schedule };
            }
            Ok(_) => {}
            Err(cause) => self.verdict = Verdict::Fail(cause),
        }
    }

    pub fn held_until(&self) -> Option<u64> {
        match &self.verdict {
            Verdict::Hold { until, .. } => Some(*until),
            Verdict::Drain { schedule, .. } => Some(schedule.until),
            _ => None,
        }
    }

    /// The released victims of a held scale-down. There are none while Kubernetes would delete another pod first.
    pub fn going_now(&self) -> Vec<Arc<Pod>> {
        let Verdict::Drain { victims, schedule } = &self.verdict else { return Vec::new() };
        let mut going = at_step(Step::Release, victims, schedule);
        let released: HashSet<_> = going.iter().map(|pod| pod.key.clone()).collect();
        let staying = self.pods().filter(|pod| !released.contains(&pod.key));
        let first_to_go = staying.map(|pod| standing(pod)).min();
        going.retain(|pod| Some(standing(pod)) <= first_to_go);
        going
    }

    /// Whether a pod could now be drained or removed.
    pub fn has_step_to_take(&self) -> bool {
        let Verdict::Drain { victims, schedule } = &self.verdict else { return false };
        !self.going_now().is_empty()
            || at_step(Step::Drain, victims, schedule).iter().any(|it| !is_drained(it))
    }

    /// The pods that were drained for this ReplicaSet, and that must serve again.
    pub fn needlessly_drained(&self) -> Vec<Arc<Pod>> {
        let mut pods = Vec::from_iter(self.pods().skip(self.doomed).cloned());
        if let Verdict::Drain { victims, schedule } = &self.verdict {
            pods.extend(at_step(Step::Wait, victims, schedule));
        }
        pods.retain(|pod| PodHold::on(pod).is_some_and(|it| it.asked.is_none()));
        pods
    }

    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.candidates.iter().chain(&self.safe)
    }

    /// Who was picked and why, or why not, for people.
    pub fn explain(&self) -> String {
        let (count, all) = (self.count, self.pods().count());
        let outcome = match &self.verdict {
            Verdict::Abstain => format!("Kubernetes picks {count} of {all} pods"),
            Verdict::Fail(cause) => {
                format!("Kubernetes picks {count} of {all} pods, as a plugin failed ({cause})")
            }
            Verdict::Hold { reason, .. } => {
                format!("The removal of {count} of {all} pods is held ({reason})")
            }
            Verdict::Drain { victims, schedule } => {
                let (reason, stays) = (&schedule.reason, pacing::describe(victims, schedule));
                format!("The removal of {count} of {all} pods is held ({reason}). {stays}")
            }
            Verdict::Remove { victims, reason } => {
                let described = victims.iter().map(|pod| match self.loads.of(pod) {
                    Some(load) => format!("{} (load {load})", pod.key.name),
                    None => format!("{} (load unknown)", pod.key.name),
                });
                format!("Picked {count} of {all} pods ({reason}): {}", abridged(described))
            }
        };
        let unknown = self.candidates.iter().filter(|pod| self.loads.of(pod).is_none()).count();
        match self.loads.problem.as_ref().filter(|_| unknown > 0) {
            Some(problem) => format!("{outcome}. The load of {unknown} is unknown: {problem}"),
            None => outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use quarterdeck_cluster::Key;
    use serde_json::json;

    use super::*;

    fn pod((name, node, phase, ready): (&str, &str, &str, &str)) -> Arc<Pod> {
        let json = json!({
            "metadata": {"ownerReferences": [{"kind": "ReplicaSet", "controller": true}]},
            "spec": {"nodeName": node},
            "status": {"phase": phase, "conditions": [{"type": "Ready", "status": ready}]},
        });
        Arc::new(Pod::parse(Key::new(None, name), &json.to_string()).unwrap())
    }

    #[test]
    fn there_is_a_choice_only_among_pods_that_have_got_equally_far() {
        let pods = [
            ("a", "n", "Running", "True"),
            ("b", "n", "Running", "True"),
            ("c", "n", "Running", "False"),
            ("d", "n", "Running", "False"),
            ("e", "n", "Pending", ""),
            ("f", "", "Pending", ""),
        ];
        let choice = |replicas| {
            let decision = Decision::new(pods.map(pod).into(), replicas);
            let names: String = decision.candidates.iter().map(|pod| &*pod.key.name).collect();
            format!("{} of {names}, {} doomed", decision.count, decision.doomed)
        };
        assert_eq!(choice(9), "0 of , 0 doomed");
        assert_eq!(choice(3), "3 of fecd, 2 doomed");
        assert_eq!(choice(1), "5 of fecdab, 4 doomed");
    }

    fn drained(name: &str) -> Arc<Pod> {
        let (hold, pod) = (
            PodHold { since: 1, asked: None, started: Some(1) },
            pod((name, "n", "Running", "True")),
        );
        let mut labels = PodHold::labels(Some(hold), &pod);
        labels.as_object_mut().unwrap().retain(|_, it| !it.is_null());
        let mut pod = Pod::clone(&pod);
        pod.labels = serde_json::from_value(labels).unwrap();
        pod.into()
    }

    fn names(pods: &[Arc<Pod>]) -> String {
        pods.iter().map(|pod| &*pod.key.name).collect()
    }

    #[test]
    fn drained_pods_stay_victims_unless_fewer_must_go_or_another_pod_has_turned_unready() {
        let spared = |ready, replicas| {
            let pods = vec![pod(("a", "n", "Running", ready)), drained("b"), drained("c")];
            names(&Decision::new(pods, replicas).needlessly_drained())
        };
        assert_eq!([spared("True", 1), spared("True", 2), spared("True", 3)], ["", "c", "bc"]);
        assert_eq!([spared("False", 1), spared("False", 2)], ["c", "bc"]);
    }

    #[test]
    fn no_released_pod_goes_while_kubernetes_would_delete_a_held_one_in_its_place() {
        let going = |ready| {
            let victims = vec![pod(("a", "n", "Running", ready)), drained("b")];
            let (reason, until, ask_again) = Default::default();
            let schedule =
                Schedule { steps: vec![Step::Wait, Step::Release], reason, until, ask_again };
            let decision = Decision::new(victims.clone(), 0);
            names(
                &Decision { verdict: Verdict::Drain { victims, schedule }, ..decision }.going_now(),
            )
        };
        assert_eq!([going("True"), going("False")], ["b", ""]);
    }
}
