//! What comes of placing the unschedulable pods.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use quarterdeck_cluster::{Key, Pod};

#[derive(Default)]
pub(crate) struct Forecast {
    /// By the name of the pool.
    pub needs: BTreeMap<String, Need>,
    /// The pods for which no machine is started, each with the reason.
    pub refused: Vec<(Arc<Pod>, Arc<str>)>,
    pub places: HashMap<Key, Place>,
}

/// What the pods need of one pool.
#[derive(Default)]
pub(crate) struct Need {
    /// Oldest first.
    pub pending: Vec<(Arc<Pod>, Wait)>,
    /// How many machines to add.
    pub nodes: u32,
    /// Among those, the ones of each gang.
    pub gangs: Vec<Range<u32>>,
    /// The ready nodes that a pod is about to use.
    pub awaited: BTreeSet<Arc<str>>,
    /// The machines that the driver has failed to make, and that nothing waits for any more.
    pub needless: Vec<String>,
    /// For [`State::unused_by`](crate::state::State::unused_by).
    pub unused_by: BTreeSet<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wait {
    /// It fits a ready node, and only its scheduler has yet to notice.
    Scheduler,
    Booting,
    New,
    /// The pool is at its maximum.
    Full,
}

/// Where a pod was placed, for the next forecast.
#[derive(Clone)]
pub(crate) struct Place {
    pub pool: Arc<str>,
    /// Since when it has waited only for its scheduler.
    pub fits_since: Option<u64>,
}

impl Need {
    /// The least number from `add` upward that gives no gang only some of its machines.
    pub fn with_whole_gangs(&self, add: u32) -> u32 {
        self.gangs.iter().find(|it| it.start < add && add < it.end).map_or(add, |it| it.end)
    }
}
