//! What plugins export.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A decision that a plugin can export.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Interface {
    /// Whether the API server accepts a request.
    Admission,
    /// Where a pod goes.
    Scheduling,
    /// Which NUMA nodes a container uses.
    Topology,
    /// Which pods or nodes are given up.
    ScaleDown,
    /// How many nodes a pool has.
    PoolSizing,
    /// Within which nodes a gang is placed.
    GangScheduling,
    /// Which waiting pod is next.
    QueueSort,
    /// Which pods are preempted.
    Preemption,
    /// When the pods of a scale-down or an eviction may go.
    Drain,
    /// Which pool gets some pods.
    PoolChoice,
    /// Which nodes of a pool are emptied.
    Consolidation,
}

impl Interface {
    /// Every interface.
    pub const ALL: [Self; 11] = [
        Self::Admission,
        Self::Scheduling,
        Self::Topology,
        Self::ScaleDown,
        Self::PoolSizing,
        Self::GangScheduling,
        Self::QueueSort,
        Self::Preemption,
        Self::Drain,
        Self::PoolChoice,
        Self::Consolidation,
    ];

    /// Those that have a section in a plugin's `.yaml`, and a template. The others are stages of
    /// these.
    pub const DECISIONS: [Self; 5] =
        [Self::Admission, Self::Scheduling, Self::Topology, Self::ScaleDown, Self::PoolSizing];

    /// Its name in the WIT and on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Admission => "admission",
            Self::Scheduling => "scheduling",
            Self::Topology => "topology",
            Self::ScaleDown => "scale-down",
            Self::PoolSizing => "pool-sizing",
            Self::GangScheduling => "gang-scheduling",
            Self::QueueSort => "queue-sort",
            Self::Preemption => "preemption",
            Self::Drain => "drain",
            Self::PoolChoice => "pool-choice",
            Self::Consolidation => "consolidation",
        }
    }
}

impl fmt::Display for Interface {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl FromStr for Interface {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let unknown =
            || quarterdeck_formats::text::unknown("interface", name, &Self::ALL.map(Self::name));
        Self::ALL.into_iter().find(|it| it.name() == name).ok_or_else(unknown)
    }
}
