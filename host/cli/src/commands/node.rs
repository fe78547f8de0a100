//! `quarterdeck node`: wires the node daemon together.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ArgAction;
use quarterdeck_cluster::Model;
use quarterdeck_control::events::{Events, Subject};
use quarterdeck_control::plugins::{self, LastLoads, Removals};
use quarterdeck_control::server::{bind, serve_http};
use quarterdeck_control::{Explainer, api};
use quarterdeck_formats::cpuset::{Ids, parse_list};
use quarterdeck_formats::is_subdomain;
use quarterdeck_formats::output::Format;
use quarterdeck_node::{NodeDaemon, Options, Scope};
use quarterdeck_policy::Invoker;
use tokio::time::timeout;

use super::shutdown_signal;
use crate::admin;
use crate::config::Config;
use crate::metrics::Metrics;
use crate::status::Status;

/// Containers go on starting while the API server is away, so the daemon cannot wait for long.
const RECORD_PATIENCE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Args {
    /// The directory of plugins. Changes to it take effect at once.
    #[arg(long, value_name = "DIR", required_unless_present = "show")]
    plugins: Option<PathBuf>,
    /// Print the topology and who holds what, and exit.
    #[arg(long)]
    show: bool,
    /// CPUs that no container gets to itself, as in 0-1,32. The default is the first.
    #[arg(long, value_name = "LIST", value_parser = parse_list)]
    reserved_cpus: Option<Ids>,
    /// Whether each container is aligned by itself, or a pod's all together.
    #[arg(long, value_enum, default_value = "container")]
    scope: Scope,
    /// Refuse a container that cannot be aligned with its devices, rather than pin it near them.
    #[arg(long)]
    strict_devices: bool,
    /// This node's name. Without it the daemon has no dealings with the API server.
    #[arg(long, value_name = "NAME", env = "NODE_NAME")]
    node_name: Option<String>,
    /// With --node-name, publish a NodeResourceTopology object.
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value_t = true)]
    publish_topology: bool,
    /// With --node-name, watch this node's pods, to learn which have pod-level resources.
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value_t = true)]
    watch_pods: bool,
    /// The node's cluster. The default is as for kubectl, or else the pod's own cluster.
    #[arg(long, value_name = "FILE", requires = "node_name")]
    kubeconfig: Option<PathBuf>,
    /// The daemon's configuration file.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where sysfs is mounted.
    #[arg(long, value_name = "DIR", default_value = "/sys")]
    sysfs: PathBuf,
    /// The runtime's NRI socket.
    #[arg(long, value_name = "FILE", default_value = "/var/run/nri/nri.sock")]
    nri_socket: PathBuf,
    /// The kubelet's root directory.
    #[arg(long, value_name = "DIR", default_value = "/var/lib/kubelet")]
    kubelet_dir: PathBuf,
    /// Where the daemon notes who holds what, for --show.
    #[arg(long, value_name = "FILE", default_value = "/run/quarterdeck/holders.txt")]
    holders_file: PathBuf,
    /// Where to serve /healthz, /readyz, /metrics and /plugins over HTTP.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8081")]
    admin_listen: String,
    /// The form of the log, which goes to standard error. RUST_LOG sets its level.
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t)]
    pub(super) log_format: Format,
}

pub(super) async fn run(args: Args) -> Result<()> {
    let Args {
        reserved_cpus,
        scope,
        strict_devices,
        sysfs,
        nri_socket,
        kubelet_dir,
        holders_file,
        ..
    } = args;
    let options = Options {
        reserved_cpus,
        scope,
        strict_devices,
        sysfs,
        nri_socket,
        kubelet_dir,
        holders_file,
    };
    let Some(directory) = args.plugins.as_ref().filter(|_| !args.show) else {
        return Ok(io::stdout().write_all(quarterdeck_node::show(&options)?.as_bytes())?);
    };
    let mut daemon = NodeDaemon::new(options)?;
    let (shutdown, config) = (shutdown_signal()?, Config::read(args.config.as_deref())?);
    let store = quarterdeck_sources::follow(directory, config.loader()?)?;
    // Granted kinds read as empty, since thousands of nodes would each have to watch them.
    let (model, namespaces) = (Model::of_manifests(Vec::new())?, config.namespaces());
    let invoker = Invoker::new(store.subscribe(), model.clone(), &namespaces, config.decision_log)?;
    let metrics = Metrics::new(invoker.clone(), model.clone());

    let (mut earlier, mut reporter, mut last_loads) = (Vec::new(), None, None);
    if let Some(name) = &args.node_name {
        ensure!(is_subdomain(name), "--node-name is not the name of a node");
        let client = api::connect(args.kubeconfig.as_deref()).await.context("for --node-name")?;
        if args.watch_pods {
            daemon.watch_pods(client.clone(), name).await;
        }
        let events = Events::start(client.clone());
        metrics.add(|registry| events.register_metrics(registry));
        reporter = Some((events, Subject::node(name)));
        if args.publish_topology {
            let record = last_loads.insert(LastLoads::of_node(name));
            earlier =
                timeout(RECORD_PATIENCE, record.recall(&client, &store)).await.unwrap_or_default();
            tokio::spawn(record.clone().follow(client.clone(), store.clone()));
            tokio::spawn(record.clone().keep(client.clone(), store.clone()));
            daemon.publish_topology(client, name);
        }
    }
    let removals = Arc::<Removals>::default();
    tokio::spawn(plugins::report_changes(store.clone(), removals.clone(), earlier, reporter));

    let (listener, address) = bind("--admin-listen", &args.admin_listen).await?;
    let (own, waiting_for) = (invoker.clone(), daemon.readiness());
    let status = move || Status {
        is_node_daemon: true,
        waiting_for: waiting_for(),
        record_error: last_loads.as_ref().and_then(LastLoads::error),
        ..Status::of_running(&own.plugins(), &own, &removals)
    };
    let explainer = Explainer::new(invoker.clone(), None);
    serve_http(listener, admin::routes(Arc::new(status), metrics, explainer));
    tracing::info!(admin = %address, numa_nodes = daemon.numa_nodes(), "listening");

    plugins::await_pulls(&store).await;
    shutdown.run_until_cancelled(daemon.run(invoker.clone(), model)).await;
    invoker.flush_log().await
}
