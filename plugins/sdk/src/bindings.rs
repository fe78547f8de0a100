//! Code generated from `wit/`.
//!
//! Each exported interface has a world of its own here, so that a plugin can export any subset.
//! The host merges them when it turns the module into a component.

#![allow(missing_docs, unsafe_code, unused_qualifications, reason = "generated code")]

wit_bindgen::generate!({
    path: "../../wit",
    inline: "package quarterdeck:sdk; world imports {
        import quarterdeck:policy/host@0.1.0;
        import quarterdeck:policy/cluster@0.1.0;
        import quarterdeck:policy/candidates@0.1.0;
        import quarterdeck:policy/capacity@0.1.0;
        import quarterdeck:policy/workload@0.1.0;
        import quarterdeck:policy/usage@0.1.0;
        import quarterdeck:policy/gang@0.1.0;
        import quarterdeck:policy/simulation@0.1.0;
    }",
    generate_all,
    additional_derives: [PartialEq],
});

macro_rules! exported {
    ($module:ident, $export:tt, $path:tt, $world:tt $(, $types:tt)?) => {
        pub mod $module {
            wit_bindgen::generate!({
                path: "../../wit",
                inline: $world,
                $(with: { $types: crate::bindings::quarterdeck::policy::types },)?
                generate_all,
                additional_derives: [PartialEq],
                pub_export_macro: true,
                export_macro_name: $export,
                default_bindings_module: $path,
            });
        }
    };
}

exported!(
    plugin,
    "export_plugin",
    "quarterdeck_sdk::bindings::plugin",
    "package quarterdeck:sdk; world only-plugin { export quarterdeck:policy/plugin@0.1.0; }",
    "quarterdeck:policy/types@0.1.0"
);
exported!(
    admission,
    "export_admission",
    "quarterdeck_sdk::bindings::admission",
    "package quarterdeck:sdk; world only-admission { export quarterdeck:policy/admission@0.1.0; }",
    "quarterdeck:policy/types@0.1.0"
);
exported!(
    scheduling,
    "export_scheduling",
    "quarterdeck_sdk::bindings::scheduling",
    "package quarterdeck:sdk; world only-scheduling { export quarterdeck:policy/scheduling@0.1.0; }",
    "quarterdeck:policy/types@0.1.0"
);
exported!(
    topology,
    "export_topology",
    "quarterdeck_sdk::bindings::topology",
    "package quarterdeck:sdk; world only-topology { export quarterdeck:policy/topology@0.1.0; }"
);
exported!(
    scale_down,
    "export_scale_down",
    "quarterdeck_sdk::bindings::scale_down",
    "package quarterdeck:sdk; world only-scale-down { export quarterdeck:policy/scale-down@0.1.0; }",
    "quarterdeck:policy/types@0.1.0"
);
exported!(
    pool_sizing,
    "export_pool_sizing",
    "quarterdeck_sdk::bindings::pool_sizing",
    "package quarterdeck:sdk; world only-pool-sizing { export quarterdeck:policy/pool-sizing@0.1.0; }",
    "quarterdeck:policy/types@0.1.0"
);
exported!(
    gang_scheduling,
    "export_gang_scheduling",
    "quarterdeck_sdk::bindings::gang_scheduling",
    "package quarterdeck:sdk; world only-gang-scheduling { export quarterdeck:policy/gang-scheduling@0.1.0; }",
    "quarterdeck:policy/types@0.1.0"
);
exported!(
    queue_sort,
    "export_queue_sort",
    "quarterdeck_sdk::bindings::queue_sort",
    "package quarterdeck:sdk; world only-queue-sort { export quarterdeck:policy/queue-sort@0.1.0; }",
    "quarterdeck:policy/types@0.1.0"
);
exported!(
    preemption,
    "export_preemption",
    "quarterdeck_sdk::bindings::preemption",
    "package quarterdeck:sdk; world only-preemption { export quarterdeck:policy/preemption@0.1.0; }",
    "quarterdeck:policy/types@0.1.0"
);
exported!(
    drain,
    "export_drain",
    "quarterdeck_sdk::bindings::drain",
    "package quarterdeck:sdk; world only-drain { export quarterdeck:policy/drain@0.1.0; }",
    "quarterdeck:policy/types@0.1.0"
);
exported!(
    pool_choice,
    "export_pool_choice",
    "quarterdeck_sdk::bindings::pool_choice",
    "package quarterdeck:sdk; world only-pool-choice { export quarterdeck:policy/pool-choice@0.1.0; }",
    "quarterdeck:policy/types@0.1.0"
);
exported!(
    consolidation,
    "export_consolidation",
    "quarterdeck_sdk::bindings::consolidation",
    "package quarterdeck:sdk; world only-consolidation { export quarterdeck:policy/consolidation@0.1.0; }",
    "quarterdeck:policy/types@0.1.0"
);
