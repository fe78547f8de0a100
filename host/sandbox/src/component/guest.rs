//! What the host keeps during one call to a component.

use std::collections::HashMap;
use std::time::Duration;

use crate::Reservation;

pub(super) type Guest = crate::guest::Guest<State>;

#[derive(Default)]
pub(crate) struct State {
    /// What the guest's WASI resources stand for.
    pub(super) handles: HashMap<u32, Target>,
    pub(super) next_handle: u32,
    pub(super) reservations: Vec<Reservation>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Target {
    Timer { ready_at: Duration },
    Stdin,
    Stdout,
    Stderr,
}
