//! Facts about the call itself.

#[cfg(target_arch = "wasm32")]
use crate::bindings::quarterdeck::policy::host as imports;
pub use crate::bindings::quarterdeck::policy::host::Level;
#[cfg(not(target_arch = "wasm32"))]
use crate::testing::imports;

/// When the decision began, in milliseconds since 1970. It is the same throughout one call.
pub fn now() -> crate::Instant {
    imports::now()
}

/// Writes a line to the daemon's log. Lines past the log limit are dropped.
pub fn log(level: Level, message: &str) {
    imports::log(level, message);
}
