//! Gives each team a guarantee and a ceiling. What a team leaves idle is lent to the others, and
//! taken back by preemption.

mod loans;
mod quantity;
mod team;
#[cfg(test)]
mod tests;

use quarterdeck_sdk::gang::{Members, Scope};
use quarterdeck_sdk::scheduling::{Nodes, Placement};
use quarterdeck_sdk::{Pod, Result};

use crate::team::Settings;

fn place(pod: &Pod, nodes: &Nodes, settings: &Settings) -> Result<Placement> {
    let refusal = settings
        .team_of(pod)
        .and_then(|team| team.over_ceiling(|resource| team::request(pod, resource)));
    Ok(refusal
        .into_iter()
        .fold(Placement::pass(), |it, why| it.reject(why, vec![true; nodes.count()])))
}

/// `place` holds each member to the ceiling. This only gives a gang that cannot get by the clearer reason.
fn confine(members: &Members, _: &Nodes, settings: &Settings) -> Result<Scope> {
    let least = |resource: &str| {
        let mut requests =
            Vec::from_iter(members.pods.iter().map(|it| team::request(it, resource)));
        requests.sort_unstable();
        requests.into_iter().take(members.needed as usize).fold(0, i64::saturating_add)
    };
    let refusal = members.pods.first().and_then(|it| settings.team_of(it)?.over_ceiling(least));
    Ok(refusal.map_or(Scope::Anywhere, Scope::Refuse))
}

/// The team that uses the least of its guarantee goes first.
fn next(pods: &[Pod], settings: &Settings) -> Result<usize> {
    let mut shares = Vec::<(&str, (f64, f64))>::new();
    let mut share = |pod| {
        let Some(team) = settings.team_of(pod) else { return (f64::INFINITY, 0.0) };
        let known = shares.iter().find(|it| it.0 == team.name).map(|it| it.1);
        known.unwrap_or_else(|| shares.push_mut((team.name, team.share())).1)
    };
    let ranked = pods.iter().map(&mut share).enumerate();
    Ok(ranked
        .min_by(|(_, a), (_, b)| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)))
        .map_or(0, |it| it.0))
}

quarterdeck_sdk::plugin! {
    settings: Settings,
    validate: Settings::validate,
    scheduling: place,
    gang_scheduling: confine,
    queue_sort: next,
    preemption: loans::rank,
}
