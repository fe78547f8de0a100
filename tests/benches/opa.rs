//! The OPA server, as a peer.

use std::ffi::OsString;
use std::process::Command;

use anyhow::Result;
use quarterdeck_testbed::http::{Certificate, Endpoint};
use quarterdeck_testbed::{Process, Scratch, free_address, retry_taken_ports};
use quarterdeck_tools::programs;

use crate::load::Webhook;

/// `policies` are its files, and any flags that they need.
pub async fn start(files: &Scratch, policies: &[OsString]) -> Result<(Process, Webhook)> {
    retry_taken_ports(async || start_once(files, policies).await).await
}

async fn start_once(files: &Scratch, policies: &[OsString]) -> Result<(Process, Webhook)> {
    let mut command = Command::new(programs::opa()?);
    let (address, certificate) = (free_address()?, Certificate::generate(files)?);
    // The version check is OPA's telemetry. At its default level it would log every request.
    command.args(["run", "--server", "--skip-version-check", "--log-level=error"]);
    command.arg(format!("--addr=https://{address}"));
    command.arg("--tls-cert-file").arg(&certificate.file);
    command.arg("--tls-private-key-file").arg(&certificate.key_file);
    command.args(policies);
    let mut process = Process::spawn("opa", &mut command)?;
    let endpoint = Endpoint::tls(address, &certificate.pem)?;
    let healthy = async |_: &Process| endpoint.get("/health").await.is_ok_and(|r| r.status == 200);
    process.wait_until("is healthy", healthy).await?;
    let webhook = Webhook { endpoint, path: "/", process: process.id() };
    Ok((process, webhook))
}
