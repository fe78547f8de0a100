//! What pods request, summed over those that are on a node or on their way to one.

#[cfg(target_arch = "wasm32")]
use crate::bindings::quarterdeck::policy::usage as imports;
pub use crate::bindings::quarterdeck::policy::usage::Totals;
#[cfg(not(target_arch = "wasm32"))]
use crate::testing::candidates as imports;
use crate::{Amount, Label};

/// For the pods of one namespace.
pub fn of_namespace(namespace: &str) -> Totals {
    imports::of_namespace(namespace)
}

/// For the pods with a label, in one namespace or in all.
pub fn of_label(namespace: Option<&str>, key: &str, value: &str) -> Totals {
    imports::of_label(namespace, &Label { key: key.into(), value: value.into() })
}

fn amount(amounts: &[Amount], resource: &str) -> i64 {
    amounts.iter().find(|it| it.name == resource).map_or(0, |it| it.value)
}

impl Totals {
    /// The sum for one resource. `pods` is the number of pods.
    pub fn requested(&self, resource: &str) -> i64 {
        amount(&self.requested, resource)
    }

    /// The same, without the pods that are being deleted.
    pub fn staying(&self, resource: &str) -> i64 {
        self.requested(resource) - amount(&self.terminating, resource)
    }

    /// The same as [`staying`](Self::staying), without the pods that are not yet bound.
    pub fn bound(&self, resource: &str) -> i64 {
        self.staying(resource) - amount(&self.unbound, resource)
    }
}
