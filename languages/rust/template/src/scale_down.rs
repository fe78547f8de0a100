//! Removes the least loaded.

use quarterdeck_sdk::Result;
use quarterdeck_sdk::scale_down::{Choice, Request, Victims};

use crate::Settings;

pub fn choose(request: &Request, _: &Settings) -> Result<Choice> {
    // The doomed must be among the victims, and an unknown load is not an idle one.
    let cost = |at: &u32| match &request.candidates[*at as usize] {
        candidate if candidate.doomed => f64::NEG_INFINITY,
        candidate => candidate.load.unwrap_or(f64::INFINITY),
    };
    let mut positions = Vec::from_iter(0..request.candidates.len() as u32);
    positions.sort_by(|a, b| cost(a).total_cmp(&cost(b)));
    positions.truncate(request.count as usize);
    Ok(Choice::Remove(Victims { positions, reason: "they have the least load".into() }))
}
