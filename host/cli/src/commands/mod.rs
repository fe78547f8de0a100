//! The command line.

mod asking;
mod crds;
mod eval;
mod explain;
mod inspect;
mod migrate;
mod node;
mod push;
pub(crate) mod run;
mod status;

use std::fs;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::{CommandFactory, Parser};
use quarterdeck_authoring::{Verdict, bench, build, new, replay, stock, test};
use quarterdeck_cluster::Model;
use quarterdeck_formats::manifest;
use quarterdeck_formats::output::Format;
use quarterdeck_policy::{PluginSet, Slot};
use quarterdeck_pools::supervisor;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

use crate::config::Config;

/// A WebAssembly policy plugin host for Kubernetes.
///
/// Exit status: 0 for success, 1 when something was refused, held or not as expected, 2 for an error.
#[derive(Parser)]
#[command(name = "quarterdeck", version)]
pub(crate) enum Command {
    /// Run the cluster daemon.
    Run(run::Args),
    /// Run the node daemon, which pins containers to CPUs and NUMA nodes.
    Node(node::Args),
    /// Make one decision for each input, with no cluster.
    #[command(subcommand)]
    Eval(eval::Command),
    /// Make a plugin's project, with a sample policy and its test cases.
    New(new::Args),
    /// Compile a project into one .wasm.
    Build(build::Args),
    /// Run a plugin's test cases, or gator suites.
    Test(test::Args),
    /// Measure a plugin's time and memory against its limits.
    Bench(bench::Args),
    /// Publish a plugin to an OCI registry, and print the .yaml that names it.
    Push(push::Args),
    /// Build the stock plugins into a folder. It takes Cargo.
    Stock(stock::Args),
    /// Show what plugins would decide differently from a decision log.
    Replay(replay::Args),
    /// Carry Gatekeeper's or Kubewarden's policies over, in monitor mode.
    Migrate(migrate::Args),
    /// Show how every replica, plugin, pool and capacity report is.
    Status(status::Args),
    /// Show the daemons' recent decisions about a pod, a workload, a pool or a plugin.
    Explain(explain::Args),
    /// Show what a plugin exports and wants, or why it will not load.
    Inspect(inspect::InspectArgs),
    /// Do the same as `inspect` for every plugin in a directory.
    Check(inspect::CheckArgs),
    /// Print the CustomResourceDefinitions of Plugin, PolicyException, DecisionReview and NodePool.
    Crds,
    /// Print a script that completes these commands in a shell.
    Completions {
        /// The shell.
        shell: clap_complete::Shell,
    },
    /// For the daemon's own use.
    #[command(hide = true)]
    Supervise(supervisor::Args),
}

/// How a command ended. The worst wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Exit {
    Success,
    Denied,
    Error,
}

impl Exit {
    fn unless(passed: bool) -> Self {
        if passed { Self::Success } else { Self::Denied }
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let command = Command::parse();
    match &command {
        // The model logs each failed watch itself, in fewer words than the client does.
        Command::Run(args) => start_logging(args.log_format, "info,kube_runtime=error"),
        Command::Node(args) => start_logging(args.log_format, "info"),
        // These print their own findings, so the log has only what plugins write.
        _ => start_logging(Format::Text, "error,quarterdeck_sandbox=info"),
    }
    ExitCode::from(execute(command).unwrap_or_else(report) as u8)
}

fn execute(command: Command) -> Result<Exit> {
    let runtime = || tokio::runtime::Runtime::new().context("starting the async runtime");
    let sandbox = || Config::default().sandbox();
    match command {
        Command::Run(args) => runtime()?.block_on(run::run(args)),
        Command::Node(args) => runtime()?.block_on(node::run(args)).map(|()| Exit::Success),
        Command::Eval(command) => runtime()?.block_on(eval::run(command)),
        Command::New(args) => new::run(args).map(|()| Exit::Success),
        Command::Build(args) => build::run(args).map(|()| Exit::Success),
        Command::Test(args) => Ok(match runtime()?.block_on(test::run(args, &sandbox()?))? {
            Verdict::Passed => Exit::Success,
            Verdict::Failed => Exit::Denied,
            Verdict::Error => Exit::Error,
        }),
        Command::Bench(args) => runtime()?.block_on(bench::run(args, sandbox()?)).map(Exit::unless),
        Command::Replay(args) => {
            let (mut config, objects) =
                (Config::read(args.config.as_deref())?, read_objects(&args.objects)?);
            config.gatekeeper.grant_kinds_of(&objects);
            let cluster =
                (!args.objects.is_empty()).then(|| Model::of_manifests(objects)).transpose()?;
            let load = |directory: &Path| load_whole(&config, directory);
            runtime()?.block_on(replay::run(args, load, cluster)).map(Exit::unless)
        }
        Command::Migrate(args) => runtime()?.block_on(migrate::run(args)),
        Command::Push(args) => push::run(args).map(|()| Exit::Success),
        Command::Stock(args) => stock::run(args).map(|()| Exit::Success),
        Command::Status(args) => runtime()?.block_on(status::run(args)),
        Command::Crds => crds::run().map(|()| Exit::Success),
        Command::Completions { shell } => {
            // Into memory first, since the generator panics if it cannot write.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "quarterdeck", &mut script);
            Ok(io::stdout().write_all(&script).map(|()| Exit::Success)?)
        }
        Command::Explain(args) => runtime()?.block_on(explain::run(args)),
        Command::Inspect(args) => inspect::inspect(&args),
        Command::Check(args) => inspect::check(&args),
        Command::Supervise(args) => std::process::exit(supervisor::run(&args)?.into()),
    }
}

fn report(error: anyhow::Error) -> Exit {
    // Whoever closed the pipe, as `head` does, has read enough.
    if error.downcast_ref().is_none_or(|it: &io::Error| it.kind() != io::ErrorKind::BrokenPipe) {
        let _ = writeln!(io::stderr(), "error: {error:#}");
    }
    Exit::Error
}

fn start_logging(format: Format, default_filter: &str) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| default_filter.into());
    let logger = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_writer(io::stderr);
    match format {
        Format::Text => logger.with_ansi(io::stderr().is_terminal()).init(),
        Format::Json => logger.json().flatten_event(true).init(),
    }
}

/// Going on without a plugin that does not load would pass what it might have refused.
fn load_whole(config: &Config, directory: &Path) -> Result<PluginSet> {
    let plugins = config.loader()?.load_directory(directory)?;
    let of_files = plugins.file_errors.iter().map(String::as_str);
    let errors: Vec<_> = of_files.chain(plugins.slots.values().filter_map(Slot::error)).collect();
    ensure!(
        errors.is_empty(),
        "loading the plugins in {}: {}",
        directory.display(),
        errors.join("; ")
    );
    warn_of_strays(&plugins, directory);
    Ok(plugins)
}

fn saved_cluster(files: &[PathBuf]) -> Result<Arc<Model>> {
    Model::of_manifests(read_objects(files)?)
}

fn read_objects(files: &[PathBuf]) -> Result<Vec<manifest::Manifest>> {
    Ok(files.iter().map(|file| manifest::read(file)).collect::<Result<Vec<_>>>()?.concat())
}

fn warn_of_strays(plugins: &PluginSet, directory: &Path) {
    for file in fs::read_dir(directory).into_iter().flatten().flatten() {
        let name = file.file_name().to_string_lossy().into_owned();
        for plugin in plugins
            .slots
            .values()
            .map(Slot::asked)
            .filter(|it| it.constraint().is_none())
            .map(|it| it.name())
        {
            let ending = name.strip_prefix(&format!("{plugin}.")).unwrap_or_default();
            if ["json", "yaml.txt", "yml.txt", "YAML", "YML", "Yaml"].contains(&ending) {
                eprintln!("warning: {plugin}.{ending} is ignored; settings go in {plugin}.yaml");
            }
        }
    }
    for file in &plugins.strays {
        eprintln!("warning: {file} has no .wasm beside it, and is ignored");
    }
}

fn shutdown_signal() -> Result<CancellationToken> {
    let shutdown = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signal, shutdown) = (signal(kind).context("handling signals")?, shutdown.clone());
        tokio::spawn(async move {
            signal.recv().await;
            tracing::info!("shutting down");
            shutdown.cancel();
        });
    }
    Ok(shutdown)
}
