//! The plugins as an extender of an unmodified kube-scheduler.

mod bind;
mod filter;
mod holds;
mod preemption;
mod routes;
mod verdicts;
mod waker;
mod wire;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use quarterdeck_cluster::{Pod, Snapshot};
use quarterdeck_control::events::Events;
use quarterdeck_control::leadership::Leadership;
use quarterdeck_victims::LoadReader;
use tokio_util::task::TaskTracker;

use self::filter::Scored;
use self::holds::Holds;
pub use self::routes::routes;
use self::waker::Waker;
use crate::attempt::Attempt;
use crate::binder::Binder;
use crate::core::Verdict;
use crate::scheduling::Scheduling;

/// kube-scheduler waits 5 s unless it is told otherwise.
const BUDGET: Duration = Duration::from_secs(4);

/// How long the model is given to show what kube-scheduler's own watch already has.
const WATCH_PATIENCE: Duration = Duration::from_secs(2);

const UNSEEN: &str = "quarterdeck has not seen this node yet";

/// Answers the filter, prioritize, preempt and bind verbs.
pub struct Extender {
    scheduling: Arc<Scheduling>,
    /// `None` when serving saved objects, and a bind only reserves.
    cluster: Option<Cluster>,
    scored: Mutex<Option<Scored>>,
    /// The last filter call, if its answer for a node holds for as long as that node stays the same.
    reusable: Mutex<Option<(Attempt, Verdict)>>,
    holds: Arc<Holds>,
    bindings: TaskTracker,
}

struct Cluster {
    binder: Binder,
    waker: Waker,
    loads: Arc<LoadReader>,
}

impl Extender {
    /// An extender that binds pods, and wakes kube-scheduler for as long as the leadership lasts.
    pub fn start(
        scheduling: Arc<Scheduling>,
        leadership: &Leadership,
        events: Events,
        loads: Arc<LoadReader>,
    ) -> Arc<Self> {
        let binder = Binder::new(scheduling.clone(), leadership.client.clone(), events);
        let waker = Waker::start(scheduling.clone(), leadership);
        Self::new(scheduling, Some(Cluster { binder, waker, loads }))
    }

    /// An extender for saved objects.
    pub fn without_cluster(scheduling: Arc<Scheduling>) -> Arc<Self> {
        Self::new(scheduling, None)
    }

    fn new(scheduling: Arc<Scheduling>, cluster: Option<Cluster>) -> Arc<Self> {
        Arc::new(Self {
            holds: Holds::new(scheduling.model.clone()),
            scheduling,
            cluster,
            scored: Mutex::default(),
            reusable: Mutex::default(),
            bindings: TaskTracker::new(),
        })
    }

    /// Waits for the bindings that are under way.
    pub async fn finish(&self) {
        self.bindings.close();
        self.bindings.wait().await;
    }

    async fn open(&self, pod: Pod) -> Result<Attempt> {
        let (invoker, deadline) = (self.scheduling.invoker.clone(), Instant::now() + BUDGET);
        self.catch_up(WATCH_PATIENCE, Snapshot::is_synced).await;
        let plugins = self.scheduling.ready_plugins().await;
        let snapshot = self.scheduling.model.snapshot();
        ensure!(snapshot.is_synced(), "the cluster has not been listed yet");
        Ok(Attempt {
            invoker,
            plugins,
            snapshot,
            pod: Arc::new(pod),
            deadline,
            is_simulated: false,
        })
    }

    async fn catch_up(&self, patience: Duration, condition: impl Fn(&Snapshot) -> bool) {
        let model = &self.scheduling.model;
        if model.is_live() {
            let _ = tokio::time::timeout(patience, model.wait_for(condition)).await;
        }
    }
}
