//! Chooses NUMA nodes as the kubelet's topology manager does, or more tightly, on any machine.

mod axis;
#[cfg(not(target_arch = "wasm32"))]
pub mod brute_force;
mod mask;
mod merge;
mod rules;
mod scheduling;
mod search;
#[cfg(test)]
mod tests;
mod tightest;

use quarterdeck_sdk::Result;
use quarterdeck_sdk::topology::{Alignment, Demand, Machine};
use serde::Deserialize;

use crate::axis::Axis;
use crate::mask::Mask;
use crate::search::{Budget, Costs};

/// Up to this many nodes the search never stops early.
const ALWAYS_EXACT: usize = 12;

/// The plugin's settings. The options have the kubelet's names.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    policy: Policy,
    #[serde(alias = "preferClosestNumaNodes")]
    prefer_closest_numa_nodes: bool,
    #[serde(alias = "maxAllowableNumaNodes")]
    max_allowable_numa_nodes: Option<usize>,
    #[serde(alias = "tieBreak")]
    tie_break: TieBreak,
    #[serde(alias = "searchSteps")]
    search_steps: u64,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Policy {
    None,
    BestEffort,
    Restricted,
    SingleNumaNode,
    TightestFit,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum TieBreak {
    Pack,
    Spread,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            policy: Policy::BestEffort,
            prefer_closest_numa_nodes: false,
            max_allowable_numa_nodes: None,
            tie_break: TieBreak::Spread,
            search_steps: 600_000,
        }
    }
}

/// The plugin's `topology` function.
pub fn align(
    machine: &Machine,
    demands: &[Demand],
    settings: &Settings,
) -> Result<Option<Alignment>> {
    let (count, policy) = (machine.nodes.len(), settings.policy);
    let anywhere =
        |refusal| Alignment { nodes: None, preferred: false, refusal, proven_best: true };
    if policy == Policy::None {
        return Ok(Some(anywhere(None)));
    }
    let limit = settings.max_allowable_numa_nodes.unwrap_or(Mask::CAPACITY).min(Mask::CAPACITY);
    if count > limit {
        return Ok(Some(anywhere(Some(format!(
            "the machine has {count} NUMA nodes, and at most {limit} are allowed"
        )))));
    }
    if count == 0 {
        return Err("the machine has no NUMA nodes".into());
    }
    let mut axes =
        demands.iter().map(|demand| Axis::of(machine, demand)).collect::<Result<Vec<_>>>()?;
    let mut budget =
        Budget::new(if count <= ALWAYS_EXACT { u64::MAX } else { settings.search_steps });
    let all = Mask::from_iter(0..count);
    let (mask, preferred, refusal) = if policy == Policy::TightestFit {
        if let Some((demand, _)) = demands.iter().zip(&axes).find(|(_, axis)| axis.cannot_be_met())
        {
            return Ok(Some(anywhere(Some(format!(
                "the machine has too little {} free",
                demand.name
            )))));
        }
        let (mask, preferred) = tightest::fit(machine, &axes, settings.tie_break, &mut budget)?;
        (mask, preferred, None)
    } else {
        let is_single = policy == Policy::SingleNumaNode;
        if is_single {
            axes = axes.into_iter().map(Axis::single_nodes_only).collect();
        }
        let costs = Costs::of_distance(machine, settings.prefer_closest_numa_nodes && !is_single)?;
        let (mask, preferred) = merge::best(all, &axes, &costs, &mut budget);
        let refusal = match policy {
            Policy::Restricted if !preferred => Some("no smallest set of NUMA nodes holds all of"),
            Policy::SingleNumaNode if !preferred => Some("no one NUMA node holds all of"),
            _ => None,
        };
        let names = || Vec::from_iter(demands.iter().map(|it| it.name.as_str())).join(", ");
        (
            Some(mask).filter(|&mask| !is_single || mask != all),
            preferred,
            refusal.map(|it| format!("{it} {}", names())),
        )
    };
    let nodes = mask.map(|mask| mask.iter().map(|at| machine.nodes[at]).collect());
    Ok(Some(Alignment { nodes, preferred, refusal, proven_best: !budget.ran_out() }))
}

quarterdeck_sdk::plugin! {
    settings: Settings,
    scheduling: scheduling::place,
    topology: align,
}
