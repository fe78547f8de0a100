//! The HTTPS routes that the API server calls.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, RawQuery, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use quarterdeck_runtime::wit::admission::Phase;

use super::outcome::{Outcome, Refusal};
use super::registration::reach;
use super::{Admission, wire};
use crate::server::intake::Upload;

pub(crate) fn routes(admission: Arc<Admission>) -> Router {
    let mut router = Router::new();
    for phase in [Phase::Mutate, Phase::Validate] {
        let handler =
            post(move |state, entry, query, body| handle(phase, state, entry, query, body));
        let path = path(phase);
        router = router.route(path, handler.clone()).route(&format!("{path}/{{entry}}"), handler);
    }
    router.with_state(admission).merge(reach::routes())
}

pub(super) fn path(phase: Phase) -> &'static str {
    match phase {
        Phase::Mutate => "/mutate",
        Phase::Validate => "/validate",
    }
}

async fn handle(
    phase: Phase,
    State(admission): State<Arc<Admission>>,
    entry: Option<Path<String>>,
    RawQuery(query): RawQuery,
    body: Upload<{ wire::MAX_SIZE }>,
) -> Response {
    let entry = entry.as_ref().map(|Path(entry)| entry.as_str());
    respond(answer(&admission, phase, entry, &body.bytes, budget(query.as_deref())).await)
}

pub(crate) fn respond(reply: serde_json::Result<Vec<u8>>) -> Response {
    match reply {
        Ok(reply) => ([(header::CONTENT_TYPE, "application/json")], reply).into_response(),
        Err(error) => (StatusCode::BAD_REQUEST, malformed(&error)).into_response(),
    }
}

/// From the body of an AdmissionReview to the body of its reply. It is an error only when there
/// is not even a uid to reply to.
pub async fn answer(
    admission: &Arc<Admission>,
    phase: Phase,
    entry: Option<&str>,
    body: &[u8],
    budget: Duration,
) -> serde_json::Result<Vec<u8>> {
    let mut outcome = Outcome::default();
    let envelope = match wire::parse(body) {
        Ok((envelope, mut call)) => {
            admission.decide(phase, entry, &mut call, budget, &mut outcome).await;
            envelope
        }
        Err(error) => {
            outcome.refusals.push(Refusal::Malformed(malformed(&error)));
            wire::envelope(body).ok_or(error)?
        }
    };
    outcome.trials.drain(..).for_each(|trial| admission.spawn_trial(trial));
    envelope.reply(&outcome)
}

fn malformed(error: &serde_json::Error) -> String {
    let cause = error.to_string();
    format!("reading the AdmissionReview: {}", quarterdeck_formats::text::one_line(&cause, 500))
}

/// How long the plugins may take. The API server rounds its `?timeout=` up to whole seconds, and
/// the reply still has to reach it.
fn budget(query: Option<&str>) -> Duration {
    let timeout = query
        .and_then(|query| query.split('&').find_map(|pair| pair.strip_prefix("timeout=")))
        .and_then(|timeout| humantime::parse_duration(timeout).ok())
        .map_or(Duration::from_secs(10), |timeout| timeout.min(Duration::from_secs(30)));
    timeout.saturating_sub(Duration::from_millis(1250)).max(timeout / 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_budget_leaves_a_margin_within_any_timeout() {
        let queries = [None, Some("timeout=1s"), Some("a=b&timeout=99999y"), Some("timeout=x")];
        assert_eq!(queries.map(|query| budget(query).as_millis()), [8750, 500, 28750, 8750]);
    }
}
