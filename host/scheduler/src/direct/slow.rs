//! The attempts whose plugins run in the background, because they are slow.

use std::sync::Arc;
use std::time::Instant;

use futures::future::BoxFuture;
use quarterdeck_cluster::{Feasible, Pod};
use tokio::task::JoinSet;

use super::post_filter::outranking;
use crate::attempt::Attempt;
use crate::core::{self, Verdict};
use crate::cycle::{BUDGET, PATIENCE};
use crate::scheduling::Scheduling;

#[derive(Default)]
pub(super) struct SlowAttempts {
    running: JoinSet<Decided>,
    finished: Option<Decided>,
}

/// What the plugins said of a snapshot that is no longer the latest.
pub(super) struct Decided {
    pub attempt: Attempt,
    /// The nodes that the pod's own constraints ruled out, and the verdict on the rest if any.
    pub answer: Option<(Feasible, Verdict)>,
    pub was_quick: bool,
}

impl SlowAttempts {
    /// Lets a decision that is under way run to its end.
    pub fn go_on(
        &mut self,
        attempt: Attempt,
        unsuitable: Feasible,
        rest: BoxFuture<'static, Verdict>,
    ) {
        self.running.spawn(async move {
            Decided { attempt, answer: Some((unsuitable, rest.await)), was_quick: false }
        });
    }

    pub fn start(&mut self, scheduling: Arc<Scheduling>, pod: Arc<Pod>) {
        self.running.spawn(decide(scheduling, pod));
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.finished.is_none()
    }

    pub fn take_decided(&mut self) -> Option<Decided> {
        self.finished.take().or_else(|| self.running.try_join_next()?.ok())
    }

    /// Waits until it is worth calling `take_decided`.
    pub async fn progress(&mut self) {
        match self.running.join_next().await {
            Some(decided) => self.finished = decided.ok(),
            None => std::future::pending().await,
        }
    }
}

async fn decide(scheduling: Arc<Scheduling>, pod: Arc<Pod>) -> Decided {
    let _permit = scheduling.cycles.slow_permit().await;
    let attempt = scheduling.attempt(pod, BUDGET).await;
    let attempt = attempt.on(attempt.snapshot.without_nominations([&attempt.pod]));
    let attempt = outranking(&attempt, &[]).unwrap_or(attempt);
    let Ok(mut feasible) = core::feasible(&attempt.snapshot, &attempt.pod) else {
        return Decided { attempt, answer: None, was_quick: false };
    };
    let started = Instant::now();
    let verdict = attempt.run_plugins(Arc::new(std::mem::take(&mut feasible.nodes))).await;
    Decided { attempt, answer: Some((feasible, verdict)), was_quick: started.elapsed() < PATIENCE }
}
