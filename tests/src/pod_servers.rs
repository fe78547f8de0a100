//! A real HTTP server on the loopback address of each pod, which tells the pod's load.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{Request, Response, header};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::{allow_many_sockets, free_address};

/// A request that a pod got.
#[derive(Debug, Clone, PartialEq)]
pub struct Hit {
    /// The pod's name.
    pub pod: String,
    /// The path that was asked for.
    pub path: String,
}

/// `/load` is a plain number. `/metrics` is Prometheus text with `running` and `waiting`, or
/// Knative's message for a client that accepts protobuf. `/moved` redirects to `/idle`, which is 0.
/// A pod with no load set never answers.
pub struct PodServers {
    /// The same for all pods.
    pub port: u16,
    state: Arc<Mutex<State>>,
    servers: HashMap<String, JoinSet<()>>,
}

#[derive(Default)]
struct State {
    loads: HashMap<String, f64>,
    hits: Vec<Hit>,
}

impl PodServers {
    /// No servers yet.
    pub fn new() -> Result<Self> {
        allow_many_sockets()?;
        Ok(Self { port: free_address()?.port(), state: Arc::default(), servers: HashMap::new() })
    }

    /// Serves these pods, and no longer any others.
    pub async fn serve(&mut self, pods: &[Value]) -> Result<()> {
        let mut earlier = std::mem::take(&mut self.servers);
        for pod in pods {
            let name = pod["metadata"]["name"].as_str().context("a pod has no name")?;
            let server = match earlier.remove(name) {
                Some(server) => server,
                None => self.start(name, pod).await.with_context(|| format!("serving {name}"))?,
            };
            self.servers.insert(name.into(), server);
        }
        Ok(())
    }

    /// Sets a pod's load or, with `None`, makes it hang.
    pub fn set_load(&self, pod: &str, load: Option<f64>) {
        match load {
            Some(load) => lock(&self.state).loads.insert(pod.into(), load),
            None => lock(&self.state).loads.remove(pod),
        };
    }

    /// The requests since the last call.
    pub fn take_hits(&self) -> Vec<Hit> {
        std::mem::take(&mut lock(&self.state).hits)
    }

    async fn start(&self, name: &str, pod: &Value) -> Result<JoinSet<()>> {
        let ip = pod["status"]["podIP"].as_str().context("it has no address")?.parse()?;
        let listener = TcpListener::bind(SocketAddr::new(ip, self.port)).await?;
        let (state, name) = (self.state.clone(), name.to_owned());
        let service = service_fn(move |request| answer(state.clone(), name.clone(), request));
        let mut server = JoinSet::new();
        server.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(
                    http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone()),
                );
            }
        });
        Ok(server)
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().expect("no holder of the lock panics")
}

async fn answer(
    state: Arc<Mutex<State>>,
    pod: String,
    request: Request<Incoming>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let path = request.uri().path();
    lock(&state).hits.push(Hit { pod: pod.clone(), path: path.into() });
    let Some(load) = lock(&state).loads.get(&pod).copied() else {
        return std::future::pending().await;
    };
    let wants_protobuf =
        request.headers().get(header::ACCEPT).is_some_and(|it| it == "application/protobuf");
    let (status, body) = match path {
        "/load" => (200, format!("{load}\n").into_bytes()),
        "/metrics" if wants_protobuf => (200, knative_stat(&pod, load)),
        "/metrics" => {
            let half = load / 2.0;
            let text = format!(
                "running{{route=\"admin\"}} 1\nrunning{{route=\"web\"}} {half}\nwaiting {half}\n"
            );
            (200, text.into_bytes())
        }
        "/idle" => (200, b"0".into()),
        _ => (302, b"0".into()),
    };
    let response = Response::builder().status(status).header(header::LOCATION, "/idle");
    Ok(response.body(body.into()).expect("the head is valid"))
}

/// Field 1 is the pod's name. Field 2 is its concurrency, and is left out when it is 0.
fn knative_stat(pod: &str, load: f64) -> Vec<u8> {
    let concurrency =
        if load > 0.0 { [&[0x11][..], &load.to_le_bytes()].concat() } else { Vec::new() };
    [&[0x0a, pod.len() as u8], pod.as_bytes(), &concurrency].concat()
}
