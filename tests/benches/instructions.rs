//! Counts the instructions of a decision under Valgrind, which varies far less than time does.
//!
//! This program runs itself twice, for few decisions and for more. Start-up is the same in both.

use std::fs;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use quarterdeck_sandbox::Sandbox;
use quarterdeck_testbed::figures::Report;
use quarterdeck_testbed::{PluginDir, Scratch, objects};
use quarterdeck_tools::{programs, workspace};
use serde_json::Value;

use crate::admission::decision;
use crate::scheduling::in_process::Simulation;
use crate::scheduling::jobs::DIRECT;
use crate::scheduling::varied::{self, Rules};

const RECORD: &str = "tests/benches/instructions.json";
const PROFILE: &str = if cfg!(debug_assertions) { "debug" } else { "release" };
const FEW: usize = 40;
const MORE: usize = 140;
const NODES: usize = 300;
/// Valgrind makes a call some twenty times slower.
const PATIENT: &str = "timeout: 10s";

#[derive(clap::Args)]
pub struct Options {
    /// Write the counts to tests/benches/instructions.json, for later runs to compare with
    #[arg(long)]
    record: bool,
    /// Only make the decisions that are being counted
    #[arg(long, hide = true, requires = "times")]
    make: Option<Decision>,
    #[arg(long, hide = true)]
    times: Option<usize>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Decision {
    Admission,
    Scheduling,
}

pub async fn run(options: &Options) -> Result<Report> {
    let mut report = Report::new(format!("Instructions for one decision, in a {PROFILE} build"));
    if let Some((decision, times)) = options.make.zip(options.times) {
        return make(decision, times).await.map(|()| report);
    }
    let file = workspace::root().join(RECORD);
    let mut recorded: Value = serde_json::from_slice(&fs::read(&file)?).context(RECORD)?;
    for name in ["admission", "scheduling"] {
        // This fills the cache with code for Valgrind's processor.
        valgrind(&["--tool=none"], name, 0)?;
        let each = count(name, MORE)?.saturating_sub(count(name, FEW)?) / (MORE - FEW) as u64;
        report.add(&format!("{name}_instructions"), &format!("One {name} decision"), each as f64);
        let earlier = std::mem::replace(&mut recorded[PROFILE][name], each.into()).as_f64();
        let change = 100.0 * (each as f64 / earlier.unwrap_or(f64::NAN) - 1.0);
        report.add(
            &format!("{name}_change_percent"),
            "  change from the recorded count, %",
            change,
        );
    }
    if options.record {
        fs::write(file, format!("{recorded:#}\n"))?;
    }
    Ok(report)
}

fn count(decision: &str, times: usize) -> Result<u64> {
    let files = Scratch::new()?;
    let file = files.path().join("counts");
    let output = format!("--cachegrind-out-file={}", file.display());
    valgrind(&["--tool=cachegrind", "--cache-sim=no", &output], decision, times)?;
    let counts = fs::read_to_string(file)?;
    let summary = counts.lines().find_map(|line| line.strip_prefix("summary: "));
    Ok(summary.context("Cachegrind gave no summary")?.trim().parse()?)
}

fn valgrind(flags: &[&str], decision: &str, times: usize) -> Result<()> {
    let mut command = Command::new(programs::valgrind()?);
    command.args(flags).arg(std::env::current_exe()?);
    command.args(["instructions", "--make", decision, "--times", &times.to_string()]);
    quarterdeck_tools::output(&mut command).map(drop)
}

async fn make(decision: Decision, times: usize) -> Result<()> {
    let cache = workspace::target_dir().join("tmp/compiled");
    let (plugins, sandbox) = (PluginDir::new()?, Sandbox::new(Some(&cache))?);
    match decision {
        Decision::Admission => admit(&plugins, sandbox, times).await,
        Decision::Scheduling => {
            plugins.install_with("node-score", PATIENT)?;
            // The scheduler decides ahead of what it is asked for, so there are more pods than that.
            let pods = varied::pods(DIRECT, Rules::ALL).take(MORE + FEW);
            Simulation::with(&plugins, sandbox, (0..NODES).map(varied::node), pods)?
                .bind(times)
                .await
        }
    }
}

async fn admit(plugins: &PluginDir, sandbox: Arc<Sandbox>, times: usize) -> Result<()> {
    plugins.install_with("pod-security", PATIENT)?;
    let admission = decision::admission(plugins, sandbox)?;
    let review = objects::pod_review(&objects::typical_pod()).to_string();
    for _ in 0..times {
        let reply = String::from_utf8(decision::decide(&admission, &review).await?)?;
        ensure!(reply.contains(r#""allowed":true"#), "the pod is not allowed: {reply}");
    }
    Ok(())
}
