//! Serves routes over TLS, as HTTP/1.1 or HTTP/2.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::{BoxError, Router};
use futures::TryFutureExt;
use http::HeaderValue;
use http::header::CONNECTION;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{interval, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::intake::SHED;

/// An API server opens one for each request in flight, of which it has 600 at most by default.
const MAX_CONNECTIONS: usize = 4096;
/// From here on idle ones are closed, or what a burst left behind would keep every new caller out.
const CROWDED: usize = 3072;
/// As many again, for forwarded calls, probes and everything else.
const OPEN_FILES: u64 = 2 * MAX_CONNECTIONS as u64;
const CHECK: Duration = Duration::from_secs(1);

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// Longer than the 90 s after which Go's client drops an idle connection. If this end closed
/// first, a request could be lost in the race.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// The longest that the API server waits for a webhook.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);

/// HTTP/1.1 can announce the end of a connection only in a response. Closing without that would lose
/// a request that is just being sent, so a connection gets this long to bring one more.
const LINGER: Duration = Duration::from_secs(1);

struct Server {
    acceptor: watch::Receiver<TlsAcceptor>,
    http: auto::Builder<TokioExecutor>,
    known: TowerToHyperService<Router>,
    anonymous: TowerToHyperService<Router>,
    closing: watch::Sender<Closing>,
}

/// Which of the open connections should end, once their requests are answered.
#[derive(PartialEq)]
enum Closing {
    /// Those that have had no new request since the last such order.
    Idle,
    All,
}

/// Serves until the shutdown, and then finishes the requests that it has. Callers with no client
/// certificate get the `anonymous` routes. While `should_shed`, connections end after a request.
pub async fn serve_https(
    listener: TcpListener,
    acceptor: watch::Receiver<TlsAcceptor>,
    routes: Router,
    anonymous: Router,
    shutdown: &CancellationToken,
    should_shed: impl Fn() -> bool,
) {
    raise_open_file_limit();
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    // Turns each handler into a route once, rather than for every request.
    let [known, anonymous] =
        [routes, anonymous].map(|it| TowerToHyperService::new(it.with_state(())));
    let server = Arc::new(Server {
        acceptor,
        http,
        known,
        anonymous,
        closing: watch::Sender::new(Closing::All),
    });
    let (connections, mut checks) = (TaskTracker::new(), interval(CHECK));

    loop {
        let accepted = tokio::select! {
            () = shutdown.cancelled() => break,
            accepted = listener.accept() => accepted,
            _ = checks.tick() => {
                if should_shed() {
                    // A Service sends an unready pod no new connections, but leaves it those that it has.
                    server.closing.send_replace(Closing::All);
                } else if connections.len() >= CROWDED {
                    server.closing.send_replace(Closing::Idle);
                }
                continue;
            }
        };
        match accepted {
            Ok(_) if connections.len() >= MAX_CONNECTIONS => _ = SHED.inc(),
            Ok((stream, peer)) => {
                let (server, closing) = (server.clone(), server.closing.subscribe());
                connections.spawn(async move {
                    if let Err(error) = server.converse(stream, closing).await {
                        tracing::debug!(%peer, %error, "connection ended badly");
                    }
                });
            }
            Err(error) => {
                // Usually out of file descriptors, which takes a moment to pass.
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        }
    }
    drop(listener);
    server.closing.send_replace(Closing::All);
    connections.close();
    if timeout(DRAIN_TIMEOUT, connections.wait()).await.is_err() {
        tracing::warn!("gave up waiting for open requests");
    }
}

/// systemd and containerd start a process with a soft limit of 1,024 open files. A burst would use
/// them all, and leave none for reading plugins or calling the API server.
fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    let [current, maximum] = [limit.current, limit.maximum].map(|it| it.unwrap_or(u64::MAX));
    let raised = Rlimit { current: Some(OPEN_FILES.max(current).min(maximum)), ..limit };
    if setrlimit(Resource::Nofile, raised).is_err() || maximum < OPEN_FILES {
        tracing::warn!(
            wanted = OPEN_FILES,
            maximum,
            "a burst of callers could use up the open files"
        );
    }
}

impl Server {
    async fn converse(
        &self,
        stream: TcpStream,
        mut closing: watch::Receiver<Closing>,
    ) -> Result<(), BoxError> {
        stream.set_nodelay(true)?;
        let handshake = self.acceptor.borrow().accept(stream);
        let stream = timeout(HANDSHAKE_TIMEOUT, handshake).await??;
        let routes = if stream.get_ref().1.peer_certificates().is_some() {
            &self.known
        } else {
            &self.anonymous
        };
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        let (was_used, is_ending) = (AtomicBool::new(true), Arc::new(AtomicBool::new(false)));
        let service = service_fn(|request| {
            was_used.store(true, Ordering::Relaxed);
            let is_ending = is_ending.clone();
            routes.call(request).map_ok(move |mut response| {
                if is_ending.load(Ordering::Relaxed) {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                response
            })
        });
        let mut connection = pin!(self.http.serve_connection(TokioIo::new(stream), service));
        loop {
            tokio::select! {
                ended = &mut connection => return ended,
                Ok(()) = closing.changed() => {}
            }
            let ends_all = *closing.borrow() == Closing::All;
            if ends_all && !is_http2 {
                is_ending.store(true, Ordering::Relaxed);
                if let Ok(ended) = timeout(LINGER, &mut connection).await {
                    return ended;
                }
            }
            if ends_all || !was_used.swap(false, Ordering::Relaxed) {
                connection.as_mut().graceful_shutdown();
                return connection.await;
            }
        }
    }
}
