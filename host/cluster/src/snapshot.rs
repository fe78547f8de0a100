//! The cluster at one moment.

use std::fmt;
use std::sync::Arc;

use quarterdeck_formats::Labels;
use serde::Deserialize;

use crate::meta::Metadata;
use crate::{Key, Node, NodeTable, Objects, Pod, Query, objects};

/// One stream of objects into the model.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Feed {
    /// Nodes.
    Nodes,
    /// Pods that have not finished.
    Pods,
    /// The labels of namespaces.
    Namespaces,
    /// Whole objects, for plugins.
    Objects(Query),
}

/// How far a [`Feed`] has got.
#[derive(Debug, Clone, PartialEq)]
pub enum Progress {
    /// Its first list has not ended.
    Listing,
    /// It has been listed, and follows changes whenever the API server can be reached.
    Synced,
    /// It cannot be read, for this reason. It is tried again.
    Failed(Arc<str>),
}

/// An object, parsed for its feed. Parsing comes first so that the model is not locked for it.
pub(crate) enum Update {
    Node(Option<Node>),
    Pod(Option<Pod>),
    Namespace(Option<Labels>),
    Object(Query, Option<Arc<str>>),
}

impl Feed {
    /// The feeds that every model has.
    pub const CORE: [Self; 3] = [Self::Nodes, Self::Pods, Self::Namespaces];

    pub(crate) fn query(&self) -> Query {
        let core =
            |kind: &str| Query { api_version: "v1".into(), kind: kind.into(), namespace: None };
        match self {
            Self::Nodes => core("Node"),
            Self::Pods => core("Pod"),
            Self::Namespaces => core("Namespace"),
            Self::Objects(query) => query.clone(),
        }
    }

    /// `json` is `None` for an object that has gone.
    pub(crate) fn parse(&self, key: &Key, json: Option<&str>) -> serde_json::Result<Update> {
        Ok(match self {
            Self::Nodes => Update::Node(json.map(Node::parse).transpose()?),
            Self::Pods => Update::Pod(json.map(|json| Pod::parse(key.clone(), json)).transpose()?),
            Self::Namespaces => Update::Namespace(json.map(labels).transpose()?),
            Self::Objects(query) => {
                let json = json.map(|json| objects::normalise(query, json)).transpose()?;
                Update::Object(query.clone(), json)
            }
        })
    }
}

impl fmt::Display for Feed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.query().fmt(formatter)
    }
}

fn labels(json: &str) -> serde_json::Result<Labels> {
    #[derive(Deserialize)]
    struct Object {
        metadata: Metadata,
    }
    Ok(serde_json::from_str::<Object>(json)?.metadata.labels)
}

/// An immutable view of the cluster.
#[derive(Debug, Default, Clone)]
pub struct Snapshot {
    nodes: NodeTable,
    pods: imbl::HashMap<Key, Arc<Pod>>,
    namespaces: imbl::HashMap<Arc<str>, Arc<Labels>>,
    objects: imbl::HashMap<Query, Objects>,
    progress: imbl::HashMap<Feed, Progress>,
}

impl Snapshot {
    /// The nodes, with the pods on them.
    pub fn nodes(&self) -> &NodeTable {
        &self.nodes
    }

    /// One pod that has not finished.
    pub fn pod(&self, key: &Key) -> Option<&Arc<Pod>> {
        self.pods.get(key)
    }

    /// Every pod that has not finished, in no order.
    pub fn pods(&self) -> impl ExactSizeIterator<Item = &Arc<Pod>> {
        self.pods.values()
    }

    /// Whether the model has seen this namespace.
    pub fn has_namespace(&self, name: &str) -> bool {
        self.namespaces.contains_key(name)
    }

    /// A namespace's labels, with the one that the API server gives every namespace.
    pub fn namespace_labels(&self, name: &str) -> Labels {
        let own = self.namespaces.get(name).into_iter().flat_map(|labels| labels.iter());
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
        if let Some(current) = self.progress.get_mut(feed) {
            *current = progress;
        }
    }

    /// Everything that came from one feed.
    pub(crate) fn keys(&self, feed: &Feed) -> Vec<Key> {
        match feed {
            Feed::Nodes => self.nodes.iter().map(|(_, row, _)| Key::new(None, &row.name)).collect(),
            Feed::Pods => self.pods.keys().cloned().collect(),
            Feed::Namespaces => self.namespaces.keys().map(|name| Key::new(None, name)).collect(),
            Feed::Objects(query) => {
                self.objects.get(query).iter().flat_map(|it| it.0.keys()).cloned().collect()
            }
        }
    }

    pub(crate) fn apply(&mut self, key: Key, update: Update) {
        match update {
            Update::Node(node) => self.nodes.set_node(&key.name, node),
            Update::Pod(pod) => self.set_pod(key, pod.filter(|pod| !pod.finished)),
            Update::Namespace(Some(labels)) => {
                drop(self.namespaces.insert(key.name, labels.into()))
            }
            Update::Namespace(None) => drop(self.namespaces.remove(&key.name)),
            Update::Object(query, json) => {
                // A watch that is being stopped can still deliver an event.
                let Some(Objects(objects)) = self.objects.get_mut(&query) else { return };
                match json {
                    Some(json) => objects.insert(key, json),
                    None => objects.remove(&key),
                };
            }
        }
    }

    fn set_pod(&mut self, key: Key, pod: Option<Pod>) {
        if self.pods.get(&key).map(Arc::as_ref) == pod.as_ref() {
            return;
        }
        if let Some(node) = self.pods.remove(&key).and_then(|old| old.node.clone()) {
            self.nodes.remove_pod(&node, &key);
        }
        if let Some(pod) = pod.map(Arc::new) {
            if let Some(node) = &pod.node {
                self.nodes.add_pod(node, pod.clone());
            }
            self.pods.insert(key, pod);
        }
    }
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
            .map(|(index, row, _)| (row.name.to_string(), nodes.free(index, "gpu")))
            .collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn free_room_is_right_after_events_in_any_order_and_snapshots_never_change(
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
