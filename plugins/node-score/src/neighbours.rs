//! Scores from 0 to 1 for the soft constraints that involve other pods.

use quarterdeck_sdk::Pod;
use quarterdeck_sdk::scheduling::Nodes;
use serde_json::{Map, Value, json};

use crate::pod::Object;

/// kube-scheduler's default constraints, each with its `maxSkew`.
const DEFAULT_SPREAD: [(&str, u32); 2] =
    [("kubernetes.io/hostname", 3), ("topology.kubernetes.io/zone", 5)];

/// The labels in which the pods of one StatefulSet differ.
const OWN_LABELS: [&str; 3] = [
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "controller-revision-hash",
];

/// Preferred pod affinity and anti-affinity. The best of the offered nodes gets 1, and the worst 0.
pub fn affinity(object: &Object, nodes: &Nodes) -> Option<Vec<f32>> {
    object.pod_preferences().next()?;
    let mut sums = vec![0.0; nodes.count()];
    for (term, sign) in object.pod_preferences() {
        let counts = nodes.affinity_count(&term.pod_affinity_term);
        sums.iter_mut()
            .zip(counts)
            .for_each(|(sum, count)| *sum += sign * term.weight * count as f32);
    }
    let (least, most) = range(sums.iter().copied());
    Some(sums.into_iter().map(|it| (it - least) / (most - least).max(1.0)).collect())
}

/// `ScheduleAnyway` constraints or, for a replica that has no constraint at all, the default ones.
pub fn spread(
    pod: &Pod,
    object: &Object,
    nodes: &Nodes,
    spreads_replicas: bool,
) -> Option<Vec<f32>> {
    let own = object.spread_constraints();
    let constraints = match own {
        [] if spreads_replicas && object.is_replica() => defaults(pod),
        _ => own.iter().filter(|it| it["whenUnsatisfiable"] == "ScheduleAnyway").cloned().collect(),
    };
    constraints.first()?;
    let mut costs = vec![0.0; nodes.count()];
    for constraint in &constraints {
        let key = constraint["topologyKey"].as_str().unwrap_or_default();
        let ids = nodes.label_ids(key);
        // One more pod matters more where there are many domains to choose from.
        let weight = (nodes.label_count(key) as f32 + 2.0).ln();
        let slack = constraint["maxSkew"].as_f64().unwrap_or(1.0).max(1.0) as f32 - 1.0;
        // A node without the key of the pod's own constraint comes last.
        let missing = if own.is_empty() { 0.0 } else { f32::INFINITY };
        for ((cost, count), id) in costs.iter_mut().zip(nodes.spread_count(constraint)).zip(ids) {
            *cost += if id == 0 { missing } else { count as f32 * weight + slack };
        }
    }
    let (least, most) = range(costs.iter().copied().filter(|it| it.is_finite()));
    let scale = 1.0 / most.max(1.0);
    Some(
        costs
            .into_iter()
            .map(|it| if it.is_finite() { 1.0 - (it - least) * scale } else { 0.0 })
            .collect(),
    )
}

/// A replica's siblings are taken to be the pods that have its labels.
fn defaults(pod: &Pod) -> Vec<Value> {
    let shared = pod.labels.iter().filter(|it| !OWN_LABELS.contains(&&*it.key));
    let labels = Map::from_iter(shared.map(|it| (it.key.clone(), it.value.clone().into())));
    let constraint = |(key, skew)| json!({"topologyKey": key, "maxSkew": skew, "labelSelector": {"matchLabels": labels}});
    DEFAULT_SPREAD.map(constraint).into()
}

fn range(values: impl Iterator<Item = f32>) -> (f32, f32) {
    values.fold((f32::MAX, f32::MIN), |(least, most), it| {
        (if it < least { it } else { least }, if it > most { it } else { most })
    })
}
