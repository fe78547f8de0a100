//! The commands for those who write plugins: `new`, `build`, `test` and `bench`.

pub mod bench;
pub mod build;
pub mod case;
pub mod diff;
mod junit;
pub mod new;
mod project;
mod sdk;
pub mod stock;
pub mod test;
