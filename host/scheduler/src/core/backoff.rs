//! Pods that wait before another try, because their binding failed or their last try was costly.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use quarterdeck_cluster::Pod;

const LONGEST_WAIT: Duration = Duration::from_secs(10);
const WAITS: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(500))
    .with_max_delay(LONGEST_WAIT)
    .without_max_times();

/// By uid: each pod's next waits, and until when it waits now.
#[derive(Default)]
pub(super) struct Backoff(HashMap<Box<str>, (ExponentialBackoff, Instant)>);

impl Backoff {
    pub fn note_failure(&mut self, pod: &Pod, now: Instant) {
        let (waits, until) = self.entry(pod, now);
        *until = now + waits.next().unwrap_or(LONGEST_WAIT);
    }

    pub fn rest(&mut self, pod: &Pod, now: Instant, wait: Duration) {
        self.entry(pod, now).1 = now + wait;
    }

    fn entry(&mut self, pod: &Pod, now: Instant) -> &mut (ExponentialBackoff, Instant) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, (_, until)| *until + LONGEST_WAIT > now);
        }
        self.0.entry(pod.uid.clone()).or_insert_with(|| (WAITS.build(), now))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn until(&self, pod: &Pod, now: Instant) -> Option<Instant> {
        self.0.get(&pod.uid).map(|(_, until)| *until).filter(|until| *until > now)
    }
}
