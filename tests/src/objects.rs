//! Small, valid Kubernetes objects to start from. Namespaced ones are in `default`.

use serde_json::{Value, json};

/// Just enough of an object to get, patch or delete it. Kinds that have no namespace ignore it.
pub fn reference(api_version: &str, kind: &str, namespace: &str, name: &str) -> Value {
    let metadata = json!({"namespace": namespace, "name": name});
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
}

/// The object with a JSON merge patch applied.
pub fn merged(mut object: Value, patch: &Value) -> Value {
    json_patch::merge(&mut object, patch);
    object
}

/// An empty namespace.
pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

/// A Ready node with 8 CPUs, 32 GiB and room for 110 pods. Creating it keeps the status.
pub fn node(name: &str) -> Value {
    node_with(name, &json!({"cpu": "8", "memory": "32Gi"}))
}

/// A Ready node that offers these resources, and room for 110 pods unless they say otherwise.
pub fn node_with(name: &str, resources: &Value) -> Value {
    let resources = merged(json!({"pods": "110"}), resources);
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
        },
    })
}

/// A pod with one container, `app`, that meets the baseline Pod Security Standard.
pub fn pod(name: &str) -> Value {
    let spec = json!({"containers": [{"name": "app", "image": "example.com/app:1"}]});
    merged(reference("v1", "Pod", "default", name), &json!({"spec": spec}))
}

/// A [`pod`] for a scheduler, whose container asks for these resources.
pub fn pod_asking(name: &str, scheduler: &str, resources: &Value) -> Value {
    let mut pod = pod(name);
    pod["spec"]["schedulerName"] = scheduler.into();
    // An extended resource must have a limit, and requests default to limits.
    pod["spec"]["containers"][0]["resources"] = json!({"limits": resources, "requests": resources});
    pod
}

/// The resource that [`gpu_node`] offers.
pub const GPU: &str = "nvidia.com/gpu";

/// A [`node`] with GPUs, and with enough of all else.
pub fn gpu_node(name: &str, gpus: u32) -> Value {
    node_with(name, &json!({"cpu": 96, "memory": "768Gi", GPU: gpus}))
}

/// The pods of a Job that is a gang, for Quarterdeck's scheduler. They are labelled `gang=NAME`.
pub fn gang(name: &str, size: usize, gpus_each: u32) -> impl Iterator<Item = Value> + use<> {
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": name, "controller": true});
    let annotations = json!({"quarterdeck.dev/min-member": size.to_string()});
    let member = json!({"metadata": {"labels": {"gang": name}, "annotations": annotations, "ownerReferences": [owner]}});
    let (name, asks) = (
        name.to_owned(),
        json!({"cpu": 4 * gpus_each, "memory": format!("{}Gi", 32 * gpus_each), GPU: gpus_each}),
    );
    (0..size)
        .map(move |at| merged(pod_asking(&format!("{name}-{at}"), "quarterdeck", &asks), &member))
}

/// A [`pod`] whose container is privileged.
pub fn privileged_pod(name: &str) -> Value {
    let mut pod = pod(name);
    pod["spec"]["containers"][0]["securityContext"] = json!({"privileged": true});
    pod
}

/// A pod as people write them, with two containers and some 2.5 KB of JSON. It meets the
/// restricted Pod Security Standard.
pub fn typical_pod() -> Value {
    serde_json::from_str(include_str!("../fixtures/pod.json")).expect("the fixture is JSON")
}

/// A PriorityClass named `p` and its value.
pub fn priority_class(value: i32) -> Value {
    let metadata = json!({"name": format!("p{value}")});
    json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": metadata, "value": value})
}

/// A Deployment of [`pod`]s labelled `app=NAME`.
pub fn deployment(name: &str, replicas: usize) -> Value {
    let spec = json!({
        "replicas": replicas,
        "selector": {"matchLabels": {"app": name}},
        "template": {"metadata": {"labels": {"app": name}}, "spec": pod(name)["spec"]},
    });
    merged(reference("apps/v1", "Deployment", "default", name), &json!({"spec": spec}))
}

/// A PodDisruptionBudget for the pods labelled `app=NAME`.
pub fn budget(name: &str, min_available: u32) -> Value {
    let spec = json!({"minAvailable": min_available, "selector": {"matchLabels": {"app": name}}});
    merged(reference("policy/v1", "PodDisruptionBudget", "default", name), &json!({"spec": spec}))
}

/// The part of a pod's spec that keeps it off the nodes of pods labelled `app=NAME`.
pub fn apart_from(name: &str) -> Value {
    let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": name}}});
    json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
}

/// One of Quarterdeck's `Plugin` objects.
pub fn plugin(name: &str, spec: &Value) -> Value {
    json!({"apiVersion": "quarterdeck.dev/v1", "kind": "Plugin", "metadata": {"name": name}, "spec": spec})
}

/// The AdmissionReview that an API server sends when someone creates this pod.
pub fn pod_review(pod: &Value) -> Value {
    let kind = json!({"group": "", "version": "v1", "kind": "Pod"});
    let resource = json!({"group": "", "version": "v1", "resource": "pods"});
    json!({
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "request": {
            "uid": "6f1c3f0a-52d7-4b9e-8a41-0c9d2e7b5a13",
            "kind": kind,
            "resource": resource,
            "requestKind": kind,
            "requestResource": resource,
            "name": pod["metadata"]["name"].as_str().unwrap_or_default(),
            "namespace": pod["metadata"]["namespace"].as_str().unwrap_or("default"),
            "operation": "CREATE",
            "userInfo": {"username": "developer", "groups": ["system:authenticated"]},
            "object": pod,
            "oldObject": null,
            "dryRun": false,
            "options": {"apiVersion": "meta.k8s.io/v1", "kind": "CreateOptions"},
        },
    })
}

/// An object's name.
pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

/// One of an object's conditions, or null.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

/// Whether a pod or a node has the condition Ready.
pub fn is_ready(object: &Value) -> bool {
    condition(object, "Ready")["status"] == "True"
}
