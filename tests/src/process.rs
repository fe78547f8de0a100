//! Child processes that keep a log and never outlive this process.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::{env, fs, thread};

use anyhow::{Context, Result, anyhow};
use rustix::process::{Pid, Signal, kill_process};

use crate::watchdog::Watchdog;
use crate::{Scratch, try_eventually};

const TAIL_LINES: usize = 25;

/// A running program. It is killed when dropped, or when this process dies.
pub struct Process {
    name: String,
    child: Child,
    log: PathBuf,
    _watchdog: Watchdog,
    _log_dir: Scratch,
}

impl Process {
    /// Starts a program with both of its outputs going to its [`log`](Self::log).
    pub fn spawn(name: &str, command: &mut Command) -> Result<Self> {
        let log_dir = Scratch::new()?;
        let log = log_dir.path().join(format!("{name}.log"));
        let file = File::create(&log).with_context(|| format!("creating the log of {name}"))?;
        // The program joins the group of a watchdog that is already waiting, so there is no moment
        // without one, and no process id that could have been reused by the time it acts.
        let watchdog = Watchdog::start("kill -s KILL 0", &[])?;
        command.process_group(watchdog.process_group());
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        let child = command.spawn().with_context(|| format!("starting {name}"))?;
        Ok(Self { name: name.to_owned(), child, log, _watchdog: watchdog, _log_dir: log_dir })
    }

    /// What it was started as.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Everything that the program has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Waits until `ready` says so. Fails at once, with the end of the log, if the program exits.
    pub async fn wait_until(
        &mut self,
        description: &str,
        mut ready: impl AsyncFnMut(&Self) -> bool,
    ) -> Result<()> {
        let description = format!("{} {description}", self.name);
        let waited = try_eventually(&description, async || {
            let exit = self.child.try_wait().ok().flatten();
            if ready(self).await {
                return Some(Ok(()));
            }
            exit.map(|status| Err(anyhow!("{} ended early ({status})", self.name)))
        });
        waited.await.flatten().map_err(|error| anyhow!("{error}\n{}", self.log_tail()))
    }

    /// Waits until the program has printed this text.
    pub async fn wait_for_log(&mut self, text: &str) -> Result<()> {
        self.wait_until(&format!("logs {text:?}"), async |this| this.log().contains(text)).await
    }

    /// Sends a signal, unless the program has exited.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        if self.child.try_wait()?.is_none() {
            kill_process(Pid::from_child(&self.child), signal)
                .with_context(|| format!("signalling {}", self.name))?;
        }
        Ok(())
    }

    /// Whether it has not ended.
    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Waits for the program to exit.
    pub async fn exit_status(&mut self) -> Result<ExitStatus> {
        try_eventually(&format!("{} exits", self.name), async || self.child.try_wait()).await
    }

    /// Ends the program as `kill -9` does, and returns once it is gone.
    pub fn kill(&mut self) {
        // These fail only if it is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n");
        format!("---- end of the log of {} ----\n{tail}", self.name)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() || output_is_shown_only_on_failure() {
            eprintln!("{}", self.log_tail());
        }
    }
}

/// A test that is returning an error cannot be told from one that passed, so the choice is left to
/// the test harness, which names its threads by the tests' paths.
fn output_is_shown_only_on_failure() -> bool {
    let in_test = thread::current().name().is_some_and(|name| name.contains("::"));
    in_test && !env::args_os().any(|arg| arg == "--nocapture" || arg == "--no-capture")
}
