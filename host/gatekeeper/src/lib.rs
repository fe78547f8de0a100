//! Gatekeeper's ConstraintTemplates and Constraints, as plugins.
//!
//! OPA compiles each template's Rego to one module. Each Constraint becomes a plugin that shares
//! that module, with the Constraint's parameters as its settings.

mod compiler;
mod config;
mod constraint;
mod evaluator;
mod expansion;
mod inventory;
mod kind;
mod loader;
mod matching;
mod review;
mod rules;
mod schema;
mod template;

pub use config::Config;
pub use constraint::MODE_ANNOTATION;
pub use kind::{CONSTRAINTS, Kind};
pub use loader::{Gatekeeper, Loaded};
pub use template::Template;
