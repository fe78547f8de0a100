//! Types that several decisions share.

pub use crate::bindings::quarterdeck::policy::types::{
    Amount, Duration, Instant, Kind, Label, Pod,
};

impl Kind {
    /// A kind as a manifest spells it: `Kind::new("apps/v1", "Deployment")`.
    pub fn new(api_version: &str, kind: &str) -> Self {
        Self { api_version: api_version.into(), kind: kind.into() }
    }
}

impl Pod {
    /// How much of a resource the pod asks for, in the units of [`Amount`]; 0 if none.
    pub fn request(&self, resource: &str) -> i64 {
        self.requests.iter().find(|amount| amount.name == resource).map_or(0, |amount| amount.value)
    }

    /// The value of one of the pod's labels.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.iter().find(|label| label.key == key).map(|label| label.value.as_str())
    }
}
