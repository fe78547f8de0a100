//! Where plugins come from: a directory, objects in the cluster, OCI registries, and the stock modules.
//!
//! Each source ends in a [`PluginSpec`](quarterdeck_policy::PluginSpec).

mod constraints;
mod directory;
mod fetch;
pub mod objects;
pub mod oci;
mod pulls;

pub use directory::{Loader, follow};
pub use fetch::{Fetch, Fetched, Fetcher};
