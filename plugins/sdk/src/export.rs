//! The [`plugin!`](crate::plugin) macro and what it expands to.

use serde::de::DeserializeOwned;

use crate::bindings::quarterdeck::policy::host;

/// Exports a plugin's functions to the host.
///
/// Keys come in the order below. All but `settings` are optional; `S` is the settings type.
///
/// | Key | Value |
/// |---|---|
/// | `settings` | a type that deserializes from the `settings` of the `.yaml`, or from `{}` |
/// | `validate` | `fn(&S) -> Result<()>`, run at load, for what the type alone cannot check |
/// | `reads` | the kinds that the plugin reads, as `[("v1", "Namespace")]` |
/// | `admission` | `(fn(&S) -> Subscription, fn(&Request, &S) -> Result<Decision>)` |
/// | `scheduling` | `fn(&Pod, &Nodes, &S) -> Result<Placement>` |
/// | `topology` | `fn(&Machine, &[Demand], &S) -> Result<Option<Alignment>>` |
/// | `scale_down` | `fn(&Request, &S) -> Result<Choice>` |
/// | `pool_sizing` | `fn(&Pool, &S) -> Result<Plan>` |
/// | `gang_scheduling` | `fn(&Members, &Nodes, &S) -> Result<Scope>` |
/// | `queue_sort` | `fn(&[Pod], &S) -> Result<usize>` |
/// | `preemption` | `fn(&Contest, &S) -> Result<Ranking>` |
/// | `drain` | `fn(&Removal, &S) -> Result<Option<Schedule>>` |
/// | `pool_choice` | `fn(&Tender, &S) -> Result<Option<Vec<u32>>>` |
/// | `consolidation` | `fn(&Occupancy, &S) -> Result<Vec<u32>>` |
///
/// The plugin's version and summary are the `version` and `description` of its `Cargo.toml`.
#[macro_export]
macro_rules! plugin {
    (
        settings: $settings:ty
        $(, validate: $validate:expr)?
        $(, reads: [$(($api_version:expr, $kind:expr)),* $(,)?])?
        $(, admission: ($subscribe:expr, $review:expr))?
        $(, scheduling: $place:expr)?
        $(, topology: $align:expr)?
        $(, scale_down: $choose:expr)?
        $(, pool_sizing: $size:expr)?
        $(, gang_scheduling: $confine:expr)?
        $(, queue_sort: $next:expr)?
        $(, preemption: $rank:expr)?
        $(, drain: $pace:expr)?
        $(, pool_choice: $prefer:expr)?
        $(, consolidation: $vacate:expr)?
        $(,)?
    ) => {
        // Natively nothing is exported, but the functions are still type-checked.
        #[allow(unsafe_code, dead_code)]
        const _: () = {
            use ::std::result::Result as Answer;
            use $crate::bindings as wit;
            use $crate::export::with_settings;

            struct Exported;

            impl wit::plugin::exports::quarterdeck::policy::plugin::Guest for Exported {
                fn describe() -> $crate::export::Description {
                    $crate::export::Description {
                        version: env!("CARGO_PKG_VERSION").into(),
                        summary: env!("CARGO_PKG_DESCRIPTION").into(),
                        reads: vec![$($($crate::Kind::new($api_version, $kind)),*)?],
                    }
                }

                fn validate_settings() -> Answer<(), String> {
                    $crate::export::locate_mistake::<$settings>()?;
                    with_settings(|_settings: &$settings| {
                        $($validate(_settings)?;)?
                        Ok(())
                    })
                }
            }
            #[cfg(target_arch = "wasm32")]
            wit::plugin::export_plugin!(Exported);

            $(
                impl wit::admission::exports::quarterdeck::policy::admission::Guest for Exported {
                    fn subscribe() -> $crate::admission::Subscription {
                        with_settings(|settings: &$settings| Ok($subscribe(settings)))
                            .expect("the host validates the settings first")
                    }

                    fn review(
                        request: $crate::admission::Request,
                    ) -> Answer<$crate::admission::Decision, String> {
                        with_settings(|settings: &$settings| $review(&request, settings))
                    }
                }
                #[cfg(target_arch = "wasm32")]
                wit::admission::export_admission!(Exported);
            )?

            $(
                impl wit::scheduling::exports::quarterdeck::policy::scheduling::Guest for Exported {
                    fn place(
                        pod: $crate::Pod,
                        node_count: u32,
                    ) -> Answer<$crate::scheduling::Placement, String> {
                        let nodes = $crate::scheduling::Nodes::new(node_count);
                        with_settings(|settings: &$settings| $place(&pod, &nodes, settings))
                    }
                }
                #[cfg(target_arch = "wasm32")]
                wit::scheduling::export_scheduling!(Exported);
            )?

            $(
                impl wit::topology::exports::quarterdeck::policy::topology::Guest for Exported {
                    fn align(
                        machine: $crate::topology::Machine,
                        demands: Vec<$crate::topology::Demand>,
                    ) -> Answer<Option<$crate::topology::Alignment>, String> {
                        with_settings(|settings: &$settings| $align(&machine, &demands, settings))
                    }
                }
                #[cfg(target_arch = "wasm32")]
                wit::topology::export_topology!(Exported);
            )?

            $(
                impl wit::scale_down::exports::quarterdeck::policy::scale_down::Guest for Exported {
                    fn choose(
                        request: $crate::scale_down::Request,
                    ) -> Answer<$crate::scale_down::Choice, String> {
                        with_settings(|settings: &$settings| $choose(&request, settings))
                    }
                }
                #[cfg(target_arch = "wasm32")]
                wit::scale_down::export_scale_down!(Exported);
            )?

            $(
                impl wit::pool_sizing::exports::quarterdeck::policy::pool_sizing::Guest for Exported {
                    fn size(
                        pool: $crate::pool_sizing::Pool,
                    ) -> Answer<$crate::pool_sizing::Plan, String> {
                        // It can hold thousands of pods, and the instance is about to end.
                        let pool = ::std::mem::ManuallyDrop::new(pool);
                        with_settings(|settings: &$settings| $size(&pool, settings))
                    }
                }
                #[cfg(target_arch = "wasm32")]
                wit::pool_sizing::export_pool_sizing!(Exported);
            )?

            $(
                impl wit::gang_scheduling::exports::quarterdeck::policy::gang_scheduling::Guest for Exported {
                    fn confine(
                        members: $crate::gang::Members,
                        node_count: u32,
                    ) -> Answer<$crate::gang::Scope, String> {
                        let nodes = $crate::scheduling::Nodes::new(node_count);
                        with_settings(|settings: &$settings| $confine(&members, &nodes, settings))
                    }
                }
                #[cfg(target_arch = "wasm32")]
                wit::gang_scheduling::export_gang_scheduling!(Exported);
            )?

            $(
                impl wit::queue_sort::exports::quarterdeck::policy::queue_sort::Guest for Exported {
                    fn next(pods: Vec<$crate::Pod>) -> Answer<u32, String> {
                        with_settings(|settings: &$settings| $next(&pods, settings))
                            .map(|position: usize| position as u32)
                    }
                }
                #[cfg(target_arch = "wasm32")]
                wit::queue_sort::export_queue_sort!(Exported);
            )?

            $(
                impl wit::preemption::exports::quarterdeck::policy::preemption::Guest for Exported {
                    fn rank(
                        contest: $crate::preemption::Contest,
                    ) -> Answer<$crate::preemption::Ranking, String> {
                        let contest = ::std::mem::ManuallyDrop::new(contest);
                        with_settings(|settings: &$settings| $rank(&contest, settings))
                    }
                }
                #[cfg(target_arch = "wasm32")]
                wit::preemption::export_preemption!(Exported);
            )?

            $(
                impl wit::drain::exports::quarterdeck::policy::drain::Guest for Exported {
                    fn pace(
                        removal: $crate::drain::Removal,
                    ) -> Answer<Option<$crate::drain::Schedule>, String> {
                        with_settings(|settings: &$settings| $pace(&removal, settings))
                    }
                }
                #[cfg(target_arch = "wasm32")]
                wit::drain::export_drain!(Exported);
            )?

            $(
                impl wit::pool_choice::exports::quarterdeck::policy::pool_choice::Guest for Exported {
                    fn prefer(
                        tender: $crate::pool_choice::Tender,
                    ) -> Answer<Option<Vec<u32>>, String> {
                        with_settings(|settings: &$settings| $prefer(&tender, settings))
                    }
                }
                #[cfg(target_arch = "wasm32")]
                wit::pool_choice::export_pool_choice!(Exported);
            )?

            $(
                impl wit::consolidation::exports::quarterdeck::policy::consolidation::Guest for Exported {
                    fn vacate(
                        occupancy: $crate::consolidation::Occupancy,
                    ) -> Answer<Vec<u32>, String> {
                        with_settings(|settings: &$settings| $vacate(&occupancy, settings))
                    }
                }
                #[cfg(target_arch = "wasm32")]
                wit::consolidation::export_consolidation!(Exported);
            )?
        };
    };
}

pub use crate::bindings::plugin::exports::quarterdeck::policy::plugin::Description;

/// Runs one exported call with the plugin's parsed settings.
pub fn with_settings<S: DeserializeOwned, T>(
    call: impl FnOnce(&S) -> crate::Result<T>,
) -> Result<T, String> {
    // This target has no standard error, so a panic's message would be lost.
    std::panic::set_hook(Box::new(|panic| host::log(host::Level::Error, &panic.to_string())));
    let settings = serde_json::from_str(&host::settings()).map_err(without_position)?;
    call(&settings).map_err(|error| error.to_string())
}

/// Says at which key the settings do not fit their type. Decisions skip the cost of this.
pub fn locate_mistake<S: DeserializeOwned>() -> Result<(), String> {
    let json = host::settings();
    let parsed = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&json));
    parsed.map(|_: S| ()).map_err(|error| {
        let path = error.path().to_string();
        let cause = without_position(error.into_inner());
        if path == "." || cause.starts_with("unknown field") && !path.contains('.') {
            return cause;
        }
        format!("{path}: {cause}")
    })
}

/// Positions count within the JSON that the host made, not within the user's YAML.
fn without_position(error: serde_json::Error) -> String {
    let position = format!(" at line {} column {}", error.line(), error.column());
    error.to_string().trim_end_matches(&position).to_owned()
}
