//! `quarterdeck eval`: the daemon's decisions, on files.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use quarterdeck_admission as admission;
use quarterdeck_admission::Admission;
use quarterdeck_capacity::Capacity;
use quarterdeck_cluster::{Feed, Key, Model, Query};
use quarterdeck_custom_resources::exceptions;
use quarterdeck_formats::admission::AdmissionRequest;
use quarterdeck_formats::manifest::{self, Manifest};
use quarterdeck_formats::output::Format;
use quarterdeck_formats::requests::Definitions;
use quarterdeck_formats::text::one_line;
use quarterdeck_node as node;
use quarterdeck_policy::{Invoker, PluginSet, log};
use quarterdeck_pools as pools;
use quarterdeck_sandbox::Interface;
use quarterdeck_scale_down as scale_down;
use quarterdeck_scheduler as scheduler;
use quarterdeck_scheduler::Scheduling;
use serde::Serialize;

use super::{Exit, load_whole, read_objects, report};
use crate::config::Config;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say whether each manifest, AdmissionReview or AdmissionRequest would be admitted, and with what changes.
    Admission {
        #[command(flatten)]
        args: Args,
        #[command(flatten)]
        options: admission::offline::Options,
    },
    /// Say where each pod, or a pod of each workload, would go, and why other nodes lost.
    Scheduling {
        #[command(flatten)]
        args: Args,
        /// Place all pods of all workloads on the one cluster, with gangs, and with preemption if --config has it on.
        #[arg(long)]
        together: bool,
    },
    /// Say which NUMA nodes each case in a list would get.
    Topology(Args),
    /// Say which pods each Deployment or ReplicaSet would lose.
    ScaleDown {
        #[command(flatten)]
        args: Args,
        #[command(flatten)]
        options: scale_down::offline::Options,
    },
    /// Replay lists of jobs on a simulated clock, and say what they cost and how long they wait.
    PoolSizing {
        #[command(flatten)]
        args: Args,
        #[command(flatten)]
        options: pools::offline::Options,
    },
}

#[derive(clap::Args)]
pub struct Args {
    /// The directory of plugins.
    #[arg(long, value_name = "DIR")]
    plugins: PathBuf,
    /// The cluster, as saved by `kubectl get -o yaml`. It may be given several times.
    #[arg(long, value_name = "FILE")]
    objects: Vec<PathBuf>,
    /// The daemon's configuration file.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Add the decisions to a log, for `replay`.
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// The form of the output.
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t)]
    output: Format,
    /// YAML or JSON files; `-` is standard input.
    #[arg(value_name = "FILE", default_value = "-")]
    files: Vec<PathBuf>,
}

pub async fn run(command: Command) -> Result<Exit> {
    let (interfaces, args): (&[_], _) = match &command {
        Command::Admission { args, .. } => (&[Interface::Admission], args),
        Command::Scheduling { args, together: false } => (&[Interface::Scheduling], args),
        Command::Scheduling { args, together: true } => (&scheduler::together::INTERFACES, args),
        Command::Topology(args) => (&[Interface::Topology], args),
        Command::ScaleDown { args, .. } => (&[Interface::ScaleDown], args),
        Command::PoolSizing { args, .. } => (&[Interface::PoolSizing], args),
    };
    let mut config = Config::read(args.config.as_deref())?;
    let (invoker, model, definitions) = args.load(&mut config, interfaces).await?;
    let exit = evaluate(command, &config, &invoker, &model, definitions).await;
    invoker.flush_log().await.and(exit)
}

async fn evaluate(
    command: Command,
    config: &Config,
    invoker: &Arc<Invoker>,
    model: &Arc<Model>,
    mut definitions: Definitions,
) -> Result<Exit> {
    match command {
        Command::Admission { args, options } => {
            let parts =
                admission::Options { exceptions: config.policy_exceptions.clone(), keys: None };
            let admission = Admission::with(invoker.clone(), model.clone(), Arc::default(), parts);
            args.for_each_input(async |manifest| {
                note_namespace(model, &manifest)?;
                definitions.note(&manifest);
                let source = manifest.source.clone();
                let request = definitions.request_for(manifest).context(source.clone())?;
                let request = options.apply(request, model).await;
                warn_of_unknown_namespace(&invoker.plugins(), model, &source, &request);
                let report = admission::offline::evaluate(&admission, source, request).await;
                Ok(Some((report.allowed, report)))
            })
            .await
        }
        Command::Scheduling { args, together } => {
            ensure!(!args.objects.is_empty(), "give the cluster's nodes and pods with --objects");
            model.follow_storage().and_then(|()| model.follow_provisioning())?;
            let scheduling = Scheduling::new(invoker.clone(), model.clone());
            invoker
                .await_grants(
                    invoker.plugins().deciding(Interface::Scheduling).into_iter(),
                    Duration::MAX,
                )
                .await;
            if together {
                let input = read_objects(&args.files)?;
                let reports =
                    scheduler::together::evaluate(scheduling, &config.scheduler, input).await?;
                ensure!(!reports.is_empty(), "there are no pods to decide on");
                reports.iter().try_for_each(|report| args.output.print(report))?;
                return Ok(Exit::unless(reports.iter().all(|it| it.node.is_some())));
            }
            args.for_each_input(async |manifest| {
                let report = scheduler::offline::evaluate(&scheduling, manifest).await?;
                Ok(report.map(|report| (report.node.is_some(), report)))
            })
            .await
        }
        Command::Topology(args) => {
            let mut evaluator =
                node::offline::Cases::new(invoker.clone(), model.clone(), config.sandbox()?);
            let mut exit = Exit::Success;
            for file in &args.files {
                let (source, cases) = node::offline::read(file)?;
                for case in cases {
                    exit = exit.max(match evaluator.evaluate(case).await.context(source.clone()) {
                        Ok(it) => args.output.print(&it).map(|()| Exit::unless(it.passed()))?,
                        Err(error) => report(error),
                    });
                }
            }
            Ok(exit)
        }
        Command::PoolSizing { args, options } => {
            let sandbox = config.sandbox()?;
            let reports = pools::offline::evaluate(
                invoker,
                model,
                &sandbox,
                &config.pools,
                &options,
                &args.files,
            )
            .await?;
            reports.iter().try_for_each(|report| args.output.print(report))?;
            Ok(Exit::unless(reports.iter().all(|it| it.all_ran())))
        }
        Command::ScaleDown { args, options } => {
            args.for_each_input(async |manifest| {
                let report =
                    scale_down::offline::evaluate(invoker, model, &options, manifest).await?;
                Ok(report.map(|report| (!report.held, report)))
            })
            .await
        }
    }
}

/// A Namespace in the input counts for what follows it.
fn note_namespace(model: &Model, manifest: &Manifest) -> Result<()> {
    let Some(name) = manifest.metadata("name").filter(|_| manifest.kind == "Namespace") else {
        return Ok(());
    };
    let json = manifest.object.to_string();
    let granted = Query::all("v1", "Namespace");
    model.keep(&granted);
    let mut feeds = [Feed::Namespaces, Feed::Objects(granted)].into_iter();
    let noted = feeds.try_for_each(|feed| model.simulate(&feed, Key::new(None, name), Some(&json)));
    noted.with_context(|| format!("{}: reading the Namespace", manifest.source))
}

/// A namespace that is nowhere has no labels, which would quietly take a plugin with a
/// `namespaceSelector` out of play.
fn warn_of_unknown_namespace(
    plugins: &PluginSet,
    model: &Model,
    source: &str,
    request: &AdmissionRequest,
) {
    let selects = plugins
        .deciding(Interface::Admission)
        .iter()
        .any(|it| !it.config().matching.namespace_selector.is_empty());
    if let Some(name) =
        request.affected_namespace().filter(|_| selects && !request.is_for_a_namespace())
        && !model.snapshot().has_namespace(name)
    {
        let name = one_line(name, 100);
        eprintln!(
            "warning: {source}: the labels of the namespace {name} are unknown; give it with --objects"
        );
    }
}

impl Args {
    async fn load(
        &self,
        config: &mut Config,
        interfaces: &[Interface],
    ) -> Result<(Arc<Invoker>, Arc<Model>, Definitions)> {
        let (objects, mut definitions) = (read_objects(&self.objects)?, Definitions::default());
        config.gatekeeper.grant_kinds_of(&objects);
        let plugins = load_whole(config, &self.plugins)?;
        if interfaces.iter().all(|&it| plugins.deciding(it).is_empty()) {
            let interface =
                Vec::from_iter(interfaces.iter().map(Interface::to_string)).join(" or ");
            eprintln!("warning: {} has no {interface} plugin", self.plugins.display());
        }
        objects.iter().for_each(|it| definitions.note(it));
        for exception in objects.iter().filter(|it| it.kind == "PolicyException") {
            if let Err(why) = exceptions::readiness(
                &config.policy_exceptions,
                &plugins,
                &exception.object.to_string(),
            ) {
                eprintln!(
                    "warning: {}: the exception does not count: {}",
                    exception.source, why.message
                );
            }
        }
        let (model, log) =
            (Model::of_manifests(objects)?, self.record.clone().map(log::Config::lossless));
        let invoker = Invoker::offline(plugins, model.clone(), &config.namespaces(), log)?;
        Capacity::new(model.clone(), config.capacity.clone()).await;
        Ok((invoker, model, definitions))
    }

    /// Prints a report on each object that has one. A bad file or object is reported, and the rest go on.
    async fn for_each_input<R: Display + Serialize>(
        &self,
        mut decide: impl AsyncFnMut(Manifest) -> Result<Option<(bool, R)>>,
    ) -> Result<Exit> {
        let mut exits = Vec::new();
        for file in &self.files {
            let manifests = manifest::read(file).unwrap_or_else(|error| {
                exits.push(report(error));
                Vec::new()
            });
            for manifest in manifests {
                exits.push(match decide(manifest).await {
                    Ok(None) => continue,
                    Ok(Some((passed, decision))) => {
                        self.output.print(&decision)?;
                        Exit::unless(passed)
                    }
                    Err(error) => report(error),
                });
            }
        }
        // Likely a command earlier in the pipe that failed, which must not look like a pass.
        let names: Vec<_> = self.files.iter().map(|file| file.to_string_lossy()).collect();
        ensure!(!exits.is_empty(), "{}: there are no objects to decide on", names.join(", "));
        Ok(exits.into_iter().fold(Exit::Success, Exit::max))
    }
}
