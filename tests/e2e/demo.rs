//! The demo, on a real control plane and without one.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use quarterdeck_testbed::{Process, Scratch, daemon_binary, eventually, stock_plugin};
use rustix::process::Signal;

use crate::testbed::{children_of, is_running};

const FALLBACK: &str = "Falling back to `quarterdeck run --objects`";

fn demo() -> Result<Command> {
    // Built here, so that compiling does not count against the deadline.
    stock_plugin("pod-security")?;
    daemon_binary()?;
    Ok(Command::new(env!("CARGO_BIN_EXE_demo")))
}

fn assert_admitted_then_denied(log: &str) {
    let (before, after) = log.split_once("dropping in pod-security.wasm").expect(log);
    assert!(before.contains("admitted"), "{log}");
    assert!(after.contains("denied: ") && after.contains(r#""app" is privileged"#), "{log}");
}

/// A demo that was given `--keep`, and has finished its story.
struct Kept {
    process: Process,
    children: Vec<u32>,
    paths: [PathBuf; 2],
}

impl Kept {
    async fn start() -> Result<Self> {
        let mut process = Process::spawn("demo", demo()?.arg("--keep"))?;
        process.wait_for_log("Press Ctrl-C").await?;
        let log = process.log();
        let printed = |label| log.lines().find_map(|line| line.strip_prefix(label)).expect(&log);
        let paths = ["Kubeconfig: ", "Plugin directory: "].map(printed).map(PathBuf::from);
        assert!(paths.iter().all(|path| path.exists()));
        let children = children_of(process.id());
        assert!(children.len() >= 3, "etcd, the API server and the daemon run");
        Ok(Self { process, children, paths })
    }

    fn has_left_nothing(&self) -> bool {
        !self.children.iter().any(|&id| is_running(id)) && !self.paths.iter().any(|p| p.exists())
    }
}

#[tokio::test]
async fn a_kept_demo_shows_all_five_decisions_on_a_real_cluster_until_ctrl_c() -> Result<()> {
    let mut kept = Kept::start().await?;
    let log = kept.process.log();
    assert_admitted_then_denied(&log);
    let after =
        |label| log.lines().find_map(|line| line.trim().strip_prefix(label)).expect(&log).trim();
    assert_eq!(after("idle:"), after("removed:"));
    for shown in
        ["2 on left, 2 on right", "4 on ", "on the new node demo-", "given back", "database"]
    {
        assert!(log.contains(shown), "{shown} is not in {log}");
    }

    let suggestion =
        log.lines().find(|line| line.contains("kubectl")).context("no kubectl line")?;
    let mut shell = Command::new("sh");
    let home = Scratch::new()?;
    let tried = shell.args(["-c", suggestion]).env("HOME", home.path()).output()?;
    assert!(String::from_utf8(tried.stderr)?.contains("denied the request: pod-security: "));

    kept.process.signal(Signal::INT)?;
    assert!(kept.process.exit_status().await?.success());
    assert!(kept.has_left_nothing());
    Ok(())
}

#[tokio::test]
async fn nothing_outlives_a_demo_that_is_killed() -> Result<()> {
    let mut kept = Kept::start().await?;
    kept.process.kill();
    eventually("its processes and files are gone", async || kept.has_left_nothing()).await;
    Ok(())
}

#[tokio::test]
async fn without_a_control_plane_the_demo_falls_back_and_says_so() -> Result<()> {
    let broken = Scratch::new()?;
    for program in quarterdeck_tools::programs::KUBERNETES_PROGRAMS {
        symlink("/bin/false", broken.path().join(program))?;
    }
    let path = format!("{}:{}", broken.path().display(), std::env::var("PATH")?);
    let mut demo = Process::spawn("demo", demo()?.env("PATH", path))?;

    assert!(demo.exit_status().await?.success());
    let log = demo.log();
    assert!(log.contains("etcd ended early") && log.contains(FALLBACK), "{log}");
    assert_admitted_then_denied(&log);
    Ok(())
}
