//! The choice of victims, for scale-downs, preemption and shrinking pools.
//!
//! A workload [opts in](OptIn) to plugins. A [`LoadReader`] reads the load of its pods, and
//! the [`MatchingPlugins`] then choose.

mod choice;
mod load;
mod opt_in;
mod preemption;
mod probe;
mod reading;
mod workload;

pub use choice::{Chosen, MatchingPlugins, ZONE, abridged};
pub use load::{LoadReader, Loads};
pub use opt_in::{OptIn, SERVING};
pub use preemption::Preemption;
pub use reading::Reading;
pub use workload::{Workload, deployment_name, template};
