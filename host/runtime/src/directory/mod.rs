//! From a directory of files to a set of plugins, kept up to date.

mod changes;
mod listing;
mod loader;
mod registry;
mod set;

pub use loader::Loader;
pub use registry::Registry;
pub use set::{PluginSet, Slot};
