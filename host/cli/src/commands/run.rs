//! `quarterdeck run`: wires the cluster daemon together.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use kube::Client;
use quarterdeck_admission::keys::Keys;
use quarterdeck_admission::{Admission, Options};
use quarterdeck_capacity::Capacity;
use quarterdeck_cluster::Model;
use quarterdeck_control::events::{Events, Subject};
use quarterdeck_control::leadership::Leadership;
use quarterdeck_control::plugins::{self, LastLoads, Removals};
use quarterdeck_control::replicas::{Forwarder, Replicas, for_replicas_only};
use quarterdeck_control::server::{Routes, bind, router, serve_http, serve_https};
use quarterdeck_control::tls::{self, Certificate, Origin, SelfSigned};
use quarterdeck_control::webhooks::{Endpoint, Registrar, Registration, reach};
use quarterdeck_control::{Explainer, Readiness, api};
use quarterdeck_custom_resources::{GatekeeperObjects, PluginObjects, reviews};
use quarterdeck_formats::output::Format;
use quarterdeck_policy::Invoker;
use quarterdeck_pools::Pools;
use quarterdeck_scale_down::ScaleDown;
use quarterdeck_scheduler::Scheduling;
use quarterdeck_scheduler::extender::{self, Extender};
use quarterdeck_victims::LoadReader;
use serde_json::json;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{Exit, saved_cluster, shutdown_signal};
use crate::admin;
use crate::config::Config;
use crate::leader::{Controllers, Leader};
use crate::metrics::Metrics;
use crate::status::Status;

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
    /// The address at which other replicas reach that port. The default is that of --listen.
    #[arg(long, value_name = "IP", env = "POD_IP")]
    advertise: Option<std::net::IpAddr>,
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
    let (namespaces, config) = (config.namespaces(), Arc::new(config));
    let (client, model) = connect(&args, &config).await?;

    let sandbox = config.sandbox()?;
    let mut loader = config.loader_for(sandbox.clone());
    let inbox = loader.accept_objects(config.plugin_object_limits.clone());
    // This blocks only the main thread, so the model is listed while plugins compile.
    let store = quarterdeck_sources::follow(&args.plugins, loader)?;
    let invoker =
        Invoker::new(store.subscribe(), model.clone(), &namespaces, config.decision_log.clone())?;
    let (metrics, registration) =
        (Metrics::new(invoker.clone(), model.clone()), Arc::<Registration>::default());

    let (listener, address) = bind("--listen", &args.listen).await?;
    let (admin_listener, admin_address) = bind("--admin-listen", &args.admin_listen).await?;
    let shared = client.as_ref().filter(|_| config.replicas.enabled);
    let replicas = shared.map(|client| {
        let own = SocketAddr::new(args.advertise.unwrap_or(address.ip()), address.port());
        ensure!(
            !own.ip().is_unspecified(),
            "other replicas cannot call {address}; give --advertise"
        );
        Replicas::new(
            store.clone(),
            client.clone(),
            &config.replicas,
            &namespaces.own,
            &config.webhooks.name,
            own,
        )
    });
    let replicas = replicas.transpose()?;
    let objects = client.clone().filter(|_| config.plugin_objects).map(|client| {
        let loader = (inbox.clone(), store.clone());
        PluginObjects::start(client, model.clone(), loader, registration.clone(), replicas.clone())
    });
    let gatekeepers = client.clone().filter(|_| config.gatekeeper.objects).map(|client| {
        GatekeeperObjects::start(
            client,
            model.clone(),
            (inbox, store.clone()),
            registration.clone(),
        )
    });
    let keys = client.clone().map(|client| Keys::new(client, &namespaces.own));
    let options = Options { exceptions: config.policy_exceptions.clone(), keys };
    let admission = Admission::with(invoker.clone(), model.clone(), registration.clone(), options);
    let controllers =
        controllers(&config, &invoker, &model, admission, &metrics, (objects, gatekeepers)).await;
    let readiness =
        Readiness::new(invoker.clone(), registration.clone(), replicas.clone(), shutdown.clone());
    let (removals, certificate) = (Arc::<Removals>::default(), Arc::<Certificate>::default());
    let status: Arc<dyn Fn() -> Status + Send + Sync> = {
        let (invoker, model, removals) = (invoker.clone(), model.clone(), removals.clone());
        let (registration, readiness, controllers) =
            (registration.clone(), readiness.clone(), controllers.clone());
        let replica = replicas.as_ref().map(|it| it.id.clone());
        Arc::new(move || {
            let (waiting_for, set) = (readiness.waiting_for(), invoker.plugins());
            let status = Status::of_running(&set, &invoker, &removals);
            let status = status.in_cluster(&set, &model.snapshot(), &registration.registered());
            controllers.add_to(Status { replica: replica.clone(), waiting_for, ..status })
        })
    };

    let mut origin = certificate_origin(&config, shared, address);
    let needs_cluster = config.tls.is_none() && shared.is_some();
    if !needs_cluster {
        certificate.serve(origin.identity().await?);
    }
    let acceptor = tls::acceptor(certificate.clone(), config.client_ca_file.clone())?;
    let explainer = Explainer::new(invoker.clone(), client.clone());
    let mut admin_routes = admin::routes(status.clone(), metrics.clone(), explainer.clone());
    admin_routes.extend(admin::ca_route(certificate.clone()));
    serve_http(admin_listener, admin_routes);
    tracing::info!(webhook = %address, admin = %admin_address, "listening");
    if needs_cluster {
        readiness.set_step(Some("the replicas' CA"));
        shutdown.run_until_cancelled(certificate.serve_first(&mut origin)).await;
    }
    let own = registration.clone();
    tokio::spawn(certificate.clone().follow(origin, move |ca| own.registered().trusts(ca)));
    if let Some(objects) = &controllers.plugin_objects {
        readiness.set_step(Some("the Plugin objects"));
        shutdown.run_until_cancelled(objects.loaded()).await;
    }
    if let Some(objects) = &controllers.gatekeeper_objects {
        readiness.set_step(Some("Gatekeeper's objects"));
        shutdown.run_until_cancelled(objects.loaded()).await;
    }
    readiness.set_step(Some("the plugins that are being pulled"));
    shutdown.run_until_cancelled(plugins::await_pulls(&store)).await;
    sandbox.yield_to_decisions();

    let (work, mut scale_down) = (TaskTracker::new(), None);
    if let Some(client) = client {
        let endpoint = Endpoint {
            webhooks: &config.webhooks,
            listen: address,
            certificate: &certificate,
            replicas: replicas.as_deref(),
        };
        let mut registrar =
            Registrar::new(client.clone(), store.clone(), registration, namespaces, endpoint)?;
        // Nothing is decided before it is known which plugins are switched off.
        readiness.set_step(Some(Readiness::WEBHOOKS));
        shutdown.run_until_cancelled(registrar.catch_up()).await;
        let earlier =
            shutdown.run_until_cancelled(controllers.last_loads.recall(&client, &store)).await;
        tokio::spawn(controllers.last_loads.clone().follow(client.clone(), store.clone()));
        // A daemon that is alone writes the entries before it turns ready.
        let endless =
            replicas.is_none().then(|| Leadership::until_shutdown(client.clone(), &shutdown));
        controllers.leadership.send_replace(endless.clone());
        tokio::spawn(
            shutdown
                .clone()
                .run_until_cancelled_owned(registrar.run(controllers.leadership.subscribe())),
        );

        let (events, loads) = (
            Events::start(client.clone()),
            LoadReader::new(client.clone(), config.scale_down.probe_budget()),
        );
        metrics.add(|registry| events.register_metrics(registry));
        metrics.add(|registry| loads.register_metrics(registry));
        let reporter =
            Some((events.clone(), Subject::webhook_configuration(&config.webhooks.name)));
        tokio::spawn(plugins::report_changes(
            store.clone(),
            removals,
            earlier.unwrap_or_default(),
            reporter,
        ));
        controllers.capacity.follow(&client, &events);
        if config.decision_reviews {
            tokio::spawn(reviews::answer(
                client.clone(),
                model.clone(),
                explainer.clone(),
                replicas.clone(),
            ));
        }
        scale_down = Some(ScaleDown::start(
            invoker.clone(),
            model.clone(),
            client,
            events.clone(),
            loads.clone(),
            config.scale_down.clone(),
        ));

        let leader = Leader {
            controllers: controllers.clone(),
            config: config.clone(),
            store,
            model,
            events,
            loads,
        };
        if let Some(replicas) = replicas.clone() {
            tokio::spawn(replicas.clone().answer_questions(move || json!(status()), explainer));
            work.spawn(campaign(
                replicas,
                leader,
                certificate,
                readiness.clone(),
                shutdown.clone(),
            ));
        } else if let Some(leadership) = endless {
            work.spawn(async move { leader.lead(leadership).await });
        }
    } else {
        tokio::spawn(plugins::report_changes(store, removals, Vec::new(), None));
        controllers
            .extender
            .send_replace(Some(Extender::without_cluster(controllers.scheduling.clone())));
    }

    let forwarder = replicas.clone().map(|it| Forwarder::new(it, config.webhooks.server_name()));
    let routes = router(https_routes(
        controllers.admission.clone(),
        scale_down,
        controllers.extender.subscribe(),
        forwarder,
    ));
    let anonymous = match config.client_ca_file {
        Some(_) => for_replicas_only(routes.clone(), replicas),
        None => routes.clone(),
    };
    readiness.set_step(None);
    serve_https(listener, acceptor, routes, anonymous, &shutdown, || {
        readiness.has_better_replica()
    })
    .await;
    work.close();
    work.wait().await;
    invoker.flush_log().await?;
    tracing::info!("stopped");
    Ok(Exit::Success)
}

/// Every route of the HTTPS port.
pub(crate) fn https_routes(
    admission: Arc<Admission>,
    scale_down: Option<Arc<ScaleDown>>,
    extender: watch::Receiver<Option<Arc<Extender>>>,
    forwarder: Option<Forwarder>,
) -> Routes {
    let tables = [
        reach::routes(),
        quarterdeck_admission::routes(admission),
        quarterdeck_scale_down::routes(scale_down),
        extender::routes(extender, forwarder),
    ];
    tables.into_iter().flatten().collect()
}

async fn connect(args: &Args, config: &Config) -> Result<(Option<Client>, Arc<Model>)> {
    if args.objects.is_empty() {
        let client = api::connect(args.kubeconfig.as_deref()).await;
        let client = client.context("without --objects, the daemon needs a cluster")?;
        return Ok((Some(client.clone()), Model::watching(client)?));
    }
    if config.audit.enabled {
        tracing::warn!("the audit needs a cluster, so it does not run with --objects");
    }
    if config.plugin_objects || config.gatekeeper.objects {
        tracing::warn!("plugins from objects need a cluster, so none is loaded with --objects");
    }
    Ok((None, saved_cluster(&args.objects)?))
}

async fn controllers(
    config: &Config,
    invoker: &Arc<Invoker>,
    model: &Arc<Model>,
    admission: Arc<Admission>,
    metrics: &Metrics,
    (plugin_objects, gatekeeper_objects): (
        Option<Arc<PluginObjects>>,
        Option<Arc<GatekeeperObjects>>,
    ),
) -> Arc<Controllers> {
    let namespace = config.namespaces().own;
    let controllers = Controllers {
        admission,
        scheduling: Scheduling::new(invoker.clone(), model.clone()),
        pools: Pools::new(
            invoker.clone(),
            model.clone(),
            &namespace,
            config.pools.clone(),
            config.pool_drivers.clone(),
        ),
        capacity: Capacity::new(model.clone(), config.capacity.clone()).await,
        last_loads: LastLoads::in_config_map(&namespace, &config.webhooks.name),
        plugin_objects,
        gatekeeper_objects,
        leadership: watch::Sender::default(),
        extender: watch::Sender::default(),
    };
    metrics.add(|registry| {
        controllers.admission.register_metrics(registry);
        controllers.scheduling.register_metrics(registry);
        controllers.pools.register_metrics(registry);
    });
    controllers.pools.queries().iter().for_each(|it| model.keep(it));
    tokio::spawn(invoker.clone().follow_plugins());
    controllers.into()
}

/// `shared` is the cluster in which several replicas keep one CA.
fn certificate_origin(config: &Config, shared: Option<&Client>, address: SocketAddr) -> Origin {
    let (names, group) = (config.webhooks.server_names(address.ip()), &config.webhooks.name);
    match (&config.tls, shared) {
        (Some(files), _) => Origin::Files(files.clone(), config.webhooks.server_name()),
        (None, Some(client)) => Origin::SelfSigned(
            SelfSigned::shared(names, client.clone(), &config.namespaces().own, group).into(),
        ),
        (None, None) => Origin::SelfSigned(SelfSigned::private(names).into()),
    }
}

/// Returns after the shutdown, once all that the leader began has ended.
async fn campaign(
    replicas: Arc<Replicas>,
    leader: Leader,
    certificate: Arc<Certificate>,
    readiness: Arc<Readiness>,
    shutdown: CancellationToken,
) {
    let campaign = replicas.clone().campaign(|leadership| leader.lead(leadership), shutdown);
    replicas.take_part(&certificate, || readiness.waiting_for().is_none(), campaign).await;
}
