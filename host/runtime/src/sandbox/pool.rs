//! The one bounded pool that runs guests, away from the async runtime's threads.

use std::num::NonZero;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::Failure;

/// Calls that may be waiting for one plugin. An API server has at most 600 requests in flight by
/// default.
const MAX_WAITING: usize = 1024;

/// How many plugins can be stuck at once before they delay the others.
const LANES: usize = 8;

pub(super) struct Pool {
    places: Arc<Semaphore>,
    lane_width: usize,
}

impl Pool {
    /// One plugin may use every core, up to a point: each place can hold a guest's whole memory.
    pub fn for_this_machine() -> Self {
        let lane_width = std::thread::available_parallelism().map_or(1, NonZero::get).clamp(2, 8);
        Self { places: Arc::new(Semaphore::new(lane_width * LANES)), lane_width }
    }

    pub fn places(&self) -> usize {
        self.lane_width * LANES
    }

    pub fn lane(&self) -> Lane {
        Lane {
            queue: Semaphore::new(MAX_WAITING),
            turns: Arc::new(Semaphore::new(self.lane_width)),
            places: self.places.clone(),
        }
    }
}

/// One plugin's way into the pool. However many of its calls wait, it holds only a few places.
pub(crate) struct Lane {
    queue: Semaphore,
    turns: Arc<Semaphore>,
    places: Arc<Semaphore>,
}

impl Lane {
    /// Runs `job` on a blocking thread, if a place is free before the deadline.
    pub async fn run<T: Send + 'static>(
        &self,
        deadline: Instant,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let place = tokio::time::timeout_at(deadline.into(), self.wait_for_place())
            .await
            .map_err(|_| Failure::Deadline)?
            .ok_or(Failure::Overloaded)?;
        // The job owns the place, so that it stays taken even if the caller goes away.
        let job = move || {
            let _place = place;
            job()
        };
        tokio::task::spawn_blocking(job)
            .await
            .map_err(|error| Failure::Unavailable(format!("the host could not run it: {error}")))
    }

    async fn wait_for_place(&self) -> Option<[OwnedSemaphorePermit; 2]> {
        let _waiting = self.queue.try_acquire().ok()?;
        let turn = self.turns.clone().acquire_owned().await.ok()?;
        Some([turn, self.places.clone().acquire_owned().await.ok()?])
    }
}

#[cfg(test)]
mod tests {
    use std::sync::RwLock;
    use std::time::Duration;

    use tokio::task::JoinSet;

    use super::*;

    #[tokio::test]
    #[allow(clippy::await_holding_lock, reason = "the lock is what keeps the jobs stuck")]
    async fn a_stuck_plugin_sheds_its_own_calls_and_delays_nobody_else() {
        let pool = Pool::for_this_machine();
        let (stuck, gate) = (Arc::new(pool.lane()), Arc::new(RwLock::new(())));
        let closed = gate.write().unwrap();
        let later = Instant::now() + Duration::from_secs(600);
        let mut calls = JoinSet::new();
        for _ in 0..=pool.lane_width + MAX_WAITING {
            let (stuck, gate) = (stuck.clone(), gate.clone());
            calls.spawn(async move { stuck.run(later, move || drop(gate.read())).await });
        }

        assert_eq!(calls.join_next().await.unwrap().unwrap(), Err(Failure::Overloaded));
        assert_eq!(pool.lane().run(later, || "answered").await, Ok("answered"));

        drop(closed);
        assert!(calls.join_all().await.iter().all(Result::is_ok));
    }

    #[tokio::test]
    async fn waiting_for_a_place_ends_at_the_deadline() {
        let lane = Pool::for_this_machine().lane();
        lane.turns.forget_permits(usize::MAX);
        assert_eq!(lane.run(Instant::now(), || ()).await, Err(Failure::Deadline));
    }
}
