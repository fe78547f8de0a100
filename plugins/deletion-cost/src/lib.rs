//! Picks the least loaded pods for a scale-down, and can hold one that would cut work short.

mod equals;
mod layout;
mod order;
mod skew;
#[cfg(test)]
mod tests;

use quarterdeck_sdk::preemption::{Contest, PotentialVictim, Ranking};
use quarterdeck_sdk::scale_down::{Candidate, Cause, Choice, Hold, Request, Victims};
use quarterdeck_sdk::{Period, Result, host};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Settings {
    /// The greatest load that counts as idle.
    idle_load: f64,
    #[serde(deserialize_with = "given")]
    protect: Option<Protect>,
    /// Whether to leave nodes empty for an autoscaler, where the spreading rules allow it.
    empty_nodes: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { idle_load: 0.0, protect: None, empty_nodes: true }
    }
}

/// `protect:` with nothing after it is a mistake, and must not pass for no protection.
fn given<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> std::result::Result<Option<Protect>, D::Error> {
    Protect::deserialize(deserializer).map(Some)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "{maxHold: 1h} or the like")]
struct Protect {
    max_hold: Period,
    #[serde(default)]
    from_preemption: bool,
}

fn validate(settings: &Settings) -> Result<()> {
    if settings.idle_load < 0.0 {
        return Err("`idleLoad` must not be negative".into());
    }
    Ok(())
}

fn choose(request: &Request, settings: &Settings) -> Result<Choice> {
    let is_busy = |it: &Candidate| it.load.is_some_and(|load| load > settings.idle_load);
    if request.cause == Cause::Preemption {
        let protects = settings.protect.as_ref().is_some_and(|it| it.from_preemption);
        if protects && request.candidates.iter().any(is_busy) {
            return Ok(Choice::Hold(Hold {
                reason: "a victim is busy".into(),
                until: host::now(),
            }));
        }
        return Ok(Choice::Abstain);
    }

    let positions = order::victims(&request.candidates, request.count as usize, settings)?;
    let victims = positions.iter().map(|&at| &request.candidates[at as usize]);
    // A pod that is not ready and does not answer has crashed or not started, and holds nothing up.
    let at_risk = victims.filter(|it| is_busy(it) || it.ready && it.load.is_none()).count();
    let mut reason = "least loaded first";
    if let Some(protect) =
        settings.protect.as_ref().filter(|_| at_risk > 0 && request.cause == Cause::Workload)
    {
        let until = request.held_since.unwrap_or(host::now()).saturating_add(protect.max_hold.0);
        if host::now() < until {
            let limit = protect.max_hold;
            let reason = format!("{at_risk} of them would not be idle; it waits for up to {limit}");
            return Ok(Choice::Hold(Hold { reason, until }));
        }
        reason = "the hold ran out, so least loaded first";
    }
    Ok(Choice::Remove(Victims { positions, reason: reason.into() }))
}

/// Idle pods go first, then those whose load is unknown, and then the least busy.
fn rank(contest: &Contest, settings: &Settings) -> Result<Ranking> {
    let busy = |it: &PotentialVictim| it.load.filter(|load| *load > settings.idle_load);
    let cost = |it: &PotentialVictim| match (busy(it), it.load) {
        (Some(load), _) => 2 + load.min(1000.0) as u32,
        (None, None) => 1,
        (None, Some(_)) => 0,
    };
    let protects = settings.protect.as_ref().is_some_and(|it| it.from_preemption);
    let spared = (0..).zip(&contest.victims).filter(|(_, it)| protects && busy(it).is_some());
    Ok(Ranking {
        costs: contest.victims.iter().map(cost).collect(),
        spared: spared.map(|(at, _)| at).collect(),
        reclaimable: Vec::new(),
    })
}

quarterdeck_sdk::plugin! {
    settings: Settings,
    validate: validate,
    scale_down: choose,
    preemption: rank,
}
