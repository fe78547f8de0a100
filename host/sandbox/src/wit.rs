//! The types of the plugin contract, generated from `wit/` and documented there.

#![allow(missing_docs, reason = "generated code")]

pub(crate) mod generated {
    wasmtime::component::bindgen!({
        path: "../../wit",
        inline: "package quarterdeck:sandbox; world everything {
            include quarterdeck:policy/admission-plugin@0.1.0;
            include quarterdeck:policy/scheduling-plugin@0.1.0;
            include quarterdeck:policy/gang-scheduling-plugin@0.1.0;
            include quarterdeck:policy/queue-sort-plugin@0.1.0;
            include quarterdeck:policy/preemption-plugin@0.1.0;
            include quarterdeck:policy/topology-plugin@0.1.0;
            include quarterdeck:policy/scale-down-plugin@0.1.0;
            include quarterdeck:policy/pool-sizing-plugin@0.1.0;
            include quarterdeck:policy/drain-plugin@0.1.0;
            include quarterdeck:policy/pool-choice-plugin@0.1.0;
            include quarterdeck:policy/consolidation-plugin@0.1.0;
        }",
        imports: { default: trappable },
        additional_derives: [PartialEq],
    });
}

pub use generated::exports::quarterdeck::policy::{
    admission, consolidation, drain, gang_scheduling, plugin, pool_choice, pool_sizing, preemption,
    queue_sort, scale_down, scheduling, topology,
};
pub use generated::quarterdeck::policy::types::{Amount, Instant, Kind, Label, Pod};
pub use generated::quarterdeck::policy::{capacity, gang, simulation, usage, workload};

#[allow(clippy::derivable_impls, reason = "the type is generated")]
impl Default for usage::Totals {
    fn default() -> Self {
        Self { requested: Vec::new(), terminating: Vec::new(), unbound: Vec::new() }
    }
}
