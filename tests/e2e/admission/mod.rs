//! The admission host, apart from any one policy.

mod certificate;
mod lock_out;
mod pipeline;
mod registration;
mod requests;
