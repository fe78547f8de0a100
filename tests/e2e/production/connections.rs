//! How the HTTPS port ends connections: after a burst, and when the daemon stops.

use std::time::Duration;

use anyhow::{Context, Result};
use http::Method;
use quarterdeck_testbed::http::Connection;
use quarterdeck_testbed::{Daemon, allow_many_sockets, eventually, objects};
use tokio::time::timeout;

use crate::probe::refusal;

/// The number from which the daemon closes idle connections.
const CROWDED: usize = 3072;
/// Half the time after which it closes them anyway.
const SOON: Duration = Duration::from_secs(60);

#[tokio::test]
async fn a_burst_of_connections_is_served_and_what_it_leaves_idle_is_closed() -> Result<()> {
    allow_many_sockets()?;
    let daemon = Daemon::offline(&[]).start().await?;
    let (webhook, review) = (daemon.webhook().await?, objects::pod_review(&objects::pod("web")));
    let call = async || {
        let mut connection = webhook.connect().await?;
        connection.send(Method::POST, "/validate", review.to_string().into()).await?.json()?;
        anyhow::Ok(connection)
    };

    let mut idle = Vec::new();
    for number in 1..=CROWDED {
        let connection = timeout(SOON, call()).await;
        idle.push(connection.with_context(|| format!("caller {number} was kept out"))??);
    }
    let closed = eventually("some are closed", async || idle.iter().any(Connection::is_closed));
    timeout(SOON, closed).await.context("idle connections kept their places")?;
    assert_eq!(refusal(&daemon, "/validate").await?, "");
    Ok(())
}

#[tokio::test]
async fn a_daemon_that_stops_announces_the_end_of_a_connection_that_is_in_use() -> Result<()> {
    let mut daemon = Daemon::offline(&[]).start().await?;
    let mut connection = daemon.webhook().await?.connect().await?;
    let review = objects::pod_review(&objects::pod("web")).to_string();
    let mut call = async || connection.send(Method::POST, "/validate", review.clone().into()).await;
    assert!(!call().await?.is_last);
    let stopped = daemon.terminate();
    while !call().await?.is_last {}
    assert!(stopped.await?.success());
    Ok(())
}
