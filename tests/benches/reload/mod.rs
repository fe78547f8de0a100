//! Replacing plugins while the daemon decides.

mod compiling;
mod swaps;

use anyhow::Result;
use clap::{ValueEnum, value_parser};
use quarterdeck_testbed::figures::Report;

use crate::parts::Only;

#[derive(clap::Args)]
pub struct Options {
    /// Swaps between two modules that were compiled before
    #[arg(long, default_value_t = 200, value_parser = value_parser!(u32).range(1..))]
    swaps: u32,
    /// Swaps to modules that were never compiled
    #[arg(long, default_value_t = 20, value_parser = value_parser!(u32).range(1..))]
    cold_swaps: u32,
    /// Requests in flight
    #[arg(long, default_value_t = 16, value_parser = value_parser!(u32).range(1..))]
    connections: u32,
    /// Rounds for the latency during a compile, in each of which there is also a quiet spell
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    #[command(flatten)]
    only: Only<Part>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Swaps,
    Compiling,
}

pub async fn run(options: &Options) -> Result<Report> {
    let mut report = Report::new(format!("Reloading, with {} connections", options.connections));
    if options.only.wants(Part::Swaps) {
        swaps::measure(options, &mut report).await?;
    }
    if options.only.wants(Part::Compiling) {
        compiling::measure(options, &mut report).await?;
    }
    Ok(report)
}
