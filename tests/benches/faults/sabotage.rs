//! The faults, one after another.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use quarterdeck_testbed::{ControlPlane, Pair, objects, stock_plugin, try_eventually};
use rustix::process::Signal;
use serde_json::json;
use tokio::time::sleep;

const GUARD: &str = "pod-security";
/// Between faults, and between one replica's reload and the other's.
const CALM: Duration = Duration::from_secs(4);
const STAGGER: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy)]
enum Fault {
    NewVersion,
    CorruptPlugin,
    RunawayPlugin,
    LoseLeader,
    RestartApiServer,
    RestartEtcd,
    FillCache,
}

use Fault::*;

/// Some outlast their turn: the leader is lost while the plugin is corrupt, and while the disk is full.
const ROUND: [Fault; 11] = [
    NewVersion,
    CorruptPlugin,
    LoseLeader,
    NewVersion,
    RestartApiServer,
    RunawayPlugin,
    NewVersion,
    FillCache,
    LoseLeader,
    NewVersion,
    RestartEtcd,
];

pub struct Saboteur {
    cluster: ControlPlane,
    pair: Pair,
    filler: PathBuf,
    guard: Vec<u8>,
    pub faults: usize,
    /// Seconds from each loss of the leader until a new pod was bound.
    pub failovers: Vec<f64>,
    unbidden_exits: usize,
}

impl Saboteur {
    pub fn new(cluster: ControlPlane, pair: Pair, cache: PathBuf) -> Result<Self> {
        let (guard, filler) = (fs::read(stock_plugin(GUARD)?)?, cache.join("filler"));
        Ok(Self {
            cluster,
            pair,
            filler,
            guard,
            faults: 0,
            failovers: Vec::new(),
            unbidden_exits: 0,
        })
    }

    /// Leaves everything mended.
    pub async fn run(&mut self, until: Instant) -> Result<()> {
        for fault in ROUND.into_iter().cycle().take_while(|_| Instant::now() < until) {
            eprintln!("{:>4} s to go: {fault:?}", until.duration_since(Instant::now()).as_secs());
            self.commit(fault).await?;
            self.faults += 1;
            sleep(CALM).await;
            for daemon in &mut self.pair.daemons {
                if !daemon.is_running() {
                    self.unbidden_exits += 1;
                    daemon.respawn().await?;
                }
            }
        }
        self.commit(NewVersion).await
    }

    pub fn crashes(&self) -> usize {
        let panics =
            self.pair.daemons.iter().map(|daemon| daemon.log().matches("panicked at").count());
        self.unbidden_exits + panics.sum::<usize>()
    }

    async fn commit(&mut self, fault: Fault) -> Result<()> {
        match fault {
            NewVersion => {
                // A custom section makes it a module that was never compiled.
                let module =
                    [&self.guard, &[0, 10, 1, b'v'][..], &self.faults.to_le_bytes()].concat();
                // The runaway is a plugin that allows everything without its settings.
                self.on_each(|it| it.install_bytes(GUARD, &module).and(it.configure(GUARD, "")))
                    .await
            }
            CorruptPlugin => self.on_each(|it| it.install_bytes(GUARD, &self.guard[..9000])).await,
            RunawayPlugin => {
                let (module, yaml) = (fs::read(stock_plugin("probe")?)?, "settings: {spin: true}");
                self.on_each(|it| it.configure(GUARD, yaml).and(it.install_bytes(GUARD, &module)))
                    .await?;
                sleep(2 * CALM).await;
                Ok(())
            }
            LoseLeader => self.lose_leader().await,
            RestartApiServer => {
                self.cluster.stop_api_server();
                self.cluster.compact_etcd().await?;
                self.cluster.restart_api_server().await
            }
            RestartEtcd => {
                fs::remove_file(&self.filler)?;
                self.cluster.restart_etcd().await?;
                try_eventually("etcd is compacted", async || self.cluster.compact_etcd().await)
                    .await
            }
            FillCache => {
                let error = io::copy(&mut io::repeat(0), &mut File::create(&self.filler)?).err();
                anyhow::ensure!(error.is_some_and(|it| it.kind() == io::ErrorKind::StorageFull));
                Ok(())
            }
        }
    }

    async fn on_each(
        &self,
        change: impl Fn(&quarterdeck_testbed::PluginDir) -> Result<()>,
    ) -> Result<()> {
        for daemon in &self.pair.daemons {
            change(&daemon.plugins)?;
            sleep(STAGGER).await;
        }
        Ok(())
    }

    /// Kills the first replica if it leads, and otherwise pauses the second past its lease.
    async fn lose_leader(&mut self) -> Result<()> {
        let leader = self.pair.leader().await?;
        let lost = Instant::now();
        self.pair.daemons[leader].signal([Signal::KILL, Signal::STOP][leader])?;
        // Where no plugin is asked, so that it measures the scheduler's return alone.
        let mut canary =
            objects::pod_asking(&format!("canary-{}", self.faults), "quarterdeck", &json!({}));
        canary["metadata"]["namespace"] = "kube-system".into();
        let admin = &self.cluster.admin;
        admin.create(&canary).await?;
        try_eventually("a pod is bound again", async || {
            anyhow::Ok(admin.get(&canary).await?["spec"]["nodeName"].is_string())
        })
        .await?;
        self.failovers.push(lost.elapsed().as_secs_f64());
        eprintln!("     replica {leader} was replaced in {:.1?}", lost.elapsed());
        admin.delete(&canary).await?;
        match leader {
            0 => self.pair.daemons[0].respawn().await,
            _ => self.pair.daemons[1].signal(Signal::CONT),
        }
    }
}
