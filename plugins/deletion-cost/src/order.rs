//! Who goes first: the least loaded; among equals, from the fullest zone and the emptiest node.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use quarterdeck_sdk::scale_down::Candidate;

/// Earlier goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    Doomed,
    Idle,
    /// Its load is unknown, but it gets no new work.
    Unready,
    /// With the bits of its load, which for numbers above 0 sort as the numbers do.
    Busy(u64),
    /// It may be too busy to answer.
    Unknown,
}

fn class(candidate: &Candidate, idle_load: f64) -> Class {
    match candidate.load {
        _ if candidate.doomed => Class::Doomed,
        Some(load) if load <= idle_load => Class::Idle,
        Some(load) => Class::Busy(load.to_bits()),
        None if candidate.ready => Class::Unknown,
        None => Class::Unready,
    }
}

pub fn victims(candidates: &[Candidate], count: usize, idle_load: f64) -> Vec<u32> {
    let mut order = Vec::from_iter(0..candidates.len());
    order.sort_by_cached_key(|&at| class(&candidates[at], idle_load));
    let Some(last) = order[..count].last().map(|&at| class(&candidates[at], idle_load)) else {
        return Vec::new();
    };
    let certain = order.partition_point(|&at| class(&candidates[at], idle_load) < last);
    let (certain, rest) = order.split_at(certain);
    let equals = rest.partition_point(|&at| class(&candidates[at], idle_load) == last);
    let chosen =
        among_equals(candidates, certain, rest, &rest[..equals]).take(count - certain.len());
    certain.iter().copied().chain(chosen).map(|at| at as u32).collect()
}

#[derive(Default)]
struct Zone<'a> {
    remaining: usize,
    /// The pods that may go, the next one last.
    queue: Vec<Reverse<Rank<'a>>>,
}

/// The pods left on its node, that node, and then the newest first.
type Rank<'a> = (u32, &'a Option<String>, Reverse<u64>, usize);

fn among_equals<'a>(
    candidates: &'a [Candidate],
    gone: &[usize],
    remaining: &[usize],
    equals: &[usize],
) -> impl Iterator<Item = usize> + use<'a> {
    let mut gone_from = BTreeMap::<_, u32>::new();
    gone.iter().for_each(|&at| *gone_from.entry(&candidates[at].node).or_default() += 1);
    let mut zones = BTreeMap::<_, Zone>::new();
    remaining.iter().for_each(|&at| zones.entry(&candidates[at].zone).or_default().remaining += 1);
    for &at in equals {
        let Candidate { node, zone, node_pods, created, .. } = &candidates[at];
        let left = node_pods.saturating_sub(gone_from.get(node).copied().unwrap_or_default());
        zones.entry(zone).or_default().queue.push(Reverse((left, node, Reverse(*created), at)));
    }
    // Taking a pod from the emptiest node leaves it the emptiest, so one sort is enough.
    zones.values_mut().for_each(|zone| zone.queue.sort_unstable());
    std::iter::from_fn(move || {
        let open = zones.values_mut().filter(|zone| !zone.queue.is_empty());
        let zone = open.max_by_key(|zone| (zone.remaining, zone.queue.last().copied()))?;
        zone.remaining -= 1;
        zone.queue.pop().map(|Reverse((.., at))| at)
    })
}
