//! Stands in for a Service and kube-proxy: it spreads connections over the replicas that are ready.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::http::Endpoint;
use crate::{Daemon, free_address};

const PROBE_PAUSE: Duration = Duration::from_millis(100);
/// As in the chart.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// One address for several daemons. A connection stays with the replica that it first got.
pub struct Service {
    /// Where it listens.
    pub address: SocketAddr,
    /// Whether each HTTPS port is ready.
    backends: Arc<watch::Sender<BTreeMap<SocketAddr, bool>>>,
    tasks: JoinSet<()>,
}

impl Service {
    /// One on a free port of 127.0.0.1.
    pub async fn new() -> Result<Self> {
        Self::at(free_address()?).await
    }

    /// One with no replicas yet.
    pub async fn at(address: SocketAddr) -> Result<Self> {
        let (listener, backends) = (TcpListener::bind(address).await?, Arc::default());
        let mut tasks = JoinSet::new();
        tasks.spawn(balance(listener, Arc::clone(&backends)));
        Ok(Self { address, backends, tasks })
    }

    /// Sends a daemon connections whenever it is ready.
    pub fn add(&mut self, daemon: &Daemon) {
        let (backends, address, admin) =
            (self.backends.clone(), daemon.webhook_address(), daemon.admin());
        self.tasks.spawn(async move {
            loop {
                let is_ready = is_ready(&admin).await;
                backends.send_modify(|it| _ = it.insert(address, is_ready));
                sleep(PROBE_PAUSE).await;
            }
        });
    }
}

async fn is_ready(admin: &Endpoint) -> bool {
    matches!(timeout(PROBE_TIMEOUT, admin.get("/readyz")).await, Ok(Ok(it)) if it.status == 200)
}

async fn balance(listener: TcpListener, backends: Arc<watch::Sender<BTreeMap<SocketAddr, bool>>>) {
    let mut connections = JoinSet::new();
    for turn in 0.. {
        let Ok((mut client, _)) = listener.accept().await else { continue };
        let ready = Vec::from_iter(backends.borrow().iter().filter(|it| *it.1).map(|it| *it.0));
        let Some(&backend) = ready.get(turn % ready.len().max(1)) else { continue };
        while connections.try_join_next().is_some() {}
        connections.spawn(async move {
            let mut server = TcpStream::connect(backend).await?;
            client.set_nodelay(true).and(server.set_nodelay(true))?;
            copy_bidirectional(&mut client, &mut server).await
        });
    }
}
