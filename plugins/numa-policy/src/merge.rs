//! The answer of the kubelet's merge, found without its product of every hint with every other.

use std::collections::BTreeSet;

use crate::ALWAYS_EXACT;
use crate::axis::{Axis, Stock};
use crate::mask::Mask;
use crate::rules::{Cover, Intersection};
use crate::search::{self, Budget, Costs};

/// The best mask, and whether it is preferred.
pub fn best(all: Mask, axes: &[Axis], costs: &Costs, budget: &mut Budget) -> (Mask, bool) {
    match budget.stage(|budget| preferred(all, axes, costs, budget)) {
        Some(mask) => (mask, true),
        None => (not_preferred(all, axes, costs, budget).unwrap_or(all), false),
    }
}

/// A preferred mask is one that each axis prefers, unless that axis prefers anywhere.
fn preferred(all: Mask, axes: &[Axis], costs: &Costs, budget: &mut Budget) -> Option<Mask> {
    if axes.iter().any(Axis::cannot_be_met) {
        return None;
    }
    let masks = |hints: &[(Option<Mask>, bool)]| {
        BTreeSet::from_iter(hints.iter().filter(|it| it.1).filter_map(|it| it.0))
    };
    let (easy, choosy): (Vec<_>, Vec<_>) =
        axes.iter().filter_map(Axis::hints).partition(|it| it.contains(&(None, true)));
    let stocks = Vec::from_iter(axes.iter().filter_map(Axis::stock));
    let candidates = match (choosy.into_iter().map(masks).reduce(|a, b| &a & &b), stocks.first()) {
        (Some(common), _) => common,
        (None, None) => easy.into_iter().flat_map(masks).chain([all]).collect(),
        (None, Some(first)) => {
            let width = Some(first.ideal_width)
                .filter(|&width| stocks.iter().all(|it| it.ideal_width == width))?;
            let pool = Vec::from_iter(held_by_all(all, &stocks).iter());
            return search::cheapest(
                &pool,
                width,
                costs,
                &mut Cover::new(&pool, width, &stocks, &[]),
                budget,
            );
        }
    };
    let possible = candidates
        .into_iter()
        .filter(|&it| !it.is_empty() && stocks.iter().all(|stock| stock.prefers(it)));
    possible.min_by_key(|&mask| (mask.width(), costs.of(mask), mask))
}

fn not_preferred(all: Mask, axes: &[Axis], costs: &Costs, budget: &mut Budget) -> Option<Mask> {
    let target = axes.iter().map(Axis::least_width).max().unwrap_or(0);
    let stocks = Vec::from_iter(axes.iter().filter_map(Axis::stock));
    let mut bases = vec![held_by_all(all, &stocks)];
    for hints in axes.iter().filter_map(Axis::hints) {
        let masks = Vec::from_iter(hints.iter().map(|(mask, _)| mask.unwrap_or(all)));
        bases = intersections(all.width(), &bases, &masks, budget);
    }
    bases.retain(|base| !base.is_empty());
    let narrowed = bases.into_iter().map(|base| {
        if stocks.is_empty() { base } else { narrow(base, target, &stocks, costs, budget) }
    });
    let candidates = Vec::from_iter(narrowed);
    let rank = |mask: &Mask| (mask.width() > target, mask.width().abs_diff(target));
    let best_rank = candidates.iter().map(rank).min()?;
    candidates
        .into_iter()
        .filter(|mask| rank(mask) == best_rank)
        .min_by_key(|&mask| (costs.of(mask), mask))
}

fn held_by_all(all: Mask, stocks: &[&Stock]) -> Mask {
    stocks.iter().fold(all, |mask, stock| mask & stock.holders)
}

/// Each distinct intersection of one of these with one of those.
fn intersections(nodes: usize, these: &[Mask], those: &[Mask], budget: &mut Budget) -> Vec<Mask> {
    if nodes > ALWAYS_EXACT {
        // The widest are the likeliest to have something in common with what follows.
        let mut these = these.to_vec();
        these.sort_by_key(|mask| std::cmp::Reverse(mask.width()));
        let within_budget = these
            .into_iter()
            .enumerate()
            .take_while(|(at, _)| budget.spend(8 * those.len()) || *at == 0);
        let all = within_budget.flat_map(|(_, this)| those.iter().map(move |&that| this & that));
        return BTreeSet::from_iter(all).into_iter().collect();
    }
    // The pairs whose intersection contains a mask are a product of counts of supersets. Taking the
    // larger masks' pairs away again leaves those whose intersection is exactly it.
    let sweep = |table: &mut [i64], sign: i64| {
        for bit in (0..nodes).map(|node| 1 << node) {
            (0..table.len())
                .filter(|mask| mask & bit == 0)
                .for_each(|mask| table[mask] += sign * table[mask | bit]);
        }
    };
    let [mut pairs, others] = [these, those].map(|masks| {
        let mut table = vec![0; 1 << nodes];
        masks.iter().for_each(|mask| table[mask.index()] = 1);
        sweep(&mut table, 1);
        table
    });
    pairs.iter_mut().zip(others).for_each(|(count, other)| *count *= other);
    sweep(&mut pairs, -1);
    (0..pairs.len()).filter(|&mask| pairs[mask] > 0).map(Mask::of_index).collect()
}

/// The best that the stocks can cut a mask down to. If they can reach a set they can reach any
/// larger one, so no width below the target is worth a look.
fn narrow(
    base: Mask,
    target: usize,
    stocks: &[&Stock],
    costs: &Costs,
    budget: &mut Budget,
) -> Mask {
    let pool = Vec::from_iter(base.iter());
    let (mut rule, known) =
        (Intersection::new(&pool, stocks), Intersection::new(&pool, stocks).greedy(target));
    let mut widths = target.min(pool.len())..=known.width();
    widths
        .find_map(|width| search::cheapest(&pool, width, costs, &mut rule, budget))
        .unwrap_or(known)
}
