//! One call to a guest: what the guest is given, and what the guest leaves behind.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::{Context, Grant, NoFacts, Output};

/// What one call may use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    /// The guest's own running time. Waiting for a processor does not count.
    pub timeout: Duration,
    /// Bytes of linear memory and tables, all together.
    pub memory: usize,
}

/// What stays the same in every call to one plugin.
#[derive(Debug, Default, Clone)]
pub struct Configuration {
    /// The plugin's `settings`, as JSON.
    pub settings: String,
    /// What the plugin may read.
    pub grants: Vec<Grant>,
    /// Whether the plugin is a mutating webhook, and so may answer with a patch.
    pub may_patch: bool,
    /// What the client is told in place of the plugin's own reason for a denial.
    pub message: Option<String>,
}

/// A key that no other object may be admitted under for a while.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reservation {
    /// The plugin's own text.
    pub key: String,
    /// For how long.
    pub expiry: Duration,
}

/// One call to a guest. An [`Evaluator`](crate::Evaluator) fills in the last three fields.
pub struct Call {
    /// Whose call it is.
    pub configuration: Arc<Configuration>,
    /// The decision that the call is part of.
    pub context: Context,
    /// What the guest may use.
    pub limits: Limits,
    /// What the guest logged.
    pub output: Output,
    /// The bytes of memory that the guest asked for.
    pub memory_used: usize,
    /// What the guest asked the host to reserve.
    pub reservations: Vec<Reservation>,
}

impl Call {
    /// A call that has not been made yet.
    pub fn new(configuration: Arc<Configuration>, context: Context, limits: Limits) -> Self {
        let (output, memory_used, reservations) = Default::default();
        Self { configuration, context, limits, output, memory_used, reservations }
    }

    /// A call to a module that has only just been compiled, and has no configuration yet.
    pub(crate) fn at_load() -> Self {
        let limits = Limits { timeout: Duration::from_secs(2), memory: 64 << 20 };
        let context = Context::new(Arc::new(NoFacts), Instant::now() + 100 * limits.timeout);
        Self::new(Arc::default(), context, limits)
    }
}
