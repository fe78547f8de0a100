//! Notes every fact that a plugin reads, or plays them back.
//!
//! A fact's key is the name of the function in the WIT and its arguments, as in `free["cpu"]`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use parking_lot::Mutex;
use quarterdeck_sandbox::{Candidates, Facts, Grant, Json, wit};
use serde_json::{Map, Value, json};

const COUNT: &str = "node-count";
/// Logs from before these two facts existed lack them, so there each counts as empty and not as missing.
const TAINTS: &str = "untolerated-taints";
const SHORTFALL: &str = "pool-shortfall";
const NOT_RECORDED: &str = "this was not recorded";

/// Bytes of facts in one record. A plugin's memory limit does not bound what it can read.
pub(crate) const MAX_WEIGHT: usize = 32 << 20;

#[derive(Default)]
pub(crate) struct Reads {
    /// Past [`MAX_WEIGHT`], no more are kept.
    pub weight: usize,
    /// Copies, which become JSON later, so that the plugin's time does not pay for that.
    pub facts: BTreeMap<String, Box<dyn FnOnce() -> Value + Send>>,
}

/// Facts that are being recorded, or that were.
pub struct RecordedFacts(State);

enum State {
    Recording {
        live: Arc<dyn Facts>,
        reads: Mutex<Reads>,
    },
    Playing {
        facts: Map<String, Value>,
        cluster: Option<Arc<dyn Facts>>,
        missing: Mutex<BTreeSet<String>>,
    },
}

impl RecordedFacts {
    /// Passes every read on to `live`, and keeps a copy.
    pub fn recording(live: Arc<dyn Facts>) -> Arc<Self> {
        Arc::new(Self(State::Recording { live, reads: Mutex::default() }))
    }

    /// Answers from the `facts` of a record.
    pub fn playing(facts: Map<String, Value>) -> Arc<Self> {
        Self::playing_or(facts, None)
    }

    /// The same, with a cluster for the objects that the recorded plugin did not read.
    pub fn playing_or(facts: Map<String, Value>, cluster: Option<Arc<dyn Facts>>) -> Arc<Self> {
        Arc::new(Self(State::Playing { facts, cluster, missing: Mutex::default() }))
    }

    pub(crate) fn take_reads(&self) -> Reads {
        match &self.0 {
            State::Recording { reads, .. } => std::mem::take(&mut reads.lock()),
            State::Playing { .. } => Reads::default(),
        }
    }

    /// What was asked for and is not recorded. The plugin was given nothing for those.
    pub fn missing(&self) -> Vec<String> {
        match &self.0 {
            State::Recording { .. } => Vec::new(),
            State::Playing { missing, .. } => missing.lock().iter().cloned().collect(),
        }
    }

    fn read<T: Json + Clone + Send + 'static>(
        &self,
        function: &str,
        arguments: &[Value],
        ask: impl FnOnce(&dyn Facts) -> Option<T>,
    ) -> Option<T> {
        let key = match arguments {
            [] => function.to_owned(),
            _ => format!("{function}{}", Value::from(arguments)),
        };
        match &self.0 {
            State::Recording { live, reads } => {
                let fact = ask(&**live)?;
                let mut reads = reads.lock();
                if reads.weight <= MAX_WEIGHT && !reads.facts.contains_key(&key) {
                    reads.weight += 100 + key.len() + fact.weight();
                    let copy = fact.clone();
                    reads.facts.insert(key, Box::new(move || copy.write()));
                }
                Some(fact)
            }
            State::Playing { facts, cluster, missing } => {
                let fact = facts.get(&key).and_then(|it| T::read(it.clone()).ok());
                let is_of_objects = ["get-object", "list-objects"].contains(&function);
                let fact = fact.or_else(|| ask(cluster.as_deref().filter(|_| is_of_objects)?));
                if fact.is_none() && ![TAINTS, SHORTFALL].contains(&function) {
                    missing.lock().insert(key);
                }
                fact
            }
        }
    }

    fn of_nodes<T: Json + Clone + Default + Send + 'static>(
        &self,
        function: &str,
        arguments: &[Value],
        ask: impl FnOnce(&dyn Candidates) -> T,
    ) -> T {
        self.read(function, arguments, |live| live.candidates().map(ask)).unwrap_or_default()
    }
}

impl Facts for RecordedFacts {
    fn object(
        &self,
        grant: &Grant,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Option<Arc<str>>, String> {
        let arguments =
            [json!(grant.api_version), json!(grant.kind), json!(namespace), json!(name)];
        self.read("get-object", &arguments, |live| Some(live.object(grant, namespace, name)))
            .ok_or(NOT_RECORDED)?
    }

    fn objects(&self, grant: &Grant, namespace: Option<&str>) -> Result<Vec<Arc<str>>, String> {
        let arguments = [json!(grant.api_version), json!(grant.kind), json!(namespace)];
        self.read("list-objects", &arguments, |live| Some(live.objects(grant, namespace)))
            .ok_or(NOT_RECORDED)?
    }

    fn usage(&self, namespace: Option<&str>, label: Option<&wit::Label>) -> wit::usage::Totals {
        let arguments =
            Vec::from_iter([namespace.into()].into_iter().chain(label.map(Json::write)));
        let function = if label.is_some() { "of-label" } else { "of-namespace" };
        self.read(function, &arguments, |live| Some(live.usage(namespace, label)))
            .unwrap_or_default()
    }

    fn candidates(&self) -> Option<&dyn Candidates> {
        let has_nodes = match &self.0 {
            State::Recording { live, .. } => live.candidates().is_some(),
            State::Playing { facts, .. } => facts.contains_key(COUNT),
        };
        has_nodes.then_some(self)
    }

    fn replicas(&self) -> Vec<wit::workload::Replica> {
        self.read("replicas", &[], |live| Some(live.replicas())).unwrap_or_default()
    }

    fn spreads(&self) -> Vec<wit::workload::Spread> {
        self.read("spreads", &[], |live| Some(live.spreads())).unwrap_or_default()
    }

    fn pool_shortfall(&self) -> Option<wit::simulation::Shortfall> {
        self.read(SHORTFALL, &[], |live| live.pool_shortfall())
    }
}

impl Candidates for RecordedFacts {
    fn count(&self) -> u32 {
        self.of_nodes(COUNT, &[], |it| it.count())
    }

    fn allocatable(&self, resource: &str) -> Vec<i64> {
        self.of_nodes("allocatable", &[resource.into()], |it| it.allocatable(resource))
    }

    fn free(&self, resource: &str) -> Vec<i64> {
        self.of_nodes("free", &[resource.into()], |it| it.free(resource))
    }

    fn label_column(&self, key: &str) -> Vec<u32> {
        self.of_nodes("label-column", &[key.into()], |it| it.label_column(key))
    }

    fn pod_count(&self, namespace: Option<&str>, labels: &[wit::Label]) -> Vec<u32> {
        let arguments = [namespace.into(), Json::write_list(labels)];
        self.of_nodes("pod-count", &arguments, |it| it.pod_count(namespace, labels))
    }

    fn label_value(&self, key: &str, id: u32) -> Option<String> {
        self.of_nodes("label-value", &[key.into(), id.into()], |it| it.label_value(key, id))
    }

    fn label_id(&self, key: &str, value: &str) -> Option<u32> {
        self.of_nodes("label-id", &[key.into(), value.into()], |it| it.label_id(key, value))
    }

    fn find_node(&self, name: &str) -> Option<u32> {
        self.of_nodes("find-node", &[name.into()], |it| it.find_node(name))
    }

    fn node_name(&self, node: u32) -> String {
        self.of_nodes("node-name", &[node.into()], |it| it.node_name(node))
    }

    fn node_pods(&self, node: u32) -> Vec<wit::Pod> {
        self.of_nodes("node-pods", &[node.into()], |it| it.node_pods(node))
    }

    fn pod_object(&self) -> String {
        self.of_nodes("pod-object", &[], |it| it.pod_object())
    }

    fn affinity_count(&self, term: &str) -> Result<Vec<u32>, String> {
        self.of_nodes("affinity-count", &[term.into()], |it| Some(it.affinity_count(term)))
            .ok_or(NOT_RECORDED)?
    }

    fn spread_count(&self, constraint: &str) -> Result<Vec<u32>, String> {
        self.of_nodes("spread-count", &[constraint.into()], |it| Some(it.spread_count(constraint)))
            .ok_or(NOT_RECORDED)?
    }

    fn untolerated_taints(&self) -> Vec<u32> {
        self.of_nodes(TAINTS, &[], |it| it.untolerated_taints())
    }

    fn label_count(&self, key: &str) -> u32 {
        self.of_nodes("label-count", &[key.into()], |it| it.label_count(key))
    }

    fn allow_reuse(&self, from_counts: Vec<u16>) {
        if let State::Recording { live, .. } = &self.0
            && let Some(nodes) = live.candidates()
        {
            nodes.allow_reuse(from_counts);
        }
    }

    fn own_gang(&self) -> Option<wit::gang::Progress> {
        self.of_nodes("own-gang", &[], |it| it.own_gang())
    }

    fn member_count(&self, key: &str) -> Vec<u32> {
        self.of_nodes("member-count", &[key.into()], |it| it.member_count(key))
    }

    fn virtual_nodes(&self) -> Vec<u32> {
        self.of_nodes("virtual-nodes", &[], |it| it.virtual_nodes())
    }

    fn remote_report(&self, node: u32) -> Result<wit::capacity::Report, String> {
        self.of_nodes("remote-report", &[node.into()], |it| Some(it.remote_report(node)))
            .ok_or(NOT_RECORDED)?
    }

    fn in_flight(&self, node: u32) -> Vec<wit::Pod> {
        self.of_nodes("in-flight", &[node.into()], |it| it.in_flight(node))
    }

    fn waiting_pods(
        &self,
        node: u32,
        created: RangeInclusive<wit::Instant>,
        tolerated: &[wit::capacity::Taint],
    ) -> Vec<wit::Pod> {
        let mut arguments = vec![node.into(), (*created.start()).into(), (*created.end()).into()];
        let mut function = "waiting-pods";
        if !tolerated.is_empty() {
            function = "waiting-pods-tolerating";
            arguments.push(Json::write_list(tolerated));
        }
        self.of_nodes(function, &arguments, |it| it.waiting_pods(node, created, tolerated))
    }
}
