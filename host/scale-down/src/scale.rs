//! Reads a request that scales a ReplicaSet or a StatefulSet.

use anyhow::Result;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use quarterdeck_formats::admission::AdmissionRequest;
use serde::Deserialize;

/// A request for fewer replicas.
pub(crate) struct Shrinking {
    old: Scaled,
    pub to: u32,
}

/// What a workload and its `Scale` have in common.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Scaled {
    metadata: Identity,
    spec: Size,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Identity {
    uid: String,
    resource_version: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Size {
    replicas: u32,
}

impl Shrinking {
    pub fn of(request: &AdmissionRequest) -> Result<Option<Self>> {
        let parse =
            |json: &Option<String>| serde_json::from_str::<Scaled>(json.as_deref().unwrap_or("{}"));
        let (old, to) = (parse(&request.old_object)?, parse(&request.object)?.spec.replicas);
        Ok((to < old.spec.replicas).then_some(Self { old, to }))
    }

    /// Whether it is about the workload as that is now. Anyone who can reach the port can send a
    /// review. A real request about an earlier version cannot be stored, and comes again.
    pub fn is_about(&self, workload: &ObjectMeta, replicas: u32) -> bool {
        let Scaled { metadata: Identity { uid, resource_version }, spec } = &self.old;
        workload.uid.as_ref() == Some(uid)
            && replicas == spec.replicas
            && (resource_version.is_none() || *resource_version == workload.resource_version)
    }
}
