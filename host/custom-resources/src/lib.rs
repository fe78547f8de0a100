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

pub use conditions::{Condition, Readiness};
pub use definitions::{definitions, schema};
pub use gatekeeper::GatekeeperObjects;
pub use kind::{API_VERSION, Kind};
pub use plugins::PluginObjects;
pub use statuses::Statuses;
