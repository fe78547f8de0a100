//! Finds a node whose pods can all be moved.

mod blockers;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use kube::Client;
use quarterdeck_cluster::{Key, Pod, Resources, Snapshot};
use quarterdeck_control::api::{Target, answered};
use quarterdeck_policy::{Invocation, Invoker, Plugin, facts};
use quarterdeck_sandbox::wit::consolidation::{Occupancy, OccupiedNode};
use quarterdeck_sandbox::{Interface, Vacate};
use quarterdeck_scheduler::Simulation;
use quarterdeck_victims::{LoadReader, OptIn};
use serde_json::Value;

use crate::moves::Moves;
use crate::{nodes, template};

const BUDGET: Duration = Duration::from_secs(30);

/// One look at one pool.
pub(crate) struct Consolidation<'a> {
    pub invoker: &'a Arc<Invoker>,
    pub client: &'a Client,
    pub loads: &'a LoadReader,
    pub plugin: &'a Arc<Plugin>,
    pub pool: &'a str,
    pub snapshot: Arc<Snapshot>,
    /// Those of all pools.
    pub moves: Vec<Moves>,
}

impl Consolidation<'_> {
    /// The nodes that the plugin wants to be emptied, in its order.
    pub async fn choose(&self, names: impl Iterator<Item = &str>) -> Result<Vec<OccupiedNode>> {
        let occupied = names.filter_map(|name| self.occupied(name)).collect();
        self.ask(occupied).await
    }

    fn occupied(&self, name: &str) -> Option<OccupiedNode> {
        let row = nodes::row(&self.snapshot, name)?;
        let offered = row.node.as_ref()?.allocatable.iter();
        let size: Resources = offered.map(|(it, _)| (it, row.free_when_empty(it))).collect();
        let was_moved = |pod: &&Pod| self.moves.iter().any(|it| it.has(pod));
        Some(OccupiedNode {
            name: name.into(),
            size: facts::amounts(&size),
            requested: facts::amounts(&template::requests(nodes::jobs(row))),
            newest_job: nodes::jobs(row).map(|it| it.created).max()?,
            moved: nodes::jobs(row).filter(was_moved).map(|it| it.created).max(),
            loads: Vec::new(),
        })
    }

    async fn ask(&self, nodes: Vec<OccupiedNode>) -> Result<Vec<OccupiedNode>> {
        self.invoker.await_grants([self.plugin].into_iter(), BUDGET).await;
        let invocation = Invocation::new(self.snapshot.clone(), Instant::now() + BUDGET);
        let invocation = Invocation { waits_for_monitored: true, ..invocation };
        let occupancy = Arc::new(Occupancy { name: self.pool.into(), nodes });
        let answer = self
            .invoker
            .invoke(self.plugin, &invocation, &occupancy)
            .await
            .into_result()
            .transpose();
        let answer = answer.map_err(|it| anyhow!("{} failed: {it}", self.plugin.name()))?;
        let order = answer.into_iter().flat_map(|Vacate(order)| order);
        Ok(order.filter_map(|at| occupancy.nodes.get(at as usize).cloned()).collect())
    }

    /// The pods to evict from a chosen node, or why that node must stay after all.
    pub async fn check(&self, name: &str) -> Result<Result<Vec<Arc<Pod>>, String>> {
        let Some(mut node) = self.occupied(name) else { return Ok(Ok(Vec::new())) };
        let object = answered(Target::node(&node.name).get(self.client)).await;
        let object = object.with_context(|| format!("reading the node {}", node.name))?;
        let jobs = jobs(nodes::pods_now(self.client, &node.name).await?)?;
        let pods = Vec::from_iter(jobs.iter().map(|(pod, _)| pod.clone()));
        let of_job = |(pod, json): &(Arc<Pod>, Value)| {
            Some(format!("{} {}", pod.key, blockers::of_pod(pod, json)?))
        };
        let of_budgets = || {
            let first =
                self.snapshot.budgets().broken_by_evicting(pods.iter()).into_iter().min()?;
            Some(format!("a disruption budget does not let {first} go"))
        };
        if let Some(why) =
            blockers::of_node(&object).or_else(|| jobs.iter().find_map(of_job)).or_else(of_budgets)
        {
            return Ok(Err(why));
        }
        if let Some(why) = self.misfit(&node.name, &jobs).await? {
            return Ok(Err(why));
        }
        for (pod, json) in &jobs {
            node.loads.extend(self.load(pod, json).await?);
        }
        let is_still_chosen = !self.ask(vec![node]).await?.is_empty();
        Ok(if is_still_chosen {
            Ok(pods)
        } else {
            Err("a pod is busy or new, or its load is unknown".into())
        })
    }

    /// Places the pods as their scheduler would, the largest first.
    async fn misfit(&self, node: &str, jobs: &[(Arc<Pod>, Value)]) -> Result<Option<String>> {
        let unbound = |(pod, json): &(Arc<Pod>, Value)| {
            let mut json = json.clone();
            json.as_object_mut().and_then(|it| it.remove("status"));
            json["spec"].as_object_mut().and_then(|it| it.remove("nodeName"));
            Pod::parse(pod.key.clone(), &json.to_string())
        };
        let mut pods = jobs.iter().map(unbound).collect::<Result<Vec<_>, _>>()?;
        pods.sort_by_key(|it| {
            std::cmp::Reverse((it.requests.get("cpu"), it.requests.get("memory")))
        });
        let (snapshot, emptied) =
            (Arc::new(self.snapshot.with_pods(pods.clone())), self.snapshot.nodes().find(node));
        let mut simulation = Simulation::new(self.invoker.clone(), snapshot.clone());
        for pod in pods.iter().filter_map(|it| snapshot.pod(&it.key)) {
            if simulation.place_best(pod, |it| Some(it) != emptied).await.is_err() {
                return Ok(Some(format!("{} fits no other node", pod.key)));
            }
        }
        Ok(None)
    }

    /// `None` if the pod's workload names no load source.
    async fn load(&self, pod: &Arc<Pod>, json: &Value) -> Result<Option<Option<f64>>> {
        let reading = || format!("reading the workload of {}", pod.key);
        let typed = serde_json::from_value(json.clone()).with_context(reading)?;
        let opt_in = answered(OptIn::of_pod(self.client, &typed)).await.with_context(reading)?;
        let all = self.invoker.plugins();
        let of = |interface| opt_in.plugins(self.invoker, &all, &self.snapshot, interface);
        let plugins = [of(Interface::ScaleDown), of(Interface::Drain)].concat();
        Ok(match opt_in.has_load(&plugins) {
            true => {
                Some(self.loads.read(&opt_in, &plugins, std::slice::from_ref(pod)).await.of(pod))
            }
            false => None,
        })
    }
}

fn jobs(listed: Vec<Value>) -> Result<Vec<(Arc<Pod>, Value)>> {
    let mut jobs = Vec::new();
    for json in listed {
        let metadata = &json["metadata"];
        let key =
            Key::new(metadata["namespace"].as_str(), metadata["name"].as_str().unwrap_or_default());
        let pod = Pod::parse(key.clone(), &json.to_string())
            .with_context(|| format!("reading the pod {key}"))?;
        jobs.extend((nodes::is_job(&pod, true) && !pod.terminating).then(|| (pod.into(), json)));
    }
    Ok(jobs)
}
