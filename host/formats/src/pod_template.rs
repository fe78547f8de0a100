//! The pod that a workload's template stands for.

use serde_json::{Value, json};

use crate::admission::{AdmissionRequest, GroupVersionKind, GroupVersionResource, Operation};

/// Each API group with its resources that have a pod template.
pub const WORKLOADS: [(&str, &[&str]); 3] = [
    ("", &["replicationcontrollers"]),
    ("apps", &["daemonsets", "deployments", "replicasets", "statefulsets"]),
    ("batch", &["cronjobs", "jobs"]),
];

/// Whether a request is for an object that has a pod template.
pub fn is_for_a_workload(request: &AdmissionRequest) -> bool {
    let GroupVersionResource { group, resource, .. } = &request.resource;
    request.sub_resource.is_none()
        && WORKLOADS.iter().any(|it| it.0 == group && it.1.contains(&&**resource))
}

/// A dry run that creates the pod of a workload which is being written.
///
/// An update that leaves the template alone has none, so that a workload which is older than a
/// policy can still be scaled and deleted.
pub fn pod_request(request: &AdmissionRequest) -> Option<AdmissionRequest> {
    if !is_for_a_workload(request) {
        return None;
    }
    let path = if request.resource.resource == "cronjobs" {
        "/spec/jobTemplate/spec/template"
    } else {
        "/spec/template"
    };
    let template = |json: &Option<String>| {
        Some(serde_json::from_str::<Value>(json.as_ref()?).ok()?.pointer_mut(path)?.take())
    };
    let own = template(&request.object)
        .filter(|it| Some(it) != template(&request.old_object).as_ref())?;

    let workload = request.name.clone().unwrap_or_else(|| "unnamed".into());
    let name = format!("{workload}-pod");
    let mut metadata = own["metadata"].as_object().cloned().unwrap_or_default();
    metadata.insert("name".into(), json!(name));
    metadata.insert("namespace".into(), json!(request.namespace));
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": own["spec"]});
    Some(AdmissionRequest {
        uid: request.uid.clone(),
        kind: GroupVersionKind::new("v1", "Pod"),
        resource: pods(),
        name: Some(name),
        namespace: request.namespace.clone(),
        operation: Operation::Create,
        user_info: request.user_info.clone(),
        object: Some(pod.to_string()),
        dry_run: true,
        workload: Some((request.kind.kind.clone(), workload).into()),
        ..AdmissionRequest::default()
    })
}

/// The resource of pods.
pub fn pods() -> GroupVersionResource {
    GroupVersionResource { group: String::new(), version: "v1".into(), resource: "pods".into() }
}
