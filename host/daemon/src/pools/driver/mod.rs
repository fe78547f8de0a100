//! Makes and destroys machines. A run can be repeated, or cut off at any point, without harm.

mod process;
pub(crate) mod supervisor;
mod tofu;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use self::process::Runner;
use super::Pool;
use super::config::{Commands, Driver, NAME};
use super::state::{Machine, Phase, Run};

/// A run is stopped after `joinTimeout`, but never sooner than this.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(120);

/// What one run is to bring about.
#[derive(Default)]
pub(super) struct Order {
    pub make: BTreeSet<String>,
    pub destroy: BTreeSet<String>,
    pub keep: BTreeSet<String>,
    /// Those of `make` that have no node yet, so that what there is of them may be replaced.
    pub unborn: BTreeSet<String>,
    /// An earlier run that may have left a lock.
    pub interrupted: Option<Run>,
}

pub(super) struct Outcome {
    pub result: Result<()>,
    pub may_hold_lock: bool,
}

impl Order {
    pub fn include(&mut self, name: &str, machine: &Machine, has_node: bool) {
        let set = match (machine.phase, machine.made) {
            (Phase::Deleting, _) => &mut self.destroy,
            (_, true) => &mut self.keep,
            (_, false) => &mut self.make,
        };
        set.insert(name.into());
        self.unborn.extend((self.make.contains(name) && !has_node).then(|| name.into()));
    }

    pub fn has_work(&self) -> bool {
        !self.make.is_empty() || !self.destroy.is_empty()
    }
}

pub(super) fn host_name() -> String {
    std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().into()
}

pub(super) async fn run(pool: &Pool, order: &Order) -> Outcome {
    let (limit, mut may_hold_lock) =
        (pool.join_timeout().max(SHORTEST_TIMEOUT), order.interrupted.is_some());
    let run = async {
        match pool.driver()? {
            Driver::Tofu(config) => tofu::run(&pool.name, config, order, &mut may_hold_lock).await,
            Driver::Commands(config) => commands(&pool.name, config, order).await,
        }
    };
    let late = || anyhow!("the driver was stopped after {}", humantime::format_duration(limit));
    let result = tokio::time::timeout(limit, run).await.unwrap_or_else(|_| Err(late()));
    Outcome { may_hold_lock: may_hold_lock && result.is_err(), result }
}

/// One machine's failure does not keep the others from being dealt with.
async fn commands(pool: &str, config: &Commands, order: &Order) -> Result<()> {
    let runner = Runner { pool, directory: None, env: &config.env };
    let listed =
        runner.capture(&config.list, "").await?.success().context("listing the machines")?;
    let exists = |name: &&String| listed.split_whitespace().any(|it| it == *name);
    let deletions =
        order.destroy.iter().filter(exists).map(|name| ("deleting", &config.delete, name));
    let creations = order
        .make
        .iter()
        .filter(|name| !exists(name))
        .map(|name| ("creating", &config.create, name));
    let mut result = Ok(());
    for (step, command, name) in Vec::from_iter(deletions.chain(creations)) {
        let command = Vec::from_iter(command.iter().map(|argument| argument.replace(NAME, name)));
        let ran = runner.log(&command).await?.success();
        result = result.and(ran.map(drop).with_context(|| format!("{step} {name}")));
    }
    result
}
