//! Plain HTTP for probes, Prometheus and operators.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::certificate::Certificate;
use crate::Host;
use crate::admission::Admission;
use crate::decisions::recent;
use crate::replicas::Replicas;
use crate::status::Status;

/// How the cluster daemon is.
pub struct Admin {
    pub host: Arc<Host>,
    pub admission: Arc<Admission>,
    pub certificate: Arc<Certificate>,
    pub replicas: Option<Arc<Replicas>>,
    pub shutdown: CancellationToken,
    /// The step of start-up that the HTTPS port is waiting for.
    pub step: Mutex<Option<&'static str>>,
    /// Stays true: a daemon that has lost the API server is still the best one there is.
    has_started: AtomicBool,
}

impl Admin {
    pub fn new(
        admission: Arc<Admission>,
        replicas: Option<Arc<Replicas>>,
        shutdown: CancellationToken,
    ) -> Arc<Self> {
        let (host, step) = (admission.host.clone(), Mutex::new(Some(WEBHOOKS)));
        let (certificate, has_started) = Default::default();
        Arc::new(Self { host, admission, certificate, replicas, shutdown, step, has_started })
    }

    pub fn serve(self: &Arc<Self>, listener: TcpListener) {
        let (admin, certificate) = (self.clone(), self.certificate.clone());
        let authority = get(async move || certificate.bundle.borrow().to_string());
        serve(
            listener,
            self.host.clone(),
            move || admin.status(),
            Router::new().route("/ca.crt", authority),
        );
    }

    /// Why the daemon is not ready, if it is not.
    pub fn waiting_for(&self) -> Option<String> {
        if self.shutdown.is_cancelled() {
            return Some("its last requests, since it is shutting down".into());
        }
        if !self.has_started.load(Ordering::Relaxed) {
            let mut waiting = self.host.unsynced(&self.host.model.snapshot());
            let is_outdated = self.admission.registered.borrow().is_outdated;
            waiting.extend(self.step.lock().or(is_outdated.then_some(WEBHOOKS)).map(String::from));
            if !waiting.is_empty() {
                return Some(waiting.join(", "));
            }
            self.has_started.store(true, Ordering::Relaxed);
        }
        self.replicas.as_ref()?.handicap()
    }

    /// Whether another replica would give better answers.
    pub fn is_outdone(&self) -> bool {
        self.replicas.as_ref().is_some_and(|it| it.outdone().is_some())
    }

    pub fn status(&self) -> Status {
        let (replica, waiting_for) =
            (self.replicas.as_ref().map(|it| it.id.clone()), self.waiting_for());
        Status {
            replica,
            waiting_for,
            ..Status::of_cluster_daemon(&self.host, &self.admission.registered.borrow())
        }
    }
}

pub const WEBHOOKS: &str = "the webhook configurations";

/// Serves, in the background, the routes that both daemons have and some `more`.
pub fn serve(
    listener: TcpListener,
    host: Arc<Host>,
    status: impl Fn() -> Status + Clone + Send + Sync + 'static,
    more: Router,
) {
    let (for_ready, for_metrics, own) = (status.clone(), status.clone(), host.clone());
    let ready = async move || match for_ready().waiting_for {
        None => (StatusCode::OK, "ok\n".into()),
        Some(what) => (StatusCode::SERVICE_UNAVAILABLE, format!("waiting for {what}\n")),
    };
    let metrics = async move || {
        own.metrics.plugins.keep_only(&own.plugins());
        let text = own.metrics.encode(&for_metrics(), &own.model.snapshot());
        text.map(|text| ([(header::CONTENT_TYPE, crate::metrics::CONTENT_TYPE)], text))
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    let routes = more
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .route("/plugins", get(async move || axum::Json(status())))
        .merge(recent::routes(host));
    let service = routes.into_make_service_with_connect_info::<SocketAddr>();
    tokio::spawn(axum::serve(listener, service).into_future());
}
