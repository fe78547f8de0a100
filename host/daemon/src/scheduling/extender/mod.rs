//! The plugins as an extender of an unmodified kube-scheduler.

mod preemption;
mod routes;
mod waker;
mod wire;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use parking_lot::Mutex;
use quarterdeck_cluster::{Key, Pod, Snapshot, lacks_room};
use serde_json::value::{RawValue, to_raw_value};
use tokio_util::task::TaskTracker;

pub(crate) use self::routes::routes;
pub(crate) use self::waker::Waker;
use super::pipeline::{Case, Judgement};
use super::{Binder, Scheduling};
use crate::scale_down::ScaleDown;

/// kube-scheduler waits 5 s unless it is told otherwise.
const BUDGET: Duration = Duration::from_secs(4);

/// How long the model is given to show what kube-scheduler's own watch already has.
const NODE_PATIENCE: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_secs(2);

const MAX_PRIORITY: u64 = 10;
const UNSEEN: &str = "quarterdeck has not seen this node yet";

pub(crate) struct Extender {
    scheduling: Arc<Scheduling>,
    /// `None` when serving saved objects, and a bind only reserves.
    cluster: Option<Cluster>,
    scored: Mutex<Option<Scored>>,
    bindings: TaskTracker,
}

pub(crate) struct Cluster {
    pub binder: Binder,
    pub waker: Waker,
    pub scale_down: Arc<ScaleDown>,
}

/// The scores from the last filter call. The prioritize call that follows it then runs no plugin.
struct Scored {
    pod: Box<RawValue>,
    node_names: Box<RawValue>,
    generation: u64,
    priorities: Vec<wire::Priority>,
}

impl Extender {
    pub fn new(scheduling: Arc<Scheduling>, cluster: Option<Cluster>) -> Arc<Self> {
        Arc::new(Self {
            scheduling,
            cluster,
            scored: Mutex::default(),
            bindings: TaskTracker::new(),
        })
    }

    /// Waits for the bindings that are under way.
    pub async fn finish(&self) {
        self.bindings.close();
        self.bindings.wait().await;
    }

    async fn filter(&self, offer: wire::Offer<'_>) -> Result<wire::Filtered> {
        let (pod, mut names) = offer.parse()?;
        let mut case = self.open(pod).await?;
        let (mut nodes, mut unseen) = look_up(&case.snapshot, &names);
        if !case.is_guarded() {
            unseen.clear();
        } else if !unseen.is_empty() {
            let all_seen =
                |it: &Snapshot| unseen.iter().all(|name| it.nodes().find(name).is_some());
            self.catch_up(NODE_PATIENCE, all_seen).await;
            case.snapshot = self.scheduling.host.model.snapshot();
            (nodes, unseen) = look_up(&case.snapshot, &names);
        }
        self.scheduling.start_trials(&case, &nodes);
        let judgement = case.judge(nodes.clone()).await;

        let mut failed = BTreeMap::from_iter(unseen.iter().map(|&it| (it.into(), UNSEEN.into())));
        for (reason, nodes) in &judgement.rejected {
            let rows = nodes.iter().filter_map(|&node| case.snapshot.nodes().row(node));
            failed.extend(rows.map(|row| (row.name.to_string(), reason.clone())));
        }
        names.retain(|&name| !failed.contains_key(name));
        if names.is_empty()
            && let Some(Cluster { waker, .. }) = &self.cluster
        {
            waker.watch_over(&case, unseen.is_empty().then_some(nodes), judgement.causes);
        }
        let node_names = to_raw_value(&names)?;
        *self.scored.lock() = Some(Scored {
            pod: offer.pod.to_owned(),
            node_names: node_names.clone(),
            generation: case.plugins.generation,
            priorities: priorities(&case, &judgement),
        });
        let node_names = Some(node_names);
        Ok(wire::Filtered {
            node_names,
            failed_and_unresolvable_nodes: failed,
            error: String::new(),
        })
    }

    async fn prioritize(&self, offer: wire::Offer<'_>) -> Result<Vec<wire::Priority>> {
        let scored = self.scored.lock().take().filter(|it| {
            it.pod.get() == offer.pod.get()
                && Some(it.node_names.get()) == offer.node_names.map(RawValue::get)
                && it.generation == self.scheduling.host.plugins().generation
        });
        if let Some(scored) = scored {
            return Ok(scored.priorities);
        }
        let (pod, names) = offer.parse()?;
        let case = self.open(pod).await?;
        Ok(priorities(&case, &case.judge(look_up(&case.snapshot, &names).0).await))
    }

    async fn bind(&self, binding: wire::Binding) -> Result<()> {
        let (host, node) = (&self.scheduling.host, binding.node.as_str());
        let reserved = self.reserve(&binding).await;
        let pod = reserved.inspect_err(|_| host.metrics.bound("extender", "refused"))?;
        let (Some(pod), Some(Cluster { binder, .. })) = (pod, &self.cluster) else { return Ok(()) };
        let bound = binder.bind("extender", &pod, node).await;
        bound.inspect_err(|_| host.model.release(&pod)).map_err(|error| anyhow!(error))
    }

    /// Checks the node against every pod that is on its way there, which the filter could not, and
    /// takes the room in the same turn. Gives `None` if the pod is bound there already.
    async fn reserve(&self, binding: &wire::Binding) -> Result<Option<Arc<Pod>>> {
        let wire::Binding { pod_name, pod_namespace, pod_uid, node } = binding;
        let (host, key) = (&self.scheduling.host, Key::new(Some(pod_namespace), pod_name));
        let deadline = Instant::now() + BUDGET;
        let find = |it: &Snapshot| it.pod(&key).filter(|pod| *pod.uid == **pod_uid).cloned();
        let is_known = |it: &Snapshot| find(it).is_some() && it.nodes().find(node).is_some();
        self.catch_up(PATIENCE, |it| it.is_synced() && is_known(it)).await;

        let plugins = self.scheduling.ready_plugins().await;
        let turn = tokio::time::timeout_at(deadline.into(), self.scheduling.turn.lock());
        let _turn = turn.await.ok().context("too many bindings are waiting")?;
        let snapshot = host.model.snapshot();
        let pod = find(&snapshot).filter(|_| snapshot.is_synced());
        let pod = pod.with_context(|| format!("the pod {key} has not been seen yet"))?;
        match (snapshot.node_of(&key), &pod.node) {
            (_, Some(bound)) if **bound == **node => return Ok(None),
            (Some(other), _) => bail!("the pod has been given to {other}"),
            (None, _) => {}
        }
        let case = Case { host: host.clone(), plugins, snapshot, pod: pod.clone(), deadline };
        if let Some(objection) = objection(case, node).await {
            bail!("{node} no longer suits the pod: {objection}");
        }
        ensure!(host.model.reserve(&pod, node.as_str().into()), "the pod is no longer waiting");
        Ok(Some(pod))
    }

    async fn open(&self, pod: Pod) -> Result<Case> {
        let (host, deadline) = (self.scheduling.host.clone(), Instant::now() + BUDGET);
        self.catch_up(PATIENCE, Snapshot::is_synced).await;
        let plugins = self.scheduling.ready_plugins().await;
        let snapshot = host.model.snapshot();
        ensure!(snapshot.is_synced(), "the cluster has not been listed yet");
        Ok(Case { host, plugins, snapshot, pod: Arc::new(pod), deadline })
    }

    async fn catch_up(&self, patience: Duration, condition: impl Fn(&Snapshot) -> bool) {
        let model = &self.scheduling.host.model;
        if model.is_live() {
            let _ = tokio::time::timeout(patience, model.wait_for(condition)).await;
        }
    }
}

/// The protocol has eleven steps, so they are spent on the range that the scores really have.
fn priorities(case: &Case, judgement: &Judgement) -> Vec<wire::Priority> {
    let totals = judgement.totals();
    let lowest = totals.iter().copied().min().unwrap_or_default();
    let range = u64::from(totals.iter().map(|total| total - lowest).max().unwrap_or_default());
    let priorities = judgement.nodes.iter().zip(totals).filter_map(|(&node, total)| {
        // A node that is left out scores 0.
        let score =
            (u64::from(total - lowest) * MAX_PRIORITY).checked_div(range).filter(|&it| it > 0)?;
        Some(wire::Priority { host: case.snapshot.nodes().row(node)?.name.to_string(), score })
    });
    priorities.collect()
}

async fn objection(case: Case, node: &str) -> Option<String> {
    let Some(node) = case.snapshot.nodes().find(node) else {
        return case.is_guarded().then(|| UNSEEN.into());
    };
    if let Some(lack) = lacks_room(&case.snapshot, &case.pod, node) {
        return Some(lack);
    }
    case.judge(Arc::new(vec![node])).await.rejected.pop().map(|(reason, _)| reason)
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
