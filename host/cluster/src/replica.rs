//! What it takes to tell which pods a ReplicaSet deletes first.

use crate::meta::{Metadata, milliseconds};
use crate::pod_json::Status;

/// A pod as a member of a ReplicaSet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Replica {
    /// The ReplicaSet's name.
    pub owner: Box<str>,
    /// The ReplicaSet's uid.
    pub owner_uid: Box<str>,
    /// The pod's version in the API server.
    pub resource_version: Box<str>,
    /// Its [`DELETION_COST`].
    pub cost: Option<i32>,
    /// Its [`MARK`].
    pub mark: Option<Box<str>>,
    /// How far it has got. A ReplicaSet deletes by this first, and only then by cost.
    pub standing: Standing,
    /// When it last became ready, in milliseconds since 1970, if it is ready.
    pub ready_since: Option<u64>,
    /// The highest restart count among its containers.
    pub restarts: u32,
}

/// Lower is deleted first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Standing {
    scheduled: bool,
    phase: u8,
    ready: bool,
}

impl Replica {
    pub(crate) fn of(metadata: &Metadata, scheduled: bool, status: &Status) -> Option<Self> {
        let mut owners = metadata.owner_references.iter();
        let owner = owners.find(|it| it.controller && &*it.kind == "ReplicaSet")?;
        let phase = match status.phase.as_str() {
            "Running" => 2,
            "Unknown" => 1,
            _ => 0,
        };
        let ready = status.conditions.iter().find(|it| it.says_ready());
        let restarts = status.container_statuses.iter().map(|it| it.restart_count);
        Some(Self {
            ready_since: ready.map(|it| it.last_transition_time.as_ref().map_or(0, milliseconds)),
            restarts: restarts.fold(0, i32::max).unsigned_abs(),
            owner: owner.name.clone(),
            owner_uid: owner.uid.clone(),
            resource_version: metadata.resource_version.clone(),
            cost: metadata.annotations.cost,
            mark: metadata.annotations.mark.clone(),
            standing: Standing { scheduled, phase, ready: status.is_ready() },
        })
    }
}
