//! The scheduler's logic, in kube-scheduler's stages: queue, filter, score, post-filter and reserve.
//!
//! Everything here is synchronous, does no I/O, and takes the time as an argument. The callers read
//! the clock, call the plugins and talk to the API server.

mod active;
mod backoff;
mod carry_over;
mod changed_nodes;
mod filter;
mod gangs;
mod members;
mod plan;
mod queue;
mod score;
mod score_cache;
mod slots;
mod slow;
#[cfg(test)]
mod tests;
mod trial;
mod unschedulable;
mod verdict;
mod victims;

pub use quarterdeck_cluster::Placement;

pub(crate) use self::carry_over::UNDECIDED;
pub(crate) use self::filter::{Refusal, feasible, without_preemption};
pub(crate) use self::members::Members;
pub use self::plan::Plan;
pub(crate) use self::queue::{Notice, Now, SchedulingQueue};
pub(crate) use self::score::select;
pub(crate) use self::score_cache::{ScoreCache, Scores};
pub(crate) use self::slots::Slots;
pub(crate) use self::trial::Trial;
pub(crate) use self::unschedulable::{QueueingHints, Revision, Unschedulable};
pub(crate) use self::verdict::{Reusable, Verdict};
pub(crate) use self::victims::{Gone, Ranking, Search, Unit, pods_of, reprieve};
