//! What is left of the plugins' answer after other pods have been placed.

use std::collections::HashMap;
use std::sync::Arc;

use quarterdeck_cluster::{Row, Snapshot};

use super::verdict::Verdict;

pub(crate) const UNDECIDED: &str = "quarterdeck's plugins are still deciding";

impl Verdict {
    /// This verdict on the snapshot `then`, for some nodes of the snapshot `now`.
    ///
    /// A plugin judges each node on its own facts, so a node still passes unless it has changed, or
    /// has gained a pod and a plugin read about pods. No node does if a plugin read totals, and any
    /// node has gained a pod. Such nodes, and those that were never judged, are rejected as
    /// [`UNDECIDED`] and make the result incomplete.
    pub fn carried_over(&self, then: &Snapshot, now: &Snapshot, nodes: &[u32]) -> Self {
        let passed = self.nodes.iter().enumerate().map(|(at, &node)| (node, Ok(at)));
        let rejected = self.rejected.iter().enumerate();
        let rejected =
            rejected.flat_map(|(at, (_, nodes))| nodes.iter().map(move |&it| (it, Err(at))));
        let earlier: HashMap<u32, Result<usize, usize>> = passed.chain(rejected).collect();
        let totals_hold = !self.hints.totals || then.versions().arrivals == now.versions().arrivals;
        let outcome = |node: u32| {
            let row = now.nodes().row(node)?;
            let index = then.nodes().find(&row.name)?;
            let outcome = *earlier.get(&index)?;
            (outcome.is_err() || (totals_hold && self.still_holds(then.nodes().row(index)?, row)))
                .then_some(outcome)
        };

        let (mut passing, mut positions, mut undecided) = (Vec::new(), Vec::new(), Vec::new());
        let mut rejected =
            Vec::from_iter(self.rejected.iter().map(|it| (it.0.clone(), Vec::new())));
        for &node in nodes {
            match outcome(node) {
                Some(Ok(at)) => {
                    passing.push(node);
                    positions.push(at);
                }
                Some(Err(at)) => rejected[at].1.push(node),
                None => undecided.push(node),
            }
        }
        let is_incomplete = !undecided.is_empty();
        rejected.push((UNDECIDED.into(), undecided));
        rejected.retain(|(_, nodes)| !nodes.is_empty());
        let scores = self.scores.iter().map(|(plugin, scores)| {
            (plugin.clone(), positions.iter().map(|&at| scores[at]).collect())
        });
        let (nodes, hints) = (Arc::new(passing), self.hints);
        Self { nodes, scores: scores.collect(), rejected, hints, is_incomplete, reusable: None }
    }

    fn still_holds(&self, then: &Row, now: &Row) -> bool {
        let has_no_new_pod = || {
            now.pods.iter().all(|pod| {
                then.pods.iter().any(|old| {
                    (&old.key, &old.labels, &old.requests) == (&pod.key, &pod.labels, &pod.requests)
                })
            })
        };
        then.node == now.node && (!self.hints.arrivals || has_no_new_pod())
    }
}

#[cfg(test)]
mod tests {
    use quarterdeck_cluster::{Feed, Key, Model};

    use super::*;
    use crate::core::{Plan, QueueingHints};

    #[test]
    fn a_node_passes_again_only_if_what_the_plugins_read_of_it_is_the_same() {
        let model = Model::of_manifests(Vec::new()).unwrap();
        let set = |feed, name, json| model.simulate(&feed, Key::new(None, name), json).unwrap();
        for name in ["same", "reserved", "relabelled", "replaced", "refused"] {
            set(Feed::Nodes, name, Some("{}"));
        }
        set(Feed::Pods, "other", Some("{}"));
        let then = model.snapshot();
        let other = then.pod(&Key::new(None, "other")).unwrap().clone();
        assert!(Plan::single(other, "reserved".into()).reserve(&model));
        set(Feed::Nodes, "relabelled", Some(r#"{"metadata": {"labels": {"a": "b"}}}"#));
        set(Feed::Nodes, "replaced", None);
        set(Feed::Nodes, "heir-to-the-index", Some("{}"));

        for (read_pods, totals, passing, undecided) in [
            (false, false, vec![0, 1], vec![2, 3]),
            (true, false, vec![0], vec![1, 2, 3]),
            (true, true, vec![], vec![0, 1, 2, 3]),
        ] {
            let verdict = Verdict {
                nodes: Arc::new(vec![0, 1, 2, 3]),
                rejected: vec![("no".into(), vec![4])],
                hints: QueueingHints { arrivals: read_pods, totals, ..QueueingHints::default() },
                ..Verdict::default()
            };
            let now = verdict.carried_over(&then, &model.snapshot(), &[0, 1, 2, 3, 4]);
            assert_eq!(*now.nodes, passing);
            assert_eq!(now.rejected, [("no".into(), vec![4]), (UNDECIDED.into(), undecided)]);
        }
    }
}
