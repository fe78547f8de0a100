//! The five phases, with real StatefulSets.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use quarterdeck_testbed::figures::{Report, cpu_seconds, peak_megabytes, percentile};
use quarterdeck_testbed::{ControlPlane, Daemon, extender};
use quarterdeck_tools::workspace;
use serde_json::json;

use super::jobs::Job::{Inference, Training};
use super::jobs::{self, DIRECT, Job, KUBE};
use super::observer::{Activity, Observer, State};
use super::{Options, chart};

const PREEMPTION_NODES: usize = 130;

const PHASES: [&str; 5] = [
    "training takes every node, and is deleted",
    "training and inference share the nodes",
    "inference preempts training on every node, and training waits",
    "inference shrinks, and training recovers",
    "training is deleted",
];

struct Run {
    cluster: ControlPlane,
    daemon: Daemon,
    observer: Observer,
    scheduler: &'static str,
    nodes: usize,
}

pub async fn measure(options: &Options, report: &mut Report) -> Result<()> {
    let mut run = Run::start(options.nodes as usize, DIRECT).await?;
    let (limit, mut starts) = (Duration::from_secs(options.phase_limit * 60), Vec::new());
    for (phase, title) in (1..).zip(PHASES) {
        eprintln!("Phase {phase}: {title}");
        starts.push(run.observer.started.elapsed().as_secs_f64());
        let outcome = tokio::time::timeout(limit, run.phase(phase)).await;
        let is_done = outcome.ok().transpose().with_context(|| format!("phase {phase}"))?.is_some();
        add(
            report,
            &format!("phase_{phase}"),
            &format!("Phase {phase}"),
            &run.observer.take_activity(),
        );
        if !is_done {
            report.add("phase_given_up", "The phase that reached --phase-limit", phase.into());
            break;
        } else if phase == 3 {
            run.measure_start(report).await?;
        }
    }
    let others = run.cluster.processes().map(|process| (process.name(), process.id()));
    for (name, id) in others.chain([("quarterdeck", run.daemon.id())]) {
        let key = name.replace('-', "_");
        report.add(
            &format!("{key}_cpu_s"),
            &format!("{name}: processor seconds"),
            cpu_seconds(id)?,
        );
        report.add(
            &format!("{key}_peak_mb"),
            &format!("{name}: peak memory, MB"),
            peak_megabytes(id)?,
        );
    }
    let svg = options.svg.clone().unwrap_or_else(|| workspace::target_dir().join("scheduling.svg"));
    chart::draw(&svg, run.nodes, &run.observer.history, &starts)?;
    eprintln!("The phases are drawn in {}", svg.display());
    Ok(())
}

/// Phase 3 with kube-scheduler and the extender.
pub async fn measure_preemption(options: &Options, report: &mut Report) -> Result<()> {
    eprintln!("Preemption through the extender");
    let mut run = Run::start(PREEMPTION_NODES, KUBE).await?;
    run.cluster.start_scheduler(KUBE, &extender::of_daemon(&run.daemon).await?).await?;
    let preempt = async {
        run.phase(2).await?;
        run.observer.take_activity();
        run.phase(3).await
    };
    let limit = Duration::from_secs(options.phase_limit * 60);
    tokio::time::timeout(limit, preempt).await.context("preemption reached --phase-limit")??;
    let title = format!("Preemption on {PREEMPTION_NODES} nodes");
    add(report, "preemption", &title, &run.observer.take_activity());
    Ok(())
}

impl Run {
    async fn start(nodes: usize, scheduler: &'static str) -> Result<Self> {
        let mut cluster = jobs::cluster(nodes, jobs::node).await?;
        cluster.start_controllers(&["statefulset", "garbagecollector"]).await?;
        cluster.start_kubelets().await?;
        let daemon = Daemon::on(&cluster)
            .plugin("node-score")
            .config("scheduler: {preemption: true}")
            .start()
            .await?;
        Ok(Self { observer: Observer::new(&cluster.admin), cluster, daemon, scheduler, nodes })
    }

    /// What a replica needs before it can lead, here when the cluster has the most pods. It is a
    /// second daemon, which follows the same objects and has a scheduler that no pod names.
    async fn measure_start(&mut self, report: &mut Report) -> Result<()> {
        let config = "scheduler: {name: unused, preemption: true}";
        let builder = Daemon::on(&self.cluster).plugin("node-score").config(config);
        let (started, mut daemon) = (
            Instant::now(),
            builder.kubeconfig(self.cluster.daemon_user.kubeconfig()).spawn().await?,
        );
        while !daemon.is_ready().await {
            ensure!(daemon.is_running(), "the second daemon ended: {}", daemon.log());
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        let title = "A new daemon after phase 3: seconds until it is ready";
        report.add("start_to_ready_s", title, started.elapsed().as_secs_f64());
        report.add("start_cpu_s", "  processor seconds", cpu_seconds(daemon.id())?);
        report.add("start_peak_mb", "  peak memory, MB", peak_megabytes(daemon.id())?);
        self.observer.take_activity();
        Ok(())
    }

    /// 50,000 and 15,000 of 65,000.
    fn shares(&self) -> (usize, usize) {
        let training = self.nodes * 10 / 13;
        (training, self.nodes - training)
    }

    async fn phase(&mut self, phase: u8) -> Result<()> {
        let (training, inference) = self.shares();
        match phase {
            1 => {
                self.create(Training, self.nodes).await?;
                self.until_running(self.nodes, 0).await?;
                self.delete_training().await
            }
            2 => {
                self.create(Training, training).await?;
                self.create(Inference, inference).await?;
                self.until_running(training, inference).await
            }
            3 => {
                self.scale(Inference, self.nodes).await?;
                self.until_training_waits().await
            }
            4 => {
                self.scale(Inference, inference).await?;
                self.until_running(training, inference).await
            }
            _ => self.delete_training().await,
        }
    }

    async fn create(&self, job: Job, replicas: usize) -> Result<()> {
        Ok(self
            .cluster
            .admin
            .create(&job.stateful_set(replicas, self.scheduler))
            .await
            .map(drop)?)
    }

    async fn scale(&self, job: Job, replicas: usize) -> Result<()> {
        let (set, patch) =
            (job.stateful_set(0, self.scheduler), json!({"spec": {"replicas": replicas}}));
        Ok(self.cluster.admin.patch(&set, &patch).await.map(drop)?)
    }

    async fn delete_training(&mut self) -> Result<()> {
        self.cluster.admin.delete(&Training.stateful_set(0, self.scheduler)).await?;
        self.observer.until(|census| census.total(Training) == 0).await
    }

    async fn until_running(&mut self, training: usize, inference: usize) -> Result<()> {
        let wanted = [(Training, training), (Inference, inference)];
        let until = self.observer.until(|census| {
            wanted.iter().all(|&(job, pods)| {
                census.count(job, State::Running) == pods && census.total(job) == pods
            })
        });
        until.await
    }

    async fn until_training_waits(&mut self) -> Result<()> {
        let (nodes, (training, _)) = (self.nodes, self.shares());
        let until = self.observer.until(|census| {
            census.count(Inference, State::Running) == nodes
                && census.count(Training, State::Unschedulable) == training
        });
        until.await?;
        let census = self.observer.history.last().context("nothing was seen")?.1;
        ensure!(
            census.total(Training) == training,
            "training has pods that do not wait: {census:?}"
        );
        Ok(())
    }
}

fn add(report: &mut Report, key: &str, title: &str, activity: &Activity) {
    let seconds = activity.started.elapsed().as_secs_f64();
    let mut add = |suffix: &str, what: &str, value: f64| {
        // At once too, since a large run takes an hour and may not reach its end.
        eprintln!("  {what}: {value:.1}");
        report.add(&format!("{key}_{suffix}"), &format!("{title}: {what}"), value);
    };
    add("s", "seconds", seconds);
    let Some(last) = activity.binds.last() else {
        return add("deleted_per_s", "pods deleted a second", activity.deletions as f64 / seconds);
    };
    add("bound", "pods bound", activity.binds.len() as f64);
    let rate = activity.binds.len() as f64 / (*last - activity.started).as_secs_f64();
    add("bound_per_s", "pods bound a second, up to the last", rate);
    let startups = Vec::from_iter(activity.startups.iter().map(Duration::as_secs_f64));
    for percent in [50, 90, 99] {
        let seconds = percentile(&startups, percent.into());
        add(&format!("startup_p{percent}_s"), &format!("start-up p{percent}, seconds"), seconds);
    }
}
