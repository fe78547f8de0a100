//! Finds nodes for all that a gang needs, or for none of it.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use quarterdeck_cluster::{Feasible, Fit, Key, Snapshot};
use quarterdeck_policy::{Mode, Outcome, facts};
use quarterdeck_sandbox::Interface;
use quarterdeck_sandbox::wit::gang_scheduling::{self, Scope};

use crate::attempt::Attempt;
use crate::core::{Members, Plan, QueueingHints, Refusal, Slots, Trial, Verdict};
use crate::cycle::BUDGET;

/// Sets of nodes that have the resources, and in which the members are then placed in vain.
const MAX_TRIALS: usize = 32;
/// The same for sets of one size. Members that must be apart fail in every small set.
const MAX_TRIALS_OF_A_SIZE: usize = 8;

/// One attempt to schedule a gang.
pub(crate) struct GangAttempt {
    /// For the first member, on the cluster without the gang's own nominations.
    pub attempt: Attempt,
    pub members: Arc<Members>,
    /// The node that each member takes if it can.
    pub nominated: HashMap<Key, u32>,
}

impl GangAttempt {
    pub async fn plan(&self, snapshot: &Arc<Snapshot>) -> Result<Plan, Refusal> {
        let (needed, slots) =
            (self.members.needed, Slots::new(snapshot, &self.members.pods, Fit::of_demand));
        let holds = |nodes: &[u32]| {
            // Each of these nodes holds some member, which mostly saves counting.
            let is_ample = nodes.len() >= needed && slots.is_uniform();
            is_ample || slots.fitting(&slots.tally(nodes, &|_| true), 0) >= needed
        };
        let nodes = slots.nodes();
        if !holds(&nodes) {
            return Err(Trial::new(snapshot.clone(), None).explain(&self.members));
        }
        let Some(sets) = self.confine(snapshot, nodes).await? else {
            return self.place(snapshot, None).await;
        };
        let (mut refusal, mut failed) = (None, Vec::new());
        for (set, number) in sets.iter().zip(1..) {
            let alike = failed.iter().filter(|&&it| it == set.len()).count();
            let has_turn = failed.len() < MAX_TRIALS && alike < MAX_TRIALS_OF_A_SIZE;
            if (has_turn || number == sets.len()) && holds(set) {
                match self.place(snapshot, Some(set)).await {
                    Ok(plan) => return Ok(plan),
                    Err(why) => _ = refusal.get_or_insert(why),
                }
                failed.push(set.len());
            }
        }
        let first = sets.first().map(|it| &it[..]);
        Err(refusal.unwrap_or_else(|| Trial::new(snapshot.clone(), first).explain(&self.members)))
    }

    /// The same attempt, in which each member keeps the node that a plan gives it.
    pub fn keeping(&self, plan: &Plan) -> Self {
        let nodes = self.attempt.snapshot.nodes();
        let nominated = plan
            .placements
            .iter()
            .filter_map(|it| Some((it.pod.key.clone(), nodes.find(&it.node)?)));
        Self {
            attempt: self.attempt.clone(),
            members: self.members.clone(),
            nominated: nominated.collect(),
        }
    }

    pub fn is_confined(&self) -> bool {
        self.attempt.applying(Interface::GangScheduling, Mode::Enforce).next().is_some()
    }

    /// The sets of nodes that the `gang-scheduling` plugins choose, if they do. Each is ascending.
    pub async fn confine(
        &self,
        snapshot: &Arc<Snapshot>,
        nodes: Vec<u32>,
    ) -> Result<Option<Vec<Vec<u32>>>, Refusal> {
        let (attempt, nodes) = (self.attempt.on(snapshot.clone()), Arc::new(nodes));
        let of_mode = |mode| attempt.applying(Interface::GangScheduling, mode);
        let (mut hints, mut chosen, mut question) = (QueueingHints::default(), None, None);
        for plugin in Vec::from_iter(of_mode(Mode::Monitor).chain(of_mode(Mode::Enforce))) {
            let question = question.get_or_insert_with(|| {
                let pods = self.members.pods.iter().map(|it| facts::pod(it)).collect();
                Arc::new(gang_scheduling::Members { pods, needed: self.members.needed as u32 })
            });
            let why = match attempt
                .ask(
                    plugin,
                    question,
                    &self.attempt.offer(nodes.clone(), Arc::default()),
                    &mut hints,
                )
                .await
            {
                Outcome::Answered(Scope::Refuse(reason)) => format!("{}: {reason}", plugin.name()),
                Outcome::FailedClosed(failure) => attempt.blocked_by(plugin, &failure, &mut hints),
                Outcome::Answered(Scope::Within(sets)) => {
                    chosen.get_or_insert(sets);
                    continue;
                }
                _ => continue,
            };
            return Err(self.members.turned_away(&why, hints));
        }
        for set in chosen.iter_mut().flatten() {
            // The sandbox has checked that every position is in range.
            set.iter_mut().for_each(|it| *it = nodes[*it as usize]);
            set.sort_unstable();
            set.dedup();
        }
        Ok(chosen)
    }

    /// Places each member that fits, and succeeds if those are enough.
    pub async fn place(
        &self,
        snapshot: &Arc<Snapshot>,
        within: Option<&[u32]>,
    ) -> Result<Plan, Refusal> {
        let (members, mut trial, mut refusal) =
            (&self.members, Trial::new(snapshot.clone(), within), None);
        // A member with pod affinity may find a node once others have theirs, and so goes round again.
        let mut left = VecDeque::from_iter(members.pods.iter().map(|it| (it, None)));
        while let Some((pod, placed_then)) = left.pop_front() {
            let placed = trial.placements.len();
            if placed + left.len() + 1 < members.needed {
                break;
            } else if Instant::now() > self.attempt.deadline {
                let mut hints = QueueingHints::default();
                hints.retry_within(Instant::now(), BUDGET);
                refusal.get_or_insert(Refusal::Other(
                    "the plugins are too slow for so many pods.".into(),
                    hints,
                ));
                break;
            }
            let nodes = Arc::new(trial.feasible(pod));
            let attempt = Attempt { pod: pod.clone(), ..self.attempt.on(trial.snapshot.clone()) };
            if placed == 0 && refusal.is_none() && !nodes.is_empty() {
                attempt.monitor(&nodes).await;
            }
            let mut verdict = Verdict::default();
            if let Some(&node) = self.nominated.get(&pod.key).filter(|it| nodes.contains(it)) {
                verdict = attempt.run_plugins(Arc::new(vec![node])).await;
            }
            if verdict.nodes.is_empty() {
                verdict = attempt.run_plugins(nodes).await;
            }
            let plan = attempt.select(&Feasible::default(), &verdict);
            // With no other copy of the snapshot, the trial changes it in place.
            drop(attempt);
            match plan {
                Ok(plan) => plan.placements.into_iter().for_each(|it| trial.reserve(it)),
                Err(_) if pod.depends_on_neighbours() && placed_then != Some(placed) => {
                    left.push_back((pod, Some(placed)))
                }
                Err(_) => _ = refusal.get_or_insert_with(|| trial.refusal(pod, &verdict)),
            }
        }
        let placements = trial.placements;
        if members.is_met_by(placements.iter().map(|it| &*it.pod)) {
            let gang = Some((members.key.clone(), members.group.clone()));
            return Ok(Plan { placements, gang, victims: Vec::new() });
        }
        let gone = || Refusal::NoNodeFits("it is no longer waiting.".into(), None);
        Err(members.refusal(placements.len(), refusal.unwrap_or_else(gone)))
    }
}
