//! The kubelet's merge done the kubelet's way, over every pick of every hint. It is for tests and
//! benchmarks on machines of a few nodes, and shares no code with the plugin.

use quarterdeck_sdk::topology::{Amounts, Demand, Machine, Supply};

/// Bits by position, or anywhere; and whether it is preferred.
type Hint = (Option<u32>, bool);

/// The nodes, whether they are preferred, and whether the container is admitted.
pub fn merge(
    machine: &Machine,
    demands: &[Demand],
    policy: &str,
    closest: bool,
) -> (Option<Vec<u32>>, bool, bool) {
    let (all, is_single) = ((1 << machine.nodes.len()) - 1, policy == "single-numa-node");
    let mut axes = Vec::from_iter(demands.iter().map(|demand| hints(machine, &demand.supply)));
    for axis in axes.iter_mut().filter(|_| is_single) {
        axis.retain(|(mask, preferred)| *preferred && mask.is_none_or(|it| it.count_ones() == 1));
    }
    let narrowest =
        |axis: &Vec<Hint>| axis.iter().filter_map(|(mask, _)| Some((*mask)?.count_ones())).min();
    let target = axes.iter().filter_map(narrowest).max().unwrap_or(0);
    let rank = |mask: u32, preferred: bool| {
        let width = mask.count_ones();
        let pairs = members(mask).flat_map(|a| members(mask).map(move |b| (a, b)));
        let counted = pairs.filter(|_| closest && !is_single && !machine.distances.is_empty());
        let distance: u32 = counted.map(|(a, b)| machine.distances[a][b]).sum();
        (
            !preferred,
            if preferred { (false, width) } else { (width > target, width.abs_diff(target)) },
            distance,
            mask,
        )
    };
    let mut best = None;
    each_pick(&axes, &mut Vec::new(), &mut |picks| {
        let masks = || picks.iter().filter_map(|(mask, _)| *mask);
        let mask = masks().fold(all, |a, b| a & b);
        let preferred = picks.iter().all(|(_, preferred)| *preferred)
            && masks().all(|it| Some(it) == masks().next());
        if mask != 0 && best.is_none_or(|best| rank(mask, preferred) < best) {
            best = Some(rank(mask, preferred));
        }
    });
    let (mask, preferred) = best.map_or((all, false), |(is_not, .., mask)| (mask, !is_not));
    let nodes =
        (!is_single || mask != all).then(|| members(mask).map(|at| machine.nodes[at]).collect());
    (nodes, preferred, preferred || policy == "best-effort")
}

fn members(mask: u32) -> impl Iterator<Item = usize> {
    (0..32).filter(move |at| mask >> at & 1 == 1)
}

fn each_pick(axes: &[Vec<Hint>], picks: &mut Vec<Hint>, visit: &mut impl FnMut(&[Hint])) {
    let Some((axis, rest)) = axes.split_first() else { return visit(picks) };
    for &hint in axis {
        picks.push(hint);
        each_pick(rest, picks, visit);
        picks.pop();
    }
}

fn hints(machine: &Machine, supply: &Supply) -> Vec<Hint> {
    let mask = |ids: &Vec<u32>| {
        (0..).zip(&machine.nodes).filter(|(_, id)| ids.contains(id)).map(|(at, _)| 1 << at).sum()
    };
    let hints = match supply {
        Supply::Anywhere => vec![(None, true)],
        Supply::Hints(hints) => {
            hints.iter().map(|hint| (hint.nodes.as_ref().map(mask), hint.preferred)).collect()
        }
        Supply::Amounts(Amounts { request, total, free }) => {
            let subsets =
                || (1..1 << total.len()).filter(|&mask| members(mask).all(|at| total[at] > 0));
            let covers = |amounts: &[u64], mask| {
                members(mask).map(|at| amounts[at]).sum::<u64>() >= *request
            };
            let ideal = subsets().filter(|&mask| covers(total, mask)).map(u32::count_ones).min();
            subsets()
                .filter(|&mask| covers(free, mask))
                .map(|mask| (Some(mask), Some(mask.count_ones()) == ideal))
                .collect()
        }
    };
    if hints.is_empty() { vec![(None, false)] } else { hints }
}
