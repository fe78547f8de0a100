//! The model's types in the forms of the WIT.

use quarterdeck_cluster::capacity::Report;
use quarterdeck_cluster::{Pod, Resources, Snapshot, Taint};
use quarterdeck_formats::Labels;
use quarterdeck_sandbox::wit::{self, capacity};

/// A pod as plugins see it.
pub fn pod(pod: &Pod) -> wit::Pod {
    wit::Pod {
        namespace: pod.key.namespace.to_string(),
        name: pod.key.name.to_string(),
        labels: labels(&pod.labels),
        requests: amounts(&pod.requests),
        priority: pod.priority,
        created: pod.created,
    }
}

/// Resources as plugins see them.
pub fn amounts(resources: &Resources) -> Vec<wit::Amount> {
    resources.iter().map(|(name, value)| wit::Amount { name: name.into(), value }).collect()
}

pub(super) fn usage(
    snapshot: &Snapshot,
    namespace: Option<&str>,
    label: Option<&wit::Label>,
) -> wit::usage::Totals {
    let usage = match label {
        Some(label) => snapshot.nodes().label_usage(namespace, &label.key, &label.value),
        None => snapshot.nodes().namespace_usage(namespace.unwrap_or_default()),
    };
    let amount = |name: &str, value| (value > 0).then(|| wit::Amount { name: name.into(), value });
    let [requested, terminating, unbound] = [0, 1, 2]
        .map(|at| usage.iter().filter_map(|(name, sums)| amount(name, sums[at])).collect());
    wit::usage::Totals { requested, terminating, unbound }
}

/// Labels as plugins see them.
pub fn labels(labels: &Labels) -> Vec<wit::Label> {
    labels.iter().map(|(key, value)| wit::Label { key: key.into(), value: value.into() }).collect()
}

/// A capacity report as plugins see it.
pub fn report(report: &Report) -> capacity::Report {
    let classes = report.classes.iter().map(|class| capacity::Class {
        labels: class
            .labels
            .iter()
            .map(|(key, value)| wit::Label { key: key.clone(), value: value.clone() })
            .collect(),
        taints: class
            .taints
            .iter()
            .map(|it| capacity::Taint {
                key: it.key.to_string(),
                value: it.value.to_string(),
                effect: it.effect.to_string(),
            })
            .collect(),
        size: class.size.clone(),
        counts: class.rooms.iter().map(|(count, _)| *count).collect(),
        free: class.rooms.iter().flat_map(|(_, free)| free).copied().collect(),
    });
    capacity::Report { resources: report.resources.clone(), classes: classes.collect() }
}

pub(super) fn taints(taints: &[capacity::Taint]) -> Vec<Taint> {
    let taint = |capacity::Taint { key, value, effect }| Taint {
        key: key.into(),
        value: value.into(),
        effect: effect.into(),
    };
    taints.iter().cloned().map(taint).collect()
}
