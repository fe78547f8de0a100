//! What a pool does to the Node objects of its own machines.

use anyhow::{Context, Result};
use kube::Client;
use kube::api::ListParams;
use kube::core::Request;
use quarterdeck_cluster::{Key, Node, Pod, Row, Snapshot, Taint};
use quarterdeck_control::api::{self, Target, answered};
use quarterdeck_formats::Selector;
use serde_json::{Value, json};

use crate::config::Pool;

const LEAVING: &str = "quarterdeck.dev/leaving";

fn leaving() -> Taint {
    Taint { key: LEAVING.into(), value: "".into(), effect: "NoSchedule".into() }
}

pub(super) fn row<'a>(snapshot: &'a Snapshot, name: &str) -> Option<&'a Row> {
    snapshot.nodes().row(snapshot.nodes().find(name)?)
}

pub(super) fn labelled<'a>(snapshot: &'a Snapshot, key: &str, value: &str) -> Vec<&'a Row> {
    let selector =
        Selector { match_labels: [(key, value)].into_iter().collect(), ..Selector::default() };
    snapshot.nodes().select(&selector).iter().filter_map(|&at| snapshot.nodes().row(at)).collect()
}

/// The pods that make a node worth keeping.
pub(super) fn jobs(row: &Row) -> impl Iterator<Item = &Pod> {
    let is_up = row.node.as_ref().is_some_and(|node| node.ready);
    row.pods.iter().map(|pod| &**pod).filter(move |pod| is_job(pod, is_up))
}

/// With no kubelet to finish it, a pod that was evicted from a dead node stays for ever.
pub(super) fn is_job(pod: &Pod, node_is_up: bool) -> bool {
    !pod.finished && !pod.comes_with_node && (node_is_up || !pod.terminating)
}

/// Whether a node can run the pods that it was made for. A device can show minutes after the node
/// is ready, and until then those pods would start more nodes.
pub(super) fn has_joined(pool: &Pool, node: &Node) -> bool {
    let is_expected = |taint: &Taint| !taint.forbids() || pool.template.taints.contains(taint);
    node.ready
        && has_shape(pool, node, false)
        && node.taints.iter().all(is_expected)
        && pool.resources().iter().all(|(name, _)| node.allocatable.get(name) > 0)
}

/// Whether it has the template's labels and taints, and is tainted exactly if it is leaving.
pub(super) fn has_shape(pool: &Pool, node: &Node, is_leaving: bool) -> bool {
    node.labels.contains_all(&pool.labels())
        && pool.template.taints.iter().all(|taint| node.taints.contains(taint))
        && node.taints.contains(&leaving()) == is_leaving
}

/// Makes [`has_shape`] true. Returns false if the node changed meanwhile.
pub(super) async fn shape(
    client: &Client,
    pool: &Pool,
    name: &str,
    is_leaving: bool,
) -> Result<bool> {
    let target = Target::node(name);
    let write = async {
        let mut node = target.get(client).await?;
        let wanted =
            Vec::from_iter(pool.template.taints.iter().cloned().chain(is_leaving.then(leaving)));
        let is_foreign = |it: &Value| {
            it["key"] != LEAVING
                && !wanted.iter().any(|own| it["key"] == *own.key && it["effect"] == *own.effect)
        };
        let others = node["spec"]["taints"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|it| is_foreign(it))
            .cloned();
        let taints: Value = others.chain(wanted.iter().map(|taint| json!(taint))).collect();
        // The list of taints is replaced whole, so it must be the latest.
        let metadata = json!({"resourceVersion": node["metadata"]["resourceVersion"].take(), "labels": pool.labels()});
        target.patch(client, &json!({"metadata": metadata, "spec": {"taints": taints}})).await
    };
    let tolerant = async {
        match write.await {
            Err(error) if matches!(api::status_code(&error), Some(404 | 409)) => Ok(false),
            other => other.map(|()| true),
        }
    };
    answered(tolerant).await.with_context(|| format!("labelling and tainting the node {name}"))
}

/// Asks the API server itself, since the watch may lag. The pods are untyped, so that a field which cannot
/// be read fails no more than its own pod.
pub(super) async fn pods_now(client: &Client, name: &str) -> Result<Vec<Value>> {
    let on_node = ListParams::default().fields(&format!("spec.nodeName={name}"));
    let list = answered(client.request::<Value>(Request::new("/api/v1/pods").list(&on_node)?))
        .await
        .with_context(|| format!("listing the pods on {name}"))?;
    Ok(list["items"].as_array().cloned().unwrap_or_default())
}

pub(super) async fn has_jobs_now(client: &Client, name: &str, is_up: bool) -> Result<bool> {
    let parse = |pod: &Value| Pod::parse(Key::default(), &pod.to_string());
    Ok(pods_now(client, name)
        .await?
        .iter()
        .any(|pod| parse(pod).map_or(true, |pod| is_job(&pod, is_up))))
}

pub(super) async fn delete(client: &Client, name: &str) -> Result<()> {
    let deleted = answered(api::ignoring(&[404], Target::node(name).delete(client))).await;
    deleted.with_context(|| format!("deleting the node {name}"))
}
