//! The route that sees a workload shrink, or a pod being evicted. It refuses a request only to hold it.

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::extract::State;
use axum::response::Response;
use axum::routing::post;
use quarterdeck_cluster::{Key, Snapshot};
use quarterdeck_control::api::FIELD_MANAGER;
use quarterdeck_control::server::{Routes, Upload, respond};
use quarterdeck_control::webhooks::scale_down::PATH;
use quarterdeck_formats::admission::{self, AdmissionRequest, Operation, Status};
use quarterdeck_formats::is_subdomain;
use quarterdeck_sandbox::Interface;

use crate::controller::{BUDGET, ScaleDown};
use crate::scale::Shrinking;

/// `None` when serving saved objects, and every request passes.
pub fn routes(scale_down: Option<Arc<ScaleDown>>) -> Routes {
    vec![(PATH, post(handle).with_state(scale_down))]
}

async fn handle(
    State(scale_down): State<Option<Arc<ScaleDown>>>,
    body: Upload<{ admission::MAX_SIZE }>,
) -> Response {
    let reply = async {
        let (envelope, request) = admission::parse(&body.bytes)?;
        let mut denial = None;
        if let Some(scale_down) = scale_down {
            let reviewed = tokio::time::timeout(BUDGET, scale_down.intercept(&request)).await;
            match reviewed.context("it took too long").flatten() {
                Ok(held) => denial = held,
                Err(error) => {
                    let error = format!("{error:#}");
                    tracing::warn!(object = %request, error, "cannot guide the removal of pods");
                }
            }
        }
        envelope.reply(admission::Response { denial, ..Default::default() })
    };
    respond(reply.await)
}

impl ScaleDown {
    /// Returns the denial if the request is held.
    async fn intercept(&self, request: &AdmissionRequest) -> Result<Option<Status>> {
        let [picks, drains] = [Interface::ScaleDown, Interface::Drain]
            .map(|it| !self.invoker.plugins().deciding(it).is_empty());
        let [namespace, name] =
            [&request.namespace, &request.name].map(|it| it.as_deref().unwrap_or_default());
        if request.dry_run || !(picks || drains) || ![namespace, name].into_iter().all(is_subdomain)
        {
            return Ok(None);
        }
        self.model.wait_for(Snapshot::is_synced).await;
        let (key, resource) = (Key::new(Some(namespace), name), &request.resource);
        let (code, held) =
            match (&*resource.group, &*resource.resource, request.sub_resource.as_deref()) {
                // Those who evict try again only after this status.
                ("", "pods", Some("eviction")) if drains => {
                    (429, self.hold_eviction(&key, request).await?)
                }
                ("apps", kind, None | Some("scale")) if request.operation == Operation::Update => {
                    // The daemon's own request removes pods that the plugins have released.
                    let is_own = request.field_manager().as_deref() == Some(FIELD_MANAGER);
                    match (kind, Shrinking::of(request)?.filter(|_| !is_own)) {
                        ("replicasets", Some(it)) => {
                            (403, self.shrink_replica_set(&key, &it).await?)
                        }
                        ("statefulsets", Some(it)) if drains => {
                            (403, self.hold_stateful_set(&key, &it).await?)
                        }
                        _ => return Ok(None),
                    }
                }
                _ => return Ok(None),
            };
        Ok(held.map(|message| Status { code, message }))
    }
}
