//! The node that a pool would make.

use std::collections::BTreeMap;
use std::sync::Arc;

use quarterdeck_cluster::{Fit, Key, Node, Pod, Query, Resources, Snapshot};
use quarterdeck_formats::Labels;
use serde_json::Value;

use crate::config::Pool;

pub(super) const LABEL: &str = "quarterdeck.dev/pool";

const HOSTNAME: &str = "kubernetes.io/hostname";

/// A kubelet's default.
const POD_SLOTS: i64 = 110;

pub(super) fn daemon_sets() -> Query {
    Query { api_version: "apps/v1".into(), kind: "DaemonSet".into(), namespace: None }
}

/// The pod that each DaemonSet would put on a node.
pub(super) fn daemon_pods(snapshot: &Snapshot) -> Result<Vec<Arc<Pod>>, String> {
    let pod = |(at, json): (usize, &Arc<str>)| {
        let set: Value = serde_json::from_str(json).ok()?;
        let key = Key::new(set["metadata"]["namespace"].as_str(), &format!("daemon/{at}"));
        Pod::parse(key, &set["spec"]["template"].to_string()).ok().map(Arc::new)
    };
    Ok(snapshot.objects(&daemon_sets())?.list(None).iter().enumerate().filter_map(pod).collect())
}

impl Pool {
    /// The labels that the host puts on each node that joins.
    pub(super) fn labels(&self) -> Labels {
        self.template.labels.iter().chain([(LABEL, self.name.as_str())]).collect()
    }

    pub(super) fn resources(&self) -> Resources {
        let given = Resources::from(self.template.resources.clone());
        [("pods", POD_SLOTS)].into_iter().chain(given.iter()).collect()
    }
}

/// One more node of a pool.
pub(super) struct Prospect {
    /// The cluster with that node.
    snapshot: Snapshot,
    index: u32,
    node: Node,
    pub labels: Labels,
    /// What the DaemonSets leave.
    pub allocatable: Resources,
}

impl Prospect {
    /// It has no more free than real nodes of the pool were `observed` to have. Otherwise a pod that fits
    /// only on paper would start one node after another. It also has what only those nodes say.
    pub fn new(
        pool: &Pool,
        observed: Option<&BTreeMap<String, i64>>,
        cluster: &Snapshot,
        daemons: &[Arc<Pod>],
    ) -> Self {
        let name = format!("new/{}", pool.name);
        let usual = [("kubernetes.io/os", "linux"), (HOSTNAME, name.as_str())];
        let labels: Labels = usual.into_iter().chain(pool.labels().iter()).collect();
        let features = cluster.nodes().expected_features(LABEL, &pool.name);
        let with = |allocatable| {
            let (labels, taints) = (labels.clone(), pool.template.taints.clone().into());
            let node = Node {
                labels: labels.clone(),
                allocatable,
                taints,
                cordoned: false,
                ready: true,
                features,
            };
            let (snapshot, index) = cluster.with_node(&name, node.clone(), daemons);
            Self { allocatable: free(&snapshot, index), snapshot, index, node, labels }
        };
        let (promised, on_paper) = (pool.resources(), with(pool.resources()));
        let real = observed.into_iter().flatten().map(|(name, real)| {
            let lacking = real - on_paper.allocatable.get(name);
            (
                name.as_str(),
                if promised.get(name) == 0 { *real } else { promised.get(name) + lacking.min(0) },
            )
        });
        let real: Resources = promised.iter().chain(real).collect();
        if real == promised { on_paper } else { with(real) }
    }

    /// The node under one name.
    pub fn named(&self, name: &str) -> Node {
        Node { labels: self.labels.iter().chain([(HOSTNAME, name)]).collect(), ..self.node.clone() }
    }

    /// Why the node does not meet a pod's own demand, whatever else the cluster has.
    pub fn objection(&self, pod: &Pod) -> Option<String> {
        let objection = Fit::of_demand(&self.snapshot, pod).objection(self.index)?;
        let missing =
            objection.strip_prefix("Insufficient ").filter(|it| self.node.allocatable.get(it) == 0);
        Some(
            missing.map_or(objection.clone(), |it| format!("its `template.resources` has no {it}")),
        )
    }
}

pub(super) fn free(snapshot: &Snapshot, index: u32) -> Resources {
    let nodes = snapshot.nodes();
    let offered =
        nodes.row(index).into_iter().flat_map(|row| &row.node).flat_map(|it| it.allocatable.iter());
    offered.map(|(name, _)| (name, nodes.free(name, &[index]).into_iter().sum())).collect()
}

/// What some pods request together. `pods` is their number.
pub(super) fn requests<'a>(pods: impl Iterator<Item = &'a Pod>) -> Resources {
    let mut sums = BTreeMap::<&str, i64>::new();
    for (name, amount) in pods.flat_map(|pod| pod.requests.iter().chain([("pods", 1)])) {
        sums.entry(name).and_modify(|sum| *sum = sum.saturating_add(amount)).or_insert(amount);
    }
    sums.into_iter().collect()
}
