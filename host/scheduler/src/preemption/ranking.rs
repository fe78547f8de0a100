//! What the plugins make of potential victims.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use quarterdeck_cluster::{Key, Pod};
use quarterdeck_policy::{Invocation, Outcome, Plugin, facts};
use quarterdeck_sandbox::Interface;
use quarterdeck_sandbox::wit::preemption::{Contest, PotentialVictim};
use quarterdeck_victims::Preemption;

use super::{NoVictims, Preemptor};
use crate::attempt::Attempt;
use crate::core::{QueueingHints, Search};

/// How long loads are used again. Many pods may preempt at once, and each would probe the same victims.
const LOAD_AGE: Duration = Duration::from_secs(1);
/// Loads have half of this. No other pod is scheduled meanwhile.
const PATIENCE: Duration = Duration::from_secs(4);

/// No plugin stands in the way of the pods that the cluster and the daemon need.
fn is_exempt(attempt: &Attempt) -> bool {
    attempt.invoker.protected_namespaces().iter().any(|it| **it == *attempt.pod.key.namespace)
}

fn plugins(attempt: &Attempt) -> Vec<&Arc<Plugin>> {
    if is_exempt(attempt) { Vec::new() } else { attempt.plugins.deciding(Interface::Preemption) }
}

pub(super) fn may_reclaim(attempt: &Attempt) -> bool {
    !plugins(attempt).is_empty()
}

impl Preemptor {
    /// Gathers the potential victims on some nodes, and has them ranked. Returns whether there are any.
    pub(super) async fn rank(
        &mut self,
        attempt: &Attempt,
        search: &mut Search,
        preemptors: &[Arc<Pod>],
        nodes: &[u32],
    ) -> Result<bool, NoVictims> {
        let (all, snapshot) = (search.gather(nodes), &attempt.snapshot);
        for plugin in plugins(attempt) {
            let pods = Vec::from_iter(all.iter().filter(|it| attempt.selects(plugin, it)).cloned());
            if pods.is_empty() {
                continue;
            }
            let loads = self.loads(attempt, &pods).await;
            let victim = |pod: &Arc<Pod>| PotentialVictim {
                pod: facts::pod(pod),
                node: snapshot.counted_on(&pod.key).map(|it| it.to_string()).unwrap_or_default(),
                nominated: snapshot.nomination(&pod.key).is_some(),
                gang: pod.gang.as_ref().map(|it| it.key.to_string()),
                load: loads.get(&pod.key).copied(),
            };
            let contest = Arc::new(Contest {
                preemptors: preemptors.iter().map(|it| facts::pod(it)).collect(),
                victims: pods.iter().map(victim).collect(),
            });
            let invocation = Invocation::new(snapshot.clone(), attempt.deadline);
            match attempt.invoker.invoke(plugin, &invocation, &contest).await {
                Outcome::Answered(answer) => {
                    if !answer.spared.is_empty() {
                        search.sparing.insert(plugin.name().into());
                    }
                    // The sandbox has checked that every position is in range.
                    let (key, ranking) =
                        (|at: u32| pods[at as usize].key.clone(), &mut search.ranking);
                    ranking.spared.extend(answer.spared.into_iter().map(key));
                    ranking.reclaimable.extend(answer.reclaimable.into_iter().map(key));
                    for (pod, cost) in pods.iter().zip(answer.costs) {
                        let sum = ranking.costs.entry(pod.key.clone()).or_default();
                        *sum = sum.saturating_add(cost);
                    }
                }
                Outcome::FailedClosed(failure) => {
                    let why = attempt.blocked_by(plugin, &failure, &mut QueueingHints::default());
                    return Err(NoVictims::because(why, false));
                }
                Outcome::Ignored(_) | Outcome::Monitored(_) => {}
            }
        }
        Ok(!all.is_empty())
    }

    /// Whether a `scale-down` plugin spares some victims.
    pub(super) async fn is_vetoed(&mut self, attempt: &Attempt, victims: &[Arc<Pod>]) -> bool {
        if victims.is_empty()
            || is_exempt(attempt)
            || attempt.plugins.deciding(Interface::ScaleDown).is_empty()
        {
            return false;
        }
        let loads = self.loads(attempt, victims).await;
        self.asking(attempt).is_vetoed(victims, &loads).await
    }

    /// Only a `scale-down` plugin can say where a load is read.
    async fn loads(&mut self, attempt: &Attempt, pods: &[Arc<Pod>]) -> HashMap<Key, f64> {
        if attempt.plugins.deciding(Interface::ScaleDown).is_empty() {
            return HashMap::new();
        } else if self.loads.0.elapsed() > LOAD_AGE {
            self.loads.1.clear();
        }
        let unknown =
            Vec::from_iter(pods.iter().filter(|it| !self.loads.1.contains_key(&it.key)).cloned());
        let read = self.asking(attempt).loads(unknown.iter()).await;
        if self.loads.1.is_empty() {
            self.loads.0 = Instant::now();
        }
        self.loads.1.extend(unknown.iter().map(|it| (it.key.clone(), read.get(&it.key).copied())));
        pods.iter()
            .filter_map(|it| Some((it.key.clone(), (*self.loads.1.get(&it.key)?)?)))
            .collect()
    }

    fn asking<'a>(&'a self, attempt: &'a Attempt) -> Preemption<'a> {
        let Attempt { invoker, plugins, snapshot, pod, .. } = attempt;
        let (load_reader, deadline) = (self.load_reader.as_deref(), Instant::now() + PATIENCE);
        Preemption { invoker, load_reader, plugins, snapshot, pod, deadline }
    }
}
