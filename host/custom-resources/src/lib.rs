//! The kinds in `quarterdeck.dev/v1`, and Gatekeeper's: their definitions, and their controllers.
//!
//! A `Plugin` is a source of one plugin, and says whether that plugin is in force. A
//! `DecisionReview` is how someone with rights in one namespace runs `quarterdeck explain`.

mod conditions;
mod definitions;
pub mod exceptions;
mod gatekeeper;
mod kind;
mod plugins;
pub mod reviews;
mod statuses;

pub use definitions::definitions;
pub use gatekeeper::GatekeeperObjects;
pub use plugins::PluginObjects;
