//! Scheduling plugins, by both ways in.

mod differential;
mod direct;
mod extender;
mod gangs;
mod generator;
mod kueue;
mod offline;
mod plugins;
mod preemption;
mod quotas;
mod reuse;
mod slow;
mod together;
mod volumes;

use std::collections::BTreeMap;

use anyhow::ensure;
use quarterdeck_testbed::{ControlPlane, eventually, objects};
use serde_json::{Value, json};

pub const DIRECT: &str = "quarterdeck";
pub const KUBE: &str = "default-scheduler";

/// A pod that asks for this many CPUs.
pub fn pod(name: &str, scheduler: &str, cpu: u32) -> Value {
    objects::pod_asking(name, scheduler, &json!({"cpu": cpu}))
}

pub fn with_spec(pod: Value, spec: Value) -> Value {
    objects::merged(pod, &json!({"spec": spec}))
}

pub async fn until_bound(cluster: &ControlPlane, pod: &Value) -> String {
    eventually(&format!("{} is bound", objects::name(pod)), async || {
        let pod = cluster.admin.get(pod).await?;
        anyhow::Ok(pod["spec"]["nodeName"].as_str().map(String::from))
    })
    .await
}

/// Waits until the `PodScheduled` condition has some text in its message, and returns it.
pub async fn until_told(cluster: &ControlPlane, pod: &Value, text: &str) -> Value {
    eventually(&format!("{} is told `{text}`", objects::name(pod)), async || {
        let condition = objects::condition(&cluster.admin.get(pod).await?, "PodScheduled").clone();
        ensure!(condition["message"].as_str().is_some_and(|it| it.contains(text)), "{condition}");
        Ok(Some(condition))
    })
    .await
}

/// The node of each bound pod that a label selector takes in, in order.
pub async fn nodes_of(cluster: &ControlPlane, selector: &str) -> anyhow::Result<Vec<String>> {
    let pods = cluster.admin.list("v1", "Pod", selector).await?;
    let mut nodes = Vec::from_iter(
        pods.iter().filter_map(|it| it["spec"]["nodeName"].as_str()).map(String::from),
    );
    nodes.sort();
    Ok(nodes)
}

pub async fn until_count_bound(
    cluster: &ControlPlane,
    selector: &str,
    count: usize,
) -> Vec<String> {
    eventually(&format!("{count} pods of {selector} are bound"), async || {
        let nodes = nodes_of(cluster, selector).await?;
        ensure!(nodes.len() == count, "{} are", nodes.len());
        Ok(Some(nodes))
    })
    .await
}

pub async fn until_event(cluster: &ControlPlane, name: &str, text: &str) {
    eventually(&format!("{name} has an Event `{text}`"), async || {
        let events = cluster.admin.list("v1", "Event", "").await?;
        let says = |it: &Value| it["message"].as_str().is_some_and(|it| it.contains(text));
        anyhow::Ok(events.iter().any(|it| it["involvedObject"]["name"] == name && says(it)))
    })
    .await
}

/// Returns the object to delete so that the pod can be bound again.
pub async fn refuse_binding(cluster: &ControlPlane, pod: &Value) -> anyhow::Result<Value> {
    let admission = |kind: &str, spec| {
        with_spec(objects::reference("admissionregistration.k8s.io/v1", kind, "", "no"), spec)
    };
    let (name, rule) = (
        objects::name(pod),
        json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}),
    );
    let check =
        json!({"expression": format!("request.name != '{name}'"), "message": "not that one"});
    let policy = admission(
        "ValidatingAdmissionPolicy",
        json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}),
    );
    let binding = admission(
        "ValidatingAdmissionPolicyBinding",
        json!({"policyName": "no", "validationActions": ["Deny"]}),
    );
    cluster.admin.create_all([policy, binding.clone()]).await?;
    let to_a = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name}, "target": {"name": "a"}});
    crate::probe::until_refused("not that one", async || {
        cluster.admin.create_subresource(pod, "binding?dryRun=All", &to_a).await
    })
    .await;
    Ok(binding)
}

/// Waits until every pod is bound or has been found unschedulable. Counts them by node, with the
/// latter under the empty name.
pub async fn until_settled(cluster: &ControlPlane) -> BTreeMap<String, usize> {
    eventually("every pod is bound or unschedulable", async || {
        let mut counts = BTreeMap::new();
        for pod in cluster.admin.list("v1", "Pod", "").await? {
            let (node, condition) =
                (pod["spec"]["nodeName"].as_str(), objects::condition(&pod, "PodScheduled"));
            ensure!(node.is_some() || condition["reason"] == "Unschedulable", "{condition}");
            *counts.entry(node.unwrap_or_default().to_owned()).or_default() += 1;
        }
        Ok(Some(counts))
    })
    .await
}
