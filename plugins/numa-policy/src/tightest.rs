//! `tightest-fit`: the smallest set that really holds every resource; of those, the closest.

use quarterdeck_sdk::Result;
use quarterdeck_sdk::topology::Machine;

use crate::TieBreak;
use crate::axis::{Axis, Stock};
use crate::mask::Mask;
use crate::rules::Cover;
use crate::search::{self, Budget, Costs};

/// How finely the tie-break tells nodes apart, and what makes any distance count for more than it.
const GRADES: u64 = 1000;
const DISTANCE_WEIGHT: u64 = GRADES * Mask::CAPACITY as u64 + 1;

/// `None` if no resource cares. Also returns whether some resource needs that many nodes even on an
/// idle machine.
pub fn fit(
    machine: &Machine,
    axes: &[Axis],
    tie_break: TieBreak,
    budget: &mut Budget,
) -> Result<(Option<Mask>, bool)> {
    let stocks = Vec::from_iter(axes.iter().filter_map(Axis::stock));
    let named = |hints: &[(Option<Mask>, bool)]| {
        hints.iter().map(|(mask, _)| *mask).collect::<Option<Vec<_>>>()
    };
    let lists = Vec::from_iter(axes.iter().filter_map(Axis::hints).filter_map(named));
    if stocks.is_empty() && lists.is_empty() {
        return Ok((None, true));
    }
    let useful = stocks.iter().map(|it| it.holders).chain(lists.iter().flatten().copied());
    let pool = Vec::from_iter(useful.fold(Mask::default(), |a, b| a | b).iter());
    let costs = costs(machine, &stocks, tie_break)?;
    let listed =
        lists.iter().filter_map(|sets| sets.iter().map(|set| set.width()).min()).max().unwrap_or(0);
    let at_least =
        |width: fn(&&Stock) -> usize| stocks.iter().map(width).fold(listed.max(1), usize::max);

    let known = greedy(&pool, &stocks, &lists);
    let found = (at_least(|it| it.least_width)..=known.width()).find_map(|width| {
        budget.stage(|budget| {
            search::cheapest(
                &pool,
                width,
                &costs,
                &mut Cover::new(&pool, width, &stocks, &lists),
                budget,
            )
        })
    });
    let mask = found.unwrap_or(known);
    Ok((Some(mask).filter(|mask| !mask.is_empty()), mask.width() <= at_least(|it| it.ideal_width)))
}

fn costs(machine: &Machine, stocks: &[&Stock], tie_break: TieBreak) -> Result<Costs> {
    let (count, mut costs) = (machine.nodes.len(), Costs::of_distance(machine, true)?);
    costs.own.resize(count, 0);
    costs.pairs.resize(count, vec![0; count]);
    // Capped far above any real distance, so that no sum can overflow.
    let weigh = |distance: &mut u64| *distance = (*distance).min(1 << 24) * DISTANCE_WEIGHT;
    costs.pairs.iter_mut().flatten().chain(&mut costs.own).for_each(weigh);
    for stock in stocks {
        let most = stock.free.iter().copied().fold(1, u64::max) as f64;
        for (own, &free) in costs.own.iter_mut().zip(&stock.free) {
            let roomy = free as f64 / most;
            *own += (if tie_break == TieBreak::Pack { roomy } else { 1.0 - roomy }
                * (GRADES / stocks.len() as u64) as f64) as u64;
        }
    }
    Ok(costs)
}

/// Some set that will do: it takes whichever node helps most, until none is needed.
fn greedy(pool: &[usize], stocks: &[&Stock], lists: &[Vec<Mask>]) -> Mask {
    let nearest = |chosen: Mask, sets: &Vec<Mask>| {
        sets.iter().map(|&set| chosen | set).min_by_key(|it| it.width()).unwrap_or(chosen)
    };
    let mut chosen = lists.iter().fold(Mask::default(), nearest);
    loop {
        let lacks =
            Vec::from_iter(stocks.iter().map(|it| it.request.saturating_sub(it.free_in(chosen))));
        let help = |at: usize| {
            let shares = stocks
                .iter()
                .zip(&lacks)
                .map(|(it, &lack)| it.free[at].min(lack) as f64 / it.request.max(1) as f64);
            shares.sum::<f64>()
        };
        let helpful = pool.iter().copied().filter(|&at| !chosen.has(at) && help(at) > 0.0);
        match helpful.max_by(|&a, &b| help(a).total_cmp(&help(b))) {
            Some(at) => chosen = chosen.with(at),
            None => return chosen,
        }
    }
}
