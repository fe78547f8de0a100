//! The cluster at one moment.

use std::sync::Arc;

use quarterdeck_formats::Labels;

use crate::budget::Budgets;
use crate::feed::{Object, Update};
use crate::ledger::Ledger;
use crate::storage::Storage;
use crate::{Feed, Key, NodeTable, Objects, Pod, Progress, Query, Remotes, Unreadable};

/// Counts of what has changed, for telling whether a waiting pod is worth another look.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub struct Versions {
    /// A node, a namespace or a volume changed, or a pod left its node or changed on it.
    pub free_resources: u64,
    /// A pod was put on a node, or changed on it.
    pub arrivals: u64,
    /// A granted object changed.
    pub objects: u64,
    /// A remote cluster's report changed, a pod started, or one was deleted while it waited.
    pub remote: u64,
}

/// An immutable view of the cluster.
#[derive(Debug, Default, Clone)]
pub struct Snapshot {
    pub(crate) nodes: NodeTable,
    pub(crate) ledger: Ledger,
    pub(crate) storage: Storage,
    pub(crate) versions: Versions,
    pub(crate) remotes: Arc<Remotes>,
    budgets: Budgets,
    namespaces: imbl::HashMap<Key, Arc<Labels>>,
    objects: imbl::HashMap<Query, Objects>,
    progress: imbl::HashMap<Feed, Progress>,
    unreadable: imbl::HashMap<(Feed, Key), Arc<Unreadable>>,
    /// Feeds that are waiting to try again, or listing again.
    pub(crate) interrupted: imbl::HashSet<Feed>,
}

impl Snapshot {
    /// The nodes, with the pods on them.
    pub fn nodes(&self) -> &NodeTable {
        &self.nodes
    }

    /// One pod that has not finished.
    pub fn pod(&self, key: &Key) -> Option<&Arc<Pod>> {
        self.ledger.pods.get(key)
    }

    /// Every pod that has not finished, in no order.
    pub fn pods(&self) -> impl ExactSizeIterator<Item = &Arc<Pod>> {
        self.ledger.pods.values()
    }

    /// Whether the model has seen this namespace.
    pub fn has_namespace(&self, name: &str) -> bool {
        self.namespaces.contains_key(&Key::new(None, name))
    }

    /// A namespace's labels, with the one that the API server gives every namespace.
    pub fn namespace_labels(&self, name: &str) -> Labels {
        let own =
            self.namespaces.get(&Key::new(None, name)).into_iter().flat_map(|labels| labels.iter());
        own.chain([("kubernetes.io/metadata.name", name)]).collect()
    }

    /// The objects of a query, or why they cannot be read.
    pub fn objects(&self, query: &Query) -> Result<&Objects, String> {
        let cause = match (self.progress(&Feed::Objects(query.clone())), self.objects.get(query)) {
            (Some(Progress::Synced), Some(objects)) => return Ok(objects),
            (Some(Progress::Failed(cause)), _) => cause,
            _ => "they have not been listed yet",
        };
        Err(format!("cannot read {query}: {cause}"))
    }

    /// Whether it is too soon to say if the objects of a query can be read.
    pub fn is_listing(&self, query: &Query) -> bool {
        matches!(self.progress(&Feed::Objects(query.clone())), None | Some(Progress::Listing))
    }

    /// The objects that are in the model without some of their fields, in no order.
    pub fn unreadable(&self) -> impl ExactSizeIterator<Item = (&Feed, &Key, &Arc<Unreadable>)> {
        self.unreadable.iter().map(|((feed, key), fields)| (feed, key, fields))
    }

    /// The fields that are missing from one object.
    pub(crate) fn unreadable_in(&self, feed: Feed, key: &Key) -> Option<&Unreadable> {
        Some(self.unreadable.get(&(feed, key.clone()))?)
    }

    /// The PodDisruptionBudgets.
    pub fn budgets(&self) -> &Budgets {
        &self.budgets
    }

    /// Why a feed's objects cannot be relied on, if so.
    pub fn why_unlisted(&self, feed: &Feed) -> Option<String> {
        match self.progress(feed) {
            Some(Progress::Synced) => None,
            Some(Progress::Failed(cause)) => Some(format!("cannot read {feed}: {cause}")),
            _ => Some(format!("{feed} has not been listed yet")),
        }
    }

    /// How much has changed so far.
    pub fn versions(&self) -> Versions {
        self.versions
    }

    /// Whether nodes, pods and namespaces have all been listed.
    pub fn is_synced(&self) -> bool {
        Feed::CORE.iter().all(|feed| self.progress(feed) == Some(&Progress::Synced))
    }

    /// Whether they are also being followed just now, as far as can be told.
    pub fn is_current(&self) -> bool {
        self.is_synced() && !Feed::CORE.iter().any(|feed| self.interrupted.contains(feed))
    }

    /// How far a feed has got; `None` if it was not started.
    pub fn progress(&self, feed: &Feed) -> Option<&Progress> {
        self.progress.get(feed)
    }

    pub(crate) fn start(&mut self, feed: Feed) {
        if let Feed::Objects(query) = &feed {
            self.objects.insert(query.clone(), Objects::default());
        }
        self.progress.insert(feed, Progress::Listing);
    }

    pub(crate) fn stop(&mut self, query: &Query) {
        self.objects.remove(query);
        self.progress.remove(&Feed::Objects(query.clone()));
    }

    pub(crate) fn set_progress(&mut self, feed: &Feed, progress: Progress) {
        if let Some(current) = self.progress.get_mut(feed).filter(|current| **current != progress) {
            *current = progress;
            self.versions.free_resources += 1;
        }
    }

    /// Everything that came from one feed.
    pub(crate) fn keys(&self, feed: &Feed) -> Vec<Key> {
        match feed {
            Feed::Nodes => self.nodes.iter().map(|(_, row, _)| Key::new(None, &row.name)).collect(),
            Feed::Pods => self.ledger.pods.keys().cloned().collect(),
            Feed::Namespaces => self.namespaces.keys().cloned().collect(),
            Feed::Claims => self.storage.claims.keys().cloned().collect(),
            Feed::Volumes => self.storage.volumes.keys().cloned().collect(),
            Feed::AttachLimits => self.storage.limits.keys().cloned().collect(),
            Feed::Classes => self.storage.classes.keys().cloned().collect(),
            Feed::Drivers => self.storage.drivers.keys().cloned().collect(),
            Feed::Capacities => self.storage.capacities.keys().cloned().collect(),
            Feed::Budgets => self.budgets.0.keys().cloned().collect(),
            Feed::SucceededPods => self.ledger.succeeded.by_pod.keys().cloned().collect(),
            Feed::Objects(query) => {
                self.objects.get(query).iter().flat_map(|it| it.0.keys()).cloned().collect()
            }
        }
    }

    pub(crate) fn apply(&mut self, key: Key, Update { feed, object, unreadable }: Update) {
        if unreadable.is_some() || !self.unreadable.is_empty() {
            let entry = (feed.clone(), key.clone());
            let old = match unreadable.clone() {
                Some(fields) => self.unreadable.insert(entry, fields),
                None => self.unreadable.remove(&entry),
            };
            self.versions.free_resources += u64::from(old != unreadable);
        }
        let changed = match object {
            Object::Pod(pod) => return self.set_pod(key, pod),
            Object::Whole(json) => return self.set_object(&feed.query(), key, json),
            Object::Node(node) => self.nodes.set_node(&key.name, node),
            Object::Namespace(labels) => set(&mut self.namespaces, key, labels),
            Object::Claim(claim) => set(&mut self.storage.claims, key, claim),
            Object::Volume(volume) => set(&mut self.storage.volumes, key, volume),
            Object::AttachLimits(limits) => set(&mut self.storage.limits, key, limits),
            Object::Class(class) => set(&mut self.storage.classes, key, class),
            Object::Driver(driver) => set(&mut self.storage.drivers, key, driver),
            Object::Capacity(capacity) => set(&mut self.storage.capacities, key, capacity),
            Object::Budget(budget) => return self.budgets.set(key, budget),
            Object::Succeeded(membership) => self.ledger.succeeded.set(&key, membership.as_ref()),
        };
        self.versions.free_resources += u64::from(changed);
    }

    fn set_object(&mut self, query: &Query, key: Key, json: Option<Arc<str>>) {
        // A watch that is being stopped can still deliver an event.
        let Some(Objects(objects)) = self.objects.get_mut(query) else { return };
        let old = match json.clone() {
            Some(json) => objects.insert(key, json),
            None => objects.remove(&key),
        };
        self.versions.objects += u64::from(old != json);
    }
}

/// Returns whether anything changed.
fn set<T: PartialEq>(map: &mut imbl::HashMap<Key, Arc<T>>, key: Key, value: Option<T>) -> bool {
    let value = value.map(Arc::new);
    let old = match value.clone() {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
    old != value
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;

    fn apply(snapshot: &mut Snapshot, feed: &Feed, name: u8, object: Option<Value>) {
        let key = Key::new(None, &name.to_string());
        let update = feed.parse(&key, object.map(|it| it.to_string()).as_deref()).unwrap();
        snapshot.apply(key, update);
    }

    fn free_gpus(snapshot: &Snapshot) -> BTreeMap<String, i64> {
        let nodes = snapshot.nodes();
        nodes
            .iter()
            .map(|(index, row, _)| (row.name.to_string(), nodes.free("gpu", &[index])[0]))
            .collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn free_resources_are_right_after_events_in_any_order_and_snapshots_never_change(
            events in prop::collection::vec((any::<bool>(), 0..4u8, any::<Option<(u8, u8, bool)>>()), 0..40),
        ) {
            let (mut nodes, mut pods) = (BTreeMap::new(), BTreeMap::new());
            let (mut snapshot, mut history) = (Snapshot::default(), Vec::new());
            for (is_node, name, state) in events {
                if is_node {
                    let gpus = state.map(|(gpus, ..)| 1 + i64::from(gpus));
                    let node = gpus.map(|gpus| json!({"status": {"allocatable": {"gpu": gpus}}}));
                    apply(&mut snapshot, &Feed::Nodes, name, node);
                    nodes.insert(name, gpus);
                } else {
                    let pod = state.map(|(gpus, node, finished)| json!({
                        "spec": {
                            "nodeName": (node % 4).to_string(),
                            "containers": [{"resources": {"requests": {"gpu": gpus}}}],
                        },
                        "status": {"phase": if finished { "Failed" } else { "Running" }},
                    }));
                    apply(&mut snapshot, &Feed::Pods, name, pod);
                    pods.insert(name, state);
                }
                let used = |on: u8| -> i64 {
                    let here = pods.values().flatten().filter(|(_, node, finished)| node % 4 == on && !finished);
                    here.map(|&(gpus, ..)| i64::from(gpus)).sum()
                };
                let expected = nodes.iter().filter_map(|(&name, &gpus)| Some((name.to_string(), gpus? - used(name))));
                history.push((snapshot.clone(), expected.collect::<BTreeMap<_, _>>()));
            }
            for (snapshot, expected) in history {
                prop_assert_eq!(snapshot.nodes().count(), expected.len());
                prop_assert_eq!(free_gpus(&snapshot), expected);
            }
        }
    }
}
