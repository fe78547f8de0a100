//! The pods' HTTP servers. A pod that is deleted stops at once, as one that does not drain on SIGTERM does.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

/// `/load` counts the requests in progress, and `/N` takes that many milliseconds.
pub struct Servers {
    pub port: u16,
    pods: Arc<Mutex<HashMap<IpAddr, Pod>>>,
    _listener: JoinSet<()>,
}

#[derive(Default)]
struct Pod {
    load: Arc<AtomicUsize>,
    connections: JoinSet<hyper::Result<()>>,
    is_dead: bool,
}

impl Servers {
    /// It listens on every address, so it belongs in a network namespace.
    pub async fn start() -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0)).await?;
        let (port, pods, mut task) = (
            listener.local_addr()?.port(),
            Arc::<Mutex<HashMap<_, Pod>>>::default(),
            JoinSet::new(),
        );
        let shared = pods.clone();
        task.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let mut pods = shared.lock().unwrap();
                let pod = pods.entry(stream.local_addr().unwrap().ip()).or_default();
                while pod.connections.try_join_next().is_some() {}
                if !pod.is_dead {
                    let load = pod.load.clone();
                    let service = service_fn(move |request| answer(load.clone(), request));
                    pod.connections.spawn(
                        http1::Builder::new().serve_connection(TokioIo::new(stream), service),
                    );
                }
            }
        });
        Ok(Self { port, pods, _listener: task })
    }

    /// Returns how many requests that cuts off.
    pub fn kill(&self, address: IpAddr) -> usize {
        let dead = Pod { is_dead: true, ..Pod::default() };
        self.pods.lock().unwrap().insert(address, dead).map_or(0, |it| it.load.load(Relaxed))
    }
}

async fn answer(
    load: Arc<AtomicUsize>,
    request: Request<Incoming>,
) -> Result<Response<String>, Infallible> {
    if let Ok(length) = request.uri().path()[1..].parse() {
        load.fetch_add(1, Relaxed);
        tokio::time::sleep(Duration::from_millis(length)).await;
        load.fetch_sub(1, Relaxed);
    }
    Ok(Response::new(load.load(Relaxed).to_string()))
}
