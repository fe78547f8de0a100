//! The bounded set of workers that run guests, away from the async runtime's threads.

use std::collections::VecDeque;
use std::num::NonZero;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::task::spawn_blocking;
use tokio::time::timeout_at;

use crate::Failure;

/// Calls that may be waiting for one plugin. An API server has at most 600 requests in flight by
/// default.
const MAX_WAITING: usize = 1024;

/// A call is refused at once if it would wait for more than one part in this many of the time that
/// it has. It would likely fail later anyway, and its caller can do better with the time.
const WAIT_SHARE: u32 = 2;

/// The longest average call that may run on a thread of the async runtime.
const SHORT: Duration = Duration::from_millis(1);

/// How many plugins can be stuck at once before they delay the others.
const STUCK_PLUGINS: usize = 8;

pub(crate) struct Workers {
    permits: Arc<Semaphore>,
    per_plugin: usize,
}

impl Workers {
    /// One plugin may use every core, up to a point: each worker can hold a guest's whole memory.
    pub fn for_this_machine() -> Self {
        let per_plugin = std::thread::available_parallelism().map_or(1, NonZero::get).clamp(2, 8);
        Self { permits: Arc::new(Semaphore::new(per_plugin * STUCK_PLUGINS)), per_plugin }
    }

    pub fn count(&self) -> usize {
        self.per_plugin * STUCK_PLUGINS
    }

    pub fn queue(&self) -> Arc<CallQueue> {
        Arc::new(CallQueue {
            state: Mutex::default(),
            max_runners: self.per_plugin,
            permits: self.permits.clone(),
        })
    }
}

/// The calls that wait for one plugin. However many wait, the plugin occupies only a few workers.
pub struct CallQueue {
    state: Mutex<State>,
    max_runners: usize,
    permits: Arc<Semaphore>,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
    /// Tasks that are working through the jobs, or waiting for a permit to do so.
    runners: usize,
    /// A moving average of how long a job takes.
    pace: Duration,
}

/// Whether a job has a thread at once.
enum Start {
    Now,
    Later,
}

impl CallQueue {
    /// Runs `job` on this thread, if the plugin's calls are so short that waking a worker would be
    /// a large part of them. The job must give up soon if it proves slow.
    pub fn run_here<T>(&self, job: impl FnOnce() -> T) -> Option<T> {
        if self.state.lock().pace > SHORT {
            return None;
        }
        let (_permit, started) = (self.permits.try_acquire().ok()?, Instant::now());
        let value = panic::catch_unwind(AssertUnwindSafe(job)).ok();
        self.note_pace(started.elapsed());
        value
    }

    /// Runs `job` on a blocking thread, and waits for it until the deadline.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        deadline: Instant,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let (sender, result) = oneshot::channel();
        let job = Box::new(move || {
            // A panic in the host must cost one call, not the runner and so the whole queue.
            if !sender.is_closed()
                && let Ok(value) = panic::catch_unwind(AssertUnwindSafe(job))
            {
                let _ = sender.send(value);
            }
        });
        let result = match self.submit(job, deadline)? {
            // A running guest stops at the deadline by itself, and a timer would cost a wake-up.
            Start::Now => result.await,
            Start::Later => {
                timeout_at(deadline.into(), result).await.map_err(|_| Failure::Deadline)?
            }
        };
        result.map_err(|_| Failure::Unavailable("the host could not run it".into()))
    }

    fn submit(
        self: &Arc<Self>,
        job: Box<dyn FnOnce() + Send>,
        deadline: Instant,
    ) -> Result<Start, Failure> {
        let mut state = self.state.lock();
        let wait = state.pace * (state.jobs.len() / self.max_runners) as u32;
        let is_hopeless = || wait * WAIT_SHARE > deadline.saturating_duration_since(Instant::now());
        if state.jobs.len() >= MAX_WAITING || (!wait.is_zero() && is_hopeless()) {
            return Err(Failure::Overloaded);
        }
        state.jobs.push_back(job);
        if state.runners == self.max_runners {
            return Ok(Start::Later);
        }
        state.runners += 1;
        let is_first = state.jobs.len() == 1;
        drop(state);
        let start = self.clone().start_runner();
        Ok(if is_first { start } else { Start::Later })
    }

    fn start_runner(self: Arc<Self>) -> Start {
        let (permits, run) = (self.permits.clone(), |permit| spawn_blocking(|| self.work(permit)));
        if let Ok(permit) = permits.clone().try_acquire_owned() {
            run(permit);
            return Start::Now;
        }
        tokio::spawn(async { permits.acquire_owned().await.map(run).is_ok() });
        Start::Later
    }

    /// Takes one job after another, since waking a thread costs as much as a small decision.
    fn work(self: Arc<Self>, _permit: OwnedSemaphorePermit) {
        while let Some(job) = self.next_job() {
            let started = Instant::now();
            job();
            self.note_pace(started.elapsed());
            if self.permits.available_permits() == 0 {
                // Another plugin may be waiting for the permit, so give it up and ask again.
                self.start_runner();
                return;
            }
        }
    }

    fn note_pace(&self, took: Duration) {
        let mut state = self.state.lock();
        state.pace = (state.pace * 15 + took) / 16;
    }

    fn next_job(&self) -> Option<Box<dyn FnOnce() + Send>> {
        let mut state = self.state.lock();
        let job = state.jobs.pop_front();
        state.runners -= usize::from(job.is_none());
        job
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use tokio::task::JoinSet;

    use super::*;

    fn later() -> Instant {
        Instant::now() + Duration::from_secs(600)
    }

    /// Queues a job that runs until the sender is dropped.
    fn stall(queue: &Arc<CallQueue>) -> Result<mpsc::Sender<()>, Failure> {
        let (sender, receiver) = mpsc::channel();
        queue.submit(Box::new(move || while receiver.recv().is_ok() {}), later()).map(|_| sender)
    }

    #[tokio::test]
    async fn a_stuck_plugin_sheds_its_own_calls_and_delays_nobody_else() {
        let workers = Workers::for_this_machine();
        let stuck = workers.queue();
        let stalled: Vec<_> = std::iter::from_fn(|| stall(&stuck).ok()).collect();

        assert!((MAX_WAITING..=MAX_WAITING + workers.per_plugin).contains(&stalled.len()));
        assert_eq!(workers.queue().run(later(), || "answered").await, Ok("answered"));
    }

    #[tokio::test]
    async fn plugins_take_turns_when_there_are_too_few_workers() {
        let workers = Workers { permits: Arc::new(Semaphore::new(1)), per_plugin: 1 };
        let (busy, other) = (workers.queue(), workers.queue());
        let [first, _second] = [(); 2].map(|()| stall(&busy).unwrap());
        let mut waiting = JoinSet::new();
        waiting.spawn(async move { other.run(later(), || "answered").await });
        for _ in 0..3 {
            tokio::task::yield_now().await;
        }

        drop(first);
        assert_eq!(waiting.join_all().await, [Ok("answered")]);
    }

    #[tokio::test]
    async fn a_call_that_would_wait_for_most_of_its_time_is_refused_at_once() {
        let queue = Workers { permits: Arc::new(Semaphore::new(0)), per_plugin: 1 }.queue();
        queue.state.lock().pace = Duration::from_secs(90);
        let stalled: Vec<_> = std::iter::from_fn(|| stall(&queue).ok()).collect();
        assert_eq!(stalled.len(), 4);
    }

    #[tokio::test]
    async fn waiting_ends_at_the_deadline() {
        let queue = Workers { permits: Arc::new(Semaphore::new(0)), per_plugin: 1 }.queue();
        assert_eq!(queue.run(Instant::now(), || ()).await, Err(Failure::Deadline));
    }

    #[tokio::test]
    async fn a_panic_in_the_host_fails_only_its_own_call() {
        let queue = Workers { permits: Arc::new(Semaphore::new(2)), per_plugin: 1 }.queue();
        assert!(matches!(
            queue.run::<()>(later(), || panic!()).await,
            Err(Failure::Unavailable(_))
        ));
        assert_eq!(queue.run(later(), || "answered").await, Ok("answered"));
    }
}
