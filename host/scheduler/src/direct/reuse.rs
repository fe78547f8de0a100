//! Places a pod by the scores that were kept for its shape.

use std::sync::Arc;

use quarterdeck_cluster::{Placement, Shape};
use quarterdeck_policy::{Mode, Plugin};
use quarterdeck_sandbox::Interface;

use super::scheduler::Scheduler;
use crate::attempt::Attempt;
use crate::core::{Plan, Scores, Verdict};
use crate::cycle::{PATIENCE, Pace};

/// With fewer nodes than this, a call about all of them costs little more than a call about one.
const MIN_NODES: usize = 256;

/// The pod's shape, if scores could be kept for it.
pub(super) fn shape(attempt: &Attempt) -> Option<Shape> {
    // Volumes tell nodes apart in ways of their own, and a monitored plugin is shown every node.
    let is_suitable = attempt.snapshot.nodes().count() >= MIN_NODES
        && !attempt.pod.has_claims()
        && attempt.applying(Interface::Scheduling, Mode::Monitor).next().is_none();
    is_suitable.then(|| Shape::of(&attempt.pod))?
}

fn plugins(attempt: &Attempt) -> Vec<Arc<Plugin>> {
    attempt.applying(Interface::Scheduling, Mode::Enforce).cloned().collect()
}

impl Scheduler {
    /// `None` if the plugins have to be asked about every node, which also finds why none suits.
    pub(super) async fn reuse_scores(&mut self, attempt: &Attempt, shape: &Shape) -> Option<Plan> {
        let Attempt { snapshot, pod, .. } = attempt;
        let mut scores = self.score_cache.take(shape, snapshot.nodes())?;
        let shortlist = scores.shortlist(snapshot, pod, &plugins(attempt))?;
        if shortlist.is_empty() {
            self.score_cache.put(shape.clone(), scores);
            return None;
        }
        let pace = self.scheduling.cycles.run_within(attempt, shortlist.into(), PATIENCE, None);
        let Pace::Quick(verdict) = pace.await else { return None };
        let node = scores.select(pod, &verdict)?;
        self.score_cache.put(shape.clone(), scores);
        self.scheduling.score_cache_hits.inc();
        Placement::on(snapshot, pod.clone(), node).map(Plan::from)
    }

    /// To be called after [`reuse_scores`](Self::reuse_scores), with the same attempt.
    pub(super) fn keep_scores(&mut self, attempt: &Attempt, shape: Shape, verdict: &Verdict) {
        if let Some(scores) =
            Scores::new(&attempt.snapshot, &attempt.pod, &plugins(attempt), verdict)
        {
            self.score_cache.put(shape, scores);
        }
    }
}
