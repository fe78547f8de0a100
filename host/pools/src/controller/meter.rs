//! Counts a pool's machine time, and how long its jobs waited.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use quarterdeck_cluster::Snapshot;

use crate::metrics::Metrics;
use crate::nodes;
use crate::state::State;

#[derive(Default)]
pub(super) struct Meter {
    last: Option<Instant>,
    jobs: HashSet<Box<str>>,
}

impl Meter {
    pub fn measure(
        &mut self,
        metrics: &Metrics,
        pool: &str,
        state: &State,
        snapshot: &Snapshot,
        now: u64,
    ) {
        let rows = state.machines.values().filter_map(|it| nodes::row(snapshot, &it.node));
        let jobs = Vec::from_iter(rows.flat_map(nodes::jobs));
        // Jobs that were there before this process waited for an unknown time.
        if let Some(last) = self.last.replace(Instant::now()) {
            metrics.used(pool, last.elapsed() * state.machines.len() as u32);
            for job in jobs.iter().filter(|job| !self.jobs.contains(&job.uid)) {
                metrics.waited(pool, Duration::from_millis(now.saturating_sub(job.created)));
            }
        }
        self.jobs = jobs.iter().map(|job| job.uid.clone()).collect();
    }
}
