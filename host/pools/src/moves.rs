//! Remembers which pods a consolidation has moved. A pod's replacement has its namespace and its labels.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use quarterdeck_cluster::Pod;
use serde::{Deserialize, Serialize};

const MEMORY_MS: u64 = 7 * 24 * 3_600_000;
/// They have to fit a pool's ConfigMap.
const MAX_ENTRIES: usize = 5000;
/// The API server's clock is another one, and it cuts a pod's time of creation to a whole second.
const MARGIN_MS: u64 = 2000;

/// By a fingerprint of pods, from when until when such pods were replacements.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Moves(BTreeMap<u32, (u64, u64)>);

fn fingerprint(pod: &Pod) -> u32 {
    let mut hasher = DefaultHasher::new();
    (&pod.key.namespace, &pod.labels).hash(&mut hasher);
    hasher.finish() as u32
}

impl Moves {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Notes a pod that will be replaced between now and `until`.
    pub fn note(&mut self, pod: &Pod, now: u64, until: u64) {
        self.0.retain(|_, (_, end)| now < end.saturating_add(MEMORY_MS));
        self.0.entry(fingerprint(pod)).or_insert((now.saturating_sub(MARGIN_MS), until)).1 = until;
        let oldest = self.0.iter().min_by_key(|(_, (_, end))| end).map(|(key, _)| *key);
        oldest.filter(|_| self.0.len() > MAX_ENTRIES).and_then(|it| self.0.remove(&it));
    }

    pub fn has(&self, pod: &Pod) -> bool {
        self.0
            .get(&fingerprint(pod))
            .is_some_and(|(start, end)| (start..=end).contains(&&pod.created))
    }
}
