//! The pods on nodes, by namespace and by label, so that counting some does not visit all.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Key, Pod};

/// Each indexed key costs memory for every pod that has it, and time in every reservation.
const MAX_KEYS: usize = 32;

/// What some pods request together. `pods` is their number.
#[derive(Debug, Default, Clone, PartialEq)]
pub struct Usage(Vec<(Box<str>, [i128; 3])>);

impl Usage {
    /// Each resource with its sum, the part of terminating pods, and the part of pods not yet bound.
    pub fn iter(&self) -> impl Iterator<Item = (&str, [i64; 3])> {
        let cut = |sum: i128| i64::try_from(sum).unwrap_or(i64::MAX);
        self.0.iter().map(move |(name, sums)| (&**name, sums.map(cut)))
    }

    pub(crate) fn count(&mut self, pod: &Pod, change: i128) {
        for (name, amount) in pod.needs() {
            let at = self.0.binary_search_by(|it| (*it.0).cmp(name)).unwrap_or_else(|at| {
                self.0.insert(at, (name.into(), [0; 3]));
                at
            });
            let parts = [true, pod.terminating, pod.node.is_none() && !pod.terminating];
            for (sum, counts) in self.0[at].1.iter_mut().zip(parts) {
                *sum += change * i128::from(amount) * i128::from(counts);
            }
        }
        self.0.retain(|(_, [all, ..])| *all != 0);
    }
}

/// By a label's value, and by namespace. The empty namespace stands for all.
type Totals = imbl::HashMap<(Arc<str>, Arc<str>), Arc<Usage>>;

#[derive(Debug, Default, Clone)]
pub(crate) struct PodIndex {
    namespaces: Totals,
    labels: Vec<(Arc<str>, LabelIndex)>,
    /// The keys that any snapshot was asked about. Each snapshot indexes them when it next changes.
    wanted: Arc<Mutex<Vec<Arc<str>>>>,
}

#[derive(Debug, Default, Clone)]
pub(crate) struct LabelIndex {
    /// By value, each pod with the index of its node.
    pods: imbl::OrdMap<(Arc<str>, Key), (u32, Arc<Pod>)>,
    totals: Totals,
}

impl PodIndex {
    pub fn of_namespace(&self, namespace: &str) -> Arc<Usage> {
        self.namespaces.get(&(Arc::default(), namespace.into())).cloned().unwrap_or_default()
    }

    pub fn has(&self, key: &str) -> bool {
        self.labels.iter().any(|it| *it.0 == *key)
    }

    /// `None` until the key has been indexed.
    pub fn of_label(&self, key: &str) -> Option<&LabelIndex> {
        let found = self.labels.iter().find(|it| *it.0 == *key).map(|it| &it.1);
        if found.is_none() {
            let mut wanted = self.wanted.lock();
            if wanted.len() < MAX_KEYS && !wanted.iter().any(|it| **it == *key) {
                wanted.push(key.into());
            }
        }
        found
    }

    pub fn catch_up<'a, I: Iterator<Item = (u32, &'a Arc<Pod>)>>(
        &mut self,
        placed: impl Fn() -> I,
    ) {
        let new = self.wanted.lock()[self.labels.len()..].to_vec();
        for key in new {
            let mut index = LabelIndex::default();
            placed().for_each(|(node, pod)| index.count(&key, node, pod, 1));
            self.labels.push((key, index));
        }
    }

    pub fn count(&mut self, node: u32, pod: &Arc<Pod>, change: i128) {
        count(&mut self.namespaces, (Arc::default(), pod.key.namespace.clone()), pod, change);
        self.labels.iter_mut().for_each(|(key, index)| index.count(key, node, pod, change));
    }
}

impl LabelIndex {
    pub fn pods<'a>(&'a self, value: &'a str) -> impl Iterator<Item = (u32, &'a Arc<Pod>)> {
        let from = self.pods.range((Arc::from(value), Key::default())..);
        from.take_while(move |((its, _), _)| **its == *value).map(|(_, (node, pod))| (*node, pod))
    }

    pub fn usage(&self, value: &str, namespace: Option<&str>) -> Arc<Usage> {
        self.totals
            .get(&(value.into(), namespace.unwrap_or_default().into()))
            .cloned()
            .unwrap_or_default()
    }

    fn count(&mut self, key: &str, node: u32, pod: &Arc<Pod>, change: i128) {
        let Some(value) = pod.labels.get(key).map(Arc::<str>::from) else { return };
        for namespace in [Arc::default(), pod.key.namespace.clone()] {
            count(&mut self.totals, (value.clone(), namespace), pod, change);
        }
        match change > 0 {
            true => self.pods.insert((value, pod.key.clone()), (node, pod.clone())),
            false => self.pods.remove(&(value, pod.key.clone())),
        };
    }
}

fn count(totals: &mut Totals, key: (Arc<str>, Arc<str>), pod: &Pod, change: i128) {
    let usage = Arc::make_mut(totals.entry(key.clone()).or_default());
    usage.count(pod, change);
    if usage.0.is_empty() {
        totals.remove(&key);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;
    use crate::{Feed, Model};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

        #[test]
        fn usage_is_the_sum_over_the_placed_pods(events in prop::collection::vec((0..6u8, any::<Option<(u8, bool, bool, bool)>>()), 0..40)) {
            let model = Model::of_manifests(Vec::new()).unwrap();
            for (name, state) in events {
                let pod = state.map(|(cpu, is_bound, is_web, is_deleted)| json!({
                    "metadata": {"labels": {"app": if is_web { "web" } else { "db" }}, "deletionTimestamp": is_deleted.then_some("2026-01-01T00:00:00Z")},
                    "spec": {"nodeName": if is_bound { "a" } else { "" }, "overhead": {"cpu": cpu}},
                }).to_string());
                let key = Key::new(Some(["x", "y"][name as usize % 2]), &name.to_string());
                model.simulate(&Feed::Pods, key, pod.as_deref()).unwrap();
                let snapshot = model.snapshot();
                let sum = |takes: &dyn Fn(&Pod) -> bool| {
                    let mut sum = Usage::default();
                    snapshot.pods().filter(|it| it.node.is_some() && takes(it)).for_each(|it| sum.count(it, 1));
                    Arc::new(sum)
                };
                let (in_x, is_web) = (|it: &Pod| &*it.key.namespace == "x", |it: &Pod| it.labels.get("app") == Some("web"));
                let nodes = snapshot.nodes();
                prop_assert_eq!(nodes.namespace_usage("x"), sum(&in_x));
                prop_assert_eq!(nodes.label_usage(None, "app", "web"), sum(&is_web));
                prop_assert_eq!(nodes.label_usage(Some("x"), "app", "web"), sum(&|it| in_x(it) && is_web(it)));
            }
        }
    }
}
