//! The baseline Pod Security Standard in Quarterdeck, in OPA and in the API server itself.

pub mod decision;
mod kubewarden;
pub mod pod_creation;
mod samples;
mod throughput;

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use quarterdeck_testbed::figures::Report;

use crate::load;
use crate::parts::Only;
use crate::rounds::Against;

const PLUGIN: &str = "pod-security";

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    load: load::Options,
    #[command(flatten)]
    against: Against,
    /// The absolute path of Kubewarden's policy-server, to run one Kubewarden policy in both
    #[arg(long, value_name = "PATH")]
    kubewarden: Option<PathBuf>,
    #[command(flatten)]
    only: Only<Part>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Decision,
    Throughput,
    Kubewarden,
    PodCreation,
}

pub async fn run(Options { load, against, kubewarden, only }: &Options) -> Result<Report> {
    let title = "Admitting a 2.5 KB pod under the baseline Pod Security Standard";
    let mut report =
        Report::new(format!("{title}: {} rounds, {} in flight", load.rounds, load.connections));
    if only.wants(Part::Decision) {
        decision::measure(load, &mut report)?;
    }
    if only.wants(Part::Throughput) {
        throughput::measure(load, against, &mut report).await?;
    }
    if let Some(server) = kubewarden.as_deref().filter(|_| only.wants(Part::Kubewarden)) {
        kubewarden::measure(load, server, against, &mut report).await?;
    }
    if only.wants(Part::PodCreation) {
        pod_creation::measure(load, &mut report).await?;
    }
    Ok(report)
}
