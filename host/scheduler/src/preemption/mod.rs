//! Finds the pods that must go so that one pod, or one gang, fits.

mod gang;
mod ranking;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use quarterdeck_cluster::{Feed, Fit, Key, Pod};
use quarterdeck_victims::LoadReader;

pub(crate) use self::gang::await_resources;
use crate::attempt::Attempt;
use crate::core::{Plan, Ranking, Refusal, Search, pods_of};

/// Nodes that are looked at together. As in kube-scheduler, a large cluster is not searched whole.
const BATCH: usize = 128;
/// The choices of victims that the plugins may turn down in one attempt.
const MAX_CHOICES: usize = 8;

/// Preempts for the watch-driven scheduler.
pub(crate) struct Preemptor {
    load_reader: Option<Arc<LoadReader>>,
    /// When the first of these was read, and the loads.
    loads: (Instant, HashMap<Key, Option<f64>>),
    /// Where in the cluster the next search starts.
    offset: usize,
}

/// Why nobody is preempted.
#[derive(Default)]
pub(crate) struct NoVictims {
    /// A sentence for the pod's owner, unless there was nobody to consider.
    reason: Option<String>,
    /// Whether another pod with the same demand might fare better.
    is_particular: bool,
}

impl NoVictims {
    pub fn added_to(self, refusal: Refusal) -> Refusal {
        let refusal = self.reason.iter().fold(refusal, |refusal, it| refusal.adding(it));
        if self.is_particular {
            let (message, hints) = refusal.into_parts();
            return Refusal::Other(message, hints);
        }
        refusal
    }

    fn because(reason: impl AsRef<str>, is_particular: bool) -> Self {
        Self { reason: Some(format!("Nobody is preempted: {}.", reason.as_ref())), is_particular }
    }

    fn protected(search: &Search) -> Self {
        let sparing = search.sparing.iter().map(|it| format!(", and {it} spares some pods"));
        let sparing = String::from_iter(sparing);
        Self::because(format!("no pods that may be preempted would free enough{sparing}"), false)
    }

    fn turned_down() -> Self {
        Self::because(
            "the plugins or the pod's other constraints rule out each choice of victims",
            true,
        )
    }
}

impl Preemptor {
    /// Without a reader, plugins know no pod's load.
    pub fn new(load_reader: Option<Arc<LoadReader>>) -> Self {
        Self { load_reader, loads: (Instant::now(), HashMap::new()), offset: 0 }
    }

    /// The plan has no victims if enough pods are leaving a node already. `own` is its nominated node.
    pub async fn for_pod(
        &mut self,
        attempt: &Attempt,
        own: Option<u32>,
    ) -> Result<Plan, NoVictims> {
        let (snapshot, pod) = (&attempt.snapshot, &attempt.pod);
        let mut search = begin(attempt)?;
        // A pod that waits for its victims needs no look at the other nodes.
        if let Some(node) = own.filter(|&it| search.is_being_vacated(it))
            && let Some(plan) = after(attempt, &search, node, Vec::new()).await
        {
            return Ok(plan);
        }
        let mut nodes = Fit::of_empty_nodes(snapshot, pod).feasible().nodes;
        let mut others = nodes.clone();
        snapshot.nodes().retain_unsettled(&mut others);
        let mut vacated = others.into_iter().filter(|&it| Some(it) != own);
        for _ in 0..MAX_CHOICES {
            let Some(node) = vacated.find(|&it| search.is_being_vacated(it)) else { break };
            if let Some(plan) = after(attempt, &search, node, Vec::new()).await {
                return Ok(plan);
            }
        }
        // Its victims may have been a gang, with members on other nodes.
        if let Some(node) = own
            && let Some(plan) = after(attempt, &search, node, search.preempted()).await
        {
            return Ok(Plan { victims: Vec::new(), ..plan });
        }

        let is_particular = Fit::needs_more_than_slots(snapshot, pod);
        self.offset = self.offset.wrapping_add(BATCH);
        let start = self.offset % nodes.len().max(1);
        nodes.rotate_left(start);
        let (mut nodes, mut choices, mut has_potential) = (nodes.into_iter(), Vec::new(), false);
        while nodes.len() > 0 {
            let batch =
                Vec::from_iter(nodes.by_ref().filter(|&it| search.is_hopeful(it)).take(BATCH));
            search.ranking = Ranking::default();
            has_potential |=
                self.rank(attempt, &mut search, std::slice::from_ref(pod), &batch).await?;
            for node in batch {
                let victims = search.victims_on(node, is_particular);
                choices.extend(victims.map(|it| (search.harm(&it), node, pods_of(&it))));
            }
            if choices.iter().any(|(harm, ..)| harm.violations == 0) {
                break;
            }
        }
        if choices.is_empty() {
            return Err(NoVictims {
                is_particular,
                ..if has_potential { NoVictims::protected(&search) } else { NoVictims::default() }
            });
        }
        choices.sort_by(|a, b| a.0.cmp(&b.0));
        for (_, node, victims) in choices.into_iter().take(MAX_CHOICES) {
            if let Some(plan) = after(attempt, &search, node, victims).await
                && !self.is_vetoed(attempt, &plan.victims).await
            {
                return Ok(plan);
            }
        }
        Err(NoVictims::turned_down())
    }
}

fn begin(attempt: &Attempt) -> Result<Search, NoVictims> {
    let Attempt { snapshot, pod, .. } = attempt;
    if !pod.may_preempt() || Fit::obstacle(snapshot, pod).is_some() {
        return Err(NoVictims { reason: None, is_particular: pod.may_preempt() });
    } else if let Some(why) = snapshot.why_unlisted(&Feed::Budgets) {
        return Err(NoVictims::because(why, false));
    }
    Ok(Search::new(
        snapshot.clone(),
        pod.clone(),
        quarterdeck_formats::now(),
        ranking::may_reclaim(attempt),
    ))
}

/// The plan for a node, once some victims and the pods that are leaving anyway have gone.
async fn after(
    attempt: &Attempt,
    search: &Search,
    node: u32,
    victims: Vec<Arc<Pod>>,
) -> Option<Plan> {
    let gone = Vec::from_iter(search.leaving_on(&[node]).chain(&victims).map(|it| it.key.clone()));
    let plan = attempt.on(attempt.snapshot.without(gone)).try_node(node).await?;
    Some(Plan { victims, ..plan })
}
