//! The fields of a pod that hold its soft constraints.

use serde::Deserialize;
use serde_json::Value;

use crate::affinity::Preference;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Object {
    metadata: Option<Metadata>,
    spec: Option<Spec>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    owner_references: Option<Vec<Owner>>,
}

#[derive(Deserialize)]
struct Owner {
    kind: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    affinity: Option<Affinity>,
    topology_spread_constraints: Option<Vec<Value>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Affinity {
    node_affinity: Option<Preferred<Preference>>,
    pod_affinity: Option<Preferred<WeightedTerm>>,
    pod_anti_affinity: Option<Preferred<WeightedTerm>>,
}

#[derive(Deserialize)]
struct Preferred<T> {
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Option<Vec<T>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WeightedTerm {
    pub weight: f32,
    pub pod_affinity_term: Value,
}

impl Object {
    pub fn node_preferences(&self) -> &[Preference] {
        self.preferred(|it| &it.node_affinity)
    }

    /// Each term with 1 for affinity, or -1 for anti-affinity.
    pub fn pod_preferences(&self) -> impl Iterator<Item = (&WeightedTerm, f32)> {
        let near = self.preferred(|it| &it.pod_affinity).iter().map(|it| (it, 1.0));
        near.chain(self.preferred(|it| &it.pod_anti_affinity).iter().map(|it| (it, -1.0)))
    }

    pub fn spread_constraints(&self) -> &[Value] {
        self.spec
            .as_ref()
            .and_then(|it| it.topology_spread_constraints.as_deref())
            .unwrap_or_default()
    }

    pub fn is_replica(&self) -> bool {
        let mut owners = self.metadata.iter().flat_map(|it| &it.owner_references).flatten();
        owners.any(|it| ["ReplicaSet", "StatefulSet", "ReplicationController"].contains(&&*it.kind))
    }

    fn preferred<T>(&self, of: impl Fn(&Affinity) -> &Option<Preferred<T>>) -> &[T] {
        let preferred = self
            .spec
            .as_ref()
            .and_then(|it| of(it.affinity.as_ref()?).as_ref()?.preferred.as_deref());
        preferred.unwrap_or_default()
    }
}
