//! Admission: whether the API server accepts a request, and with what changes.

pub mod audit;
mod broken;
mod entry;
mod exceptions;
pub mod keys;
mod mutating;
pub mod offline;
mod pipeline;
mod response;
mod selection;
mod validating;
mod webhook;

pub use pipeline::{Admission, Options};
pub use webhook::{answer, routes};
