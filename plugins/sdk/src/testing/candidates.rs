//! The nodes of a native `scheduling` call, and the twins of the imports that read them.

use std::cell::RefCell;
use std::collections::BTreeMap;

use serde_json::Value;

use crate::capacity::{Report, Taint};
use crate::gang::Progress;
use crate::scheduling::Nodes;
use crate::usage::Totals;
use crate::{Amount, Instant, Label, Pod};

thread_local! {
    static NODES: RefCell<Vec<Node>> = const { RefCell::new(Vec::new()) };
    static POD: RefCell<String> = RefCell::new("{}".into());
    static GANG: RefCell<Option<Progress>> = const { RefCell::new(None) };
}

/// A node to [`offer`].
#[derive(Debug, Default, Clone)]
pub struct Node {
    name: String,
    labels: BTreeMap<String, String>,
    allocatable: BTreeMap<String, i64>,
    pods: Vec<Pod>,
    report: Option<Result<Report, String>>,
    waiting: Vec<Pod>,
    taints: u32,
}

impl Node {
    /// A node with no labels, resources or pods.
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// Adds a label.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    /// Sets how much of a resource it offers.
    pub fn allocatable(mut self, resource: &str, amount: i64) -> Self {
        self.allocatable.insert(resource.into(), amount);
        self
    }

    /// Adds a `PreferNoSchedule` taint that the pod does not tolerate.
    pub fn untolerated_taint(self) -> Self {
        Self { taints: self.taints + 1, ..self }
    }

    /// Makes it virtual. All of its pods count as in flight.
    pub fn remote(self, report: Result<Report, String>) -> Self {
        Self { report: Some(report), ..self }
    }

    /// Adds a pod that waits and could use it. Give the oldest first.
    pub fn waiting(mut self, pod: Pod) -> Self {
        self.waiting.push(pod);
        self
    }

    /// Puts a pod on it.
    pub fn pod(mut self, pod: Pod) -> Self {
        self.pods.push(pod);
        self
    }
}

/// The nodes to call a plugin's function with.
pub fn offer(nodes: impl IntoIterator<Item = Node>) -> Nodes {
    NODES.set(nodes.into_iter().collect());
    Nodes::new(NODES.with_borrow(Vec::len) as u32)
}

/// A pod in `default` with these requests.
pub fn pod(name: &str, requests: &[(&str, i64)]) -> Pod {
    let requests =
        requests.iter().map(|&(name, value)| Amount { name: name.into(), value }).collect();
    Pod {
        namespace: "default".into(),
        name: name.into(),
        labels: Vec::new(),
        requests,
        priority: 0,
        created: 0,
    }
}

/// Sets what [`pod_object`](crate::scheduling::pod_object) reads. It starts as `{}`.
pub fn set_pod_object(pod: &Value) {
    POD.set(pod.to_string());
}

/// Sets what [`gang::own`](crate::gang::own) reads. It starts as `None`.
pub fn set_gang(gang: Option<Progress>) {
    GANG.set(gang);
}

fn column<T>(of: impl Fn(&Node) -> T) -> Vec<T> {
    NODES.with_borrow(|nodes| nodes.iter().map(of).collect())
}

pub fn allocatable(resource: &str) -> Vec<i64> {
    column(|node| node.allocatable.get(resource).copied().unwrap_or_default())
}

pub fn free(resource: &str) -> Vec<i64> {
    let request = |pod: &Pod| if resource == "pods" { 1 } else { pod.request(resource) };
    let used = column(|node| node.pods.iter().map(request).sum::<i64>());
    allocatable(resource).iter().zip(used).map(|(all, used)| all - used).collect()
}

pub fn pod_count(namespace: Option<&str>, labels: &[Label]) -> Vec<u32> {
    let counts = |pod: &&Pod| {
        namespace.is_none_or(|it| it == pod.namespace)
            && labels.iter().all(|it| pod.labels.contains(it))
    };
    column(|node| node.pods.iter().filter(counts).count() as u32)
}

pub fn label_column(key: &str) -> Vec<u32> {
    column(|node| node.labels.get(key).and_then(|value| label_id(key, value)).unwrap_or_default())
}

/// A value's id is one more than the number of the first node that has it.
pub fn label_id(key: &str, value: &str) -> Option<u32> {
    let has_it = column(|node| node.labels.get(key).is_some_and(|its| its == value));
    has_it.iter().position(|&has| has).map(|node| node as u32 + 1)
}

pub fn label_value(key: &str, id: u32) -> Option<String> {
    NODES.with_borrow(|nodes| nodes[id.checked_sub(1)? as usize].labels.get(key).cloned())
}

pub fn label_count(key: &str) -> u32 {
    let ids = label_column(key).into_iter().zip(1..);
    ids.filter(|(id, first)| id == first).count() as u32
}

/// Natively, nothing is kept.
pub fn allow_reuse(_: &[u16]) {}

pub fn find_node(name: &str) -> Option<u32> {
    NODES.with_borrow(|nodes| nodes.iter().position(|node| node.name == name).map(|at| at as u32))
}

pub fn node_name(node: u32) -> String {
    NODES.with_borrow(|nodes| nodes[node as usize].name.clone())
}

pub fn node_pods(node: u32) -> Vec<Pod> {
    NODES.with_borrow(|nodes| nodes[node as usize].pods.clone())
}

pub fn pod_object() -> String {
    POD.with_borrow(String::clone)
}

/// Adds up a column within each domain.
fn by_domain(key: &str, counts: &[u32]) -> Vec<u32> {
    let ids = label_column(key);
    let sum = |id: &u32| {
        ids.iter().zip(counts).filter(|(its, _)| *its == id && *id != 0).map(|it| it.1).sum()
    };
    ids.iter().map(sum).collect()
}

/// Natively, only the offered nodes and the `matchLabels` of the selector count.
pub fn affinity_count(term: &str) -> Vec<u32> {
    let term: Value = serde_json::from_str(term).unwrap_or_default();
    let labels = term["labelSelector"]["matchLabels"].as_object().into_iter().flatten();
    let labels = labels
        .map(|(key, it)| Label { key: key.clone(), value: it.as_str().unwrap_or_default().into() });
    by_domain(
        term["topologyKey"].as_str().unwrap_or_default(),
        &pod_count(None, &Vec::from_iter(labels)),
    )
}

pub use affinity_count as spread_count;

pub fn untolerated_taints() -> Vec<u32> {
    Some(column(|node| node.taints)).filter(|all| all.iter().any(|&it| it > 0)).unwrap_or_default()
}

pub fn own_gang() -> Option<Progress> {
    GANG.with_borrow(Clone::clone)
}

pub fn member_count(key: &str) -> Vec<u32> {
    let places = own_gang().map(|it| it.nodes).unwrap_or_default();
    by_domain(key, &column(|node| places.iter().filter(|it| **it == node.name).count() as u32))
}

/// Natively, the pods on the offered nodes count, and none is terminating.
fn totals(counts: impl Fn(&Pod) -> bool) -> Totals {
    let mut sums = BTreeMap::<String, i64>::new();
    for pod in column(|node| node.pods.clone()).concat().into_iter().filter(counts) {
        pod.requests.into_iter().for_each(|it| *sums.entry(it.name).or_default() += it.value);
        *sums.entry("pods".into()).or_default() += 1;
    }
    let requested = sums.into_iter().map(|(name, value)| Amount { name, value }).collect();
    Totals { requested, terminating: Vec::new(), unbound: Vec::new() }
}

pub fn of_namespace(namespace: &str) -> Totals {
    totals(|pod| pod.namespace == namespace)
}

pub fn of_label(namespace: Option<&str>, label: &Label) -> Totals {
    totals(|pod| namespace.is_none_or(|it| it == pod.namespace) && pod.labels.contains(label))
}

pub fn virtual_nodes() -> Vec<u32> {
    let is_virtual = column(|node| node.report.is_some());
    (0..).zip(is_virtual).filter(|(_, is)| *is).map(|(node, _)| node).collect()
}

pub fn remote_report(node: u32) -> Result<Report, String> {
    let report = NODES.with_borrow(|nodes| nodes[node as usize].report.clone());
    report.unwrap_or_else(|| Err("no capacity report is configured for it".into()))
}

pub use node_pods as in_flight;

pub fn waiting_pods(node: u32, earliest: Instant, latest: Instant) -> Vec<Pod> {
    let mut pods = NODES.with_borrow(|nodes| nodes[node as usize].waiting.clone());
    pods.retain(|pod| (earliest..=latest).contains(&pod.created));
    pods
}

/// A test says itself which pods could use a node.
pub fn waiting_pods_tolerating(
    node: u32,
    earliest: Instant,
    latest: Instant,
    _: &[Taint],
) -> Vec<Pod> {
    waiting_pods(node, earliest, latest)
}
