//! Every node with the pods on it, and their resources in columns.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use quarterdeck_formats::Selector;

use crate::column::{Column, Generations};
use crate::domains::DomainMemos;
use crate::memo::Memo;
use crate::node_rules::NodeRules;
use crate::pod::HostPort;
use crate::pod_json::Protocol;
use crate::repelling::Repelling;
use crate::resources::POD_SLOTS;
use crate::usage::PodIndex;
use crate::{Features, LabelColumn, Node, Pod, Usage};

/// A node's name and what is known under it.
#[derive(Debug, Clone)]
pub struct Row {
    /// The node's name.
    pub name: Arc<str>,
    /// `None` when pods name a node that has not arrived yet, or has gone.
    pub node: Option<Arc<Node>>,
    /// The pods that hold resources on it.
    pub pods: Vec<Arc<Pod>>,
}

impl Row {
    /// How much of a resource the node has for pods other than those that come with it.
    pub fn free_when_empty(&self, resource: &str) -> i64 {
        self.free_beside(resource, |pod| pod.comes_with_node)
    }

    pub(crate) fn free_beside(&self, resource: &str, counts: impl Fn(&Pod) -> bool) -> i64 {
        let request =
            |pod: &Arc<Pod>| if resource == POD_SLOTS { 1 } else { pod.requests.get(resource) };
        let offered = self.node.as_ref().map_or(0, |node| node.allocatable.get(resource));
        self.pods
            .iter()
            .filter(|pod| counts(pod))
            .map(request)
            .fold(offered, i64::saturating_sub)
            .max(0)
    }
}

#[derive(Debug, Default, Clone)]
pub(crate) struct Amounts {
    pub allocatable: Column<i64>,
    pub free: Column<i64>,
}

/// Nodes by index. An index is reused once its row is empty, so it only has meaning within one
/// snapshot.
#[derive(Debug, Default, Clone)]
pub struct NodeTable {
    indexes: imbl::HashMap<Arc<str>, u32>,
    vacant: imbl::Vector<u32>,
    rows: Column<Option<Arc<Row>>>,
    generations: Generations,
    amounts: BTreeMap<Arc<str>, Amounts>,
    /// How many of each node's pods are terminating, or not bound yet.
    unsettled: Column<i64>,
    node_count: usize,
    /// For each host port in use: how many pods use it in all, and on each node.
    ports: imbl::HashMap<(u16, Protocol), (i64, Column<i64>)>,
    /// How many pods have each priority.
    priorities: imbl::OrdMap<i32, i64>,
    pub(crate) repelling: Repelling,
    index: PodIndex,
    pub(crate) memos: Arc<Memos>,
}

#[derive(Debug, Default)]
pub(crate) struct Memos {
    pub screens: Memo<Arc<NodeRules>, Feasible>,
    pub domains: DomainMemos,
    /// The nodes that have a `PreferNoSchedule` taint.
    pub discouraging: Memo<(), Vec<u32>>,
    labels: Memo<String, LabelColumn>,
    selections: Memo<Selector, Vec<u32>>,
}

impl NodeTable {
    /// What a new node with a label can be expected to declare: whatever any node with that label
    /// does or, while there is none, any node at all.
    pub fn expected_features(&self, key: &str, value: &str) -> Features {
        let all = || self.iter().map(|(.., node)| node);
        let is_peer = |node: &&Node| node.labels.get(key) == Some(value);
        let has_peers = all().any(|node| is_peer(&node));
        Features::of_any(all().filter(|node| !has_peers || is_peer(node)).map(|node| node.features))
    }

    /// How many nodes there are.
    pub fn count(&self) -> usize {
        self.node_count
    }

    /// The index of a name's row.
    pub(crate) fn index_of(&self, name: &str) -> Option<u32> {
        self.indexes.get(name).copied()
    }

    /// One row.
    pub fn row(&self, index: u32) -> Option<&Row> {
        self.rows.get(index)?.as_deref()
    }

    /// The nodes that exist, each with its index and row.
    pub fn iter(&self) -> impl Iterator<Item = (u32, &Row, &Node)> {
        (0..).zip(self.rows.iter()).filter_map(|(index, row)| {
            let row = row.as_deref()?;
            Some((index, row, row.node.as_deref()?))
        })
    }

    /// The index of a node that exists.
    pub fn find(&self, name: &str) -> Option<u32> {
        self.index_of(name).filter(|&index| self.row(index).is_some_and(|row| row.node.is_some()))
    }

    /// What each of some nodes offers of a resource.
    pub fn allocatable(&self, resource: &str, nodes: &[u32]) -> Vec<i64> {
        self.amounts(resource)
            .map_or_else(|| vec![0; nodes.len()], |it| it.allocatable.gather(nodes))
    }

    /// The same, less what their pods ask for.
    pub fn free(&self, resource: &str, nodes: &[u32]) -> Vec<i64> {
        self.amounts(resource).map_or_else(|| vec![0; nodes.len()], |it| it.free.gather(nodes))
    }

    /// Whether any node offers a resource.
    pub fn offers(&self, resource: &str) -> bool {
        self.amounts(resource).is_some_and(|it| it.allocatable.iter().any(|&amount| amount > 0))
    }

    /// One label of every node.
    pub fn label(&self, key: &str) -> Arc<LabelColumn> {
        self.memos.labels.get(key.into(), || {
            LabelColumn::new(self.iter().map(|(index, _, node)| (index, node.labels.get(key))))
        })
    }

    /// The indexes of the nodes that a selector takes in, ascending.
    pub fn select(&self, selector: &Selector) -> Arc<Vec<u32>> {
        self.memos.selections.get(selector.clone(), || {
            let selected = self.iter().filter(|(.., node)| selector.matches(&node.labels));
            selected.map(|(index, ..)| index).collect()
        })
    }

    /// What [`changed_since`](Self::changed_since) needs to remember of this table.
    pub fn generations(&self) -> Generations {
        self.generations.clone()
    }

    /// The indexes of the rows that may differ from those of an earlier table.
    pub fn changed_since(&self, earlier: &Generations) -> Vec<u32> {
        self.generations.0.changed_since(&earlier.0)
    }

    /// Keeps those of some nodes that have a pod which is terminating, or not bound yet.
    pub fn retain_unsettled(&self, nodes: &mut Vec<u32>) {
        self.unsettled.retain_within(&(1..=i64::MAX), nodes);
    }

    /// The pods of all such nodes.
    pub fn pods_of_unsettled(&self) -> impl Iterator<Item = &Arc<Pod>> {
        let nodes = (0..).zip(self.unsettled.iter()).filter(|(_, count)| **count > 0);
        nodes.filter_map(|(index, _)| self.row(index)).flat_map(|row| &row.pods)
    }

    pub(crate) fn amounts(&self, resource: &str) -> Option<&Amounts> {
        self.amounts.get(resource)
    }

    pub(crate) fn port_users(&self, port: &HostPort) -> Option<&Column<i64>> {
        self.ports.get(&port.number).map(|(_, by_node)| by_node)
    }

    /// The lowest priority of any pod on a node.
    pub fn lowest_priority(&self) -> Option<i32> {
        self.priorities.get_min().map(|(priority, _)| *priority)
    }

    /// What the pods of a namespace request, of those that are on a node or on their way to one.
    pub fn namespace_usage(&self, namespace: &str) -> Arc<Usage> {
        self.index.of_namespace(namespace)
    }

    /// The same for the pods with a label, in one namespace or in all.
    pub fn label_usage(&self, namespace: Option<&str>, key: &str, value: &str) -> Arc<Usage> {
        self.index.of_label(key).map(|it| it.usage(value, namespace)).unwrap_or_else(|| {
            let pods = placed(&self.rows).filter(|(_, pod)| {
                pod.labels.get(key) == Some(value)
                    && namespace.is_none_or(|it| *it == *pod.key.namespace)
            });
            let mut usage = Usage::default();
            pods.for_each(|(_, pod)| usage.count(pod, 1));
            usage.into()
        })
    }

    /// The pods that a selector takes in and perhaps others, each with the index of its node.
    pub(crate) fn selectable<'a>(
        &'a self,
        selector: &'a Selector,
    ) -> impl Iterator<Item = (u32, &'a Arc<Pod>)> {
        let label = selector.required_labels().min_by_key(|(key, _)| !self.index.has(key));
        let indexed = label.and_then(|(key, value)| Some(self.index.of_label(key)?.pods(value)));
        let all = indexed.is_none().then(|| placed(&self.rows));
        indexed.into_iter().flatten().chain(all.into_iter().flatten())
    }

    /// Returns whether anything changed. Most node events are heartbeats, which change nothing.
    pub(crate) fn set_node(&mut self, name: &Arc<str>, node: Option<Node>) -> bool {
        let current = self.index_of(name).and_then(|index| self.row(index)?.node.as_deref());
        if current == node.as_ref() {
            return false;
        }
        self.node_count =
            self.node_count + usize::from(node.is_some()) - usize::from(current.is_some());
        self.memos = Arc::default();
        self.edit(name, |row| row.node = node.map(Arc::new));
        true
    }

    pub(crate) fn add_pod(&mut self, node: &Arc<str>, pod: Arc<Pod>) {
        self.index.catch_up(|| placed(&self.rows));
        let (index, row) = self.row_mut(node);
        row.pods.push(pod.clone());
        for (name, request) in pod.needs() {
            if let Some(Amounts { free, .. }) = self.amounts.get_mut(name) {
                let free = free.get_mut(index);
                *free = free.saturating_sub(request);
            }
        }
        self.count_pod(index, &pod, 1);
        self.repelling.insert(index, &pod);
    }

    pub(crate) fn remove_pod(&mut self, node: &Arc<str>, pod: &Arc<Pod>) {
        let index = self.edit(node, |row| row.pods.retain(|other| other.key != pod.key));
        self.count_pod(index, pod, -1);
        self.repelling.remove(pod);
    }

    fn count_pod(&mut self, index: u32, pod: &Arc<Pod>, change: i64) {
        self.index.count(index, pod, change.into());
        if pod.terminating || pod.node.is_none() {
            *self.unsettled.get_mut(index) += change;
        }
        for port in &pod.host_ports {
            let (total, by_node) = self.ports.entry(port.number).or_default();
            *by_node.get_mut(index) += change;
            *total += change;
            if *total == 0 {
                self.ports.remove(&port.number);
            }
        }
        let total = self.priorities.entry(pod.priority).or_default();
        *total += change;
        if *total == 0 {
            self.priorities.remove(&pod.priority);
        }
    }

    fn edit(&mut self, name: &Arc<str>, change: impl FnOnce(&mut Row)) -> u32 {
        let (index, row) = self.row_mut(name);
        change(row);
        let slot = self.rows.get_mut(index);
        slot.iter().for_each(|row| recount(&mut self.amounts, index, row));
        if slot.take_if(|row| row.node.is_none() && row.pods.is_empty()).is_some() {
            self.indexes.remove(name);
            self.vacant.push_back(index);
        }
        index
    }

    /// Makes the row if the name has none.
    fn row_mut(&mut self, name: &Arc<str>) -> (u32, &mut Row) {
        let index = self.index_of(name).unwrap_or_else(|| {
            let index = self.vacant.pop_back().unwrap_or(self.indexes.len() as u32);
            self.indexes.insert(name.clone(), index);
            index
        });
        static CHANGES: AtomicI64 = AtomicI64::new(1);
        self.generations.0.set(index, CHANGES.fetch_add(1, Ordering::Relaxed));
        let empty = || Arc::new(Row { name: name.clone(), node: None, pods: Vec::new() });
        (index, Arc::make_mut(self.rows.get_mut(index).get_or_insert_with(empty)))
    }
}

fn placed(rows: &Column<Option<Arc<Row>>>) -> impl Iterator<Item = (u32, &Arc<Pod>)> {
    let rows = (0..).zip(rows.iter()).filter_map(|(index, row)| Some((index, row.as_deref()?)));
    rows.flat_map(|(index, row)| row.pods.iter().map(move |pod| (index, pod)))
}

/// Counts the whole row again, since sums that may have saturated cannot be taken apart.
fn recount(columns: &mut BTreeMap<Arc<str>, Amounts>, index: u32, row: &Row) {
    let offered = row.node.iter().flat_map(|node| node.allocatable.iter());
    let mut amounts: BTreeMap<_, _> = offered.map(|(name, it)| (name, (it, it))).collect();
    let requests = row.pods.iter().flat_map(|pod| pod.needs());
    for (name, request) in requests {
        // Anyone can invent a resource in a pod, so only those that nodes offer get a column.
        if columns.contains_key(name) || amounts.contains_key(name) {
            let (_, free) = amounts.entry(name).or_default();
            *free = free.saturating_sub(request);
        }
    }
    for &name in amounts.keys() {
        if !columns.contains_key(name) {
            columns.insert(name.into(), Amounts::default());
        }
    }
    for (name, column) in columns {
        let (allocatable, free) = amounts.get(&**name).copied().unwrap_or_default();
        column.allocatable.set(index, allocatable);
        column.free.set(index, free);
    }
}

/// The nodes that passed, and what became of the rest.
#[derive(Debug, Default, Clone)]
pub struct Feasible {
    /// Their indexes, ascending.
    pub nodes: Vec<u32>,
    /// Each reason, and how many nodes it was the first to rule out.
    pub ruled_out: Vec<(Cow<'static, str>, usize)>,
}
