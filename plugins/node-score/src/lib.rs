//! Scores nodes by how full they would be, and by the pod's soft constraints.

mod affinity;
mod neighbours;
mod pod;
mod resources;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use quarterdeck_sdk::scheduling::{Nodes, Placement, pod_object};
use quarterdeck_sdk::{Pod, Result};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Settings {
    strategy: Strategy,
    /// How much each resource counts.
    resources: BTreeMap<String, u8>,
    /// The resource that `gpu` looks after.
    gpu: String,
    /// How much preferred affinity counts, where all the resources together count 1.
    affinity_weight: u8,
    /// The same for preferred pod affinity and anti-affinity.
    pod_affinity_weight: u8,
    /// The same for `ScheduleAnyway` spread constraints.
    spread_weight: u8,
    /// The same for `PreferNoSchedule` taints.
    taint_weight: u8,
    /// Whether a workload with no spread constraint is spread over nodes and zones. By default it is
    /// under the strategy `spread`.
    spread_replicas: Option<bool>,
    /// Whether the strategy puts every local node before every virtual one.
    prefer_local: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Strategy {
    Spread,
    Pack,
    Gpu,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            strategy: Strategy::Spread,
            resources: [("cpu".into(), 1), ("memory".into(), 1)].into(),
            gpu: "nvidia.com/gpu".into(),
            // The ratios that kube-scheduler has.
            affinity_weight: 2,
            pod_affinity_weight: 2,
            spread_weight: 2,
            taint_weight: 3,
            spread_replicas: None,
            prefer_local: true,
        }
    }
}

fn validate(settings: &Settings) -> Result<()> {
    if settings.resources.values().all(|&weight| weight == 0) {
        return Err("`resources` needs at least one weight above 0".into());
    }
    let is_resource = |name: &str| {
        ["cpu", "memory", "ephemeral-storage", "pods"].contains(&name)
            || name.starts_with("hugepages-")
            || name.contains('/')
    };
    match settings.resources.keys().chain([&settings.gpu]).find(|name| !is_resource(name)) {
        Some(name) => {
            Err(format!("`{name}` is not a resource; write one like cpu, memory or nvidia.com/gpu")
                .into())
        }
        None => Ok(()),
    }
}

fn place(pod: &Pod, nodes: &Nodes, settings: &Settings) -> Result<Placement> {
    let mut scores = match settings.strategy {
        Strategy::Spread => resources::spread(pod, nodes, &settings.resources),
        Strategy::Pack => resources::pack(pod, nodes, &settings.resources),
        Strategy::Gpu => {
            resources::keep_gpus_usable(pod, nodes, &settings.resources, &settings.gpu)
        }
    };
    let virtual_nodes = if settings.prefer_local { nodes.virtual_nodes() } else { Vec::new() };
    put_last(&virtual_nodes, &mut scores);
    let (object, mut total) = (pod_object::<pod::Object>()?, 1.0);
    let spreads_replicas =
        settings.spread_replicas.unwrap_or(settings.strategy == Strategy::Spread);
    let mut add = |sums: &mut Vec<f32>, weight: u8, column: &dyn Fn() -> Option<Vec<f32>>| {
        if let Some(column) = (weight > 0).then(column).flatten() {
            sums.resize(column.len(), 0.0);
            sums.iter_mut().zip(column).for_each(|(sum, it)| *sum += f32::from(weight) * it);
            total += f32::from(weight);
        }
    };
    add(&mut scores, settings.affinity_weight, &|| affinity::met(object.node_preferences(), nodes));
    add(&mut scores, settings.taint_weight, &|| untainted(nodes));
    let mut from_counts = Vec::new();
    add(&mut from_counts, settings.pod_affinity_weight, &|| neighbours::affinity(&object, nodes));
    add(&mut from_counts, settings.spread_weight, &|| {
        neighbours::spread(pod, &object, nodes, spreads_replicas)
    });
    let shares = |sums: Vec<f32>| sums.into_iter().map(move |it| it / total);
    if virtual_nodes.is_empty() {
        return Ok(Placement::pass().score(shares(scores)).reusable_plus(shares(from_counts)));
    }
    // A virtual node changes the scores of the others, so these cannot be kept.
    scores.iter_mut().zip(from_counts).for_each(|(score, part)| *score += part);
    Ok(Placement::pass().score(shares(scores)))
}

fn untainted(nodes: &Nodes) -> Option<Vec<f32>> {
    let counts = nodes.untolerated_taints();
    (!counts.is_empty())
        .then(|| counts.into_iter().map(|it| 1.0 / (1.0 + it as f32).powi(2)).collect())
}

/// A virtual node is as large as a cluster, and so always looks the emptiest. Each kind of node
/// keeps its own order, and the scores of a cluster with only local nodes keep their whole range.
fn put_last(virtual_nodes: &[usize], scores: &mut [f32]) {
    const BEST_VIRTUAL: f32 = 0.09;
    const WORST_LOCAL: f32 = 0.1;
    if virtual_nodes.is_empty() {
        return;
    }
    let low = Vec::from_iter(virtual_nodes.iter().map(|&node| scores[node] * BEST_VIRTUAL));
    scores.iter_mut().for_each(|score| *score = WORST_LOCAL + *score * (1.0 - WORST_LOCAL));
    virtual_nodes.iter().zip(low).for_each(|(&node, score)| scores[node] = score);
}

quarterdeck_sdk::plugin! {
    settings: Settings,
    validate: validate,
    scheduling: place,
}
