//! Takes each victim out of its Services, waits for that to spread, and releases it once it is idle.

#[cfg(test)]
mod tests;

use quarterdeck_sdk::drain::{Cause, Removal, Schedule, Step, Victim};
use quarterdeck_sdk::{Duration, Period, Result, host};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Settings {
    /// The greatest load that counts as idle.
    idle_load: f64,
    /// How long requests may still reach a pod that has left its Services.
    propagation: Period,
    max_hold: Period,
}

impl Default for Settings {
    fn default() -> Self {
        Self { idle_load: 0.0, propagation: Period(2000), max_hold: Period::minutes(10) }
    }
}

fn validate(settings: &Settings) -> Result<()> {
    if settings.idle_load < 0.0 {
        return Err("`idleLoad` must not be negative".into());
    } else if settings.propagation >= settings.max_hold {
        return Err("`propagation` must be shorter than `maxHold`".into());
    }
    Ok(())
}

fn pace(removal: &Removal, settings: &Settings) -> Result<Option<Schedule>> {
    let (now, limit) = (host::now(), settings.max_hold);
    let until = removal.held_since.unwrap_or(now).saturating_add(limit.0);
    if now >= until {
        let (steps, reason) =
            (vec![Step::Release; removal.victims.len()], "the hold ran out".into());
        return Ok(Some(Schedule { steps, reason, until, ask_again: None }));
    }
    // An evicted pod is replaced only once it has gone, so draining the last would be an outage.
    let is_last = removal.cause == Cause::Eviction && removal.serving == 0;
    let (steps, waits): (Vec<_>, Vec<_>) =
        removal.victims.iter().map(|it| step(it, is_last, settings)).unzip();
    let (held, ask_again) = (
        steps.iter().filter(|it| **it != Step::Release).count(),
        waits.into_iter().flatten().min(),
    );
    let reason = match held {
        0 => "no work is left".into(),
        _ => format!("{held} may still have work; it waits for up to {limit}"),
    };
    Ok(Some(Schedule { steps, reason, until, ask_again }))
}

/// Also says how long requests may still reach the pod.
fn step(victim: &Victim, is_last: bool, settings: &Settings) -> (Step, Option<Duration>) {
    // A pod that is not ready and does not answer has crashed or not started.
    let is_idle = victim.load.map_or(!victim.ready, |load| load <= settings.idle_load);
    let left = settings.propagation.0.saturating_sub(victim.drained_for.unwrap_or(0));
    if is_idle && !victim.ready {
        (Step::Release, None)
    } else if !victim.drainable || is_last {
        (if is_idle { Step::Release } else { Step::Wait }, None)
    } else if victim.drained_for.is_none() || left > 0 {
        (Step::Drain, Some(left))
    } else {
        (if is_idle { Step::Release } else { Step::Drain }, None)
    }
}

quarterdeck_sdk::plugin! {
    settings: Settings,
    validate: validate,
    drain: pace,
}
