//! Node pools: machines that are made when jobs wait, and given back afterwards.
//!
//! Each pool has a `controller`. It gathers facts (`template`, `claims`, `sizing`), asks the plugin,
//! saves what it means to do (`state`), and only then acts (`nodes`, `driver`).

mod claims;
mod config;
mod controller;
mod driver;
mod lifecycle;
mod metrics;
mod nodes;
pub(crate) mod offline;
mod simulation;
mod sizing;
mod state;
mod template;

use std::sync::Arc;

use kube::Client;
use quarterdeck_cluster::Query;
use tokio_util::sync::CancellationToken;

pub(crate) use self::config::{Pool, validate};
use self::controller::Controller;
pub(crate) use self::driver::supervisor;
pub(crate) use self::metrics::Metrics;
use crate::Host;
use crate::events::Events;

/// What the model must keep for these pools.
pub(crate) fn queries(pools: &[Pool], namespace: &str) -> Vec<Query> {
    if pools.is_empty() {
        Vec::new()
    } else {
        vec![template::daemon_sets(), claims::query(namespace)]
    }
}

/// Each runs until `shutdown`.
pub(crate) fn start(
    host: &Arc<Host>,
    pools: Vec<Pool>,
    client: &Client,
    events: &Events,
    shutdown: &CancellationToken,
) {
    let pools = Arc::<[Pool]>::from(pools);
    for position in 0..pools.len() {
        let run =
            Controller::run(host.clone(), client.clone(), events.clone(), pools.clone(), position);
        tokio::spawn(shutdown.clone().run_until_cancelled_owned(run));
    }
}

/// After `shutdown`, waits for the drivers that it interrupted.
pub(crate) async fn finish(pools: &[Pool]) {
    futures::future::join_all(pools.iter().map(driver::until_ended)).await;
}
