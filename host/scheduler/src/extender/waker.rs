//! Makes kube-scheduler try again with pods that the plugins refused.
//!
//! It knows nothing of plugins or of what they read, and would wait five minutes. But it retries
//! on any change to a node, so when a refused pod would now pass, one node gets a new annotation.

use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use kube::Client;
use quarterdeck_cluster::{Fit, Key, Model, Pod, Snapshot};
use quarterdeck_control::api::{self, Target};
use quarterdeck_control::leadership::Leadership;
use quarterdeck_sandbox::Interface;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::BUDGET;
use super::verdicts::SlowVerdicts;
use crate::attempt::Attempt;
use crate::core::{QueueingHints, Revision, Unschedulable, Verdict};
use crate::cycle::{PATIENCE, Pace};
use crate::scheduling::{Scheduling, sleep_until};

const ANNOTATION: &str = "quarterdeck.dev/wake";

/// Each wake makes kube-scheduler retry every waiting pod.
const PAUSE_AFTER_WAKE: Duration = Duration::from_secs(1);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(5);

/// kube-scheduler offers all the nodes that fit, unless it finds this many.
const SMALLEST_SAMPLE: usize = 100;

/// How long a refused pod is given to show in the model.
const POD_PATIENCE: Duration = Duration::from_secs(30);

/// The nodes that a pod was offered, if those were all that fit.
type Offered = Option<Arc<Vec<u32>>>;

type Refusal = (Key, Revision, QueueingHints, Offered);

pub(super) struct Waker {
    refusals: mpsc::UnboundedSender<Refusal>,
    verdicts: Arc<SlowVerdicts>,
    model: Arc<Model>,
}

impl Waker {
    pub fn start(scheduling: Arc<Scheduling>, leadership: &Leadership) -> Self {
        let ((refusals, received), verdicts) =
            (mpsc::unbounded_channel(), Arc::<SlowVerdicts>::default());
        leadership.spawn(wake_inherited(scheduling.clone(), leadership.client.clone()));
        let model = scheduling.model.clone();
        leadership.spawn(run(scheduling, leadership.client.clone(), received, verdicts.clone()));
        Self { refusals, verdicts, model }
    }

    pub(super) fn verdicts(&self) -> &SlowVerdicts {
        &self.verdicts
    }

    pub(super) fn watch_over(
        &self,
        attempt: &Attempt,
        revision: Revision,
        offered: Offered,
        mut hints: QueueingHints,
    ) {
        let offered = offered.filter(|nodes| nodes.len() < SMALLEST_SAMPLE);
        if offered.is_none() {
            // A node outside the sample may pass as things are.
            hints.retry_within(Instant::now(), Duration::ZERO);
        }
        let (sender, model, key) =
            (self.refusals.clone(), self.model.clone(), attempt.pod.key.clone());
        tokio::spawn(async move {
            let shown = model.wait_for(|snapshot| snapshot.pod(&key).is_some());
            if tokio::time::timeout(POD_PATIENCE, shown).await.is_ok() {
                let _ = sender.send((key, revision, hints, offered));
            }
        });
    }
}

/// What an earlier process refused is not known here, so those pods are made to come again.
async fn wake_inherited(scheduling: Arc<Scheduling>, client: Client) {
    let Scheduling { invoker, model, .. } = &*scheduling;
    model.wait_for(Snapshot::is_synced).await;
    let node = {
        let snapshot = model.snapshot();
        let may_be_refused = snapshot.waiting().iter().next().is_some()
            && !invoker.plugins().deciding(Interface::Scheduling).is_empty();
        snapshot
            .nodes()
            .iter()
            .next()
            .filter(|_| may_be_refused)
            .map(|(_, row, _)| row.name.clone())
    };
    if let Some(node) = node {
        // Where nothing calls the extender, the daemon has no permission to do this.
        let _ = touch(&client, &node).await;
    }
}

async fn run(
    scheduling: Arc<Scheduling>,
    client: Client,
    mut refusals: mpsc::UnboundedReceiver<Refusal>,
    verdicts: Arc<SlowVerdicts>,
) {
    let Scheduling { invoker, model, .. } = &*scheduling;
    let (mut cluster, mut reloads) = (model.subscribe(), invoker.plugin_changes());
    let (mut refused, mut slow) = (Unschedulable::<Offered>::new(Instant::now()), JoinSet::new());
    loop {
        let plugins = scheduling.ready_plugins().await;
        let snapshot = cluster.borrow_and_update().clone();
        let revision = Revision::of(&plugins, &snapshot);
        verdicts.keep_waiting_pods(&snapshot);
        let mut due = refused.take_due(revision, Instant::now()).into_iter();
        while let Some((key, offered)) = due.next() {
            let pod = snapshot.waiting().get(&key).filter(|_| !verdicts.is_deciding(&key));
            let Some(pod) = pod.cloned() else { continue };
            let (plugins, snapshot) = (plugins.clone(), snapshot.clone());
            let attempt = Attempt {
                is_simulated: false,
                invoker: invoker.clone(),
                plugins,
                snapshot,
                pod,
                deadline: Instant::now() + BUDGET,
            };
            let nodes = Arc::new(fitting(&attempt, &offered));
            let pace = scheduling.cycles.run_within(&attempt, nodes, PATIENCE, None).await;
            let Pace::Quick(verdict) = pace else {
                verdicts.begin(&key);
                slow.spawn(decide_slowly(scheduling.clone(), attempt.pod, offered));
                continue;
            };
            let is_news = verdicts.forget(&key) || !verdict.nodes.is_empty();
            let Some(node) = node_to_touch(&attempt, &verdict).filter(|_| is_news) else {
                refused.insert(key, revision, verdict.hints, offered);
                continue;
            };
            if wake(&client, &node).await {
                // Each gets a fresh try in the filter. Those that are refused once more will be back.
                let others = due.filter(|(key, _)| !verdicts.is_deciding(key));
                others.for_each(|(key, _)| verdicts.forget_deferrals(&key));
                break;
            }
            for (key, offered) in due.by_ref().chain([(key, offered)]) {
                refused.insert(key, revision, at_once(), offered);
            }
        }
        drop((plugins, snapshot));
        tokio::select! {
            refusal = refusals.recv() => match refusal {
                Some((key, revision, hints, offered)) => refused.insert(key, revision, hints, offered),
                None => return,
            },
            Some(Ok(first)) = slow.join_next() => {
                let others = std::iter::from_fn(|| slow.try_join_next()).flatten();
                deliver(others.chain([first]).collect(), &client, &verdicts, &mut refused).await;
            }
            Ok(()) = reloads.changed() => refused.end_pause(Instant::now()),
            Ok(()) = cluster.changed(), if !(refused.is_empty() && verdicts.is_empty()) => {}
            () = sleep_until(refused.next_due(revision)) => {}
        }
    }
}

async fn decide_slowly(
    scheduling: Arc<Scheduling>,
    pod: Arc<Pod>,
    offered: Offered,
) -> (Attempt, Verdict, Offered) {
    let _permit = scheduling.cycles.slow_permit().await;
    let attempt = scheduling.attempt(pod, BUDGET).await;
    let is_waiting = attempt.snapshot.waiting().get(&attempt.pod.key).is_some();
    let nodes = if is_waiting { fitting(&attempt, &offered) } else { Vec::new() };
    let verdict = attempt.run_plugins(Arc::new(nodes)).await;
    (attempt, verdict, offered)
}

/// Keeps slow verdicts for the filter, and wakes kube-scheduler once for all of them.
async fn deliver(
    decided: Vec<(Attempt, Verdict, Offered)>,
    client: &Client,
    verdicts: &SlowVerdicts,
    refused: &mut Unschedulable<Offered>,
) {
    let (mut node, mut woken) = (None, Vec::new());
    for (attempt, verdict, offered) in decided {
        let (key, revision, hints) = (attempt.pod.key.clone(), attempt.revision(), verdict.hints);
        let (own, passes) = (node_to_touch(&attempt, &verdict), !verdict.nodes.is_empty());
        if verdicts.finish(attempt, verdict) || passes {
            node = own.or(node);
            woken.push((key, revision, offered));
        } else {
            refused.insert(key, revision, hints, offered);
        }
    }
    if let Some(node) = node
        && !wake(client, &node).await
    {
        for (key, revision, offered) in woken {
            refused.insert(key, revision, at_once(), offered);
        }
    }
}

fn at_once() -> QueueingHints {
    QueueingHints { at: Some(Instant::now()), ..QueueingHints::default() }
}

/// One that passed, or else any.
fn node_to_touch(attempt: &Attempt, verdict: &Verdict) -> Option<Arc<str>> {
    let nodes = attempt.snapshot.nodes();
    let passed = verdict.nodes.first().and_then(|&node| nodes.row(node));
    passed.or_else(|| Some(nodes.iter().next()?.1)).map(|row| row.name.clone())
}

fn fitting(attempt: &Attempt, offered: &Offered) -> Vec<u32> {
    let Attempt { snapshot, pod, .. } = attempt;
    match offered {
        // kube-scheduler found that these fit, and it may know better.
        Some(nodes) => {
            let exists =
                |node: &u32| snapshot.nodes().row(*node).is_some_and(|it| it.node.is_some());
            nodes.iter().copied().filter(exists).collect()
        }
        None => {
            let fit = Fit::new(snapshot, pod).unwrap_or_else(|_| Fit::of_demand(snapshot, pod));
            fit.feasible().nodes
        }
    }
}

async fn touch(client: &Client, node: &str) -> kube::Result<()> {
    let patch = json!({"metadata": {"annotations": {ANNOTATION: Timestamp::now().to_string()}}});
    Target::node(node).patch(client, &patch).await
}

async fn wake(client: &Client, node: &str) -> bool {
    let patched = touch(client, node).await;
    if let Err(error) = &patched {
        tracing::warn!(node, error = api::cause(error), "cannot wake kube-scheduler");
    }
    tokio::time::sleep(if patched.is_ok() { PAUSE_AFTER_WAKE } else { PAUSE_AFTER_ERROR }).await;
    patched.is_ok()
}
