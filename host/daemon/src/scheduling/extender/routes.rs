//! The HTTPS routes that kube-scheduler calls.

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use quarterdeck_formats::text::one_line;
use serde::Serialize;

use super::{Extender, wire};

type Shared = State<Arc<Extender>>;

pub(crate) fn routes(extender: Arc<Extender>) -> Router {
    Router::new()
        .route("/extender/filter", post(filter))
        .route("/extender/prioritize", post(prioritize))
        .route("/extender/preempt", post(preempt))
        .route("/extender/bind", post(bind))
        .layer(DefaultBodyLimit::max(wire::MAX_SIZE))
        .with_state(extender)
}

// kube-scheduler shows the `Error` of a reply on the pod, but only the number of a bad status.
async fn filter(State(extender): Shared, body: Bytes) -> Response {
    let filtered = async { extender.filter(wire::Offer::read(&body)?).await }.await;
    let failed = |error| wire::Filtered { error: describe(&error), ..Default::default() };
    json(Ok(filtered.unwrap_or_else(failed)))
}

async fn prioritize(State(extender): Shared, body: Bytes) -> Response {
    json(async { extender.prioritize(wire::Offer::read(&body)?).await }.await)
}

async fn preempt(State(extender): Shared, body: Bytes) -> Response {
    json(async { extender.preempt(wire::preempting(&body)?).await }.await)
}

async fn bind(State(extender): Shared, body: Bytes) -> Response {
    let bound = async {
        let binding = serde_json::from_slice(&body).context("reading the request")?;
        // A caller that hangs up must not leave a reservation behind.
        tokio::spawn(async move { extender.bind(binding).await }).await?
    };
    json(Ok(wire::Bound { error: bound.await.err().as_ref().map(describe).unwrap_or_default() }))
}

fn json(reply: Result<impl Serialize>) -> Response {
    match reply.and_then(|reply| Ok(serde_json::to_vec(&reply)?)) {
        Ok(body) => ([(header::CONTENT_TYPE, "application/json")], body).into_response(),
        Err(error) => (StatusCode::BAD_REQUEST, describe(&error)).into_response(),
    }
}

fn describe(error: &anyhow::Error) -> String {
    format!("quarterdeck: {}", one_line(&format!("{error:#}"), 800))
}
