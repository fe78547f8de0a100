//! The least that a scheduler or an extender could do. Both make the daemon's own requests.

use anyhow::Result;
use axum::routing::post;
use axum::{Json, Router};
use futures::{StreamExt, TryStreamExt, stream};
use kube::Client;
use quarterdeck_cluster::Key;
use quarterdeck_control::api::Target;
use quarterdeck_control::events::{Event, Events, Subject};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// As the daemon has.
const CONNECTIONS: usize = 64;

/// Binds each pod to a node of its own and writes its Event. It watches nothing and decides nothing.
pub async fn bind_all(client: Client, pods: Vec<Key>) -> Result<()> {
    let events = Events::start(client.clone());
    let each = stream::iter(pods.into_iter().enumerate()).map(|(at, pod)| {
        let (client, events) = (client.clone(), events.clone());
        async move {
            let (node, _precedence) = (format!("node-{at}"), events.take_precedence());
            bind(&client, &pod, &node).await?;
            let text = format!("Successfully assigned {pod} to {node}");
            let about = Subject::new("v1", "Pod", pod, "00000000-0000-0000-0000-000000000000");
            events.record(Event {
                about,
                is_warning: false,
                action: "Binding",
                reason: "Scheduled",
                text,
            });
            Ok(())
        }
    });
    each.buffer_unordered(CONNECTIONS).try_collect().await
}

async fn bind(client: &Client, pod: &Key, node: &str) -> kube::Result<()> {
    let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": *pod.name}, "target": {"name": node}});
    Target::pod(pod).post(client, "binding", &binding).await
}

/// Passes every node, prefers none, and binds as it is told.
pub fn noop_extender(client: Client) -> Router {
    #[derive(Deserialize)]
    struct Offer {
        #[serde(rename = "NodeNames")]
        names: Box<RawValue>,
    }

    let bind = async move |Json(request): Json<Value>| {
        let [namespace, pod, node] = ["PodNamespace", "PodName", "Node"]
            .map(|key| request[key].as_str().unwrap_or_default());
        Json(
            json!({"Error": bind(&client, &Key::new(Some(namespace), pod), node).await.err().map(|it| it.to_string())}),
        )
    };
    Router::new()
        .route(
            "/filter",
            post(async |Json(it): Json<Offer>| format!(r#"{{"NodeNames":{}}}"#, it.names)),
        )
        .route("/prioritize", post(async |_: bytes::Bytes| "[]"))
        .route("/bind", post(bind))
}
