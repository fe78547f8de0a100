//! How fast pods are placed: in process, against kube-scheduler, and in Google's five phases.

pub mod backlog;
mod chart;
pub mod clock;
mod floors;
pub mod in_process;
pub mod jobs;
mod observer;
mod phases;
pub mod varied;

use std::path::PathBuf;

use anyhow::Result;
use clap::{ValueEnum, value_parser};
use quarterdeck_testbed::figures::Report;

use self::backlog::Backlog;
use self::varied::Rules;
use crate::parts::Only;
use crate::rounds::Against;

#[derive(clap::Args)]
pub struct Options {
    /// Nodes on the real control plane
    #[arg(long, default_value_t = 5000, value_parser = value_parser!(u32).range(13..))]
    nodes: u32,
    /// Rounds for the ratios, in each of which every contender drains a backlog
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    /// Pods in a backlog; never more than there are nodes
    #[arg(long, default_value_t = 4000, value_parser = value_parser!(u32).range(10..))]
    backlog: u32,
    /// Fill the backlog with identical pods that take a node each, and not with varied Deployments
    #[arg(long)]
    identical: bool,
    #[command(flatten)]
    against: Against,
    /// Minutes after which a phase is given up, and those after it are left out
    #[arg(long, default_value_t = 20)]
    phase_limit: u64,
    #[command(flatten)]
    only: Only<Part>,
    /// Where to draw the phases [default: scheduling.svg in Cargo's target directory]
    #[arg(long)]
    svg: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    InProcess,
    Phases,
    Preemption,
    Direct,
    Extender,
}

pub async fn run(options: &Options) -> Result<Report> {
    let mut report =
        Report::new(format!("Scheduling, with {} nodes on the control plane", options.nodes));
    // First, since it reads this process's own peak memory.
    if options.only.wants(Part::InProcess) {
        in_process::measure(options.rounds, &mut report)?;
    }
    if options.only.wants(Part::Phases) {
        phases::measure(options, &mut report).await?;
    }
    if options.only.wants(Part::Preemption) {
        phases::measure_preemption(options, &mut report).await?;
    }
    if options.only.wants(Part::Direct) || options.only.wants(Part::Extender) {
        let rules = if options.identical { &[] } else { Rules::ALL };
        let mut backlog =
            Backlog::new(options.nodes as usize, options.backlog as usize, rules).await?;
        if options.only.wants(Part::Direct) {
            backlog::measure_direct(options, &mut backlog, &mut report).await?;
        }
        if options.only.wants(Part::Extender) {
            backlog::measure_extender(options, &mut backlog, &mut report).await?;
        }
    }
    Ok(report)
}
