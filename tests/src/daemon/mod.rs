//! The real `quarterdeck run`, seen from outside.

mod builder;

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
pub use builder::DaemonBuilder;
use rustix::process::Signal;
use serde_json::Value;

use crate::http::Endpoint;
use crate::{PluginDir, Process, Scratch, try_eventually};

/// A running daemon. Begin with [`Daemon::on`] or [`Daemon::offline`].
pub struct Daemon {
    process: Process,
    earlier_logs: String,
    launcher: Launcher,
    /// The extra arguments, to change before a [`restart`](Self::restart).
    pub args: Vec<OsString>,
    /// The directory that it serves.
    pub plugins: PluginDir,
    _files: Scratch,
}

/// What stays the same across restarts.
struct Launcher {
    binary: PathBuf,
    /// Flags that take a path.
    inputs: Vec<(&'static str, PathBuf)>,
    env: Vec<(OsString, OsString)>,
    cache_dir: PathBuf,
    webhook: SocketAddr,
    admin: SocketAddr,
}

impl Launcher {
    async fn launch(&self, args: &[OsString]) -> Result<Process> {
        // With the limit of open files that a container or a service starts with.
        let mut command = Command::new("sh");
        command.args(["-c", r#"ulimit -Sn 1024 && exec "$0" "$@""#]).arg(&self.binary);
        command.args(["run", "--log-format", "json"]);
        command.arg(format!("--listen={}", self.webhook));
        command.arg(format!("--admin-listen={}", self.admin));
        for (flag, path) in &self.inputs {
            command.arg(flag).arg(path);
        }
        command.args(args).env_remove("RUST_LOG").env("QUARTERDECK_CACHE_DIR", &self.cache_dir);
        let mut process = Process::spawn("quarterdeck", command.envs(self.env.iter().cloned()))?;
        process.wait_for_log(r#""message":"listening""#).await?;
        Ok(process)
    }
}

impl Daemon {
    /// The address of the HTTPS port.
    pub fn webhook_address(&self) -> SocketAddr {
        self.launcher.webhook
    }

    /// The address of the admin port.
    pub fn admin_address(&self) -> SocketAddr {
        self.launcher.admin
    }

    /// Where it keeps compiled code.
    pub fn cache_dir(&self) -> &Path {
        &self.launcher.cache_dir
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Its resident memory.
    pub fn resident_megabytes(&self) -> Result<f64> {
        crate::figures::resident_megabytes(self.id())
    }

    /// Sends it a signal.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        self.process.signal(signal)
    }

    /// The admin port.
    pub fn admin(&self) -> Endpoint {
        Endpoint::plain(self.launcher.admin)
    }

    /// The authority behind the certificate of the HTTPS port, as PEM.
    pub async fn authority(&self) -> Result<String> {
        self.admin().get("/ca.crt").await?.text()
    }

    /// The HTTPS port, trusted through the present [`authority`](Self::authority).
    pub async fn webhook(&self) -> Result<Endpoint> {
        Endpoint::tls(self.launcher.webhook, &self.authority().await?)
    }

    /// Posts JSON to the HTTPS port. Any status but 200 is an error.
    pub async fn post(&self, path: &str, body: &Value) -> Result<Value> {
        self.webhook().await?.post(path, body).await?.json()
    }

    /// Whether `/readyz` answers 200.
    pub async fn is_ready(&self) -> bool {
        answers_ready(&self.admin()).await
    }

    /// Waits until `/readyz` answers 200.
    pub async fn wait_until_ready(&mut self) -> Result<()> {
        let admin = self.admin();
        self.process.wait_until("is ready", async |_| answers_ready(&admin).await).await
    }

    /// The whole of `/plugins`.
    pub async fn status(&self) -> Result<Value> {
        self.admin().get("/plugins").await?.json()
    }

    /// One plugin's entry in `/plugins`, or null if it has none.
    pub async fn plugin_status(&self, name: &str) -> Result<Value> {
        let status = self.status().await?;
        let plugins = status["plugins"].as_array().context("/plugins has no list of plugins")?;
        Ok(plugins.iter().find(|plugin| plugin["name"] == name).cloned().unwrap_or_default())
    }

    /// Waits until `/plugins` shows a plugin in a state, such as `serving`, and returns its entry.
    pub async fn wait_for_plugin(&self, name: &str, state: &str) -> Result<Value> {
        try_eventually(&format!("{name} is {state}"), async || {
            let plugin = self.plugin_status(name).await?;
            ensure!(plugin["state"] == state, "its entry is {plugin}");
            Ok(plugin)
        })
        .await
    }

    /// Waits until a plugin's webhook entry is as it should be.
    pub async fn until_registered(&self, name: &str) -> Result<()> {
        try_eventually(&format!("{name} is registered"), async || {
            ensure!(
                self.plugin_status(name).await?["registered"] == true,
                "{}",
                self.status().await?
            );
            Ok(())
        })
        .await
    }

    /// Whether it answers within a second, and says that it leads.
    pub async fn leads(&self) -> bool {
        let status = tokio::time::timeout(Duration::from_secs(1), self.status()).await;
        matches!(status, Ok(Ok(it)) if it["isLeader"] == true)
    }

    /// Whether its process has not ended.
    pub fn is_running(&mut self) -> bool {
        self.process.is_running()
    }

    /// The text of `/metrics`.
    pub async fn metrics(&self) -> Result<String> {
        self.admin().get("/metrics").await?.text()
    }

    /// The sum of the series of this name that have all these labels; zero if there are none.
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Result<f64> {
        let labels: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value:?}")).collect();
        let mut sum = 0.0;
        for (series, value) in self.metrics().await?.lines().filter_map(|l| l.rsplit_once(' ')) {
            let parts: Vec<_> = series.split(['{', ',', '}']).collect();
            if parts[0] == name && labels.iter().all(|label| parts.contains(&label.as_str())) {
                sum += value.parse::<f64>().with_context(|| format!("reading {series}"))?;
            }
        }
        Ok(sum)
    }

    /// Everything that it has logged, before restarts too: one JSON object a line.
    pub fn log(&self) -> String {
        self.earlier_logs.clone() + &self.process.log()
    }

    /// The [`log`](Self::log), parsed.
    pub fn log_entries(&self) -> Vec<Value> {
        self.log().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// Sends SIGTERM at once. The future waits for the exit.
    pub fn terminate(&mut self) -> impl Future<Output = Result<ExitStatus>> {
        let signalled = self.process.signal(Signal::TERM);
        async {
            signalled?;
            self.process.exit_status().await
        }
    }

    /// Ends it as `kill -9` does.
    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// Starts it again on the same ports and directory, killing it first if it still runs, and
    /// waits until it is ready.
    pub async fn restart(&mut self) -> Result<()> {
        self.respawn().await?;
        self.wait_until_ready().await
    }

    /// Like [`restart`](Self::restart), but waits only until it listens.
    pub async fn respawn(&mut self) -> Result<()> {
        self.kill();
        let process = self.launcher.launch(&self.args).await?;
        self.earlier_logs = self.log();
        self.process = process;
        Ok(())
    }
}

async fn answers_ready(admin: &Endpoint) -> bool {
    admin.get("/readyz").await.is_ok_and(|response| response.status == 200)
}
