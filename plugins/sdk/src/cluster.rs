//! Other objects in the cluster, from the host's watch cache.
//!
//! A read fails unless the plugin's `.yaml` grants the kind. List the kind under `reads` in
//! [`plugin!`](crate::plugin), and a missing grant is reported at load instead.

use serde::de::DeserializeOwned;

#[cfg(target_arch = "wasm32")]
use crate::bindings::quarterdeck::policy::cluster as imports;
#[cfg(not(target_arch = "wasm32"))]
use crate::testing::imports;
use crate::{Kind, Result};

/// One object, or `None` if there is no such object.
pub fn get<T: DeserializeOwned>(
    kind: &Kind,
    namespace: Option<&str>,
    name: &str,
) -> Result<Option<T>> {
    imports::get_object(kind, namespace, name)?.map(|json| parse(kind, &json)).transpose()
}

/// The objects of one namespace, or of all for `None`, ordered by namespace and name.
pub fn list<T: DeserializeOwned>(kind: &Kind, namespace: Option<&str>) -> Result<Vec<T>> {
    imports::list_objects(kind, namespace)?.iter().map(|json| parse(kind, json)).collect()
}

/// Asks that no other object be admitted under this key for `expiry` milliseconds, which must
/// outlast the time that a stored object takes to show in [`list`]. Only a validator may call it.
pub fn reserve(key: &str, expiry: crate::Duration) {
    imports::reserve(key, expiry);
}

fn parse<T: DeserializeOwned>(kind: &Kind, json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| format!("reading a {}: {error}", kind.kind).into())
}
