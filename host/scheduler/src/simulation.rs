//! Places pods on a copy of the cluster, by the scheduler's own rules and plugins.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use quarterdeck_cluster::{Feasible, Fit, Gang, Node, Obstacle, Placement, Pod, Snapshot};
use quarterdeck_policy::{Invoker, PluginSet};

use crate::attempt::Attempt;
use crate::core::{self, Members, Refusal};
use crate::cycle::BUDGET;
use crate::gang::GangAttempt;

/// A cluster as it could be. A clone is cheap, and is how to take back what follows.
#[derive(Clone)]
pub struct Simulation {
    invoker: Arc<Invoker>,
    plugins: Arc<PluginSet>,
    snapshot: Arc<Snapshot>,
}

impl Simulation {
    /// Begins with this cluster, and the plugins of now.
    pub fn new(invoker: Arc<Invoker>, snapshot: Arc<Snapshot>) -> Self {
        Self { plugins: invoker.plugins(), invoker, snapshot }
    }

    /// The cluster, with all that has been placed.
    pub fn snapshot(&self) -> &Arc<Snapshot> {
        &self.snapshot
    }

    /// The same simulation with one more node, and that node's index. See [`Snapshot::with_node`].
    pub fn with_node(&self, name: &str, node: Node, pods: &[Arc<Pod>]) -> (Self, u32) {
        let (snapshot, index) = self.snapshot.with_node(name, node, pods);
        (Self { snapshot: snapshot.into(), ..self.clone() }, index)
    }

    /// Places a waiting pod on the first of some nodes that takes it. An error is about the first node.
    pub async fn place_first(&mut self, pod: &Arc<Pod>, nodes: &[u32]) -> Result<u32, String> {
        if nodes.is_empty() {
            return Err(String::new());
        }
        let (node, placement) = self.first_fit(pod, nodes).await?;
        Arc::make_mut(&mut self.snapshot).reserve(&placement);
        Ok(node)
    }

    async fn first_fit(&self, pod: &Arc<Pod>, nodes: &[u32]) -> Result<(u32, Placement), String> {
        let (fitting, first) = {
            let fit = self.fit(pod)?;
            let fitting = fit.among_suitable(nodes.into());
            match fitting.iter().position(|&it| fit.objection(it).is_none()) {
                Some(first) => (fitting, first),
                None => {
                    return Err(nodes
                        .first()
                        .and_then(|&it| fit.objection(it))
                        .unwrap_or_default());
                }
            }
        };
        let attempt = self.attempt(pod);
        let node = match attempt.is_guarded() {
            true => self.first_passing(&attempt, &fitting[first..]).await?,
            false => fitting[first],
        };
        let without_volumes = || {
            let name = self.snapshot.nodes().row(node).map(|it| it.name.clone());
            Placement { pod: pod.clone(), node: name.unwrap_or_default(), volumes: Vec::new() }
        };
        Ok((node, Placement::on(&self.snapshot, pod.clone(), node).unwrap_or_else(without_volumes)))
    }

    /// The first of these nodes is known to fit.
    async fn first_passing(&self, attempt: &Attempt, nodes: &[u32]) -> Result<u32, String> {
        // Most plugins pass most nodes, and a call costs by the nodes that it is about.
        let verdict = attempt.run_plugins(Arc::new(nodes[..1].into())).await;
        let mut passed = verdict.nodes.clone();
        if passed.is_empty() {
            let rest = self.fit(&attempt.pod)?.among(&nodes[1..]).nodes;
            passed = attempt.run_plugins(Arc::new(rest)).await.nodes;
        }
        passed
            .first()
            .copied()
            .ok_or_else(|| verdict.rejected.first().map(|it| it.0.clone()).unwrap_or_default())
    }

    fn fit<'a>(&'a self, pod: &'a Pod) -> Result<Fit<'a>, String> {
        match Fit::new(&self.snapshot, pod) {
            Ok(fit) => Ok(fit),
            // kube-scheduler arranges such things once there is a node.
            Err(Obstacle::Unsupported(_)) => Ok(Fit::of_demand(&self.snapshot, pod)),
            Err(Obstacle::Missing(what)) => Err(what),
        }
    }

    /// Places a waiting pod on the node that the scheduler would choose, among those that pass a test.
    pub async fn place_best(
        &mut self,
        pod: &Arc<Pod>,
        is_open: impl Fn(u32) -> bool + Send,
    ) -> Result<(), String> {
        let mut nodes = core::feasible(&self.snapshot, pod).map_err(Refusal::into_message)?.nodes;
        nodes.retain(|&it| is_open(it));
        let attempt = self.attempt(pod);
        let plan =
            attempt.select(&Feasible::default(), &attempt.run_plugins(Arc::new(nodes)).await);
        drop(attempt);
        for placement in &plan.map_err(Refusal::into_message)?.placements {
            Arc::make_mut(&mut self.snapshot).reserve(placement);
        }
        Ok(())
    }

    /// The waiting members of a gang in the order in which they are placed, and how many of the first it needs.
    pub fn members(gang: &Gang) -> Result<(Vec<Arc<Pod>>, usize), String> {
        let members = Members::of(gang, gang.waiting.clone()).map_err(Refusal::into_message)?;
        Ok((members.pods, members.needed))
    }

    /// Whether the scheduler would bind a gang, if the cluster were like this without the gang's own placements.
    pub async fn confirm(&self, gang: &Gang) -> Result<(), String> {
        let members = Members::of(gang, gang.waiting.clone()).map_err(Refusal::into_message)?;
        let (attempt, nodes) = (self.attempt(&members.pods[0]), self.snapshot.nodes());
        let placed =
            |pod: &Arc<Pod>| Some((pod.key.clone(), nodes.find(self.snapshot.node_of(&pod.key)?)?));
        let nominated = HashMap::from_iter(members.pods.iter().filter_map(placed));
        let gang = GangAttempt { attempt, members: members.into(), nominated };
        if !gang.is_confined() {
            return Ok(());
        }
        let unplaced = gang
            .members
            .pods
            .iter()
            .fold(Snapshot::clone(&self.snapshot), |it, pod| it.without_reservation(pod));
        gang.plan(&unplaced.into()).await.map(drop).map_err(Refusal::into_message)
    }

    fn attempt(&self, pod: &Arc<Pod>) -> Attempt {
        let Self { invoker, plugins, snapshot } = self.clone();
        let (pod, deadline) = (pod.clone(), Instant::now() + BUDGET);
        Attempt { invoker, plugins, snapshot, pod, deadline, is_simulated: true }
    }
}
