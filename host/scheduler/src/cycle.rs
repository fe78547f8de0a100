//! Keeps one pod's slow plugin calls from holding up the other pods.
//!
//! A decision normally takes its snapshot, asks the plugins and reserves a node in one scheduling
//! cycle. One that outlasts [`PATIENCE`] lets the next cycle begin, and its answer is later
//! [carried over](Verdict::carried_over) to the cluster as it is by then.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use tokio::sync::{Mutex, OwnedMutexGuard, OwnedSemaphorePermit, Semaphore};
use tokio::time::{Sleep, sleep_until};

use crate::attempt::Attempt;
use crate::core::Verdict;

/// How long the plugins may take within one pod's cycle.
pub(crate) const PATIENCE: Duration = Duration::from_millis(100);

/// How long the plugins have for one pod or one gang, their time in the queue included.
pub(crate) const BUDGET: Duration = Duration::from_secs(30);

/// A call that is stopped meets its deadline this long after its caller has left, so that it is
/// not counted as a failure.
const GRACE: Duration = Duration::from_millis(5);

/// While it is held, nothing else makes a reservation.
pub(crate) type Cycle = OwnedMutexGuard<()>;

/// Permission to go on with a slow decision.
pub(crate) type SlowPermit = OwnedSemaphorePermit;

pub(crate) struct Cycles {
    lock: Arc<Mutex<()>>,
    /// It has one permit. A plugin may have as few as two workers, and quick calls need the other.
    slow: Arc<Semaphore>,
    /// Starting a timer wakes a thread, and moving a running one on does not, so they are reused.
    timers: parking_lot::Mutex<Vec<Pin<Box<Sleep>>>>,
}

/// How far the plugins got in the time that they were given.
pub(crate) enum Pace {
    Quick(Verdict),
    /// They are still running, under the permit.
    Slow(BoxFuture<'static, Verdict>),
    /// There was no permit to go on.
    Stopped {
        /// Whether the call never got a worker, which says nothing about the pod.
        was_queued: bool,
    },
}

impl Cycles {
    pub fn new() -> Self {
        Self { lock: Arc::default(), slow: Arc::new(Semaphore::new(1)), timers: Default::default() }
    }

    pub async fn begin(&self) -> Cycle {
        self.lock.clone().lock_owned().await
    }

    pub async fn begin_by(&self, deadline: Instant) -> Option<Cycle> {
        tokio::time::timeout_at(deadline.into(), self.begin()).await.ok()
    }

    pub fn try_slow_permit(&self) -> Option<SlowPermit> {
        self.slow.clone().try_acquire_owned().ok()
    }

    /// Always `Some`, since the semaphore is never closed.
    pub async fn slow_permit(&self) -> Option<SlowPermit> {
        self.slow.clone().acquire_owned().await.ok()
    }

    pub async fn run_within(
        &self,
        attempt: &Attempt,
        nodes: Arc<Vec<u32>>,
        patience: Duration,
        permit: Option<SlowPermit>,
    ) -> Pace {
        let (until, may_go_on) = (Instant::now() + patience, permit.is_some());
        let mut own = attempt.clone();
        if !may_go_on {
            own.deadline = until + GRACE;
        }
        let is_queued = Arc::<AtomicBool>::default();
        let observed = is_queued.clone();
        let mut running = Box::pin(async move {
            let _permit = permit;
            own.run_observed(nodes, observed).await
        });
        let mut timer =
            self.timers.lock().pop().unwrap_or_else(|| Box::pin(sleep_until(until.into())));
        timer.as_mut().reset(until.into());
        let verdict = tokio::select! {
            biased;
            () = &mut timer => None,
            verdict = &mut running => Some(verdict),
        };
        self.timers.lock().push(timer);
        let stopped = Pace::Stopped { was_queued: is_queued.load(Ordering::Relaxed) };
        match verdict {
            // Under `onFailure: ignore`, a plugin that was given too little time passes every node.
            Some(verdict) if verdict.is_incomplete && !may_go_on => stopped,
            Some(verdict) => Pace::Quick(verdict),
            None => {
                tracing::info!(pod = %attempt.pod.key, "the plugins are slow; other pods go first");
                if may_go_on { Pace::Slow(running) } else { stopped }
            }
        }
    }
}
