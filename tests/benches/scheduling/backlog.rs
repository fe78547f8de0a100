//! How fast each scheduler drains pods that are already there, so that no controller is measured.
//!
//! A turn lasts from the first binding until the last binding and the last Event are written.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use http::Method;
use quarterdeck_cluster::Key;
use quarterdeck_testbed::figures::Report;
use quarterdeck_testbed::{ControlPlane, Daemon, extender, objects};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::clock::{Awaited, Clock};
use super::jobs::{self, DIRECT, Job, KUBE};
use super::varied::{self, Rules};
use super::{Options, floors};
use crate::rounds::{Contender, Rounds, Turn};

/// A path is that of another binary.
pub enum Scheduler {
    Bare,
    Direct(Option<PathBuf>),
    Kube,
    Extender(Option<PathBuf>),
    NoopExtender,
}

pub struct Backlog {
    cluster: ControlPlane,
    pods: usize,
    /// Without any, the pods are identical and each takes a node.
    rules: &'static [Rules],
    turns: usize,
}

pub(super) async fn measure_direct(
    options: &Options,
    backlog: &mut Backlog,
    report: &mut Report,
) -> Result<()> {
    let mut schedulers = vec![
        Contender::new("bare_binds", "A client that only binds and writes Events", Scheduler::Bare),
        Contender::new("direct", "Quarterdeck", Scheduler::Direct(None)),
        Contender::new("kube_scheduler", "kube-scheduler", Scheduler::Kube),
    ];
    let other = options.against.binary.clone().map(|it| Scheduler::Direct(Some(it)));
    schedulers.extend(other.map(|it| Contender::new("against", "The other binary", it)));
    let rounds = backlog.race(options.rounds, &schedulers, report).await?;
    rounds.judge(
        report,
        "direct_over_kube_scheduler",
        "Quarterdeck over kube-scheduler",
        ["direct", "kube_scheduler"],
        5.0,
    );
    rounds.judge(
        report,
        "direct_over_bare_binds",
        "Quarterdeck over bare binds",
        ["direct", "bare_binds"],
        0.75,
    );
    rounds.compare(
        report,
        "direct_over_against",
        "Quarterdeck over the other binary",
        ["direct", "against"],
    );
    Ok(())
}

pub(super) async fn measure_extender(
    options: &Options,
    backlog: &mut Backlog,
    report: &mut Report,
) -> Result<()> {
    let mut schedulers = vec![
        Contender::new(
            "extender",
            "kube-scheduler with Quarterdeck's extender",
            Scheduler::Extender(None),
        ),
        Contender::new(
            "noop_extender",
            "kube-scheduler with a no-op extender",
            Scheduler::NoopExtender,
        ),
    ];
    let other = options.against.binary.clone().map(|it| Scheduler::Extender(Some(it)));
    schedulers.extend(
        other.map(|it| {
            Contender::new("against_extender", "kube-scheduler with the other binary", it)
        }),
    );
    let rounds = backlog.race(options.rounds, &schedulers, report).await?;
    rounds.judge(
        report,
        "extender_over_noop_extender",
        "The extender over a no-op one",
        ["extender", "noop_extender"],
        0.9,
    );
    rounds.compare(
        report,
        "extender_over_against",
        "The extender over the other binary's",
        ["extender", "against_extender"],
    );
    Ok(())
}

impl Backlog {
    pub async fn new(nodes: usize, pods: usize, rules: &'static [Rules]) -> Result<Self> {
        Ok(Self {
            cluster: jobs::cluster(nodes, varied::node).await?,
            pods: pods.min(nodes),
            rules,
            turns: 0,
        })
    }

    pub async fn race(
        &mut self,
        rounds: u32,
        schedulers: &[Contender<Scheduler>],
        report: &mut Report,
    ) -> Result<Rounds> {
        if self.turns == 0 {
            // Not counted: the API server's heap and its watch cache grow.
            self.drain(&Scheduler::Direct(None)).await?;
        }
        Rounds::run(rounds, schedulers, "pods", report, async |it| self.drain(it).await).await
    }

    async fn drain(&mut self, scheduler: &Scheduler) -> Result<Turn> {
        // Each turn has a namespace, and so Events, of its own.
        self.turns += 1;
        let (namespace, user) = (format!("turn-{}", self.turns), self.cluster.admin.clone());
        let keys = self
            .create(
                &namespace,
                if matches!(scheduler, Scheduler::Direct(_)) { DIRECT } else { KUBE },
            )
            .await?;
        let first = Awaited::bindings(&user, &namespace, 1).await?;
        let last = Awaited::bindings(&user, &namespace, self.pods).await?;
        let events = Awaited::events(&user, &namespace, "Scheduled", self.pods).await?;

        let builder = Daemon::on(&self.cluster).kubeconfig(user.kubeconfig()).plugin("node-score");
        let (mut daemon, mut server, mut binder, mut config) = (None, None, JoinSet::new(), None);
        match scheduler {
            Scheduler::Bare => _ = binder.spawn(floors::bind_all(user.client(), keys)),
            Scheduler::Direct(binary) => {
                daemon =
                    Some(builder.binary(binary.as_deref()).config("scheduler: {}").spawn().await?);
            }
            Scheduler::Kube => config = Some(json!({})),
            Scheduler::Extender(binary) => {
                let daemon = daemon.insert(builder.binary(binary.as_deref()).start().await?);
                config = Some(extender::of_daemon(daemon).await?);
            }
            Scheduler::NoopExtender => {
                let served =
                    extender::serve(extender::VERBS, floors::noop_extender(user.client())).await?;
                (config, server) = (Some(served.0), Some(served.1));
            }
        }
        if let Some(mut config) = config {
            config["clientConnection"] = json!({"kubeconfig": user.kubeconfig()});
            self.cluster.start_scheduler(KUBE, &config).await?;
        }
        let started = first.time().await?;
        let is_here = matches!(scheduler, Scheduler::Bare | Scheduler::NoopExtender);
        let own = daemon.as_ref().map(Daemon::id).or(is_here.then(std::process::id));
        let turn =
            Clock::start(&self.cluster, own)?.stop(started, self.pods - 1, [last, events]).await?;
        binder.join_all().await.into_iter().collect::<Result<()>>()?;
        self.cluster.stop_scheduler(KUBE);
        drop((daemon, server));
        self.check_and_delete(&namespace).await?;
        Ok(turn)
    }

    async fn create(&self, namespace: &str, scheduler: &str) -> Result<Vec<Key>> {
        let identical = (0..).map(|at| Job::Training.pod(&format!("pod-{at}"), scheduler));
        let pods = varied::pods(scheduler, self.rules).chain(identical).take(self.pods);
        let pods = Vec::from_iter(
            pods.map(|it| objects::merged(it, &json!({"metadata": {"namespace": namespace}}))),
        );
        let keys = pods.iter().map(|it| Key::new(Some(namespace), objects::name(it))).collect();
        self.cluster.admin.create(&objects::namespace(namespace)).await?;
        self.cluster.admin.create_all(pods).await?;
        Ok(keys)
    }

    async fn check_and_delete(&self, namespace: &str) -> Result<()> {
        const REQUIRED: &str =
            "/affinity/podAntiAffinity/requiredDuringSchedulingIgnoredDuringExecution";
        let path = format!("/api/v1/namespaces/{namespace}/pods?gracePeriodSeconds=0");
        let deleted = self.cluster.admin.request(Method::DELETE, &path, &Value::Null).await?;
        let mut taken = HashSet::new();
        for pod in deleted["items"].as_array().into_iter().flatten() {
            let (app, spec) = (&pod["metadata"]["labels"]["app"], &pod["spec"]);
            let keeps_apart = self.rules.is_empty() || spec.pointer(REQUIRED).is_some();
            ensure!(
                !keeps_apart || taken.insert((app, &spec["nodeName"])),
                "pods of {app} share a node"
            );
        }
        Ok(())
    }
}
