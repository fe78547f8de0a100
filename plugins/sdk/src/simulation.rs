//! What came of placing a pool's pending pods on planned nodes, with the scheduler's own rules and plugins.

#[cfg(target_arch = "wasm32")]
use crate::bindings::quarterdeck::policy::simulation as imports;
pub use crate::bindings::quarterdeck::policy::simulation::Shortfall;
#[cfg(not(target_arch = "wasm32"))]
use crate::testing::imports;

/// What the booting nodes leave over. `None` outside a `pool-sizing` call, and under `eval pool-sizing`.
pub fn pool_shortfall() -> Option<Shortfall> {
    imports::pool_shortfall()
}
