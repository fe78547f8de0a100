//! Narrows the nodes on which kube-scheduler may evict pods for another pod.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use quarterdeck_cluster::Pod;
use quarterdeck_victims::Preemption;

use super::Extender;
use super::wire::{Preemptible, Victims};
use crate::attempt::Attempt;

impl Extender {
    /// Nobody is evicted for a pod that the plugins would then refuse, or against their veto.
    pub(super) async fn preempt(
        &self,
        (pod, mut candidates): (Pod, BTreeMap<String, Victims>),
    ) -> Result<Preemptible> {
        // A pod that was only deferred may well fit a node as it is.
        if self.cluster.as_ref().is_some_and(|it| it.waker.verdicts().is_deferred(&pod.key)) {
            candidates.clear();
        }
        let attempt = self.open(pod).await?;
        let mut evictions = BTreeMap::new();
        for (node, victims) in &candidates {
            if let Some(victims) = worthwhile(&attempt, node, victims).await {
                evictions.insert(node.clone(), victims);
            }
        }
        let Attempt { invoker, plugins, snapshot, pod, deadline, .. } = &attempt;
        let load_reader = self.cluster.as_ref().map(|it| &*it.loads);
        let preemption =
            Preemption { invoker, load_reader, plugins, snapshot, pod, deadline: *deadline };
        let nodes = preemption.unopposed(evictions).await;
        let allowed = nodes.iter().filter_map(|node| candidates.remove_entry(node));
        Ok(Preemptible { node_name_to_meta_victims: allowed.collect() })
    }
}

/// The victims on a node, if the pod could go there once they were gone.
async fn worthwhile(attempt: &Attempt, node: &str, victims: &Victims) -> Option<Vec<Arc<Pod>>> {
    let nodes = attempt.snapshot.nodes();
    let index = nodes.find(node)?;
    let uids: HashSet<_> = victims.pods.iter().flatten().map(|it| it.uid.as_str()).collect();
    let victims = nodes.row(index)?.pods.iter().filter(|pod| uids.contains(&*pod.uid));
    let victims: Vec<_> = victims.cloned().collect();
    if !attempt.is_guarded() {
        return Some(victims);
    }
    let snapshot = Arc::new(attempt.snapshot.without(victims.iter().map(|pod| pod.key.clone())));
    let verdict = Attempt { snapshot, ..attempt.clone() }.run_plugins(Arc::new(vec![index])).await;
    (!verdict.nodes.is_empty()).then_some(victims)
}
