//! Serves routes over TLS, as HTTP/1.1 or HTTP/2.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::IntoResponse;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::{interval, timeout};
use tokio_rustls::TlsAcceptor;

use super::admin::Admin;
use super::intake::SHED;
use crate::replicas::Replicas;

/// An API server opens one for each request in flight, of which it has 600 at most by default.
const MAX_CONNECTIONS: usize = 4096;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// Longer than the 90 s after which Go's client drops an idle connection. If this end closed
/// first, a request could be lost in the race.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

const READINESS_CHECK: Duration = Duration::from_secs(1);

/// The longest that the API server waits for a webhook.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);

/// The same routes for a caller that has no client certificate, and so must be another replica.
pub fn for_replicas_only(routes: Router, replicas: Option<Arc<Replicas>>) -> Router {
    routes.layer(middleware::from_fn(move |request: Request, next: Next| {
        let is_replica = replicas.as_ref().is_some_and(|it| it.sent(request.headers()));
        async move {
            match is_replica {
                true => next.run(request).await,
                false => {
                    (StatusCode::UNAUTHORIZED, "a client certificate is required\n").into_response()
                }
            }
        }
    }))
}

/// Serves until the shutdown, and then finishes the requests that it has. Callers with no client
/// certificate get the `anonymous` routes.
pub async fn serve(
    listener: TcpListener,
    acceptor: watch::Receiver<TlsAcceptor>,
    routes: Router,
    anonymous: Router,
    admin: &Admin,
) {
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    // Turns each handler into a route once, rather than for every request.
    let services = [routes, anonymous].map(|it| TowerToHyperService::new(it.with_state(())));
    let (mut connections, mut checks) = (GracefulShutdown::new(), interval(READINESS_CHECK));

    loop {
        let accepted = tokio::select! {
            () = admin.shutdown.cancelled() => break,
            accepted = listener.accept() => accepted,
            _ = checks.tick() => {
                // A Service sends an unready pod no new connections, but leaves it those that it has.
                if admin.is_outdone() {
                    tokio::spawn(std::mem::take(&mut connections).shutdown());
                }
                continue;
            }
        };
        let (stream, peer) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                // Usually out of file descriptors, which takes a moment to pass.
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(250)).await;
                continue;
            }
        };
        if connections.count() >= MAX_CONNECTIONS {
            SHED.inc();
            continue;
        }
        let (acceptor, http, [known, anonymous]) =
            (acceptor.borrow().clone(), http.clone(), services.clone());
        let watcher = connections.watcher();
        tokio::spawn(async move {
            let served = async {
                stream.set_nodelay(true)?;
                let stream = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await??;
                let service = if stream.get_ref().1.peer_certificates().is_some() {
                    known
                } else {
                    anonymous
                };
                watcher.watch(http.serve_connection(TokioIo::new(stream), service)).await
            };
            if let Err(error) = served.await {
                tracing::debug!(%peer, %error, "connection ended badly");
            }
        });
    }
    drop(listener);
    if timeout(DRAIN_TIMEOUT, connections.shutdown()).await.is_err() {
        tracing::warn!("gave up waiting for open requests");
    }
}
