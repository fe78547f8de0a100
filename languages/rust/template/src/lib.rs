//! A Quarterdeck plugin.

mod admission;
mod pool_sizing;
mod scale_down;
mod scheduling;
mod topology;

/// The `settings` of the plugin's `.yaml`.
#[derive(serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub label: String,
}

impl Default for Settings {
    fn default() -> Self {
        Self { label: "team".into() }
    }
}

quarterdeck_sdk::plugin! {
    settings: Settings,
    admission: (admission::subscribe, admission::review),
    scheduling: scheduling::place,
    topology: topology::align,
    scale_down: scale_down::choose,
    pool_sizing: pool_sizing::size,
}
