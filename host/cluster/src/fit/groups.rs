//! Sorts nodes into groups within which affinity and spread make no difference.

use std::sync::Arc;

use super::Fit;
use super::preferences::Rule;
use crate::domains::Domains;
use crate::{Groups, Pod, Snapshot};

impl Groups {
    /// The groups for a pod's hard constraints and for some soft rules. The same `Arc` comes back
    /// until any node changes.
    ///
    /// A key such as `kubernetes.io/hostname` would make a group of each node. For such a key, the
    /// nodes that have a counted pod, or no value of their own, are returned as exceptions instead.
    pub fn of(snapshot: &Snapshot, pod: &Pod, fit: &Fit, rules: &[Rule]) -> (Arc<Self>, Vec<u32>) {
        let table = snapshot.nodes();
        let (mut keys, mut exceptions) = (Vec::<Box<str>>::new(), Vec::new());
        let mut add =
            |key: &str, count: &dyn Fn() -> Arc<Domains>| match table.label(key).exceptions() {
                Some(odd) => exceptions.extend(count().occupied().chain(odd.iter().copied())),
                None => keys.push(key.into()),
            };
        fit.checks.iter().flat_map(|it| &it.domains).for_each(|it| add(&it.key, &|| it.clone()));
        rules.iter().for_each(|it| add(it.topology_key(), &|| it.domains(snapshot, pod)));
        keys.sort_unstable();
        keys.dedup();
        let groups = table.memos.domains.groups.get((fit.rules.clone(), keys.clone()), || {
            let columns = Vec::from_iter(keys.iter().map(|key| table.label(key)));
            Self::new(Fit::of_empty_nodes(snapshot, pod).feasible().nodes, &columns)
        });
        (groups, exceptions)
    }
}
