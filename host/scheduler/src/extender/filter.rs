//! The filter and prioritize verbs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use quarterdeck_cluster::{Snapshot, UnboundClaims, insufficient_resource};
use serde_json::value::{RawValue, to_raw_value};

use super::{Cluster, Extender, UNSEEN, wire};
use crate::attempt::Attempt;
use crate::core::{Revision, UNDECIDED, Verdict};
use crate::cycle::{self, Pace};

/// How long the model is given to show a node that kube-scheduler's own watch already has.
const NODE_PATIENCE: Duration = Duration::from_millis(250);

/// How long the plugins may keep kube-scheduler waiting. Turning a pod away costs it a second or two.
const PLUGIN_PATIENCE: Duration = Duration::from_millis(500);

const MAX_PRIORITY: u64 = 10;

/// The scores from the last filter call. The prioritize call that follows it then runs no plugin.
pub(super) struct Scored {
    pod: Box<RawValue>,
    node_names: Box<RawValue>,
    generation: u64,
    priorities: Vec<wire::Priority>,
}

impl Extender {
    pub(super) async fn filter(&self, offer: wire::Offer<'_>) -> Result<wire::Filtered> {
        let (pod, mut names) = offer.parse()?;
        let mut attempt = self.open(pod).await?;
        if let Some(node) = self.held_node(&attempt, &names) {
            return Ok(wire::Filtered {
                node_names: Some(to_raw_value(&[node])?),
                ..Default::default()
            });
        }
        let volumes = self.volume_cycle(&mut attempt).await;
        let (mut nodes, mut unseen) = look_up(&attempt.snapshot, &names);
        let has_cycle = matches!(volumes, Ok(Some(_)));
        if !attempt.is_guarded() {
            unseen.clear();
        } else if !unseen.is_empty() {
            let all_seen =
                |it: &Snapshot| unseen.iter().all(|name| it.nodes().find(name).is_some());
            self.catch_up(NODE_PATIENCE, all_seen).await;
            attempt.snapshot = self.scheduling.model.snapshot();
            (nodes, unseen) = look_up(&attempt.snapshot, &names);
        }
        attempt.monitor(&nodes).await;
        let (verdict, revision) = match &volumes {
            Err(reason) => self.defer(&attempt, reason, &nodes),
            Ok(_) if has_cycle => self.run_as_bind_would(&attempt, &nodes).await,
            Ok(_) => self.run_or_defer(&attempt, &nodes, PLUGIN_PATIENCE).await,
        };

        let mut failed = BTreeMap::from_iter(unseen.iter().map(|&it| (it.into(), UNSEEN.into())));
        for (reason, nodes) in &verdict.rejected {
            let rows = nodes.iter().filter_map(|&node| attempt.snapshot.nodes().row(node));
            failed.extend(rows.map(|row| (row.name.to_string(), reason.clone())));
        }
        names.retain(|&name| !failed.contains_key(name));
        if names.is_empty()
            && let Some(Cluster { waker, .. }) = &self.cluster
        {
            waker.watch_over(&attempt, revision, unseen.is_empty().then_some(nodes), verdict.hints);
        }
        if let Ok(Some(cycle)) = volumes {
            let passed = names.iter().map(|&name| name.into()).collect();
            self.holds.clone().follow_choice(cycle, attempt.pod.clone(), passed);
        }
        let offered = offer.node_names.filter(|_| failed.is_empty());
        let node_names = offered.map_or_else(|| to_raw_value(&names), |it| Ok(it.to_owned()))?;
        *self.scored.lock() = Some(Scored {
            pod: offer.pod.to_owned(),
            node_names: node_names.clone(),
            generation: attempt.plugins.generation,
            priorities: priorities(&attempt, &verdict),
        });
        let is_reusable = verdict.reusable.is_some() && !verdict.nodes.is_empty();
        *self.reusable.lock() = is_reusable.then_some((attempt, verdict));
        let node_names = Some(node_names);
        Ok(wire::Filtered {
            node_names,
            failed_and_unresolvable_nodes: failed,
            error: String::new(),
        })
    }

    pub(super) async fn prioritize(&self, offer: wire::Offer<'_>) -> Result<Vec<wire::Priority>> {
        let scored = self.scored.lock().take().filter(|it| {
            it.pod.get() == offer.pod.get()
                && Some(it.node_names.get()) == offer.node_names.map(RawValue::get)
                && it.generation == self.scheduling.invoker.plugins().generation
        });
        if let Some(scored) = scored {
            return Ok(scored.priorities);
        }
        let (pod, names) = offer.parse()?;
        let attempt = self.open(pod).await?;
        Ok(priorities(&attempt, &attempt.run_plugins(look_up(&attempt.snapshot, &names).0).await))
    }

    /// The node that is reserved for a pod that comes back with its volumes bound, if it is on offer.
    fn held_node(&self, attempt: &Attempt, names: &[&str]) -> Option<Arc<str>> {
        let hold = self.holds.of(&attempt.pod)?;
        let stands = UnboundClaims::of(&attempt.snapshot, &hold.pod).is_none()
            && names.contains(&&*hold.node)
            && attempt.snapshot.pod(&hold.pod.key).is_some_and(|it| it.asks_the_same_as(&hold.pod));
        if !stands {
            self.holds.release(&hold.pod);
        }
        stands.then_some(hold.node)
    }

    /// Also rejects the nodes whose resources have gone to pods that kube-scheduler has not seen yet.
    async fn run_as_bind_would(&self, attempt: &Attempt, nodes: &[u32]) -> (Verdict, Revision) {
        let (mut fitting, mut full) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for &node in nodes {
            match insufficient_resource(&attempt.snapshot, &attempt.pod, node) {
                Some(lack) => full.entry(lack).or_default().push(node),
                None => fitting.push(node),
            }
        }
        let (mut verdict, revision) =
            self.run_or_defer(attempt, &fitting.into(), cycle::PATIENCE).await;
        if !full.is_empty() {
            // kube-scheduler will soon see those pods, and may then preempt.
            verdict.hints.retry_within(Instant::now(), Duration::from_secs(1));
            verdict.rejected.extend(full);
        }
        (verdict, revision)
    }

    /// Also returns the revision that the verdict is about, which is earlier for a slow pod.
    async fn run_or_defer(
        &self,
        attempt: &Attempt,
        nodes: &Arc<Vec<u32>>,
        patience: Duration,
    ) -> (Verdict, Revision) {
        let Some(Cluster { waker, .. }) = &self.cluster else {
            return (attempt.run_plugins(nodes.clone()).await, attempt.revision());
        };
        let (verdicts, key) = (waker.verdicts(), &attempt.pod.key);
        if let Some(slow_verdict) = verdicts.recall(attempt) {
            let then = &slow_verdict.attempt;
            let verdict =
                slow_verdict.verdict.carried_over(&then.snapshot, &attempt.snapshot, nodes);
            if !(verdict.nodes.is_empty() && verdict.is_incomplete) {
                return (verdict, then.revision());
            }
        }
        if verdicts.is_worth_a_try(key)
            && let Pace::Quick(verdict) =
                self.scheduling.cycles.run_within(attempt, nodes.clone(), patience, None).await
        {
            return (verdict, attempt.revision());
        }
        self.defer(attempt, UNDECIDED, nodes)
    }

    /// Rejects every node for now. The waker brings the pod back, whatever the plugins then say.
    fn defer(&self, attempt: &Attempt, reason: &str, nodes: &[u32]) -> (Verdict, Revision) {
        self.cluster.iter().for_each(|it| it.waker.verdicts().note_deferral(&attempt.pod.key));
        let mut verdict =
            Verdict { rejected: vec![(reason.into(), nodes.into())], ..Verdict::default() };
        verdict.hints.retry_within(Instant::now(), Duration::ZERO);
        (verdict, attempt.revision())
    }
}

/// The protocol has eleven steps, so they are spent on the range that the scores really have.
fn priorities(attempt: &Attempt, verdict: &Verdict) -> Vec<wire::Priority> {
    let totals = verdict.totals();
    let lowest = totals.iter().copied().min().unwrap_or_default();
    let range = u64::from(totals.iter().map(|total| total - lowest).max().unwrap_or_default());
    let priorities = verdict.nodes.iter().zip(totals).filter_map(|(&node, total)| {
        // A node that is left out scores 0.
        let score =
            (u64::from(total - lowest) * MAX_PRIORITY).checked_div(range).filter(|&it| it > 0)?;
        Some(wire::Priority { host: attempt.snapshot.nodes().row(node)?.name.clone(), score })
    });
    priorities.collect()
}

/// The indexes of the nodes that the model has, and the names of the others.
fn look_up<'a>(snapshot: &Snapshot, names: &[&'a str]) -> (Arc<Vec<u32>>, Vec<&'a str>) {
    let (mut nodes, mut unseen) = (Vec::with_capacity(names.len()), Vec::new());
    for &name in names {
        match snapshot.nodes().find(name) {
            Some(node) => nodes.push(node),
            None => unseen.push(name),
        }
    }
    (Arc::new(nodes), unseen)
}
