//! Reads what people write: YAML and JSON files, quantities, selectors and AdmissionReviews.
//!
//! Every file that a user hands to Quarterdeck comes through here, so all of them have the same
//! limits and the same kind of error. Files of objects are read as kubectl reads them, and
//! Quarterdeck's own files strictly.

pub mod admission;
pub mod config;
pub mod cpuset;
pub mod file;
pub mod kinds;
mod kubectl;
pub mod load;
pub mod manifest;
pub mod output;
pub mod pod_template;
pub mod proxy;
mod quantity;
pub mod requests;
mod selector;
mod selector_text;
mod series;
pub mod text;
mod yaml;

pub use quantity::Quantity;
pub use selector::{Labels, Operator, Requirement, Selector, is_name, is_subdomain};
pub use selector_text::FieldSelector;
pub use series::Series;

/// Milliseconds since 1970, which is how plugins and stored formats hold a time.
pub fn now() -> u64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}
