//! Asks the `pool-choice` plugins in which order pools are tried.

use std::sync::Arc;
use std::time::{Duration, Instant};

use quarterdeck_cluster::{Resources, Snapshot};
use quarterdeck_policy::{Invocation, Invoker, Outcome, facts};
use quarterdeck_sandbox::wit::pool_choice::{Offer, Tender};
use quarterdeck_sandbox::{Interface, Preference};

use super::site::Site;

const BUDGET: Duration = Duration::from_secs(30);

/// Orders some positions in `sites`, for pods that request this much together.
pub(super) async fn order(
    invoker: &Arc<Invoker>,
    snapshot: &Arc<Snapshot>,
    sites: &[Site<'_>],
    suitable: &[usize],
    requests: &Resources,
    now: u64,
) -> Vec<usize> {
    if suitable.len() < 2 {
        return suitable.into();
    }
    let offers = suitable.iter().map(|&at| offer(&sites[at], now)).collect();
    let tender = Arc::new(Tender { requests: facts::amounts(requests), offers });
    let (invocation, mut chosen) =
        (Invocation::new(snapshot.clone(), Instant::now() + BUDGET), None);
    for plugin in invoker.plugins().deciding(Interface::PoolChoice) {
        if (chosen.is_none() || !plugin.is_enforcing())
            && let Outcome::Answered(Preference(order)) =
                invoker.invoke(plugin, &invocation, &tender).await
        {
            chosen = order;
        }
    }
    let order = chosen.unwrap_or_else(|| {
        let mut order = Vec::from_iter(0..suitable.len() as u32);
        let is_failing = |it: &Offer| it.driver_failures > 1 || it.join_failures > 0;
        order.sort_by_key(|&at| is_failing(&tender.offers[at as usize]));
        order
    });
    // The sandbox has checked that every position is in range.
    order.into_iter().map(|at| suitable[at as usize]).collect()
}

fn offer(site: &Site, now: u64) -> Offer {
    let (pool, state) = (&site.view.pool, &site.view.state);
    Offer {
        name: pool.name.clone(),
        price: pool.price,
        labels: facts::labels(&site.prospect.labels),
        free: facts::amounts(&site.prospect.allocatable),
        available: site.limit as u32,
        driver_failures: state.runs.in_a_row,
        join_failures: if now < state.joins.retry_at { state.joins.in_a_row } else { 0 },
    }
}
