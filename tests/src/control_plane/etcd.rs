//! A single etcd member.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Context, Result};
use quarterdeck_tools::programs;
use serde_json::json;

use crate::http::Endpoint;
use crate::{Process, Scratch, free_address};

pub(super) struct Etcd {
    pub(super) process: Process,
    pub(super) address: SocketAddr,
    command: Command,
    _data: Scratch,
}

impl Etcd {
    pub(super) async fn start() -> Result<Self> {
        let data = Scratch::in_memory()?;
        let (address, peer) = (free_address()?, free_address()?);
        let mut command = Command::new(programs::kubernetes("etcd")?);
        command.arg("--data-dir").arg(data.path()).args([
            format!("--listen-client-urls=http://{address}"),
            format!("--advertise-client-urls=http://{address}"),
            format!("--listen-peer-urls=http://{peer}"),
            format!("--initial-advertise-peer-urls=http://{peer}"),
            format!("--initial-cluster=default=http://{peer}"),
            // The default of 2 GiB is too little for the largest benchmarks.
            format!("--quota-backend-bytes={}", 8_u64 << 30),
        ]);
        // A lone member still waits for an election before it serves.
        command.args(["--heartbeat-interval=20", "--election-timeout=200"]);
        Ok(Self { process: launch(&mut command).await?, address, command, _data: data })
    }

    pub(super) async fn restart(&mut self) -> Result<()> {
        self.process.kill();
        self.process = launch(&mut self.command).await?;
        Ok(())
    }

    pub(super) async fn compact(&self) -> Result<()> {
        let etcd = Endpoint::plain(self.address);
        // A write first, because etcd refuses to compact the same revision twice.
        let written = etcd.post("/v3/kv/put", &json!({"key": "AA=="})).await?.json()?;
        let request = json!({"revision": written["header"]["revision"], "physical": true});
        etcd.post("/v3/kv/compaction", &request).await?.json().context("compacting etcd")?;
        Ok(())
    }
}

async fn launch(command: &mut Command) -> Result<Process> {
    let mut process = Process::spawn("etcd", command)?;
    process.wait_for_log("ready to serve client requests").await?;
    Ok(process)
}
