//! Reads what people write: YAML and JSON files, quantities and label selectors.
//!
//! Every file that a user hands to Quarterdeck comes through here, so all of them have the same
//! tolerance, the same limits and the same kind of error.

pub mod config;
pub mod file;
pub mod load;
pub mod manifest;
mod quantity;
mod selector;
mod series;
pub mod text;
mod yaml;

pub use quantity::Quantity;
pub use selector::{Labels, Operator, Requirement, Selector, is_name, is_subdomain};
pub use series::Series;
