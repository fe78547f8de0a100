//! Cleaning up after a process that had no chance to.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

/// A shell that runs a script if this process dies, by `kill -9` too, before the value is dropped.
///
/// The shell waits on a pipe that only this process holds. Unlike `PR_SET_PDEATHSIG`, that needs
/// no `unsafe` and does not fire when the thread that started it ends.
pub(crate) struct Watchdog(Child);

impl Watchdog {
    /// The shell leads a new process group, out of the reach of Ctrl-C.
    pub(crate) fn start(script: &str, args: &[&OsStr]) -> Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.arg("-c").arg(format!("read -r _; {script}")).arg("watchdog").args(args);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        Ok(Self(shell.spawn().context("starting a watchdog shell")?))
    }

    pub(crate) fn process_group(&self) -> i32 {
        self.0.id().cast_signed()
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // These fail only if the shell is already gone.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
