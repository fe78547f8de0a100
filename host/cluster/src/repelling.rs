//! The pods that have required anti-affinity, by the labels of the pods that they keep away.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use quarterdeck_formats::Labels;

use crate::{Key, Pod};

/// Each pod with its node, under the hash of one label that each of its terms requires.
#[derive(Debug, Default, Clone)]
pub(crate) struct Repelling(imbl::OrdMap<(u64, Key), (u32, Arc<Pod>)>);

impl Repelling {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn insert(&mut self, node: u32, pod: &Arc<Pod>) {
        self.0.extend(entries(pod).map(|entry| (entry, (node, pod.clone()))));
    }

    pub fn remove(&mut self, pod: &Pod) {
        entries(pod).for_each(|entry| drop(self.0.remove(&entry)));
    }

    /// The pods that may keep away one with these labels. A pod can come more than once.
    pub fn against<'a>(&'a self, labels: &'a Labels) -> impl Iterator<Item = (u32, &'a Pod)> {
        let hashes = labels.iter().map(Some).chain([None]).take_while(|_| !self.is_empty());
        hashes.map(hash).flat_map(|hash| {
            let from = self.0.range((hash, Key::default())..);
            from.take_while(move |(entry, _)| entry.0 == hash).map(|(_, it)| (it.0, &*it.1))
        })
    }
}

fn entries(pod: &Pod) -> impl Iterator<Item = (u64, Key)> {
    let selectors = pod.anti_affinity.iter().flat_map(|term| &term.label_selector);
    selectors.map(|it| (hash(it.required_labels().next()), pod.key.clone()))
}

fn hash(label: Option<(&str, &str)>) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(label)
}
