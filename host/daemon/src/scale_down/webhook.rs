//! The route that sees a ReplicaSet shrink. It refuses a request only to hold it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::routing::post;
use quarterdeck_cluster::{Key, Snapshot};
use quarterdeck_formats::is_subdomain;
use quarterdeck_runtime::Interface;
use quarterdeck_runtime::wit::admission::{Operation, Request};
use serde::Deserialize;

use super::ScaleDown;
use super::decision::Verdict;
use super::holds::Hold;
use super::workload::Workload;
use crate::admission::{self, Outcome, Refusal, wire};
use crate::api;
use crate::events::Note;
use crate::server::intake::Upload;

pub(crate) const PATH: &str = "/scale-down";

/// What the API server is told to wait.
pub(crate) const TIMEOUT_SECONDS: u64 = 10;
const BUDGET: Duration = Duration::from_secs(TIMEOUT_SECONDS - 1);
const SETTLE_PATIENCE: Duration = Duration::from_secs(1);
const MARK_BUDGET: Duration = Duration::from_secs(4);

/// Keeps the API server from calling for anything else. A `Scale` to 0 has no `replicas`.
pub(crate) const CONDITION: &str = "has(oldObject.spec) && has(oldObject.spec.replicas) && \
    (has(object.spec) && has(object.spec.replicas) ? object.spec.replicas : 0) < oldObject.spec.replicas";

/// What a ReplicaSet and its `Scale` have in common.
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

/// `None` when serving saved objects, and every request passes.
pub(crate) fn routes(scale_down: Option<Arc<ScaleDown>>) -> Router {
    Router::new().route(PATH, post(handle)).with_state(scale_down)
}

async fn handle(
    State(scale_down): State<Option<Arc<ScaleDown>>>,
    body: Upload<{ wire::MAX_SIZE }>,
) -> Response {
    let reply = async {
        let (envelope, call) = wire::parse(&body.bytes)?;
        let mut outcome = Outcome::default();
        if let Some(scale_down) = scale_down {
            let reviewed = tokio::time::timeout(BUDGET, scale_down.intercept(&call.request)).await;
            match reviewed.context("it took too long").flatten() {
                Ok(held) => outcome.refusals.extend(held.map(Refusal::Denied)),
                Err(error) => {
                    let error = format!("{error:#}");
                    tracing::warn!(object = %call, error, "cannot pick the victims of a scale-down");
                }
            }
        }
        envelope.reply(&outcome)
    };
    admission::webhook::respond(reply.await)
}

impl ScaleDown {
    /// Returns why the request is held, if it is.
    async fn intercept(&self, request: &Request) -> Result<Option<String>> {
        let Some((workload, replicas)) = self.verify(request).await? else { return Ok(None) };
        self.host.model.wait_for(Snapshot::is_synced).await;
        // The victims of a scale-down just before this one would otherwise be counted again.
        let has_settled = |it: &Snapshot| workload.pods(it).len() <= workload.replicas() as usize;
        if !workload
            .plugins(&self.host, &self.host.plugins(), &self.host.model.snapshot())
            .is_empty()
        {
            let _ =
                tokio::time::timeout(SETTLE_PATIENCE, self.host.model.wait_for(has_settled)).await;
        }
        let held_since = Hold::on(&workload).map(|hold| hold.since);
        let mut decision = self.decide(&workload, replicas, held_since).await;
        if let Verdict::Hold { until, .. } = decision.verdict {
            let mut text = decision.explain();
            if workload.deployment.is_some() {
                text += ". Until the hold ends, a rollout cannot finish";
            }
            match self.hold(&workload, replicas, until).await {
                Ok(is_news) => {
                    if is_news {
                        self.tell(&workload, "ScaleDownHeld", text.clone());
                    }
                    return Ok(Some(text));
                }
                Err(error) => {
                    // A hold with no record would have no end, so this one counts as run out.
                    let text = format!("Cannot hold the scale-down: {}", api::cause(&error));
                    self.tell(&workload, "ScaleDownUnguided", text);
                    decision = self.decide(&workload, replicas, Some(0)).await;
                }
            }
        }
        match &decision.verdict {
            Verdict::Abstain | Verdict::Hold { .. } => {}
            Verdict::Fail(_) => self.tell(&workload, "ScaleDownUnguided", decision.explain()),
            Verdict::Remove { victims, .. } => {
                let marking = self.mark(decision.pods().cloned().collect(), victims);
                let marked = tokio::time::timeout(MARK_BUDGET, marking).await;
                match marked.context("it took too long").flatten() {
                    Ok(()) => self.tell(&workload, "VictimsPicked", decision.explain()),
                    Err(error) => {
                        let text = format!("Not every victim was marked: {error:#}");
                        self.tell(&workload, "ScaleDownUnguided", text);
                    }
                }
            }
        }
        Ok(None)
    }

    /// The workload and its new size, if the request is a real scale-down of it as it is now.
    /// Anyone who can reach the port can send a review, so nothing else in it is believed.
    async fn verify(&self, request: &Request) -> Result<Option<(Workload, u32)>> {
        let is_update = request.operation == Operation::Update
            && (request.api_group.as_str(), request.resource.as_str()) == ("apps", "replicasets")
            && request.subresource.as_deref().is_none_or(|it| it == "scale");
        let has_plugins = !self.host.plugins().deciding(Interface::ScaleDown).is_empty();
        let [namespace, name] =
            [&request.namespace, &request.name].map(|it| it.as_deref().unwrap_or_default());
        if !is_update
            || request.dry_run
            || !has_plugins
            || ![namespace, name].into_iter().all(is_subdomain)
        {
            return Ok(None);
        }
        let parse =
            |json: &Option<String>| serde_json::from_str::<Scaled>(json.as_deref().unwrap_or("{}"));
        let (old, new) = (parse(&request.old_object)?, parse(&request.object)?);
        if new.spec.replicas >= old.spec.replicas {
            return Ok(None);
        }
        let workload = match Workload::read(&self.client, &Key::new(Some(namespace), name)).await {
            Ok(workload) => workload,
            Err(error) if api::status_code(&error) == Some(404) => return Ok(None),
            Err(error) => return Err(anyhow!("reading the workload: {}", api::cause(&error))),
        };
        // A real request about an earlier version cannot be stored, and comes again.
        let version = &old.metadata.resource_version;
        let is_current = workload.uid() == old.metadata.uid
            && workload.replicas() == old.spec.replicas
            && (version.is_none() || *version == workload.set.metadata.resource_version);
        Ok(is_current.then_some((workload, new.spec.replicas)))
    }

    fn tell(&self, workload: &Workload, reason: &'static str, text: String) {
        let (about, is_warning) = (workload.subject.clone(), reason != "VictimsPicked");
        let line = quarterdeck_formats::text::one_line(&text, 1000);
        tracing::info!(workload = %about.key, reason, text = &*line, "scale-down");
        self.events.record(Note { about, is_warning, action: "ScaleDown", reason, text });
    }
}
