//! What is worked out from the nodes' labels and taints, kept until any node changes.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;

/// An entry can take four bytes a node, so at 65,000 nodes a full memo takes 67 MB.
const MAX_ENTRIES: usize = 256;
/// One in this many nodes, or fewer, are few.
const FEW: usize = 16;

#[derive(Debug)]
pub(crate) struct Memo<K, V>(Mutex<HashMap<K, Arc<V>>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq, V> Memo<K, V> {
    pub fn get(&self, key: K, work_out: impl FnOnce() -> V) -> Arc<V> {
        if let Some(known) = self.0.lock().get(&key) {
            return known.clone();
        }
        let value = Arc::new(work_out());
        self.insert(key, value.clone());
        value
    }

    /// Takes an entry out, to bring it up to date.
    pub fn remove(&self, key: &K) -> Option<Arc<V>> {
        self.0.lock().remove(key)
    }

    pub fn insert(&self, key: K, value: Arc<V>) {
        let mut entries = self.0.lock();
        if entries.len() >= MAX_ENTRIES {
            // Any will do, and unlike the oldest it cannot be always the one that is needed next.
            entries.extract_if(|_, _| true).next();
        }
        entries.insert(key, value);
    }
}

/// One label of every node, with a number for each value. 0 stands for no such label.
#[derive(Debug, Default)]
pub struct LabelColumn {
    by_node: Vec<u32>,
    ids: HashMap<Arc<str>, u32>,
    values: Vec<Arc<str>>,
    /// The nodes that have no value, or share theirs, if there are only a few.
    exceptions: Option<Vec<u32>>,
}

impl LabelColumn {
    pub(crate) fn new<'a>(values: impl Iterator<Item = (u32, Option<&'a str>)>) -> Self {
        let (mut column, mut nodes) = (Self::default(), Vec::new());
        for (index, value) in values {
            nodes.push(index);
            let Some(value) = value else { continue };
            let id = column.id(value).unwrap_or_else(|| {
                let (value, id) = (Arc::<str>::from(value), column.values.len() as u32 + 1);
                column.values.push(value.clone());
                column.ids.insert(value, id);
                id
            });
            column.by_node.resize(index as usize, 0);
            column.by_node.push(id);
        }
        let mut users = vec![0u32; column.count() + 1];
        nodes.iter().for_each(|&node| users[column.of(node) as usize] += 1);
        let few = nodes.len() / FEW;
        nodes.retain(|&node| column.of(node) == 0 || users[column.of(node) as usize] > 1);
        Self { exceptions: (nodes.len() <= few).then(|| nodes.to_vec()), ..column }
    }

    /// For a key such as `kubernetes.io/hostname`, the nodes that have no value of their own. For
    /// any other key, `None`.
    pub(crate) fn exceptions(&self) -> Option<&[u32]> {
        self.exceptions.as_deref()
    }

    /// How many different values there are, which is also the highest id.
    pub fn count(&self) -> usize {
        self.values.len()
    }

    /// The id of one node's value.
    pub fn of(&self, node: u32) -> u32 {
        self.by_node.get(node as usize).copied().unwrap_or_default()
    }

    /// The id of a value that some node has.
    pub fn id(&self, value: &str) -> Option<u32> {
        self.ids.get(value).copied()
    }

    /// The value that an id stands for.
    pub fn value(&self, id: u32) -> Option<&str> {
        Some(self.values.get(id.checked_sub(1)? as usize)?)
    }
}
