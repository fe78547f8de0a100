//! The kind `NodePool`: its definition, its `spec` as a pool, and its `status`.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use kube::Client;
use quarterdeck_cluster::Key;
use quarterdeck_control::api::{self, answered};
use quarterdeck_control::events::Subject;
use quarterdeck_custom_resources::{API_VERSION, Condition, Kind, schema};
use quarterdeck_formats::text::one_line;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use crate::config::{Drivers, Pool};
use crate::planning::Need;
use crate::state::{Phase, State};

pub(crate) const NODE_POOL: Kind = Kind("NodePool");

/// Keeps a deleted NodePool until its machines are destroyed.
const FINALIZER: &str = "quarterdeck.dev/machines";

/// How many waiting pods a status names.
const NAMED: usize = 20;

/// What the pool has, and what it lacks.
#[derive(Default, Clone, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Status {
    /// The generation of the spec that the conditions are about.
    observed_generation: i64,
    /// `Ready` is true while the daemon sizes the pool as its spec says, and its driver works.
    conditions: Vec<Condition>,
    /// How many machines the pool has, in any phase.
    size: u32,
    machines: Vec<MachineStatus>,
    /// How many pods wait for a machine of the pool.
    waiting: u32,
    /// The 20 oldest of those pods, as `namespace/name`.
    waiting_pods: Vec<String>,
    /// Why the driver's last run failed, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    last_error: Option<String>,
}

#[derive(Clone, Serialize, JsonSchema)]
struct MachineStatus {
    /// The name by which the driver knows the machine.
    name: String,
    /// The name of its Node.
    node: String,
    /// `booting`, `ready`, `leaving` or `deleting`.
    #[schemars(with = "String")]
    phase: Phase,
}

impl Status {
    pub fn new(state: &State, need: &Need) -> Self {
        let machines = state.machines.iter().map(|(name, it)| MachineStatus {
            name: name.clone(),
            node: it.node.clone(),
            phase: it.phase,
        });
        Self {
            size: state.machines.len() as u32,
            machines: machines.collect(),
            waiting: need.pending.len() as u32,
            waiting_pods: need.pending.iter().take(NAMED).map(|it| it.0.key.to_string()).collect(),
            last_error: state.last_error.clone(),
            ..Self::default()
        }
    }
}

/// The CustomResourceDefinition of NodePool.
pub fn definition() -> Value {
    let (mut spec, mut status) = (schema::<Pool>(), schema::<Status>());
    spec["properties"]["driver"]["x-kubernetes-validations"] = json!([{
        "rule": "self == oldSelf",
        "message": "another driver could not destroy the pool's machines, so make a new NodePool",
    }]);
    status["default"] = json!({"observedGeneration": -1});
    status.as_object_mut().and_then(|it| it.remove("required"));
    let metadata =
        json!({"type": "object", "properties": {"name": {"type": "string", "maxLength": 40}}});
    let mut definition = NODE_POOL.definition(
        "Cluster",
        "Machines that are made when pods wait. Whoever writes a NodePool spends what its driver can.",
        json!({"metadata": metadata, "spec": spec, "status": status}),
    );
    let ready = |field| format!(".status.conditions[?(@.type==\"Ready\")].{field}");
    definition["spec"]["versions"][0]["additionalPrinterColumns"] = json!([
        {"name": "Size", "type": "integer", "jsonPath": ".status.size"},
        {"name": "Maximum", "type": "integer", "jsonPath": ".spec.maximum"},
        {"name": "Waiting", "type": "integer", "jsonPath": ".status.waiting"},
        {"name": "Ready", "type": "string", "jsonPath": ready("status")},
        {"name": "Reason", "type": "string", "jsonPath": ready("reason")},
        {"name": "Message", "type": "string", "jsonPath": ready("message"), "priority": 1},
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
    ]);
    definition
}

/// One object, as the watch shows it.
pub(crate) struct NodePool(pub Value);

impl NodePool {
    fn text(&self, field: &str) -> &str {
        self.0["metadata"][field].as_str().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.text("name")
    }

    pub fn created(&self) -> &str {
        self.text("creationTimestamp")
    }

    pub fn is_deleted(&self) -> bool {
        !self.text("deletionTimestamp").is_empty()
    }

    pub fn subject(&self) -> Subject {
        Subject::new(API_VERSION, NODE_POOL.0, Key::new(None, self.name()), self.text("uid"))
    }

    pub fn pool(&self, drivers: &BTreeMap<String, Drivers>) -> Result<Pool> {
        let mut spec = self.0["spec"].as_object().cloned().unwrap_or_default();
        spec.insert("name".into(), self.name().into());
        let named = spec.insert("driver".into(), json!({})).unwrap_or_default();
        let named = named.as_str().unwrap_or_default();
        let driver = drivers.get(named).cloned().with_context(|| {
            format!("the daemon's file has no driver `{}` under `poolDrivers`", one_line(named, 80))
        })?;
        let mut pool: Pool = serde_json::from_value(spec.into())?;
        pool.driver = driver;
        Ok(pool)
    }

    fn finalizers(&self) -> impl Iterator<Item = &Value> {
        self.0["metadata"]["finalizers"].as_array().into_iter().flatten()
    }

    pub fn has_finalizer(&self) -> bool {
        self.finalizers().any(|it| it == FINALIZER)
    }

    /// Does nothing if the object has changed, since the watch will show that.
    pub async fn set_finalizer(&self, client: &Client, is_wanted: bool) -> Result<()> {
        let others = self.finalizers().filter(|it| *it != FINALIZER).cloned();
        let finalizers: Value = others.chain(is_wanted.then(|| FINALIZER.into())).collect();
        let patch = json!({"metadata": {"resourceVersion": self.text("resourceVersion"), "finalizers": finalizers}});
        let target = NODE_POOL.target(&Key::new(None, self.name()));
        answered(api::ignoring(&[404, 409], target.patch(client, &patch)))
            .await
            .with_context(|| format!("writing the finalizers of the NodePool {}", self.name()))
    }
}
