//! The baseline Pod Security Standard in Quarterdeck, in OPA and in the API server itself.

mod decision;
pub mod pod_creation;
mod samples;
mod throughput;

use anyhow::Result;
use clap::value_parser;
use quarterdeck_testbed::figures::Report;

const PLUGIN: &str = "pod-security";

#[derive(clap::Args)]
pub struct Options {
    /// Rounds, in each of which every contender takes a turn
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    pub rounds: u32,
    /// Seconds of load in a turn
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    pub seconds: u32,
    /// Requests in flight under load
    #[arg(long, default_value_t = 32, value_parser = value_parser!(u32).range(1..))]
    pub connections: u32,
    /// Pods created through the API server in a turn
    #[arg(long, default_value_t = 300, value_parser = value_parser!(u32).range(1..))]
    pub pods: u32,
}

pub async fn run(options: &Options) -> Result<Report> {
    let title = "Admitting a 2.5 KB pod under the baseline Pod Security Standard";
    let mut report = Report::new(format!("{title}: medians of {} rounds", options.rounds));
    decision::measure(options, &mut report)?;
    throughput::measure(options, &mut report).await?;
    pod_creation::measure(options, &mut report).await?;
    Ok(report)
}
