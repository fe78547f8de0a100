//! The HTTPS routes that kube-scheduler calls.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use quarterdeck_formats::text::one_line;
use serde::Serialize;
use tokio::sync::watch;

use super::{Extender, wire};
use crate::replicas::{Forwarder, PEER_HEADER};
use crate::server::intake::Upload;

#[derive(Clone, Copy)]
enum Verb {
    Filter,
    Prioritize,
    Preempt,
    Bind,
}

struct Desk {
    /// `None` while this replica does not lead.
    extender: watch::Receiver<Option<Arc<Extender>>>,
    forwarder: Option<Forwarder>,
}

pub(crate) fn routes(
    extender: watch::Receiver<Option<Arc<Extender>>>,
    forwarder: Option<Forwarder>,
) -> Router {
    let verbs = [
        ("/extender/filter", Verb::Filter),
        ("/extender/prioritize", Verb::Prioritize),
        ("/extender/preempt", Verb::Preempt),
        ("/extender/bind", Verb::Bind),
    ];
    let router = verbs.into_iter().fold(Router::new(), |router, (path, verb)| {
        router.route(path, post(move |desk, headers, body| handle(path, verb, desk, headers, body)))
    });
    router.with_state(Arc::new(Desk { extender, forwarder }))
}

async fn handle(
    path: &str,
    verb: Verb,
    State(desk): State<Arc<Desk>>,
    headers: HeaderMap,
    body: Upload<{ wire::MAX_SIZE }>,
) -> Response {
    let extender = desk.extender.borrow().clone();
    let response = match (extender, &desk.forwarder) {
        (Some(extender), _) => verb.answer(extender, &body.bytes).await,
        (None, Some(forwarder)) if !headers.contains_key(PEER_HEADER) => {
            forwarder.post(path, body.bytes.clone()).await
        }
        (None, _) => Err(anyhow!("no replica is leading just now")),
    };
    response.unwrap_or_else(|error| verb.fail(&error))
}

impl Verb {
    async fn answer(self, extender: Arc<Extender>, body: &Bytes) -> Result<Response> {
        match self {
            Self::Filter => json(&extender.filter(wire::Offer::read(body)?).await?),
            Self::Prioritize => json(&extender.prioritize(wire::Offer::read(body)?).await?),
            Self::Preempt => json(&extender.preempt(wire::preempting(body)?).await?),
            Self::Bind => {
                let binding = serde_json::from_slice(body).context("reading the request")?;
                // A caller that hangs up must not leave a reservation behind.
                extender
                    .bindings
                    .clone()
                    .spawn(async move { extender.bind(binding).await })
                    .await??;
                json(&wire::Bound { error: String::new() })
            }
        }
    }

    /// kube-scheduler shows the `Error` of a reply on the pod, but only the number of a bad status.
    fn fail(self, error: &anyhow::Error) -> Response {
        let error = format!("quarterdeck: {}", one_line(&format!("{error:#}"), 800));
        let reply = match self {
            Self::Filter => {
                json(&wire::Filtered { error: error.clone(), ..Default::default() }).ok()
            }
            Self::Bind => json(&wire::Bound { error: error.clone() }).ok(),
            Self::Prioritize | Self::Preempt => None,
        };
        reply.unwrap_or_else(|| (StatusCode::BAD_REQUEST, error).into_response())
    }
}

fn json(reply: &impl Serialize) -> Result<Response> {
    Ok(([(header::CONTENT_TYPE, "application/json")], serde_json::to_vec(reply)?).into_response())
}
