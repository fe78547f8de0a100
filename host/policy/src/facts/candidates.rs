//! Shows a plugin some nodes of a snapshot, and notes what it read.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use quarterdeck_cluster::preferences::Rule;
use quarterdeck_cluster::{Fit, NodeTable, Pod, Row, Snapshot, preferences};
use quarterdeck_sandbox::{Candidates, Facts, wit};

use super::convert;

const MAX_WAITING: usize = 256;
/// A call that counts pods by more rules than this is not reused.
const MAX_RULES: usize = 16;

/// What a plugin said with `allow-reuse`.
pub struct Reuse {
    /// The part of each score that must not be kept, or nothing.
    pub from_counts: Vec<u16>,
    /// What the plugin counted pods by.
    pub rules: Vec<Rule>,
}

/// The candidate nodes of one scheduling call.
pub struct Offer {
    snapshot: Arc<Snapshot>,
    pod: Arc<Pod>,
    /// The index in the snapshot of each node that the plugin knows by its position.
    nodes: Arc<Vec<u32>>,
    /// Whether the answer may depend on which pods are on the nodes.
    pub read_pods: AtomicBool,
    /// Whether it may depend on a remote cluster, or on which pods wait.
    pub read_remote: AtomicBool,
    /// Whether it may depend on the pods of other nodes than the one that it is about.
    pub read_totals: AtomicBool,
    is_queued: Arc<AtomicBool>,
    rules: Mutex<Vec<Rule>>,
    from_counts: Mutex<Option<Vec<u16>>>,
}

impl Offer {
    /// Offers the nodes with these indexes in the snapshot. `is_queued` is true from now until the
    /// call gets a worker.
    pub fn new(
        snapshot: Arc<Snapshot>,
        pod: Arc<Pod>,
        nodes: Arc<Vec<u32>>,
        is_queued: Arc<AtomicBool>,
    ) -> Arc<Self> {
        is_queued.store(true, Ordering::Relaxed);
        let (read_pods, read_remote, read_totals, rules, from_counts) = Default::default();
        Arc::new(Self {
            snapshot,
            pod,
            nodes,
            read_pods,
            read_remote,
            read_totals,
            is_queued,
            rules,
            from_counts,
        })
    }

    /// The plugin's declaration, if it made one and read nothing that belies it.
    pub fn take_reuse(&self) -> Option<Reuse> {
        let (from_counts, rules) =
            (self.from_counts.lock().take()?, std::mem::take(&mut *self.rules.lock()));
        let read_more = [&self.read_totals, &self.read_remote].map(|it| it.load(Ordering::Relaxed));
        (read_more == [false; 2] && rules.len() <= MAX_RULES)
            .then_some(Reuse { from_counts, rules })
    }

    fn count_by(&self, rule: serde_json::Result<Rule>) -> Result<Vec<u32>, String> {
        self.note_pods();
        let rule = rule.map_err(|it| it.to_string())?;
        let counts = rule.count(&self.snapshot, &self.pod, &self.nodes);
        let mut rules = self.rules.lock();
        if rules.len() <= MAX_RULES && !rules.contains(&rule) {
            rules.push(rule);
        }
        Ok(counts)
    }

    fn table(&self) -> &NodeTable {
        self.snapshot.nodes()
    }

    fn row(&self, position: u32) -> Option<&Row> {
        self.table().row(*self.nodes.get(position as usize)?)
    }

    /// The index of a node whose remote side is being read.
    fn remote(&self, position: u32) -> u32 {
        self.read_remote.store(true, Ordering::Relaxed);
        self.nodes.get(position as usize).copied().unwrap_or(u32::MAX)
    }

    fn note_totals(&self) {
        self.note_pods();
        self.read_totals.store(true, Ordering::Relaxed);
    }

    fn note_pods(&self) {
        self.read_pods.store(true, Ordering::Relaxed);
    }
}

impl Facts for Offer {
    fn usage(&self, namespace: Option<&str>, label: Option<&wit::Label>) -> wit::usage::Totals {
        self.note_totals();
        convert::usage(&self.snapshot, namespace, label)
    }

    fn candidates(&self) -> Option<&dyn Candidates> {
        Some(self)
    }
}

impl Candidates for Offer {
    fn count(&self) -> u32 {
        // Every call begins by asking this.
        self.is_queued.store(false, Ordering::Relaxed);
        self.nodes.len() as u32
    }

    fn allocatable(&self, resource: &str) -> Vec<i64> {
        self.table().allocatable(resource, &self.nodes)
    }

    fn free(&self, resource: &str) -> Vec<i64> {
        self.note_pods();
        self.table().free(resource, &self.nodes)
    }

    fn label_column(&self, key: &str) -> Vec<u32> {
        let column = self.table().label(key);
        self.nodes.iter().map(|&node| column.of(node)).collect()
    }

    fn pod_count(&self, namespace: Option<&str>, labels: &[wit::Label]) -> Vec<u32> {
        self.note_pods();
        let counts = |pod: &&Arc<Pod>| {
            namespace.is_none_or(|namespace| namespace == &*pod.key.namespace)
                && labels.iter().all(|it| pod.labels.get(&it.key) == Some(&it.value))
        };
        let rows = self.nodes.iter().map(|&node| self.table().row(node));
        rows.map(|row| row.map_or(0, |row| row.pods.iter().filter(counts).count() as u32)).collect()
    }

    fn label_value(&self, key: &str, id: u32) -> Option<String> {
        self.table().label(key).value(id).map(Into::into)
    }

    fn label_id(&self, key: &str, value: &str) -> Option<u32> {
        self.table().label(key).id(value)
    }

    fn find_node(&self, name: &str) -> Option<u32> {
        let index = self.table().find(name)?;
        self.nodes.iter().position(|&node| node == index).map(|position| position as u32)
    }

    fn node_name(&self, node: u32) -> String {
        self.row(node).map(|row| row.name.to_string()).unwrap_or_default()
    }

    fn node_pods(&self, node: u32) -> Vec<wit::Pod> {
        self.note_pods();
        self.row(node).iter().flat_map(|row| &row.pods).map(|pod| convert::pod(pod)).collect()
    }

    fn pod_object(&self) -> String {
        self.pod.pending.as_ref().map_or("{}", |pending| &pending.json).into()
    }

    fn affinity_count(&self, term: &str) -> Result<Vec<u32>, String> {
        self.count_by(Rule::affinity(term, &self.pod))
    }

    fn spread_count(&self, constraint: &str) -> Result<Vec<u32>, String> {
        self.count_by(Rule::spread(constraint, &self.pod))
    }

    fn untolerated_taints(&self) -> Vec<u32> {
        preferences::untolerated_taints(&self.snapshot, &self.pod, &self.nodes)
    }

    fn label_count(&self, key: &str) -> u32 {
        self.table().label(key).count() as u32
    }

    fn allow_reuse(&self, from_counts: Vec<u16>) {
        *self.from_counts.lock() = Some(from_counts);
    }

    fn own_gang(&self) -> Option<wit::gang::Progress> {
        let gang = self.snapshot.gang_of(&self.pod)?;
        self.note_totals();
        let nodes = gang.placed.iter().filter_map(|it| self.snapshot.node_of(&it.key));
        Some(wit::gang::Progress {
            name: gang.key.to_string(),
            minimum: gang.group.as_ref().map_or(0, |it| it.minimum as u32),
            waiting: gang.waiting.len() as u32,
            nodes: nodes.map(|it| it.to_string()).collect(),
        })
    }

    fn member_count(&self, key: &str) -> Vec<u32> {
        self.note_totals();
        let placed = self.snapshot.gang_of(&self.pod).map(|it| it.placed).unwrap_or_default();
        preferences::domain_count(&self.snapshot, placed.iter().map(|it| &**it), key, &self.nodes)
    }

    fn virtual_nodes(&self) -> Vec<u32> {
        let all = self.snapshot.virtual_nodes();
        if all.is_empty() {
            return all;
        }
        let offered = (0..).zip(self.nodes.iter()).filter(|(_, it)| all.binary_search(it).is_ok());
        offered.map(|(position, _)| position).collect()
    }

    fn remote_report(&self, node: u32) -> Result<wit::capacity::Report, String> {
        Ok(convert::report(self.snapshot.remote_report(self.remote(node))?))
    }

    fn in_flight(&self, node: u32) -> Vec<wit::Pod> {
        self.note_pods();
        self.snapshot.in_flight(self.remote(node)).map(|pod| convert::pod(pod)).collect()
    }

    fn waiting_pods(
        &self,
        node: u32,
        created: RangeInclusive<u64>,
        tolerated: &[wit::capacity::Taint],
    ) -> Vec<wit::Pod> {
        self.note_pods();
        let (snapshot, node) = (&self.snapshot, self.remote(node));
        let mut pods = Vec::from_iter(snapshot.waiting().iter().filter(|pod| {
            created.contains(&pod.created)
                && pod.key != self.pod.key
                && !pod.terminating
                && pod.pending.as_ref().is_some_and(|pending| !pending.gated)
        }));
        pods.sort_by_key(|pod| pod.created);
        let mut seen = HashSet::new();
        let distinct = pods.into_iter().filter(|pod| seen.insert(pod.demand()));
        let tolerated = convert::taints(tolerated);
        let could_go = |pod: &&Arc<Pod>| {
            snapshot.could_ever_run_behind(node, pod, &tolerated)
                && Fit::ignoring_resources(snapshot, pod)
                    .is_ok_and(|fit| fit.objection(node).is_none())
        };
        distinct.filter(could_go).take(MAX_WAITING).map(|pod| convert::pod(pod)).collect()
    }
}
