//! Where pods run: one core that queues, filters, scores and reserves, and two ways into it.
//!
//! [`direct`] schedules pods straight from watch events. [`extender`] serves kube-scheduler.

mod attempt;
mod binder;
pub mod core;
mod cycle;
pub mod direct;
pub mod extender;
mod gang;
pub mod offline;
mod preemption;
mod scheduling;
mod simulation;
pub mod together;
pub mod unreadable;

pub use scheduling::Scheduling;
pub use simulation::Simulation;
