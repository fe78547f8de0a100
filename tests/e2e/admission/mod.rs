//! The admission host, apart from any one policy.

mod certificate;
mod exceptions;
mod groups;
mod lock_out;
mod pipeline;
mod registration;
mod requests;
mod uniqueness;
mod workloads;
