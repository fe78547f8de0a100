//! One scale-down of one ReplicaSet: who could go, and what the plugins say.

use std::sync::Arc;

use quarterdeck_cluster::Pod;
use quarterdeck_sandbox::wit::Kind;
use quarterdeck_sandbox::wit::scale_down::{Cause, Choice, Request, Subject};
use quarterdeck_victims::{Loads, MatchingPlugins, Workload, abridged};

use crate::facts::WorkloadFacts;

#[derive(Default)]
pub(super) struct Decision {
    /// The pods that could go, in the order of how far they have got.
    pub candidates: Vec<Arc<Pod>>,
    /// The pods that Kubernetes keeps whatever they cost, since enough others have got less far.
    pub safe: Vec<Arc<Pod>>,
    /// How many must go.
    pub count: usize,
    /// How many of the first candidates go whatever they cost.
    doomed: usize,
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
}

impl Decision {
    pub fn new(mut pods: Vec<Arc<Pod>>, replicas: u32) -> Self {
        let standing = |pod: &Pod| pod.replica.as_ref().map(|replica| replica.standing);
        pods.sort_by(|a, b| (standing(a), &a.key).cmp(&(standing(b), &b.key)));
        let count = pods.len().saturating_sub(replicas as usize);
        let Some(last) = pods[..count].last().map(|pod| standing(pod)) else {
            return Self { safe: pods, ..Self::default() };
        };
        let safe = pods.split_off(pods.partition_point(|pod| standing(pod) <= last));
        let doomed = pods.partition_point(|pod| standing(pod) < last);
        Self { candidates: pods, safe, count, doomed, ..Self::default() }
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
}
