//! Pointing kube-scheduler at an extender.

use std::net::SocketAddr;

use anyhow::Result;
use axum::Router;
use base64::Engine;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::http::Certificate;
use crate::{Daemon, Scratch, server};

/// Every verb of the protocol.
pub const VERBS: &[&str] = &["filter", "prioritize", "preempt", "bind"];

/// The configuration of a kube-scheduler that calls a daemon for every verb.
pub async fn of_daemon(daemon: &Daemon) -> Result<Value> {
    Ok(config(daemon.webhook_address(), &daemon.authority().await?, VERBS))
}

/// Serves routes under `/extender` until the second result is dropped. The first is the
/// configuration of a kube-scheduler that calls them.
pub async fn serve(verbs: &[&str], routes: Router) -> Result<(Value, JoinSet<()>)> {
    let (files, listener) = (Scratch::new()?, TcpListener::bind("127.0.0.1:0").await?);
    let certificate = Certificate::generate(&files)?;
    let config = config(listener.local_addr()?, &certificate.pem, verbs);
    Ok((config, server::https(listener, &certificate, Router::new().nest("/extender", routes))?))
}

fn config(address: SocketAddr, authority: &str, verbs: &[&str]) -> Value {
    let mut extender = json!({
        "urlPrefix": format!("https://{address}/extender"),
        "enableHTTPS": true,
        "tlsConfig": {"caData": base64::engine::general_purpose::STANDARD.encode(authority)},
        "nodeCacheCapable": true,
        "weight": 5,
    });
    for verb in verbs {
        extender[format!("{verb}Verb")] = (*verb).into();
    }
    json!({"extenders": [extender]})
}
