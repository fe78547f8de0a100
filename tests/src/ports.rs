//! Choosing loopback ports, and having enough sockets.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Below the range that the kernel hands out, so that no outgoing connection takes the port of a
/// server that is being restarted.
const PORTS: Range<u16> = 12_000..32_000;

/// A loopback address that nothing listens on just now, and that no other caller here was given.
pub fn free_address() -> Result<SocketAddr> {
    static TRIED: AtomicUsize = AtomicUsize::new(0);
    // Processes with neighbouring ids start far apart.
    let start = std::process::id() as usize * 7919;
    let mut candidates = PORTS.filter_map(|_| {
        PORTS.clone().nth((start + TRIED.fetch_add(1, Ordering::Relaxed)) % PORTS.len())
    });
    let port = candidates.find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok());
    Ok((Ipv4Addr::LOCALHOST, port.context("no loopback port is free")?).into())
}

/// Starts a server, and again if another process took a [`free_address`] before it could.
pub async fn retry_taken_ports<T>(mut start: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    for _ in 0..4 {
        match start().await {
            Err(error) if format!("{error:#}").to_lowercase().contains("already in use") => {}
            outcome => return outcome,
        }
    }
    start().await
}

/// Lets this process open as many files as the system allows it.
pub fn allow_many_sockets() -> Result<()> {
    let files = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: files, maximum: files })
        .context("raising the limit of open files")
}
