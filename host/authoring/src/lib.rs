//! The commands for those who write plugins: `new`, `build`, `test`, `bench`, `replay` and `stock`.

pub mod bench;
pub mod build;
mod case;
mod diff;
mod finding;
mod gator;
mod junit;
pub mod new;
mod project;
pub mod replay;
mod sdk;
pub mod stock;
pub mod test;

pub use case::Case;
pub use finding::Verdict;
