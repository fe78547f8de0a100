//! Chooses the nodes that are little used and have settled, the emptiest first.

use quarterdeck_sdk::consolidation::{Occupancy, OccupiedNode};
use quarterdeck_sdk::{Instant, Period, Result, host};

use crate::Settings;

pub fn vacate(pool: &Occupancy, settings: &Settings) -> Result<Vec<u32>> {
    let has_passed = |since: Instant, period: Period| host::now() >= since.saturating_add(period.0);
    let is_worth_it = |node: &OccupiedNode| {
        share(node) < settings.consolidate_below
            && has_passed(node.newest_job, settings.consolidate_after)
            && node.moved.is_none_or(|at| has_passed(at, settings.move_again_after))
            && node.loads.iter().all(|it| it.is_some_and(|load| load <= settings.idle_load))
    };
    let mut chosen = Vec::from_iter((0..).zip(&pool.nodes).filter(|(_, node)| is_worth_it(node)));
    chosen.sort_by(|a, b| share(a.1).total_cmp(&share(b.1)));
    Ok(chosen.into_iter().map(|(at, _)| at).collect())
}

/// Of the resource that the node's jobs request most of.
fn share(node: &OccupiedNode) -> f64 {
    let size =
        |name: &str| node.size.iter().find(|it| it.name == name).map_or(1, |it| it.value.max(1));
    node.requested.iter().map(|it| it.value as f64 / size(&it.name) as f64).fold(0.0, f64::max)
}
