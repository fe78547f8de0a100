//! Clients that send one request a pod a second to a Service, and never retry.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use http::Method;
use quarterdeck_testbed::http::{Connection, Endpoint};
use quarterdeck_testbed::{User, try_eventually};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::victims::PODS;

const SHORT: Duration = Duration::from_millis(200);
/// One request in ten takes this long.
pub const LONG: Duration = Duration::from_secs(3);
/// kube-proxy's `minSyncPeriod`.
const SYNC_PERIOD: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(100);

#[derive(Default, Clone, Copy)]
pub struct Counts {
    pub sent: usize,
    pub failed: usize,
    pub fewest_endpoints: usize,
}

#[derive(Default)]
struct State {
    endpoints: Vec<IpAddr>,
    /// They stay in use after their pod has left the Service.
    idle: Vec<Connection>,
    counts: Counts,
    answered: usize,
}

pub struct Clients {
    state: Arc<Mutex<State>>,
    tasks: JoinSet<()>,
}

impl Clients {
    /// Begins once the Service has all its pods.
    pub async fn start(admin: User, service: &str, port: u16, keeps_alive: bool) -> Result<Self> {
        let mut this = Self { state: Arc::default(), tasks: JoinSet::new() };
        this.tasks.spawn(route(
            admin,
            format!("kubernetes.io/service-name={service}"),
            this.state.clone(),
        ));
        try_eventually("the Service has all its pods", async || this.endpoints() == PODS).await?;
        this.state.lock().unwrap().counts.fewest_endpoints = PODS;
        this.tasks.spawn(send_all(this.state.clone(), port, keeps_alive));
        Ok(this)
    }

    pub fn endpoints(&self) -> usize {
        self.state.lock().unwrap().endpoints.len()
    }

    pub async fn stop(mut self) -> Counts {
        self.tasks.shutdown().await;
        let has_ended = async || {
            let state = self.state.lock().unwrap();
            (state.answered + state.counts.failed == state.counts.sent).then_some(state.counts)
        };
        quarterdeck_testbed::eventually("every request has ended", has_ended).await
    }
}

/// Takes over a change at most once in a sync period, as kube-proxy does.
async fn route(admin: User, selector: String, state: Arc<Mutex<State>>) {
    loop {
        let slices = admin.list("discovery.k8s.io/v1", "EndpointSlice", &selector).await.unwrap();
        let endpoints = slices.iter().flat_map(|it| it["endpoints"].as_array()).flatten();
        let ready = endpoints.filter(|it| it["conditions"]["ready"] == true);
        let mut ready = Vec::from_iter(
            ready.filter_map(|it| it["addresses"][0].as_str()?.parse::<IpAddr>().ok()),
        );
        ready.sort();
        let is_same = {
            let mut state = state.lock().unwrap();
            state.counts.fewest_endpoints = state.counts.fewest_endpoints.min(ready.len());
            std::mem::replace(&mut state.endpoints, ready) == state.endpoints
        };
        sleep(if is_same { POLL } else { SYNC_PERIOD }).await;
    }
}

async fn send_all(shared: Arc<Mutex<State>>, port: u16, keeps_alive: bool) {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    loop {
        sleep(Duration::from_secs_f64(-(1.0 - rng.random::<f64>()).ln() / PODS as f64)).await;
        let path = format!("/{}", if rng.random_bool(0.1) { LONG } else { SHORT }.as_millis());
        let mut state = shared.lock().unwrap();
        state.counts.sent += 1;
        state.idle.retain(|it| !it.is_closed());
        let reused = (!state.idle.is_empty()).then(|| state.idle.remove(0));
        let address = SocketAddr::new(*state.endpoints.choose(&mut rng).unwrap(), port);
        let shared = shared.clone();
        tokio::spawn(async move {
            let exchange = async {
                let mut connection = match reused {
                    Some(connection) => connection,
                    None => Endpoint::plain(address).connect().await?,
                };
                connection.send(Method::GET, &path, Bytes::new()).await.map(|_| connection)
            };
            let connection = exchange.await;
            let mut state = shared.lock().unwrap();
            *if connection.is_ok() { &mut state.answered } else { &mut state.counts.failed } += 1;
            state.idle.extend(connection.ok().filter(|_| keeps_alive));
        });
    }
}
