//! Finds or installs the programs that the task runner and the testbed need.
//!
//! Every `cargo xtask` compiles this first, so it stays close to the standard library.

pub mod archive;
pub mod guests;
pub mod image;
pub mod languages;
pub mod programs;
pub mod released;
pub mod workspace;

pub use quarterdeck_toolchain::{output, run};
