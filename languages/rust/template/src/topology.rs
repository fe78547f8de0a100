//! Chooses the first NUMA node that has enough of everything that is counted.

use quarterdeck_sdk::Result;
use quarterdeck_sdk::topology::{Alignment, Demand, Machine, Supply};

use crate::Settings;

pub fn align(machine: &Machine, demands: &[Demand], _: &Settings) -> Result<Option<Alignment>> {
    let holds_all = |at: usize| {
        demands.iter().all(|demand| match &demand.supply {
            Supply::Amounts(amounts) => amounts.free[at] >= amounts.request,
            Supply::Anywhere | Supply::Hints(_) => true,
        })
    };
    let first = (0..machine.nodes.len()).find(|&at| holds_all(at));
    Ok(first.map(|at| Alignment {
        nodes: Some(vec![machine.nodes[at]]),
        preferred: true,
        refusal: None,
        proven_best: true,
    }))
}
