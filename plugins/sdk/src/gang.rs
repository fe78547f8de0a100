//! The gang of the pod that is being placed, and the choice of nodes for a whole gang.

pub use crate::bindings::gang_scheduling::exports::quarterdeck::policy::gang_scheduling::{
    Members, Scope,
};
#[cfg(target_arch = "wasm32")]
use crate::bindings::quarterdeck::policy::gang as imports;
pub use crate::bindings::quarterdeck::policy::gang::Progress;
use crate::scheduling::Nodes;
#[cfg(not(target_arch = "wasm32"))]
use crate::testing::candidates as imports;

/// `None` if the pod is in no gang.
pub fn own() -> Option<Progress> {
    imports::own_gang()
}

impl Nodes {
    /// Column: how many other members are on nodes that share each node's value for a label.
    pub fn member_count(&self, key: &str) -> Vec<u32> {
        imports::member_count(key)
    }
}
