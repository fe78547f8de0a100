//! Every node with the pods on it, and their resources in columns.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::column::Column;
use crate::{Key, Node, Pod};

/// The resource that each pod takes one of.
pub(crate) const POD_SLOTS: &str = "pods";

/// A node's name and what is known under it.
#[derive(Debug, Clone)]
pub struct Row {
    /// The node's name.
    pub name: Arc<str>,
    /// `None` when pods name a node that has not arrived yet, or has gone.
    pub node: Option<Arc<Node>>,
    /// The pods that take up room on it.
    pub pods: Vec<Arc<Pod>>,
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
    amounts: BTreeMap<Arc<str>, Amounts>,
    node_count: usize,
}

impl NodeTable {
    /// How many nodes there are.
    pub fn count(&self) -> usize {
        self.node_count
    }

    /// The index of a name's row.
    pub fn index_of(&self, name: &str) -> Option<u32> {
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

    /// What a node offers of a resource, less what its pods ask for.
    pub fn free(&self, index: u32, resource: &str) -> i64 {
        self.amounts.get(resource).map_or(0, |amounts| amounts.free.value(index))
    }

    pub(crate) fn set_node(&mut self, name: &Arc<str>, node: Option<Node>) {
        let current = self.index_of(name).and_then(|index| self.row(index)?.node.as_deref());
        // Most node events are heartbeats, which change nothing that is kept.
        if current != node.as_ref() {
            self.node_count =
                self.node_count + usize::from(node.is_some()) - usize::from(current.is_some());
            self.edit(name, |row| row.node = node.map(Arc::new));
        }
    }

    pub(crate) fn add_pod(&mut self, node: &Arc<str>, pod: Arc<Pod>) {
        self.edit(node, |row| row.pods.push(pod));
    }

    pub(crate) fn remove_pod(&mut self, node: &Arc<str>, key: &Key) {
        self.edit(node, |row| row.pods.retain(|pod| pod.key != *key));
    }

    fn edit(&mut self, name: &Arc<str>, change: impl FnOnce(&mut Row)) {
        let index = self.index_of(name).unwrap_or_else(|| {
            let index = self.vacant.pop_back().unwrap_or(self.indexes.len() as u32);
            self.indexes.insert(name.clone(), index);
            index
        });
        let slot = self.rows.get_mut(index);
        let empty = || Arc::new(Row { name: name.clone(), node: None, pods: Vec::new() });
        let row = Arc::make_mut(slot.get_or_insert_with(empty));
        change(row);
        recount(&mut self.amounts, index, row);
        if row.node.is_none() && row.pods.is_empty() {
            *slot = None;
            self.indexes.remove(name);
            self.vacant.push_back(index);
        }
    }
}

/// Counts the whole row again, since sums that may have saturated cannot be taken apart.
fn recount(columns: &mut BTreeMap<Arc<str>, Amounts>, index: u32, row: &Row) {
    let offered = row.node.iter().flat_map(|node| node.allocatable.iter());
    let mut amounts: BTreeMap<_, _> = offered.map(|(name, it)| (name, (it, it))).collect();
    let requests = row.pods.iter().flat_map(|pod| pod.requests.iter().chain([(POD_SLOTS, 1)]));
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
