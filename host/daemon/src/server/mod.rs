//! The daemon's two listening sockets, and its certificates.

pub mod admin;
pub mod authority;
pub mod bundle;
pub mod certificate;
pub mod https;
pub mod intake;
pub mod tls;

use std::net::SocketAddr;

use anyhow::{Context, Result};
use tokio::net::TcpListener;

pub async fn bind(flag: &str, address: &str) -> Result<(TcpListener, SocketAddr)> {
    // `:8443` is how Kubernetes' own components say "every address", of IPv6 too if there is any.
    let bound = match address.strip_prefix(':').filter(|port| !port.contains(':')) {
        Some(port) => match TcpListener::bind(format!("[::]:{port}")).await {
            Err(_) => TcpListener::bind(format!("0.0.0.0:{port}")).await,
            bound => bound,
        },
        None => TcpListener::bind(address).await,
    };
    let listener = bound.with_context(|| format!("binding {flag} {address}"))?;
    let address = listener.local_addr()?;
    Ok((listener, address))
}
