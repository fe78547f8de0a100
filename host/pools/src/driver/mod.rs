//! Makes and destroys machines. A run can be repeated, or cut off at any point, without harm.

mod cluster_api;
mod process;
pub mod supervisor;
mod tofu;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use quarterdeck_cluster::Model;
use quarterdeck_control::leadership::{Deadline, GRACE, Leadership};

pub(super) use self::cluster_api::MACHINE;
use self::process::Runner;
use crate::config::{Commands, Driver, NAME, Pool};
use crate::state::{Machine, Phase, Run};

/// A run is stopped after `joinTimeout`, but never sooner than this.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(120);

/// What one run is to bring about.
#[derive(Default)]
pub(super) struct Order {
    pub make: BTreeSet<String>,
    pub destroy: BTreeSet<String>,
    pub keep: BTreeSet<String>,
    /// Earlier runs that may have left a lock.
    pub interrupted: Vec<Run>,
}

#[derive(Default)]
pub(super) struct Outcome {
    /// The machines that are now as the order says, and the kept ones that turn out to be gone.
    pub done: BTreeSet<String>,
    /// Machines that belong to the pool, and that the order does not have.
    pub found: BTreeSet<String>,
    /// The Node of each machine, where the driver knows it.
    pub nodes: BTreeMap<String, String>,
    pub error: Option<anyhow::Error>,
    pub lock: Lock,
}

/// What a run found out about its backend's lock.
#[derive(Default, Clone, Copy, PartialEq)]
pub(super) enum Lock {
    /// It never held it.
    #[default]
    Untouched,
    /// It let go of it, so no earlier run has it either.
    Free,
    MayBeHeld,
}

impl Order {
    pub fn include(&mut self, name: &str, machine: &Machine) {
        let set = match (machine.phase, machine.made) {
            (Phase::Deleting, _) => &mut self.destroy,
            (_, true) => &mut self.keep,
            (_, false) => &mut self.make,
        };
        set.insert(name.into());
    }

    pub fn has_work(&self) -> bool {
        !self.make.is_empty() || !self.destroy.is_empty()
    }
}

/// How often a driver runs without work, to find the machines that others have made or replaced.
pub(super) fn period(pool: &Pool) -> Option<Duration> {
    matches!(pool.driver.get(), Ok(Driver::ClusterApi(_))).then(|| pool.backoff(1))
}

pub(super) async fn run(
    pool: &Pool,
    order: &Order,
    model: &Model,
    leadership: &Leadership,
) -> Outcome {
    let Leadership { client, deadline, .. } = leadership;
    let (limit, mut outcome) = (pool.join_timeout().max(SHORTEST_TIMEOUT), Outcome::default());
    let has_node = |machine: &str| model.snapshot().nodes().find(&pool.node_of(machine)).is_some();
    let run = async {
        match pool.driver.get()? {
            Driver::Tofu(config) => {
                tofu::run(&pool.name, deadline, config, order, &has_node, &mut outcome.lock)
                    .await?;
                outcome.done = &order.make | &order.destroy;
                Ok(())
            }
            Driver::ClusterApi(config) => {
                outcome.lock = Lock::Free;
                cluster_api::run(pool, client, config, order, &mut outcome).await
            }
            Driver::Commands(config) => {
                outcome.lock = Lock::Free;
                commands(&pool.name, deadline, config, order, &mut outcome.done).await
            }
        }
    };
    let late = || anyhow!("the driver was stopped after {}", humantime::format_duration(limit));
    let error = tokio::time::timeout(limit, run).await.unwrap_or_else(|_| Err(late())).err();
    Outcome { error, ..outcome }
}

/// Waits until a program that was interrupted has ended. As the first process of a container, the
/// daemon would otherwise take it along before it had saved.
pub(super) async fn until_ended(pool: &str) {
    let is_running = || File::open(process::lock_file(pool)).is_ok_and(|it| it.try_lock().is_err());
    let deadline = Instant::now() + GRACE;
    while is_running() && Instant::now() < deadline {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// One machine's failure does not keep the others from being dealt with.
async fn commands(
    pool: &str,
    deadline: &Deadline,
    config: &Commands,
    order: &Order,
    done: &mut BTreeSet<String>,
) -> Result<()> {
    let runner = Runner { pool, deadline, directory: None, env: &config.env };
    let listed =
        runner.capture(&config.list, "").await?.success().context("listing the machines")?;
    let mut result = Ok(());
    for name in order.destroy.iter().chain(&order.make) {
        let (step, command) =
            match (order.make.contains(name), listed.split_whitespace().any(|it| it == name)) {
                (true, false) => ("creating", &config.create),
                (false, true) => ("deleting", &config.delete),
                _ => {
                    done.insert(name.clone());
                    continue;
                }
            };
        let command = Vec::from_iter(command.iter().map(|argument| argument.replace(NAME, name)));
        let ran = runner.log(&command).await?.success().with_context(|| format!("{step} {name}"));
        done.extend(ran.is_ok().then(|| name.clone()));
        result = result.and(ran.map(drop));
    }
    result
}
