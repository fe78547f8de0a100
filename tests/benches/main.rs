//! `cargo xtask bench NAME`. Progress goes to standard error, and the report to standard output.

mod admission;
mod capacity;
mod faults;
mod gangs;
mod instructions;
mod languages;
mod load;
mod opa;
mod parts;
mod policies;
mod pools;
mod reload;
mod rounds;
mod scheduling;
mod tiny;
mod topology;
mod victims;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};
use quarterdeck_testbed::daemon_binary;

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
    /// Fifty plugins against one, and Constraints against OPA
    Policies(policies::Options),
    /// Swapping a plugin under load, and what compiling costs other decisions
    Reload(reload::Options),
    /// Training and inference jobs on thousands of nodes, and speed against kube-scheduler
    Scheduling(scheduling::Options),
    /// Gangs of three teams under kills of the leader, and spreading and preemption against kube-scheduler
    Gangs(gangs::Options),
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
    /// Instructions for one admission and one scheduling decision, against the recorded counts
    Instructions(instructions::Options),
    /// All of these at a tiny size, to show that they still run. The figures mean nothing
    Tiny {
        /// Only these
        names: Vec<String>,
    },
}

// One thread, so that the load leaves the other cores to what is being measured.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    match Arguments::parse().benchmark {
        Some(benchmark) => run(benchmark).await,
        None => Ok(Arguments::command().print_help()?),
    }
}

async fn run(benchmark: Benchmark) -> Result<()> {
    let report = match benchmark {
        Benchmark::Admission(options) => admission::run(&options).await?,
        Benchmark::Policies(options) => policies::run(&options).await?,
        Benchmark::Reload(options) => reload::run(&options).await?,
        Benchmark::Scheduling(options) => scheduling::run(&options).await?,
        Benchmark::Gangs(options) => gangs::run(&options).await?,
        Benchmark::Victims(options) => victims::run(&options).await?,
        Benchmark::Capacity(options) => capacity::run(&options).await?,
        Benchmark::Pools(options) => pools::run(&options).await?,
        Benchmark::Topology(options) => topology::run(&options).await?,
        Benchmark::Languages(options) => languages::run(&options)?,
        Benchmark::Faults(options) => faults::run(&options).await?,
        Benchmark::Instructions(options) => instructions::run(&options).await?,
        Benchmark::Tiny { names } => return Box::pin(run_tiny(&names)).await,
    };
    if cfg!(debug_assertions) {
        eprintln!("This is a debug build, so its speeds mean nothing.");
    }
    println!("{report}");
    Ok(())
}

async fn run_tiny(only: &[String]) -> Result<()> {
    tiny::switch_on();
    let command = Arguments::command();
    let all = command.get_subcommands().map(clap::Command::get_name).filter(|it| *it != "tiny");
    for name in if only.is_empty() {
        all.collect()
    } else {
        Vec::from_iter(only.iter().map(String::as_str))
    } {
        let flags = tiny::flags(name).with_context(|| format!("{name} has no tiny size"))?;
        let own = daemon_binary()?.to_string_lossy().into_owned();
        let words =
            flags.split_whitespace().map(|it| if it == tiny::OWN_BINARY { &own } else { it });
        let words = ["bench", name].into_iter().chain(words);
        let benchmark = Arguments::try_parse_from(words)?.benchmark.context("no benchmark")?;
        let started = std::time::Instant::now();
        run(benchmark).await.with_context(|| format!("bench {name} {flags}"))?;
        eprintln!("bench {name} ran in {:.0?}", started.elapsed());
    }
    Ok(())
}
