//! `quarterdeck run`: wires the cluster daemon together.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use quarterdeck_cluster::Model;
use quarterdeck_runtime::Registry;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::{Exit, Format, saved_cluster};
use crate::admission::registration::Registrar;
use crate::admission::{Admission, audit, webhook};
use crate::config::Config;
use crate::events::Events;
use crate::scale_down::{self, ScaleDown};
use crate::scheduling::extender::{self, Extender, Waker};
use crate::scheduling::{Binder, Scheduling, direct};
use crate::server::admin::{self, Admin};
use crate::server::certificate::Certificate;
use crate::server::https;
use crate::{Host, api, capacity, pools};

/// How long bindings that are under way may take at shutdown.
const BIND_DRAIN: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// The directory of plugins. Changes to it take effect at once.
    #[arg(long, value_name = "DIR")]
    plugins: PathBuf,
    /// The cluster to serve. The default is as for kubectl, or else the pod's own cluster.
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Serve saved objects instead of a cluster, as from `kubectl get -o yaml`.
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with_all = ["kubeconfig", "create_webhooks"])]
    objects: Vec<PathBuf>,
    /// The daemon's configuration file.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where to serve HTTPS.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8443")]
    listen: String,
    /// Where to serve /healthz, /readyz, /metrics, /plugins and /ca.crt over HTTP.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    admin_listen: String,
    /// Create the webhook configurations at start-up if they do not exist.
    #[arg(long)]
    create_webhooks: bool,
    /// The form of the log, which goes to standard error. RUST_LOG sets its level.
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t)]
    pub(super) log_format: Format,
}

pub(super) async fn run(args: Args) -> Result<Exit> {
    let shutdown = shutdown_signal()?;
    let mut config = Config::read(args.config.as_deref())?;
    config.webhooks.create |= args.create_webhooks;

    let (client, model) = if args.objects.is_empty() {
        let client = api::connect(args.kubeconfig.as_deref()).await?;
        (Some(client.clone()), Model::watching(client)?)
    } else {
        if config.audit.enabled {
            tracing::warn!("the audit needs a cluster, so it does not run with --objects");
        }
        (None, saved_cluster(&args.objects)?)
    };
    // This blocks only the main thread, so the model is listed while plugins compile.
    let registry = Registry::follow(&args.plugins, config.loader()?)?;
    let host = Host::new(registry.subscribe(), model, config.namespace());
    capacity::prepare(&host, &config.capacity).await;
    host.record(config.decision_log.take())?;
    let own_queries = [pools::queries(&config.pools, &host.namespace), config.audit.queries()];
    tokio::spawn(host.clone().follow_grants(own_queries.concat()));
    let admission = Admission::new(host.clone());

    let (listener, address) = bind("--listen", &args.listen).await?;
    let (admin_listener, admin_address) = bind("--admin-listen", &args.admin_listen).await?;
    let certificate = match &config.tls {
        Some(files) => {
            let certificate = Certificate::from_files(files)?;
            tokio::spawn(certificate.clone().follow(files.clone()));
            certificate
        }
        None => Certificate::generate(&config.webhooks, address)?,
    };
    let ca_bundle = certificate.ca_bundle.subscribe();
    let admin = Admin::new(host.clone(), admission.clone(), ca_bundle.clone(), shutdown.clone());
    admin::serve(admin_listener, admin.clone().routes(), host.clone());
    tracing::info!(webhook = %address, admin = %admin_address, "listening");

    let scheduling = Scheduling::new(host.clone());
    let (mut cluster, mut scheduler) = (None, None);
    if let Some(client) = client {
        let mut registrar = Registrar::new(
            client.clone(),
            admission.clone(),
            registry.clone(),
            &config.webhooks,
            address,
            ca_bundle,
        )?;
        // Nothing is decided before it is known which plugins are switched off.
        shutdown.run_until_cancelled(registrar.catch_up()).await;
        tokio::spawn(shutdown.clone().run_until_cancelled_owned(registrar.run()));

        if config.audit.enabled {
            tokio::spawn(audit::run(admission.clone(), client.clone(), config.audit));
        }
        let events = Events::start(host.clone(), client.clone());
        pools::start(&host, config.pools.clone(), &client, &events, &shutdown);
        capacity::start(&host, config.capacity, &client, &events);
        cluster = Some(extender::Cluster {
            binder: Binder::new(host.clone(), client.clone(), events.clone()),
            waker: Waker::start(scheduling.clone(), client.clone()),
            scale_down: ScaleDown::start(
                host.clone(),
                client.clone(),
                events.clone(),
                config.scale_down,
            ),
        });
        scheduler = config.scheduler.enabled.then(|| {
            let (scheduling, shutdown) = (scheduling.clone(), shutdown.clone());
            tokio::spawn(direct::writes::run(
                scheduling,
                config.scheduler,
                client,
                events,
                shutdown,
            ))
        });
    }
    let routes = webhook::routes(admission)
        .merge(scale_down::webhook::routes(cluster.as_ref().map(|it| it.scale_down.clone())))
        .merge(extender::routes(Extender::new(scheduling, cluster)));
    admin.set_serving();
    https::serve(listener, certificate, routes, shutdown).await;
    if let Some(last_bindings) = scheduler {
        let _ = tokio::time::timeout(BIND_DRAIN, last_bindings).await;
    }
    pools::finish(&config.pools).await;
    host.finish_recording().await?;
    tracing::info!("stopped");
    Ok(Exit::Success)
}

pub(crate) async fn bind(flag: &str, address: &str) -> Result<(TcpListener, SocketAddr)> {
    // `:8443` is how Kubernetes' own components say "every address".
    let address =
        address.strip_prefix(':').map_or(address.into(), |port| format!("0.0.0.0:{port}"));
    let listener =
        TcpListener::bind(&address).await.with_context(|| format!("binding {flag} {address}"))?;
    let address = listener.local_addr()?;
    Ok((listener, address))
}

pub(crate) fn shutdown_signal() -> Result<CancellationToken> {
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
