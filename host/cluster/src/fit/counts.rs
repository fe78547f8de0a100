//! Counts the pods that a term or a constraint selects.

use std::sync::Arc;

use crate::domains::{Counted, Domains, Eligibility, Eligible};
use crate::pod_rules::{PodTerm, Spread};
use crate::{Node, Pod, Row, Snapshot};

/// A count that had to look at this many pods is kept, and later corrected for the nodes that have
/// changed. It may have counted none of them, as in a cluster without zones.
const WORTH_KEEPING: usize = 128;

impl Domains {
    /// `nodes` has the node of each pod.
    pub fn new(snapshot: &Snapshot, key: &str, nodes: impl IntoIterator<Item = u32>) -> Self {
        let mut domains = Self::empty(key, snapshot.nodes().label(key));
        nodes.into_iter().for_each(|node| domains.change(node, |count| count + 1));
        domains
    }

    pub fn of_term(snapshot: &Snapshot, pod: &Pod, term: &PodTerm) -> Self {
        Self::new(snapshot, &term.topology_key, term.selected(pod, snapshot).map(|(node, _)| node))
    }

    /// Only the nodes that have all of `required_keys` take part.
    pub fn of_spread(
        snapshot: &Snapshot,
        pod: &Pod,
        rule: &Spread,
        required_keys: Vec<Box<str>>,
    ) -> (Arc<Self>, Arc<Eligible>) {
        let (table, key) = (snapshot.nodes(), &rule.topology_key);
        let eligibility = Eligibility {
            rules: pod.node_rules(),
            honours_affinity: rule.honours_node_affinity(),
            honours_taints: rule.honours_taints(),
            key: key.clone(),
            required_keys,
        };
        let memos = &table.memos.domains;
        let eligible = memos.eligible.get(eligibility.clone(), || eligibility.apply(snapshot));
        // To kube-scheduler an empty selector counts no pod.
        let Some(selector) = rule.label_selector.as_ref().filter(|it| !it.is_empty()) else {
            return (Self::new(snapshot, key, []).into(), eligible);
        };
        let counts = |node: u32, other: &Pod| {
            !other.terminating
                && other.key.namespace == pod.key.namespace
                && eligible.by_node.get(node as usize) == Some(&true)
                && selector.matches(&other.labels)
        };
        let memo_key = (eligibility, pod.key.namespace.clone(), selector.clone());
        let earlier = memos.counted.remove(&memo_key).map(Arc::unwrap_or_clone);
        let earlier = earlier.map(|it| (table.changed_since(&it.generations), it));
        let (domains, visited) = match earlier.filter(|(changed, it)| changed.len() < it.visited) {
            Some((changed, Counted { mut domains, visited, .. })) => {
                for node in changed {
                    let pods = table.row(node).into_iter().flat_map(|row| &row.pods);
                    let pods = pods.filter(|it| counts(node, it));
                    Arc::make_mut(&mut domains).change(node, |_| pods.count() as u32);
                }
                (domains, visited)
            }
            None => {
                let mut visited = 0;
                let pods = table.selectable(selector).inspect(|_| visited += 1);
                let nodes = pods.filter(|(node, it)| counts(*node, it)).map(|(node, _)| node);
                (Self::new(snapshot, key, nodes).into(), visited)
            }
        };
        if visited >= WORTH_KEEPING {
            let (generations, domains) = (table.generations(), Arc::clone(&domains));
            memos.counted.insert(memo_key, Counted { generations, domains, visited }.into());
        }
        (domains, eligible)
    }
}

impl Eligibility {
    fn apply(&self, snapshot: &Snapshot) -> Eligible {
        let takes_part = |row: &Row, node: &Node| {
            self.required_keys.iter().all(|key| node.labels.get(key).is_some())
                && (!self.honours_affinity || self.rules.selects(&row.name, node))
                && (!self.honours_taints || self.rules.tolerates_taints(node))
        };
        let (column, mut by_node, mut ids) =
            (snapshot.nodes().label(&self.key), Vec::new(), Vec::new());
        for (index, ..) in snapshot.nodes().iter().filter(|(_, row, node)| takes_part(row, node)) {
            by_node.resize(index as usize, false);
            by_node.push(true);
            ids.push(column.of(index));
        }
        ids.sort_unstable();
        ids.dedup();
        ids.shrink_to_fit();
        Eligible { by_node, ids }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;
    use crate::{Feed, Key, Model};

    #[test]
    fn a_count_of_no_pod_is_kept_too_if_it_looked_at_many() {
        let model = Model::of_manifests(Vec::new()).unwrap();
        model.simulate(&Feed::Nodes, Key::new(None, "zoneless"), Some("{}")).unwrap();
        let web = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"nodeName": "zoneless"}});
        for at in 0..WORTH_KEEPING {
            let key = Key::new(None, &at.to_string());
            model.simulate(&Feed::Pods, key, Some(&web.to_string())).unwrap();
        }
        let rule = json!({"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "web"}}});
        let (rule, pod) =
            (serde_json::from_value(rule).unwrap(), Pod::parse(Key::default(), "{}").unwrap());
        let count = || Domains::of_spread(&model.snapshot(), &pod, &rule, vec!["zone".into()]).0;
        let (first, second) = (count(), count());
        assert!(first.is_empty() && Arc::ptr_eq(&first, &second));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 8, ..Default::default() })]

        #[test]
        fn a_kept_count_follows_the_pods_in_earlier_and_later_snapshots(
            events in prop::collection::vec((0..200usize, any::<Option<(u8, bool)>>()), 1..30),
        ) {
            let model = Model::of_manifests(Vec::new()).unwrap();
            for at in 0..20 {
                let node = json!({"metadata": {"labels": {"zone": (at % 3).to_string()}}}).to_string();
                model.simulate(&Feed::Nodes, Key::new(None, &at.to_string()), Some(&node)).unwrap();
            }
            let set = |name: usize, state: Option<(u8, bool)>| {
                let pod = state.map(|(node, is_web)| json!({
                    "metadata": {"labels": {"app": if is_web { "web" } else { "db" }}},
                    "spec": {"nodeName": (node % 20).to_string()},
                }).to_string());
                model.simulate(&Feed::Pods, Key::new(None, &name.to_string()), pod.as_deref()).unwrap();
            };
            (0..200).for_each(|at| set(at, Some((at as u8, true))));
            let rule = json!({"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "web"}}});
            let (rule, pod) = (serde_json::from_value(rule).unwrap(), Pod::parse(Key::default(), "{}").unwrap());
            for (name, state) in events {
                let earlier = model.snapshot();
                set(name, state);
                for snapshot in [model.snapshot(), earlier] {
                    let (domains, _) = Domains::of_spread(&snapshot, &pod, &rule, vec!["zone".into()]);
                    let mut expected = [0; 3];
                    for (node, row, _) in snapshot.nodes().iter() {
                        let web = row.pods.iter().filter(|it| it.labels.get("app") == Some("web"));
                        expected[node as usize % 3] += web.count() as u32;
                    }
                    prop_assert_eq!([0, 1, 2].map(|node| domains.count(node)), expected);
                }
            }
        }
    }
}
