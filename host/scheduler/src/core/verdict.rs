//! The answers of the plugins about some nodes, put together.

use std::sync::Arc;
use std::time::{Duration, Instant};

use quarterdeck_cluster::preferences::Rule;
use quarterdeck_policy::Plugin;
use quarterdeck_policy::facts::Reuse;
use quarterdeck_sandbox::wit::scheduling::Placement;

use super::unschedulable::QueueingHints;

/// What the enforcing plugins made of some nodes.
#[derive(Default)]
pub(crate) struct Verdict {
    /// The nodes that passed, in the order that they were offered.
    pub nodes: Arc<Vec<u32>>,
    /// The plugins that gave scores, each with one for every node that passed.
    pub scores: Vec<(Arc<Plugin>, Vec<u16>)>,
    /// The other nodes, by the first reason that each was given.
    pub rejected: Vec<(String, Vec<u32>)>,
    /// What could change the rejections.
    pub hints: QueueingHints,
    /// Whether some nodes went without a plugin's answer because the host had no time for it.
    pub is_incomplete: bool,
    /// `None` unless every plugin allowed its answer to be reused.
    pub reusable: Option<Reusable>,
}

/// What is needed to keep a verdict for other pods of the same shape.
#[derive(Default)]
pub(crate) struct Reusable {
    /// What the plugins counted pods by.
    pub rules: Vec<Rule>,
    /// The parts of the scores that came from those counts.
    from_counts: Vec<(Arc<Plugin>, Vec<u16>)>,
}

impl Verdict {
    /// The sum of the weighted scores of each node that passed.
    pub fn totals(&self) -> Vec<u32> {
        weigh(vec![0; self.nodes.len()], &self.scores, u32::saturating_add)
    }

    /// The same without the parts that came from counts.
    pub fn reusable_totals(&self) -> Vec<u32> {
        let parts = self.reusable.as_ref().map_or(&[][..], |it| &it.from_counts);
        weigh(self.totals(), parts, u32::saturating_sub)
    }

    pub fn reject_all(&mut self, reason: String) {
        self.scores.clear();
        self.reusable = None;
        self.rejected.push((reason, std::mem::take(&mut self.nodes).to_vec()));
    }

    pub fn apply(
        &mut self,
        plugin: &Arc<Plugin>,
        placement: Placement,
        reuse: Option<Reuse>,
        now: Instant,
    ) {
        let reuse = reuse.filter(|it| {
            placement.retry_after.is_none()
                && plugin.config().grants.is_empty()
                && (it.rules.is_empty() || placement.rejections.is_empty())
        });
        self.reusable =
            self.reusable.take().zip(reuse).map(|(mut all, Reuse { from_counts, rules })| {
                all.rules.extend(rules);
                all.from_counts.push((plugin.clone(), from_counts));
                all
            });
        if let Some(milliseconds) = placement.retry_after {
            self.hints.retry_within(now, Duration::from_millis(milliseconds));
        }
        if !placement.scores.is_empty() {
            self.scores.push((plugin.clone(), placement.scores));
        }
        if placement.rejections.is_empty() {
            return;
        }
        // The sandbox has checked that every position is in range.
        let mut passes = vec![true; self.nodes.len()];
        for mut rejection in placement.rejections {
            rejection.nodes.retain(|&position| std::mem::take(&mut passes[position as usize]));
            if !rejection.nodes.is_empty() {
                let nodes = rejection.nodes.iter().map(|&at| self.nodes[at as usize]).collect();
                self.rejected.push((format!("{}: {}", plugin.name(), rejection.reason), nodes));
            }
        }
        self.nodes = Arc::new(passing(&self.nodes, &passes));
        let from_counts = self.reusable.iter_mut().flat_map(|it| &mut it.from_counts);
        for (_, scores) in self.scores.iter_mut().chain(from_counts) {
            *scores = passing(scores, &passes);
        }
    }
}

fn weigh(
    mut totals: Vec<u32>,
    scores: &[(Arc<Plugin>, Vec<u16>)],
    combine: impl Fn(u32, u32) -> u32,
) -> Vec<u32> {
    for (plugin, scores) in scores {
        let weight = plugin.config().weight();
        for (total, &score) in totals.iter_mut().zip(scores) {
            *total = combine(*total, u32::from(score) * weight);
        }
    }
    totals
}

fn passing<T: Copy>(column: &[T], passes: &[bool]) -> Vec<T> {
    column.iter().zip(passes).filter(|(_, passes)| **passes).map(|(value, _)| *value).collect()
}
