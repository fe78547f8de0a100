//! Starts nodes when enough jobs wait, or one has waited long enough, and gives idle ones back.

mod packing;
#[cfg(test)]
mod tests;

use quarterdeck_sdk::pool_sizing::{Node, NodeState, Plan, Pool};
use quarterdeck_sdk::{Instant, Period, Result, host};
use serde::Deserialize;

use crate::packing::{Bins, Job};

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Settings {
    /// How many jobs must wait before a node is started.
    batch_size: usize,
    max_wait: Period,
    /// A job above this priority starts a node at once.
    urgent_above: Option<i32>,
    /// Lets all jobs queue for a single node.
    sequential: bool,
    idle_time: Period,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            batch_size: 1,
            max_wait: Period::minutes(60),
            urgent_above: None,
            sequential: false,
            idle_time: Period::minutes(10),
        }
    }
}

fn validate(settings: &Settings) -> Result<()> {
    if settings.batch_size == 0 {
        return Err("`batchSize` must be 1 or more".into());
    }
    Ok(())
}

fn size(pool: &Pool, settings: &Settings) -> Result<Plan> {
    let (now, mut jobs) = (host::now(), packing::jobs(pool));
    let staying: Vec<_> =
        pool.nodes.iter().filter(|node| node.state != NodeState::Leaving).collect();
    // A pod that is still pending beside a node with jobs is kept off it by more than room.
    let open: Vec<_> = staying
        .iter()
        .copied()
        .filter(|it| it.state == NodeState::Booting || it.idle_since.is_some())
        .collect();
    let mut bins = Bins::new(pool, open.iter().map(|node| &node.free[..]));
    let has_queue = settings.sequential && !staying.is_empty() && !jobs.is_empty();
    jobs.retain(|job| !has_queue && !bins.place(job));

    let mut deadlines = Vec::new();
    if let Some(oldest) = jobs.iter().map(|job| job.created).min() {
        let deadline = oldest.saturating_add(settings.max_wait.0);
        if let Some(reason) = reason_to_start(&jobs, now >= deadline, settings) {
            let most = if settings.sequential { 1 } else { pool.maximum };
            return Ok(Plan {
                add: packing::nodes_for(pool, &jobs, most),
                remove: 0,
                reason,
                ask_again: None,
            });
        }
        deadlines.push(deadline);
    }
    let unneeded = open.iter().enumerate().filter(|(at, _)| !has_queue && !bins.is_used(*at));
    let expiry =
        |(_, node): (usize, &&Node)| Some(node.idle_since?.saturating_add(settings.idle_time.0));
    let (expired, later): (Vec<Instant>, _) =
        unneeded.filter_map(expiry).partition(|&at| at <= now);
    Ok(Plan {
        add: 0,
        remove: expired.len() as u32,
        reason: format!("idle for {}", settings.idle_time),
        ask_again: deadlines.into_iter().chain(later).min().map(|at| at - now),
    })
}

fn reason_to_start(jobs: &[Job], is_overdue: bool, settings: &Settings) -> Option<String> {
    if jobs.iter().any(|job| settings.urgent_above.is_some_and(|bar| job.priority > bar)) {
        Some("an urgent job waits".into())
    } else if jobs.len() >= settings.batch_size {
        Some(format!("{} job(s) wait", jobs.len()))
    } else {
        is_overdue.then(|| format!("a job has waited for {}", settings.max_wait))
    }
}

quarterdeck_sdk::plugin! {
    settings: Settings,
    validate: validate,
    pool_sizing: size,
}
