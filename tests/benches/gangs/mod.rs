//! What a cluster for AI jobs asks of a scheduler: whole gangs, quotas, preemption and spreading.

mod mixed;
mod observer;
mod planning;
mod races;

use anyhow::Result;
use clap::{ValueEnum, value_parser};
use quarterdeck_testbed::figures::Report;
use quarterdeck_testbed::objects::{self, GPU, merged};
use serde_json::{Value, json};

use crate::parts::Only;
use crate::rounds::Against;

const GPUS_PER_NODE: u32 = 8;
const RACKS: &str = "settings: {levels: [rack, block]}";

#[derive(clap::Args)]
pub struct Options {
    /// Gangs in the mixed workload
    #[arg(long, default_value_t = 150)]
    gangs: usize,
    /// How often the leader is killed among them
    #[arg(long, default_value_t = 4)]
    kills: usize,
    /// Gangs that then preempt, one at a time
    #[arg(long, default_value_t = 20)]
    preemptions: usize,
    /// Rounds for the times and the ratios
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    #[command(flatten)]
    against: Against,
    #[command(flatten)]
    only: Only<Part>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Planning,
    Mixed,
    Spread,
    Preemption,
}

pub async fn run(options: &Options) -> Result<Report> {
    let mut report =
        Report::new(format!("Gangs, quotas and preemption: {} rounds", options.rounds));
    if options.only.wants(Part::Planning) {
        planning::measure(options, &mut report).await?;
    }
    if options.only.wants(Part::Mixed) {
        mixed::measure(options, &mut report).await?;
    }
    if options.only.wants(Part::Spread) {
        races::spread(options, &mut report).await?;
    }
    if options.only.wants(Part::Preemption) {
        races::preemption(options, &mut report).await?;
    }
    Ok(report)
}

fn gpu_node(at: usize, per_rack: usize, per_block: usize) -> Value {
    let labels =
        json!({"rack": (at / per_rack).to_string(), "block": (at / per_block).to_string()});
    merged(
        objects::gpu_node(&format!("node-{at}"), GPUS_PER_NODE),
        &json!({"metadata": {"labels": labels}}),
    )
}

/// For `team-quota`. Each team has the namespace of its name.
fn quotas(teams: &[&str], guarantee: u32, ceiling: u32) -> String {
    let quota = |name: &&str| {
        (
            name.to_string(),
            json!({"namespaces": [name], "guarantee": {GPU: guarantee}, "ceiling": {GPU: ceiling}}),
        )
    };
    json!({"settings": {"teams": Value::from_iter(teams.iter().map(quota))}}).to_string()
}
