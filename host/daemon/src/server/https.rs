//! Serves routes over TLS, as HTTP/1.1 or HTTP/2.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use rustls::ServerConfig;
use rustls::server::ResolvesServerCert;
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// Longer than the 90 s after which Go's client drops an idle connection. If this end closed
/// first, a request could be lost in the race.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// The longest that the API server waits for a webhook.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);

/// Serves until `shutdown`, and then finishes the requests that it has.
pub async fn serve(
    listener: TcpListener,
    certificate: Arc<dyn ResolvesServerCert>,
    routes: Router,
    shutdown: CancellationToken,
) {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds in seconds")]
    let mut config = ServerConfig::builder().with_no_client_auth().with_cert_resolver(certificate);
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    // Turns each handler into a route once, rather than for every request.
    let service = TowerToHyperService::new(routes.with_state(()));
    let connections = GracefulShutdown::new();

    while let Some(accepted) = shutdown.run_until_cancelled(listener.accept()).await {
        let (stream, peer) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                // Usually out of file descriptors, which takes a moment to pass.
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(250)).await;
                continue;
            }
        };
        let (acceptor, http, service) = (acceptor.clone(), http.clone(), service.clone());
        let watcher = connections.watcher();
        tokio::spawn(async move {
            let served = async {
                stream.set_nodelay(true)?;
                let stream = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await??;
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
