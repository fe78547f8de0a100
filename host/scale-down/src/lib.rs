//! Which pods a shrinking ReplicaSet gives up, and when pods may go.
//!
//! The `webhook` sees a scale-down or an eviction before it is stored. For a ReplicaSet, the host
//! reads each pod's load, asks the plugins for a `decision`, and then either marks the victims or
//! `holds` the request. A StatefulSet or an eviction has `fixed_victims`. In all three cases the
//! `drain` plugins can have pods taken out of their Services first, which is `draining`.

mod config;
mod controller;
mod decision;
mod draining;
mod facts;
mod fixed_victims;
mod holds;
mod mark;
mod marking;
pub mod offline;
mod pacing;
mod pod_hold;
mod replica_sets;
mod scale;
mod webhook;

pub use config::Config;
pub use controller::ScaleDown;
pub use webhook::routes;
