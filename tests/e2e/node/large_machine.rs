//! Devices and pod scope, which take more CPUs and devices than a test machine has. The runtime and
//! the kubelet are stand-ins here, with their own encoding of the messages.

use std::fs;
use std::process::Command;

use anyhow::Result;
use axum::Router;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use quarterdeck_testbed::{PluginDir, Process, Scratch, daemon_binary};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;

use super::PLUGIN;

fn varint(value: u64) -> Vec<u8> {
    if value < 128 {
        vec![value as u8]
    } else {
        [vec![value as u8 | 128], varint(value >> 7)].concat()
    }
}

fn number(tag: u8, value: u64) -> Vec<u8> {
    [vec![tag << 3], varint(value)].concat()
}

fn field(tag: u8, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&[tag << 3 | 2][..], &varint(bytes.as_ref().len() as u64), bytes.as_ref()].concat()
}

fn cpus(count: u64) -> Vec<u8> {
    field(2, field(1, number(1, count * 1024)))
}

struct Machine {
    runtime: UnixStream,
    daemon: Process,
    files: Scratch,
    _rest: (PluginDir, JoinSet<()>),
}

impl Machine {
    /// Three nodes of four CPUs, with CPU 0 reserved. The container `app` of the pod `near` has a
    /// device on node 2, and that of `torn` has one on node 1 and one on node 2.
    async fn start(flags: &[&str]) -> Result<Self> {
        let (files, plugins) = (Scratch::new()?, PluginDir::new()?);
        plugins.install_with(PLUGIN, "settings: {policy: single-numa-node}")?;
        for id in 0..3 {
            let folder = files.path().join(format!("devices/system/node/node{id}"));
            fs::create_dir_all(&folder)?;
            fs::write(folder.join("cpulist"), format!("{}-{}", id * 4, id * 4 + 3))?;
            fs::write(folder.join("meminfo"), "MemTotal: 999999 kB")?;
        }
        let holding = |pod, nodes: &[u64]| {
            let devices = nodes.iter().flat_map(|&id| {
                field(2, [field(1, "gpu"), field(3, field(1, number(1, id)))].concat())
            });
            field(
                1,
                [
                    field(1, pod),
                    field(2, "default"),
                    field(3, [field(1, "app"), devices.collect()].concat()),
                ]
                .concat(),
            )
        };
        let list = [holding("near", &[2]), holding("torn", &[1, 2])].concat();
        let reply = [&[0][..], &(list.len() as u32).to_be_bytes(), &list].concat();
        fs::create_dir(files.path().join("pod-resources"))?;
        let (kubelet, mut servers) =
            (UnixListener::bind(files.path().join("pod-resources/kubelet.sock"))?, JoinSet::new());
        let service = TowerToHyperService::new(Router::new().fallback(async || reply));
        servers.spawn(async move {
            while let Ok((stream, _)) = kubelet.accept().await {
                tokio::spawn(
                    hyper::server::conn::http2::Builder::new(TokioExecutor::new())
                        .serve_connection(TokioIo::new(stream), service.clone()),
                );
            }
        });

        let (socket, mut command) =
            (UnixListener::bind(files.path().join("nri.sock"))?, Command::new(daemon_binary()?));
        command.args([
            "node",
            "--sysfs",
            ".",
            "--kubelet-dir",
            ".",
            "--nri-socket",
            "nri.sock",
            "--holders-file",
            "holders",
        ]);
        command
            .args(["--admin-listen", "127.0.0.1:0", "--plugins"])
            .arg(plugins.path())
            .args(flags)
            .env_remove("NODE_NAME");
        command.env(
            "QUARTERDECK_CACHE_DIR",
            quarterdeck_tools::workspace::target_dir().join("tmp/compiled"),
        );
        let mut daemon = Process::spawn("quarterdeck-node", command.current_dir(files.path()))?;
        daemon.wait_for_log("listening").await?;
        Ok(Self { runtime: socket.accept().await?.0, daemon, files, _rest: (plugins, servers) })
    }

    /// Creates a container that asks for some of its pod's CPUs. Returns the reply as lossy text.
    async fn create(&mut self, pod: &str, name: &str, (own, of_pod): (u64, u64)) -> Result<String> {
        let linux = [field(2, cpus(of_pod)), field(3, "/kubepods/pod1")].concat();
        let sandbox = [field(1, pod), field(2, pod), field(4, "default"), field(8, linux)].concat();
        let container =
            [field(1, format!("{pod}-{name}")), field(3, name), field(11, field(3, cpus(own)))]
                .concat();
        self.call("CreateContainer", [field(1, sandbox), field(2, container)].concat()).await?;
        self.next_on(1).await
    }

    async fn call(&mut self, method: &str, payload: Vec<u8>) -> Result<()> {
        let request = [field(2, method), field(3, payload)].concat();
        let length = request.len() as u32;
        let words = [1, length + 10, length, 1].map(u32::to_be_bytes).concat();
        Ok(self.runtime.write_all(&[&words[..], &[1, 0], &request].concat()).await?)
    }

    async fn next_on(&mut self, wanted: u32) -> Result<String> {
        loop {
            let channel = self.runtime.read_u32().await?;
            let mut piece = vec![0; self.runtime.read_u32().await? as usize];
            self.runtime.read_exact(&mut piece).await?;
            if channel == wanted && piece.len() > 10 {
                return Ok(String::from_utf8_lossy(&piece).into_owned());
            }
        }
    }

    async fn until_held(&self, line: &str) {
        let holders = || fs::read_to_string(self.files.path().join("holders"));
        let shows = async || {
            anyhow::ensure!(holders()?.contains(line), "{}", holders()?);
            Ok(true)
        };
        quarterdeck_testbed::eventually(line, shows).await;
    }
}

#[tokio::test]
async fn a_container_is_pinned_near_its_devices_and_refused_for_them_only_when_asked() -> Result<()>
{
    let mut machine = Machine::start(&[]).await?;
    machine.create("near", "app", (2, 2)).await?;
    machine.until_held("default/near/app: CPUs 8-9, memory on 2").await;
    machine.create("torn", "app", (2, 2)).await?;
    machine.until_held("default/torn/app: CPUs 4-5, memory on 1-2").await;
    assert!(machine.daemon.log().contains("pinning it near the devices"));

    let reply = Machine::start(&["--strict-devices"]).await?.create("torn", "app", (2, 2)).await?;
    assert!(
        reply.contains("numa-policy: no one NUMA node holds all of cpu, memory, gpu"),
        "{reply}"
    );
    Ok(())
}

#[tokio::test]
async fn in_pod_scope_the_first_container_goes_where_the_whole_pod_fits() -> Result<()> {
    for (scope, first, second) in [("container", "1-2", "4-5"), ("pod", "4-5", "6-7")] {
        let mut machine = Machine::start(&["--scope", scope]).await?;
        for (name, cpus) in [("first", first), ("second", second)] {
            machine.create("pair", name, (2, 4)).await?;
            machine.until_held(&format!("default/pair/{name}: CPUs {cpus},")).await;
        }
    }
    Ok(())
}

#[tokio::test]
async fn an_update_that_the_runtime_dropped_while_creating_a_container_is_sent_again() -> Result<()>
{
    let mut machine = Machine::start(&[]).await?;
    machine.create("shared", "app", (0, 0)).await?;
    machine.create("near", "app", (2, 2)).await?;
    let stale = field(11, field(3, field(2, field(6, "0-11"))));
    let container = field(3, [field(1, "shared-app"), stale].concat());
    machine.call("StateChange", [number(1, 5), container].concat()).await?;
    let pushed = machine.next_on(2).await?;
    assert!(pushed.contains("UpdateContainers") && pushed.contains("0-7,10-11"), "{pushed}");
    Ok(())
}
