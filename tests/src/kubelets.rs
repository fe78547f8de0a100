//! A stand-in for kubelets: bound pods start at once, and deleted ones stop at once.

use std::collections::HashSet;
use std::future::ready;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use futures::StreamExt;
use http::Method;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::{ApiResource, Object};
use kube::runtime::watcher::{self, Event};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Refusal, User};

const CONCURRENT_WRITES: usize = 32;
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// Only the fields that matter here, since thousands of pods pass through.
type BoundPod = Object<Spec, Status>;

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    node_name: String,
    containers: Vec<Container>,
}

#[derive(Clone, Debug, Deserialize)]
struct Container {
    name: String,
    image: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Status {
    phase: Option<String>,
}

enum Task {
    Start(BoundPod),
    Finish(BoundPod),
}

/// Serves the nodes whose names pass the filter, until the future is dropped. Pods get addresses from `first` upward.
pub(crate) async fn run(user: User, first: Ipv4Addr, serves: impl Fn(&str) -> bool) {
    let pods = Api::<BoundPod>::all_with(user.client(), &ApiResource::erase::<Pod>(&()));
    let mut started = HashSet::new();
    watcher::watcher(pods, watcher::Config::default().fields("spec.nodeName!="))
        .filter_map(async |event| {
            if event.is_err() {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            event.ok()
        })
        .filter_map(|event| ready(task_for(event, &serves, &mut started)))
        .for_each_concurrent(CONCURRENT_WRITES, |task| perform(&user, first, task))
        .await;
}

/// `started` keeps a pod from getting a second address while its first is still being written.
fn task_for(
    event: Event<BoundPod>,
    serves: impl Fn(&str) -> bool,
    started: &mut HashSet<String>,
) -> Option<Task> {
    match event {
        Event::Apply(pod) | Event::InitApply(pod) if serves(&pod.spec.node_name) => {
            if let Some(grace_period) = pod.metadata.deletion_grace_period_seconds {
                // At zero, only finalizers still hold the pod.
                return (grace_period > 0).then_some(Task::Finish(pod));
            }
            let pending = pod.status.as_ref()?.phase.as_deref() == Some("Pending");
            (pending && started.insert(pod.metadata.uid.clone()?)).then_some(Task::Start(pod))
        }
        Event::Delete(pod) => {
            started.remove(&pod.metadata.uid?);
            None
        }
        _ => None,
    }
}

/// Each write names the pod's uid, because a StatefulSet reuses names.
async fn perform(user: &User, first: Ipv4Addr, task: Task) {
    let (method, path, content_type, body) = match &task {
        Task::Start(pod) => (
            Method::PATCH,
            path(pod) + "/status",
            "application/strategic-merge-patch+json",
            json!({"metadata": {"uid": pod.metadata.uid}, "status": running(pod, next_address(first))}),
        ),
        Task::Finish(pod) => (
            Method::DELETE,
            path(pod),
            "application/json",
            json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod.metadata.uid}}),
        ),
    };
    loop {
        match user.send(method.clone(), &path, content_type, &body).await {
            // Done, or the pod is gone or has been replaced.
            Ok(_) | Err(Refusal { status: 404 | 409 | 422, .. }) => return,
            Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
        }
    }
}

fn path(pod: &BoundPod) -> String {
    let namespace = pod.metadata.namespace.as_deref().unwrap_or_default();
    let name = pod.metadata.name.as_deref().unwrap_or_default();
    format!("/api/v1/namespaces/{namespace}/pods/{name}")
}

fn running(pod: &BoundPod, address: Ipv4Addr) -> Value {
    let now = Time(Timestamp::now());
    let conditions = ["Initialized", "ContainersReady", "Ready"]
        .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": now}));
    let containers = pod.spec.containers.iter().map(|container| {
        json!({
            "name": container.name,
            "image": container.image,
            "ready": true,
            "started": true,
            "state": {"running": {"startedAt": now}},
        })
    });
    json!({
        "phase": "Running",
        "startTime": now,
        "podIP": address,
        "podIPs": [{"ip": address}],
        "conditions": conditions,
        "containerStatuses": containers.collect::<Value>(),
    })
}

/// Never the same twice in a process, so that tests can serve on their pods' addresses.
fn next_address(first: Ipv4Addr) -> Ipv4Addr {
    static GIVEN: AtomicU32 = AtomicU32::new(0);
    (first.to_bits() + GIVEN.fetch_add(1, Ordering::Relaxed)).into()
}
