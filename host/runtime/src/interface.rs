//! The five decisions.

use std::fmt;

use serde::{Serialize, Serializer};

/// A decision that a plugin can export.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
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
}

impl Interface {
    /// Every interface.
    pub const ALL: [Self; 5] =
        [Self::Admission, Self::Scheduling, Self::Topology, Self::ScaleDown, Self::PoolSizing];

    /// Its name in the WIT and on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Admission => "admission",
            Self::Scheduling => "scheduling",
            Self::Topology => "topology",
            Self::ScaleDown => "scale-down",
            Self::PoolSizing => "pool-sizing",
        }
    }
}

impl fmt::Display for Interface {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl Serialize for Interface {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
