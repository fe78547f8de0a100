//! What the replicas of a workload have in common, as far as a scheduler cares.

use std::sync::Arc;

use quarterdeck_formats::Labels;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{Demand, Pod};

/// The labels in which the pods of one StatefulSet or one indexed Job differ.
const OWN_LABELS: [&str; 3] = [
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/job-completion-index",
];

/// A waiting pod's shape. `allow-reuse` in the WIT lists the fields.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Shape {
    namespace: Arc<str>,
    labels: Labels,
    demand: Demand,
    /// As JSON, since the model keeps none of the preferences in them.
    fields: [Option<Box<str>>; 3],
}

#[derive(Deserialize)]
struct Object<'a> {
    #[serde(default, borrow)]
    metadata: Metadata<'a>,
    #[serde(default, borrow)]
    spec: Spec<'a>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata<'a> {
    #[serde(borrow)]
    owner_references: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec<'a> {
    #[serde(borrow)]
    affinity: Option<&'a RawValue>,
    #[serde(borrow)]
    topology_spread_constraints: Option<&'a RawValue>,
}

impl Shape {
    /// `None` for a pod that is bound, or cannot be read whole.
    pub fn of(pod: &Pod) -> Option<Self> {
        let json = &pod.pending.as_ref().filter(|_| pod.unreadable.is_none())?.json;
        let Object { metadata, spec } = serde_json::from_str(json).ok()?;
        let fields = [metadata.owner_references, spec.affinity, spec.topology_spread_constraints];
        Some(Self {
            namespace: pod.key.namespace.clone(),
            labels: pod.labels.iter().filter(|(key, _)| !OWN_LABELS.contains(key)).collect(),
            demand: pod.demand(),
            fields: fields.map(|field| field.map(|it| it.get().into())),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::Key;

    fn shape(pod: Value) -> Shape {
        Shape::of(&Pod::parse(Key::default(), &pod.to_string()).unwrap()).unwrap()
    }

    #[test]
    fn replicas_have_one_shape_and_any_field_that_places_a_pod_makes_another() {
        let metadata = json!({"uid": "1", "labels": {"apps.kubernetes.io/pod-index": "1"}});
        let spec = json!({"hostname": "db-1", "volumes": [{"name": "kube-api-access-x7"}]});
        assert_eq!(shape(json!({"metadata": metadata, "spec": spec})), shape(json!({})));

        let preferred = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1}]});
        for other in [
            json!({"metadata": {"labels": {"app": "db"}}}),
            json!({"metadata": {"ownerReferences": [{"kind": "Job"}]}}),
            json!({"spec": {"overhead": {"cpu": 1}}}),
            json!({"spec": {"priority": 1}}),
            json!({"spec": {"nodeSelector": {"pool": "red"}}}),
            json!({"spec": {"tolerations": [{"operator": "Exists"}]}}),
            json!({"spec": {"containers": [{"ports": [{"hostPort": 80}]}]}}),
            json!({"spec": {"affinity": {"nodeAffinity": preferred}}}),
            json!({"spec": {"topologySpreadConstraints": [{"whenUnsatisfiable": "ScheduleAnyway"}]}}),
        ] {
            assert_ne!(shape(other.clone()), shape(json!({})), "{other}");
        }
    }
}
