//! Filtering and scoring the nodes for a pod.

pub use crate::bindings::quarterdeck::policy::candidates;
pub use crate::bindings::scheduling::exports::quarterdeck::policy::scheduling::{
    Placement, Rejection,
};
