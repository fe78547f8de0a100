//! Which pods hold more than their team is guaranteed, and so may be preempted by another team.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use quarterdeck_sdk::preemption::{Contest, Ranking};
use quarterdeck_sdk::usage::Totals;
use quarterdeck_sdk::{Pod, Result};

use crate::team::{Settings, Team, request};

/// By resource.
type Amounts<'a> = BTreeMap<&'a String, i64>;

pub fn rank(Contest { preemptors, victims }: &Contest, settings: &Settings) -> Result<Ranking> {
    let own = preemptors.first().and_then(|it| settings.team_of(it));
    let owed = own.and_then(|team| within_guarantee(team, preemptors));
    let mut ranking = Ranking { costs: Vec::new(), spared: Vec::new(), reclaimable: Vec::new() };

    // A gang is lent as a whole. Each loan is the positions of its pods.
    let mut loans = BTreeMap::<_, Vec<u32>>::new();
    let mut crowding = BTreeMap::<&str, usize>::new();
    for (at, victim) in (0..).zip(victims) {
        // Within a team, and towards a namespace that is in no team, only priority counts.
        if let Some(team) =
            settings.team_of(&victim.pod).filter(|it| own.is_none_or(|own| own.name != it.name))
        {
            loans.entry((team.name, victim.gang.as_deref().ok_or(at))).or_default().push(at);
            *crowding.entry(&victim.node).or_default() += 1;
        }
    }
    let mut loans = Vec::from_iter(loans.into_values());
    // Node by node, so that what is freed is of use to a large pod. The newest have lost the least work.
    let mut newest = BTreeMap::<&str, u64>::new();
    for victim in loans.iter().flatten().map(|&at| &victims[at as usize]) {
        newest
            .entry(&victim.node)
            .and_modify(|it| *it = victim.pod.created.max(*it))
            .or_insert(victim.pod.created);
    }
    loans.sort_by_cached_key(|loan| {
        let victim = &victims[loan[0] as usize];
        let node = victim.node.as_str();
        (
            victim.pod.priority,
            Reverse((crowding[node], newest[node])),
            node,
            Reverse(victim.pod.created),
        )
    });

    // One pod takes its victims from one node, so each node may give up the whole excess.
    let place = |at: &u32| if preemptors.len() == 1 { &*victims[*at as usize].node } else { "" };
    let (mut excesses, mut spent) = (BTreeMap::new(), BTreeMap::<_, i64>::new());
    for loan in loans {
        let members = || loan.iter().map(|&at| &victims[at as usize]);
        let Some(team) = members().next().and_then(|it| settings.team_of(&it.pod)) else {
            continue;
        };
        let (guarantee, places) =
            (&team.quota.guarantee, BTreeSet::from_iter(loan.iter().map(place)));
        // What a team only waits for does not make a loan of what it runs.
        let waits = members().all(|it| it.nominated);
        let excess = excesses.entry((team.name, waits)).or_insert_with(|| {
            excess(team, owed.as_ref(), if waits { Totals::staying } else { Totals::bound })
        });
        let holds = |resource: &str| {
            members().map(|it| request(&it.pod, resource)).fold(0, i64::saturating_add)
        };
        let key = |name, place| (team.name, waits, name, place);
        let borrowed = excess.iter().filter(|&(&name, over)| {
            holds(name) > 0
                && places.iter().all(|&it| over > spent.get(&key(name, it)).unwrap_or(&0))
        });
        let borrowed = Vec::from_iter(borrowed.map(|it| *it.0));
        // Or two teams with guarantees of different resources would preempt each other for ever.
        if guarantee.iter().any(|(name, own)| *own > 0 && holds(name) > 0)
            && !borrowed.iter().any(|it| guarantee.contains_key(*it))
        {
            ranking.spared.extend(&loan);
            continue;
        }
        if owed.as_ref().is_some_and(|owed| borrowed.iter().any(|it| owed.contains_key(it))) {
            ranking.reclaimable.extend(&loan);
        }
        for (&name, &place) in
            excess.keys().flat_map(|name| places.iter().map(move |it| (name, it)))
        {
            let sum = spent.entry(key(name, place)).or_default();
            *sum = sum.saturating_add(holds(name));
        }
    }
    Ok(ranking)
}

/// What some pods ask of their team's guaranteed resources, if the guarantee covers all of that.
fn within_guarantee<'a>(team: Team<'a>, pods: &[Pod]) -> Option<Amounts<'a>> {
    let (guarantee, mut owed) = (&team.quota.guarantee, Amounts::new());
    for ((name, own), used) in guarantee.iter().zip(team.used(guarantee.keys(), Totals::staying)) {
        let wanted = pods.iter().map(|it| request(it, name)).fold(0, i64::saturating_add);
        if wanted > 0 {
            (used.saturating_add(wanted) <= *own).then(|| owed.insert(name, wanted))?;
        }
    }
    Some(owed)
}

/// How far a team is above its guarantee. It is guaranteed none of a resource that it does not list.
fn excess<'a>(
    team: Team<'a>,
    owed: Option<&Amounts<'a>>,
    of: fn(&Totals, &str) -> i64,
) -> Amounts<'a> {
    let guarantee = &team.quota.guarantee;
    let names =
        Vec::from_iter(guarantee.keys().chain(owed.into_iter().flat_map(|it| it.keys().copied())));
    let used = team.used(names.iter().copied(), of);
    names
        .into_iter()
        .zip(used)
        .map(|(name, used)| (name, used - guarantee.get(name).unwrap_or(&0)))
        .collect()
}
