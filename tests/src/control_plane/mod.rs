//! etcd and kube-apiserver, and on request the components around them.

mod api_server;
mod credentials;
mod etcd;
mod turn;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use quarterdeck_tools::programs;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use self::api_server::ApiServer;
use self::credentials::Credentials;
use self::etcd::Etcd;
use self::turn::Turn;
use crate::objects::merged;
use crate::{Network, Process, Scratch, User, chart, kubelets, network, retry_taken_ports};

/// Requests a second, and in a burst, for each component: more than the API server can take.
const RATE_LIMIT: u32 = 10_000;

/// A real Kubernetes control plane on loopback.
pub struct ControlPlane {
    /// May do anything.
    pub admin: User,
    /// The chart's ServiceAccount. It may do what the chart grants, once a daemon has been started.
    pub daemon_user: User,
    /// May do anything, for a daemon that runs outside the cluster.
    pub operator: User,
    /// May do nothing until it is [granted](Self::grant) something.
    pub unprivileged: User,
    // Fields are dropped in this order: clients, servers, files.
    kubelets: JoinSet<()>,
    schedulers: BTreeMap<String, Process>,
    controller_manager: Option<Process>,
    api_server: ApiServer,
    etcd: Etcd,
    credentials: Credentials,
    configs: Scratch,
    _turn: Turn,
}

impl ControlPlane {
    /// Starts etcd and the API server, once few enough other tests are using a control plane.
    pub async fn start() -> Result<Self> {
        Self::start_with(&[]).await
    }

    /// Like [`start`](Self::start), with more arguments for the API server.
    pub async fn start_with(args: &[&str]) -> Result<Self> {
        ensure!(
            std::env::var_os("QUARTERDECK_TEST_QUICK").is_none(),
            "this test needs a control plane, so `cargo xtask test --quick` must not select it"
        );
        let turn = Turn::wait().await?;
        let credentials = Credentials::generate()?;
        let etcd = retry_taken_ports(Etcd::start).await?;
        let api_server =
            retry_taken_ports(async || ApiServer::start(etcd.address, &credentials, args).await)
                .await?;
        Ok(Self {
            admin: api_server.admin.clone(),
            daemon_user: credentials.user(credentials::DAEMON, api_server.address).await?,
            operator: credentials.user(credentials::OPERATOR, api_server.address).await?,
            unprivileged: credentials.user(credentials::UNPRIVILEGED, api_server.address).await?,
            kubelets: JoinSet::new(),
            schedulers: BTreeMap::new(),
            controller_manager: None,
            api_server,
            etcd,
            credentials,
            configs: Scratch::new()?,
            _turn: turn,
        })
    }

    /// Starts a kube-scheduler for pods with this `schedulerName`, in place of any earlier one.
    ///
    /// `config` is merged into its KubeSchedulerConfiguration, and may be `{}`.
    pub async fn start_scheduler(&mut self, name: &str, config: &Value) -> Result<()> {
        self.stop_scheduler(name);
        let user = self.user(credentials::SCHEDULER).await?;
        let defaults = json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": false},
            "clientConnection":
                {"kubeconfig": user.kubeconfig(), "qps": RATE_LIMIT, "burst": RATE_LIMIT},
            "profiles": [{"schedulerName": name}],
        });
        let file = self.configs.write(name, merged(defaults, config).to_string())?;
        let mut command = Command::new(programs::kubernetes("kube-scheduler")?);
        command.arg("--secure-port=0").arg("--config").arg(file);
        let mut process = Process::spawn(&format!("kube-scheduler-{name}"), &mut command)?;
        process.wait_for_log("Starting Kubernetes Scheduler").await?;
        self.schedulers.insert(name.to_owned(), process);
        Ok(())
    }

    /// Kills the kube-scheduler of this name, if it runs.
    pub fn stop_scheduler(&mut self, name: &str) {
        self.schedulers.remove(name);
    }

    /// Starts kube-controller-manager, in place of any earlier one, with these controllers:
    /// `deployment`, `replicaset`, `statefulset`, `garbagecollector` and so on.
    ///
    /// Nodes are never tainted or emptied for their lack of a heartbeat, even under `*`.
    pub async fn start_controllers(&mut self, controllers: &[&str]) -> Result<()> {
        self.start_controllers_with(controllers, &[]).await
    }

    /// Like [`start_controllers`](Self::start_controllers), with more arguments.
    pub async fn start_controllers_with(&mut self, names: &[&str], args: &[&str]) -> Result<()> {
        self.stop_controllers();
        let user = self.user(credentials::CONTROLLER_MANAGER).await?;
        let mut command = Command::new(programs::kubernetes("kube-controller-manager")?);
        command.arg("--kubeconfig").arg(user.kubeconfig()).args([
            format!("--controllers=-node-lifecycle-controller,{}", names.join(",")),
            format!("--kube-api-qps={RATE_LIMIT}"),
            format!("--kube-api-burst={RATE_LIMIT}"),
        ]);
        command.args(["--secure-port=0", "--leader-elect=false", "--v=1"]);
        command.arg("--root-ca-file").arg(&self.credentials.certificate.file);
        // The default is under /usr, and would be created there.
        command.arg("--flex-volume-plugin-dir").arg(self.configs.path().join("volume-plugins"));
        let mut process = Process::spawn("kube-controller-manager", command.args(args))?;
        process.wait_for_log("Started controller").await?;
        self.controller_manager = Some(process);
        Ok(())
    }

    /// Kills kube-controller-manager, if it runs.
    pub fn stop_controllers(&mut self) {
        self.controller_manager = None;
    }

    /// Stands in for every node's kubelet: a bound pod becomes Running and Ready, with an address
    /// of its own in 127.0.0.0/8, and a deleted pod goes away.
    pub async fn start_kubelets(&mut self) -> Result<()> {
        self.start_kubelets_for(|_| true).await
    }

    /// Like [`start_kubelets`](Self::start_kubelets), for the nodes whose names pass a filter.
    pub async fn start_kubelets_for(
        &mut self,
        serves: impl Fn(&str) -> bool + Send + Sync + 'static,
    ) -> Result<()> {
        let user = self.user(credentials::KUBELETS).await?;
        self.kubelets.spawn(kubelets::run(user, Ipv4Addr::new(127, 1, 0, 1), serves));
        Ok(())
    }

    /// Like [`start_kubelets`](Self::start_kubelets), with addresses that a Service can lead to.
    pub async fn start_kubelets_in(&mut self, _: &Network) -> Result<()> {
        let user = self.user(credentials::KUBELETS).await?;
        self.kubelets.spawn(kubelets::run(user, network::POD_ADDRESSES, |_| true));
        Ok(())
    }

    /// Stops the stand-ins, so that bound pods stay Pending and deleted ones stay Terminating.
    pub async fn stop_kubelets(&mut self) {
        self.kubelets.shutdown().await;
    }

    /// Kills the API server.
    pub fn stop_api_server(&mut self) {
        self.api_server.process.kill();
    }

    /// Starts the API server again on the same port, killing it first if it still runs.
    pub async fn restart_api_server(&mut self) -> Result<()> {
        self.api_server.restart().await.context("restarting the API server")
    }

    /// Kills etcd, and starts it again with its data.
    pub async fn restart_etcd(&mut self) -> Result<()> {
        self.etcd.restart().await.context("restarting etcd")
    }

    /// One of the chart's ServiceAccounts, with a token that the API server has issued.
    pub async fn service_account(&self, name: &str) -> Result<User> {
        self.service_account_in(chart::RELEASE, name).await
    }

    /// Any ServiceAccount that exists.
    pub async fn service_account_in(&self, namespace: &str, name: &str) -> Result<User> {
        let token =
            self.admin.kubectl(&["create", "token", name, "--namespace", namespace]).await?;
        self.credentials.bearer(name, &token, self.api_server.address).await
    }

    /// Makes etcd forget its history. Watches from before expire once the API server's own cache
    /// is gone too: after a restart, or with `--watch-cache=false`.
    pub async fn compact_etcd(&self) -> Result<()> {
        self.etcd.compact().await
    }

    /// Lets the [`unprivileged`](Self::unprivileged) user do what a list of RBAC rules says, in
    /// every namespace. The API server takes a moment to notice.
    pub async fn grant(&self, rules: &Value) -> Result<()> {
        let rbac = |kind: &str, fields: Value| {
            let metadata = json!({"generateName": "granted-"});
            let api_version = "rbac.authorization.k8s.io/v1";
            merged(json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}), &fields)
        };
        let role = self.admin.create(&rbac("ClusterRole", json!({"rules": rules}))).await?;
        let binding = json!({
            "roleRef": {"kind": "ClusterRole", "name": role["metadata"]["name"]},
            "subjects": [{"kind": "User", "name": self.unprivileged.name()}],
        });
        self.admin.create(&rbac("ClusterRoleBinding", binding)).await?;
        Ok(())
    }

    /// How many calls the API server has made to admission webhooks.
    pub async fn webhook_calls(&self) -> Result<u64> {
        let metrics = self.admin.kubectl(&["get", "--raw", "/metrics"]).await?;
        let series = metrics
            .lines()
            .filter(|it| it.starts_with("apiserver_admission_webhook_request_total"));
        let of_plugins = series.filter(|it| !it.contains("name=\"reach."));
        Ok(of_plugins.filter_map(|it| it.rsplit(' ').next()?.parse::<u64>().ok()).sum())
    }

    /// Every component that has been started, for its id or its log.
    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        let servers = [&self.etcd.process, &self.api_server.process].into_iter();
        servers.chain(&self.controller_manager).chain(self.schedulers.values())
    }

    async fn user(&self, name: &str) -> Result<User> {
        self.credentials.user(name, self.api_server.address).await
    }
}
