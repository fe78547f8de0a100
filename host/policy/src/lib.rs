//! Loads plugins, keeps the last good version of each, and calls them.
//!
//! A source describes each plugin as a [`PluginSpec`]. The [`Reconciler`] turns specs into an
//! immutable [`PluginSet`], and the [`PluginStore`] swaps that set in one step. A decision calls a
//! plugin only through [`Invoker::invoke`].

mod breaker;
mod broken;
mod config;
mod dry_run;
pub mod exception;
pub mod facts;
mod invoke;
mod invoker;
mod loading;
pub mod log;
mod matching;
mod metrics;
mod object;
mod plugin;
mod recent;
mod reconciler;
mod set;
mod source;
mod spec;
mod status;
mod store;
mod usage;
pub mod violations;

pub use broken::{Broken, LastLoad};
pub use config::{Mode, OnFailure, PluginConfig, Workloads};
pub use dry_run::{dry_run, dry_run_json};
pub use invoke::{Invocation, Outcome};
pub use invoker::{Invoker, Namespaces};
pub use loading::{Subscription, describe};
pub use matching::{Match, Rule, RuleOperation, Scope};
pub use metrics::{Counters, LabelSet, gauges};
pub use object::{GatekeeperLoad, NotReady, ObjectLoad, Revision};
pub use plugin::Plugin;
pub use recent::Decision;
pub use reconciler::Reconciler;
pub use set::{PluginSet, Slot};
pub use source::{Artifact, Source};
pub use spec::{InvalidConfig, ModuleSpec, PluginSpec};
pub use status::PluginStatus;
pub use store::PluginStore;
pub use usage::Usage;
