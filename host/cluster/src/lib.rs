//! A compact model of a Kubernetes cluster, fed by watches or by files.
//!
//! A [`Model`] changes as events arrive. A [`Snapshot`] of it never does, costs next to nothing to
//! take, and shares all that it can with the snapshots before and after it.

mod budget;
pub mod capacity;
mod column;
mod domains;
mod features;
mod feed;
mod fit;
mod gang;
mod latest;
mod ledger;
mod membership;
mod memo;
mod meta;
mod model;
mod node;
mod node_rules;
mod node_table;
mod objects;
mod pod;
mod pod_json;
mod pod_rules;
mod provisioning;
mod remotes;
mod repelling;
mod replica;
mod report;
mod requests;
mod reservations;
mod resources;
mod shape;
mod snapshot;
pub mod spreading;
mod storage;
mod taint;
mod template;
mod unreadable;
mod usage;
mod virtual_nodes;
mod watch;

pub use budget::Budgets;
pub use column::Generations;
pub use domains::Groups;
pub use features::Features;
pub use feed::{Feed, Progress};
pub use fit::{
    Fit, Obstacle, UnboundClaims, insufficient_resource, preemption_would_help, preferences,
    suits_any,
};
pub use gang::{Gang, Group};
pub use ledger::Waiting;
pub use membership::{GangKey, GangKind, Membership};
pub use memo::LabelColumn;
pub use meta::{DELETION_COST, Key, MARK, MIN_MEMBER};
pub use model::Model;
pub use node::Node;
pub use node_table::{Feasible, NodeTable, Row};
pub use objects::{Objects, Query};
pub use pod::{Demand, PREEMPTED, Pending, Pod};
pub use remotes::{Remote, Remotes};
pub use replica::{Replica, Standing};
pub use reservations::Placement;
pub use resources::Resources;
pub use shape::Shape;
pub use snapshot::{Snapshot, Versions};
pub use storage::{SELECTED_NODE, VolumeChoice};
pub use taint::Taint;
pub use template::pod_of;
pub use unreadable::Unreadable;
pub use usage::Usage;
