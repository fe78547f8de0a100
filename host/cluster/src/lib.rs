//! A compact model of a Kubernetes cluster, fed by watches or by files.
//!
//! A [`Model`] changes as events arrive. A [`Snapshot`] of it never does, costs next to nothing to
//! take, and shares all that it can with the snapshots before and after it.

mod column;
mod meta;
mod model;
mod node;
mod node_table;
mod objects;
mod pod;
mod requests;
mod resources;
mod snapshot;
mod watch;

pub use meta::Key;
pub use model::Model;
pub use node::Node;
pub use node_table::{NodeTable, Row};
pub use objects::{Objects, Query};
pub use pod::Pod;
pub use resources::Resources;
pub use snapshot::{Feed, Progress, Snapshot};
