//! Starts nodes when enough jobs wait, or one has waited long enough, and gives idle ones back.
//! Also prefers the cheapest pool, and empties nodes that are little used.

mod consolidation;
mod packing;
mod price;
#[cfg(test)]
mod tests;

use quarterdeck_sdk::pool_sizing::{Node, NodeState, Plan, Pool};
use quarterdeck_sdk::{Instant, Period, Result, host};
use serde::Deserialize;

use crate::packing::Job;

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
    /// A node whose jobs request less than this share of it is worth emptying.
    consolidate_below: f64,
    /// How long ago its newest job must have come.
    consolidate_after: Period,
    /// How long a job that was moved is left where it is.
    move_again_after: Period,
    /// The greatest load that counts as idle.
    idle_load: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            batch_size: 1,
            max_wait: Period::minutes(60),
            urgent_above: None,
            sequential: false,
            idle_time: Period::minutes(10),
            consolidate_below: 0.5,
            consolidate_after: Period::minutes(10),
            move_again_after: Period::minutes(24 * 60),
            idle_load: 0.0,
        }
    }
}

fn validate(settings: &Settings) -> Result<()> {
    if settings.batch_size == 0 {
        return Err("`batchSize` must be 1 or more".into());
    } else if !(0.0..=1.0).contains(&settings.consolidate_below) {
        return Err("`consolidateBelow` must be from 0 to 1".into());
    }
    Ok(())
}

fn size(pool: &Pool, settings: &Settings) -> Result<Plan> {
    let (now, (mut jobs, nodes)) = (host::now(), packing::shortfall(pool));
    let is_at_work = |node: &Node| node.state != NodeState::Leaving && node.idle_since.is_none();
    let has_queue = settings.sequential && pool.nodes.iter().any(is_at_work);
    jobs.retain(|_| !has_queue);

    let expiry = |node: &Node| Some(node.idle_since?.saturating_add(settings.idle_time.0));
    let (expired, mut deadlines): (Vec<Instant>, _) =
        pool.nodes.iter().filter_map(expiry).partition(|&at| at <= now);
    let mut plan = Plan {
        add: 0,
        remove: expired.len() as u32,
        reason: match expired.is_empty() && has_queue {
            true => "jobs queue for one node".into(),
            false => format!("idle for {}", settings.idle_time),
        },
        ask_again: None,
    };
    // An idle node that none of the jobs can use goes first, as it may be all that the maximum allows.
    if let Some(oldest) = jobs.iter().map(|job| job.created).min().filter(|_| expired.is_empty()) {
        let deadline = oldest.saturating_add(settings.max_wait.0);
        match reason_to_start(&jobs, now >= deadline, settings) {
            Some(reason) => {
                let most = if settings.sequential { 1 } else { pool.maximum };
                (plan.add, plan.reason) = (nodes.min(most), reason);
            }
            None => {
                deadlines.push(deadline);
                plan.reason = format!(
                    "it waits for {} jobs, or for {}",
                    settings.batch_size, settings.max_wait
                );
            }
        }
    }
    Ok(Plan { ask_again: deadlines.into_iter().min().map(|at| at - now), ..plan })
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
    pool_choice: price::prefer,
    consolidation: consolidation::vacate,
}
