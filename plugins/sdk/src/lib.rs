//! Write Quarterdeck plugins in Rust.
//!
//! A plugin is a plain function from facts and typed settings to a decision, and [`plugin!`]
//! exports it. The same function runs natively, so `cargo test` needs no host.
//!
//! ```
//! use quarterdeck_sdk::admission::{Decision, Operation, Request, Rule, Subscription};
//! use quarterdeck_sdk::Result;
//! use serde::Deserialize;
//! use serde_json::{Value, json};
//!
//! #[derive(Deserialize)]
//! #[serde(deny_unknown_fields)]
//! struct Settings {
//!     label: String,
//! }
//!
//! fn subscribe(_: &Settings) -> Subscription {
//!     Subscription::validate([Rule::new([Operation::Create], "", "v1", ["pods"])])
//! }
//!
//! fn review(request: &Request, settings: &Settings) -> Result<Decision> {
//!     let pod: Value = request.parse_object()?;
//!     Ok(match pod["metadata"]["labels"].get(&settings.label) {
//!         Some(_) => Decision::allow(),
//!         None => Decision::deny(format!("pods need the label {}", settings.label)),
//!     })
//! }
//!
//! quarterdeck_sdk::plugin! {
//!     settings: Settings,
//!     admission: (subscribe, review),
//! }
//!
//! # fn main() -> Result<()> {
//! let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}});
//! let decision = review(&Request::create("pods", &pod), &Settings { label: "team".into() })?;
//! assert_eq!(decision.denial(), Some("pods need the label team"));
//! # Ok(())
//! # }
//! ```
//!
//! Build it as a `cdylib` for `wasm32-unknown-unknown`. The host loads the module as it is.

pub mod admission;
#[cfg(any(target_arch = "wasm32", test))]
mod arena;
#[doc(hidden)]
pub mod bindings;
pub mod capacity;
pub mod cluster;
#[doc(hidden)]
pub mod export;
pub mod gang;
pub mod host;
mod node;
pub mod objects;
mod patch;
mod period;
pub mod scheduling;
pub mod simulation;
#[cfg(not(target_arch = "wasm32"))]
pub mod testing;
mod types;
pub mod usage;
pub mod workload;

pub use period::Period;
pub use types::{Amount, Duration, Instant, Kind, Label, Pod};

/// Choosing the NUMA nodes for a container.
pub mod topology {
    pub use crate::bindings::topology::exports::quarterdeck::policy::topology::{
        Alignment, Amounts, Demand, Hint, Machine, NodeId, Supply,
    };
}

/// Choosing which pods or nodes to give up.
pub mod scale_down {
    pub use crate::bindings::scale_down::exports::quarterdeck::policy::scale_down::{
        Candidate, Cause, Choice, Hold, Request, Subject, Victims,
    };
}

/// Deciding how many nodes a pool should have.
pub mod pool_sizing {
    pub use crate::bindings::pool_sizing::exports::quarterdeck::policy::pool_sizing::{
        Claim, Node, NodeState, Plan, Pool,
    };
}

/// Deciding when the pods of a scale-down or an eviction may go.
pub mod drain {
    pub use crate::bindings::drain::exports::quarterdeck::policy::drain::{
        Cause, Removal, Schedule, Step, Victim,
    };
}

/// Choosing among the pools that could take some pods.
pub mod pool_choice {
    pub use crate::bindings::pool_choice::exports::quarterdeck::policy::pool_choice::{
        Offer, Tender,
    };
}

/// Choosing the nodes that a pool empties.
pub mod consolidation {
    pub use crate::bindings::consolidation::exports::quarterdeck::policy::consolidation::{
        Occupancy, OccupiedNode,
    };
}

/// Ranking the pods that could be preempted.
pub mod preemption {
    pub use crate::bindings::preemption::exports::quarterdeck::policy::preemption::{
        Contest, PotentialVictim, Ranking,
    };
}

/// Why a plugin could not decide. Any error or string converts to it with `?` or `into`.
pub type Error = Box<dyn std::error::Error>;

/// What a plugin's function returns. After an `Err`, the plugin's `onFailure` applies.
pub type Result<T> = std::result::Result<T, Error>;

/// The settings of a plugin that has none. It refuses any that are given.
#[derive(Debug, Default, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoSettings {}
