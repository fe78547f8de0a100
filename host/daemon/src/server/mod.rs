//! The daemon's two listening sockets.

pub mod admin;
pub mod certificate;
pub mod https;
