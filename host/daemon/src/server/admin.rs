//! Plain HTTP for probes, Prometheus and operators.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::Host;
use crate::admission::Admission;
use crate::decisions::recent;
use crate::status::Status;

pub struct Admin {
    host: Arc<Host>,
    admission: Arc<Admission>,
    ca_bundle: watch::Receiver<String>,
    shutdown: CancellationToken,
    serving: AtomicBool,
    /// Stays true: a daemon that has lost the API server is still the best one there is.
    was_ready: AtomicBool,
}

impl Admin {
    pub fn new(
        host: Arc<Host>,
        admission: Arc<Admission>,
        ca_bundle: watch::Receiver<String>,
        shutdown: CancellationToken,
    ) -> Arc<Self> {
        Arc::new(Self {
            host,
            admission,
            ca_bundle,
            shutdown,
            serving: false.into(),
            was_ready: false.into(),
        })
    }

    /// Notes that the HTTPS port has begun to answer.
    pub fn set_serving(&self) {
        self.serving.store(true, Ordering::Relaxed);
    }

    pub fn routes(self: Arc<Self>) -> Router {
        Router::new()
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(ready))
            .route("/metrics", get(metrics))
            .route(
                "/plugins",
                get(|admin: State<Arc<Self>>| async move { axum::Json(admin.status()) }),
            )
            .route(
                "/ca.crt",
                get(|admin: State<Arc<Self>>| async move { admin.ca_bundle.borrow().clone() }),
            )
            .with_state(self)
    }

    fn status(&self) -> Status {
        Status::of_daemon(&self.host, &self.admission.registered.borrow())
    }
}

/// Serves a daemon's routes in the background, with those of its recent decisions.
pub fn serve(listener: TcpListener, routes: Router, host: Arc<Host>) {
    let routes = routes.merge(recent::routes(host));
    let service = routes.into_make_service_with_connect_info::<SocketAddr>();
    tokio::spawn(axum::serve(listener, service).into_future());
}

async fn ready(State(admin): State<Arc<Admin>>) -> (StatusCode, String) {
    if admin.shutdown.is_cancelled() {
        return (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n".into());
    }
    if !admin.was_ready.load(Ordering::Relaxed) {
        let mut waiting = admin.host.unsynced(&admin.host.model.snapshot());
        if !admin.serving.load(Ordering::Relaxed) || admin.admission.registered.borrow().is_outdated
        {
            waiting.push("the webhook configurations".into());
        }
        if !waiting.is_empty() {
            return (
                StatusCode::SERVICE_UNAVAILABLE,
                format!("waiting for {}\n", waiting.join(", ")),
            );
        }
        admin.was_ready.store(true, Ordering::Relaxed);
    }
    (StatusCode::OK, "ok\n".into())
}

async fn metrics(State(admin): State<Arc<Admin>>) -> Result<impl IntoResponse, StatusCode> {
    let text = admin.host.metrics.encode(&admin.status(), &admin.host.model.snapshot());
    Ok((
        [(header::CONTENT_TYPE, crate::metrics::CONTENT_TYPE)],
        text.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?,
    ))
}
