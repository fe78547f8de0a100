//! The entries of the two webhook configurations, which tell the API server when to call.

mod claim;
mod config;
mod configuration;
mod entry;
mod groups;
mod providers;
pub mod reach;
mod registered;
mod registrar;
pub mod scale_down;

pub use self::config::Webhooks;
pub use self::entry::slug;
pub use self::registered::{Entry, Registered, Registration};
pub use self::registrar::{Endpoint, Registrar};

/// The path of the mutating entries. Each entry adds its own name.
pub const MUTATE_PATH: &str = "/mutate";
/// The same for the validating entries.
pub const VALIDATE_PATH: &str = "/validate";
