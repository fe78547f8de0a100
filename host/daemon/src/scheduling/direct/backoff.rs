//! Pods whose binding failed. Their room is given back at once, but they wait before another try.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use quarterdeck_cluster::Pod;

const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// By uid: how long each pod last had to wait, and until when.
#[derive(Default)]
pub struct Backoff(Mutex<HashMap<Box<str>, (Duration, Instant)>>);

impl Backoff {
    pub(super) fn note_failure(&self, pod: &Pod) {
        let (mut pods, now) = (self.0.lock(), Instant::now());
        if pods.len() == pods.capacity() {
            pods.retain(|_, (_, until)| *until + LONGEST_WAIT > now);
        }
        let wait = pods.get(&pod.uid).map_or(FIRST_WAIT, |(last, _)| LONGEST_WAIT.min(*last * 2));
        pods.insert(pod.uid.clone(), (wait, now + wait));
    }

    pub(super) fn until(&self, pod: &Pod) -> Option<Instant> {
        self.0.lock().get(&pod.uid).map(|(_, until)| *until).filter(|at| *at > Instant::now())
    }
}
