//! `cargo xtask bench NAME`. Progress goes to standard error, and the report to standard output.

mod admission;
mod capacity;
mod faults;
mod languages;
mod load;
mod pools;
mod reload;
mod scheduling;
mod topology;
mod victims;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

/// As in the daemon, for what is measured in process.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures the real daemon from outside
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Arguments {
    #[command(subcommand)]
    benchmark: Option<Benchmark>,
    /// Cargo passes this to every benchmark.
    #[arg(long, global = true, hide = true)]
    bench: bool,
}

#[derive(Subcommand)]
enum Benchmark {
    /// Throughput against OPA, and what a policy adds to creating a pod
    Admission(admission::Options),
    /// Swapping a plugin under full load
    Reload(reload::Options),
    /// Training and inference jobs on thousands of nodes, and speed against kube-scheduler
    Scheduling(scheduling::Options),
    /// An oversubscribed mix sent through a virtual node
    Capacity(capacity::Options),
    /// A node pool under kills and failures, and what batching saves
    Pools(pools::Options),
    /// Choosing NUMA nodes on large machines, against the brute force
    Topology(topology::Options),
    /// How many busy pods a scale-down kills
    Victims(victims::Options),
    /// The same policy in five languages, and replaying a log
    Languages(languages::Options),
    /// All features on two replicas while things break, and then ten times the load
    Faults(faults::Options),
}

// One thread, so that the load leaves the other cores to what is being measured.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let report = match Arguments::parse().benchmark {
        Some(Benchmark::Admission(options)) => admission::run(&options).await?,
        Some(Benchmark::Reload(options)) => reload::run(&options).await?,
        Some(Benchmark::Scheduling(options)) => scheduling::run(&options).await?,
        Some(Benchmark::Victims(options)) => victims::run(&options).await?,
        Some(Benchmark::Capacity(options)) => capacity::run(&options).await?,
        Some(Benchmark::Pools(options)) => pools::run(&options).await?,
        Some(Benchmark::Topology(options)) => topology::run(&options).await?,
        Some(Benchmark::Languages(options)) => languages::run(&options)?,
        Some(Benchmark::Faults(options)) => faults::run(&options).await?,
        None => return Ok(Arguments::command().print_help()?),
    };
    if cfg!(debug_assertions) {
        eprintln!("This is a debug build, so its speeds mean nothing.");
    }
    println!("{report}");
    Ok(())
}
