//! Makes kube-scheduler try again with pods that the plugins refused.
//!
//! It knows nothing of plugins or of what they read, and would wait five minutes. But it retries
//! on any change to a node, so when a refused pod would now pass, one node gets a new annotation.

use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use kube::Client;
use quarterdeck_cluster::{Fit, Key};
use serde_json::json;
use tokio::sync::mpsc;

use super::{BUDGET, Case, Scheduling};
use crate::api::{self, Target};
use crate::scheduling::retries::{self, Causes, Moment, Retries};

const ANNOTATION: &str = "quarterdeck.dev/wake";

/// Each wake makes kube-scheduler retry every waiting pod.
const PAUSE_AFTER_WAKE: Duration = Duration::from_secs(1);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(5);

/// kube-scheduler offers all the nodes that fit, unless it finds this many.
const SMALLEST_SAMPLE: usize = 100;

/// How long a refused pod is given to show in the model.
const POD_PATIENCE: Duration = Duration::from_secs(30);

/// How often kube-scheduler is asked to try again with a preemption that was refused.
const PREEMPTION_RETRY: Duration = Duration::from_secs(15);

/// Where a pod was refused.
pub(super) enum Offered {
    /// On these, which were all that fit.
    All(Arc<Vec<u32>>),
    /// On some of those that fit.
    Sample,
    /// On every node where pods would have been evicted for it, of which this is one.
    Preemption(Arc<str>),
}

pub(crate) struct Waker(mpsc::UnboundedSender<(Key, Moment, Causes, Offered)>);

impl Waker {
    pub fn start(scheduling: Arc<Scheduling>, client: Client) -> Self {
        let (sender, refusals) = mpsc::unbounded_channel();
        tokio::spawn(run(scheduling, client, refusals));
        Self(sender)
    }

    pub(super) fn watch_over(&self, case: &Case, offered: Offered, mut causes: Causes) {
        let offered = match offered {
            Offered::All(nodes) if nodes.len() >= SMALLEST_SAMPLE => Offered::Sample,
            other => other,
        };
        match offered {
            Offered::All(_) => {}
            // A node outside the sample may pass as things are.
            Offered::Sample => causes.retry_within(Duration::ZERO),
            Offered::Preemption(_) => causes.retry_within(PREEMPTION_RETRY),
        }
        let moment = Moment::of(&case.plugins, &case.snapshot);
        let (sender, model, key) = (self.0.clone(), case.host.model.clone(), case.pod.key.clone());
        tokio::spawn(async move {
            let shown = model.wait_for(|snapshot| snapshot.pod(&key).is_some());
            if tokio::time::timeout(POD_PATIENCE, shown).await.is_ok() {
                let _ = sender.send((key, moment, causes, offered));
            }
        });
    }
}

async fn run(
    scheduling: Arc<Scheduling>,
    client: Client,
    mut refusals: mpsc::UnboundedReceiver<(Key, Moment, Causes, Offered)>,
) {
    let host = &scheduling.host;
    let (mut cluster, mut reloads) = (host.model.subscribe(), host.plugin_changes());
    let mut refused = Retries::<Offered>::new();
    loop {
        let plugins = scheduling.ready_plugins().await;
        let snapshot = cluster.borrow_and_update().clone();
        let moment = Moment::of(&plugins, &snapshot);
        let mut due = refused.take_due(moment, Instant::now()).into_iter();
        while let Some((key, offered)) = due.next() {
            let Some(pod) = snapshot.waiting().get(&key).cloned() else { continue };
            let (plugins, snapshot) = (plugins.clone(), snapshot.clone());
            let case = Case {
                host: host.clone(),
                plugins,
                snapshot,
                pod,
                deadline: Instant::now() + BUDGET,
            };
            let node = match passing_node(&case, &offered).await {
                Ok(node) => node,
                Err(causes) => {
                    refused.insert(key, moment, causes, offered);
                    continue;
                }
            };
            if wake(&client, &node).await {
                // Those that are refused once more will be back.
                break;
            }
            let causes = Causes { at: Some(Instant::now()), ..Causes::default() };
            for (key, offered) in due.by_ref().chain([(key, offered)]) {
                refused.insert(key, moment, causes, offered);
            }
        }
        drop((plugins, snapshot));
        tokio::select! {
            refusal = refusals.recv() => match refusal {
                Some((key, moment, causes, offered)) => refused.insert(key, moment, causes, offered),
                None => return,
            },
            Ok(()) = reloads.changed() => refused.end_pause(Instant::now()),
            Ok(()) = cluster.changed(), if !refused.is_empty() => {}
            () = retries::sleep_until(refused.next_due(moment)) => {}
        }
    }
}

/// A node on which the pod may now pass, or else what could change that.
async fn passing_node(case: &Case, offered: &Offered) -> Result<Arc<str>, Causes> {
    let Case { snapshot, pod, .. } = case;
    let nodes = match offered {
        // Only kube-scheduler knows whom it would evict now.
        Offered::Preemption(node) => return Ok(node.clone()),
        // It found that these fit, and it may know better.
        Offered::All(nodes) => {
            let exists =
                |node: &u32| snapshot.nodes().row(*node).is_some_and(|it| it.node.is_some());
            nodes.iter().copied().filter(exists).collect()
        }
        Offered::Sample => {
            let fit = Fit::new(snapshot, pod).unwrap_or_else(|_| Fit::of_demand(snapshot, pod));
            fit.feasible().nodes
        }
    };
    let judgement = case.judge(Arc::new(nodes)).await;
    let first = judgement.nodes.first().and_then(|&node| snapshot.nodes().row(node));
    first.map(|row| row.name.clone()).ok_or(judgement.causes)
}

async fn wake(client: &Client, node: &str) -> bool {
    let patch = json!({"metadata": {"annotations": {ANNOTATION: Timestamp::now().to_string()}}});
    let patched = Target::node(node).patch(client, &patch).await;
    if let Err(error) = &patched {
        tracing::warn!(node, error = api::cause(error), "cannot wake kube-scheduler");
    }
    tokio::time::sleep(if patched.is_ok() { PAUSE_AFTER_WAKE } else { PAUSE_AFTER_ERROR }).await;
    patched.is_ok()
}
