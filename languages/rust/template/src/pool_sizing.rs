//! One node for each waiting pod, and none that is idle.

use quarterdeck_sdk::Result;
use quarterdeck_sdk::pool_sizing::{NodeState, Plan, Pool};

use crate::Settings;

pub fn size(pool: &Pool, _: &Settings) -> Result<Plan> {
    let booting = pool.nodes.iter().filter(|node| node.state == NodeState::Booting).count();
    let idle = pool.nodes.iter().filter(|node| node.idle_since.is_some()).count();
    Ok(Plan {
        add: pool.pending.len().saturating_sub(booting) as u32,
        remove: if pool.pending.is_empty() { idle as u32 } else { 0 },
        reason: format!("{} pods are waiting", pool.pending.len()),
        ask_again: None,
    })
}
