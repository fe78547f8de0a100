//! The watch-driven scheduler. It runs one scheduling cycle at a time, and leaves every write to others.

mod backlog;
mod bindings;
mod conditions;
mod config;
mod evictions;
mod gang;
mod groups;
mod pod;
mod post_filter;
mod reuse;
mod scheduler;
mod slow;
mod volumes;
mod writes;

pub use self::config::Config;
pub use self::scheduler::{Action, Scheduler};
pub use self::writes::run;
