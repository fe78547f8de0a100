//! One node at a time, over columns that are each fetched once.

use std::cell::RefCell;
use std::rc::Rc;

use crate::Pod;
use crate::scheduling::Nodes;

type Cache<T> = RefCell<Vec<(String, Vec<T>)>>;

#[derive(Default)]
pub(crate) struct Columns {
    allocatable: Cache<i64>,
    free: Cache<i64>,
    labels: Cache<u32>,
    values: Cache<Option<Rc<str>>>,
}

/// One of the [`Nodes`].
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub(crate) nodes: &'a Nodes,
    /// Its place among them.
    pub number: usize,
}

impl Node<'_> {
    /// What it offers of a resource, in the units of [`Amount`](crate::Amount).
    pub fn allocatable(&self, resource: &str) -> i64 {
        with(
            &self.nodes.columns.allocatable,
            resource,
            || self.nodes.allocatable(resource),
            |it| it[self.number],
        )
    }

    /// The same, less the requests of the pods that are there or on their way.
    pub fn free(&self, resource: &str) -> i64 {
        with(&self.nodes.columns.free, resource, || self.nodes.free(resource), |it| it[self.number])
    }

    /// Its value for a label.
    pub fn label(&self, key: &str) -> Option<Rc<str>> {
        let columns = &self.nodes.columns;
        let id = with(&columns.labels, key, || self.nodes.label_ids(key), |it| it[self.number]);
        with(&columns.values, key, Vec::new, |values| {
            let at = id as usize;
            values.resize(values.len().max(at + 1), None);
            if id != 0 && values[at].is_none() {
                values[at] = self.nodes.label_value(key, id).map(Rc::from);
            }
            values[at].clone()
        })
    }

    /// Its name. This is a call to the host each time.
    pub fn name(&self) -> String {
        self.nodes.name(self.number)
    }

    /// The pods that are on it or on their way. This is a call to the host each time.
    pub fn pods(&self) -> Vec<Pod> {
        self.nodes.pods(self.number)
    }
}

fn with<T, R>(
    cache: &Cache<T>,
    key: &str,
    fetch: impl FnOnce() -> Vec<T>,
    read: impl FnOnce(&mut Vec<T>) -> R,
) -> R {
    let mut cache = cache.borrow_mut();
    let at = cache.iter().position(|(known, _)| known == key).unwrap_or_else(|| {
        cache.push((key.into(), fetch()));
        cache.len() - 1
    });
    read(&mut cache[at].1)
}
