//! Stands in for the host when a plugin runs natively, as under `cargo test`.
//!
//! What is set here holds for the current thread, and so for one test.

pub(crate) mod candidates;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use serde_json::Value;

pub use self::candidates::{Node, offer, pod, set_gang, set_pod_object};
use crate::simulation::Shortfall;
use crate::workload::{Replica, Spread};
use crate::{Instant, Kind};

/// API version, kind, namespace and name.
type ObjectKey = [String; 4];

thread_local! {
    static NOW: Cell<Instant> = const { Cell::new(0) };
    static OBJECTS: RefCell<BTreeMap<ObjectKey, String>> = const { RefCell::new(BTreeMap::new()) };
    static SHORTFALL: RefCell<Option<Shortfall>> = RefCell::default();
    static WORKLOAD: RefCell<(Vec<Replica>, Vec<Spread>)> = RefCell::default();
    static KEYS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

/// The keys that were [reserved](crate::cluster::reserve) since this was last called.
pub fn take_reserved_keys() -> Vec<String> {
    KEYS.take()
}

/// Sets what [`host::now`](crate::host::now) returns. It starts at 0.
pub fn set_now(now: Instant) {
    NOW.set(now);
}

/// Makes an object visible to [`cluster`](crate::cluster). Grants are not checked natively.
pub fn add_object(object: &Value) {
    let key = ["/apiVersion", "/kind", "/metadata/namespace", "/metadata/name"]
        .map(|path| object.pointer(path).and_then(Value::as_str).unwrap_or_default().to_owned());
    OBJECTS.with_borrow_mut(|objects| objects.insert(key, object.to_string()));
}

/// Sets what [`workload`](crate::workload) reads. Both lists start empty.
pub fn set_workload(replicas: Vec<Replica>, spreads: Vec<Spread>) {
    WORKLOAD.set((replicas, spreads));
}

/// Sets what [`simulation`](crate::simulation) reads. It starts as `None`.
pub fn set_pool_shortfall(shortfall: Option<Shortfall>) {
    SHORTFALL.set(shortfall);
}

/// The native twins of the functions that a plugin imports.
pub(crate) mod imports {
    use super::{Instant, Kind, NOW, OBJECTS, Replica, SHORTFALL, Shortfall, Spread, WORKLOAD};
    use crate::host::Level;

    pub fn now() -> Instant {
        NOW.get()
    }

    pub fn log(level: Level, message: &str) {
        eprintln!("{level:?}: {message}");
    }

    pub fn reserve(key: &str, _: crate::Duration) {
        super::KEYS.with_borrow_mut(|keys| keys.push(key.into()));
    }

    pub fn pool_shortfall() -> Option<Shortfall> {
        SHORTFALL.with_borrow(Clone::clone)
    }

    pub fn replicas() -> Vec<Replica> {
        WORKLOAD.with_borrow(|(replicas, _)| replicas.clone())
    }

    pub fn spreads() -> Vec<Spread> {
        WORKLOAD.with_borrow(|(_, spreads)| spreads.clone())
    }

    pub fn get_object(
        kind: &Kind,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Option<String>, String> {
        let key = [&kind.api_version, &kind.kind, namespace.unwrap_or_default(), name];
        Ok(OBJECTS.with_borrow(|objects| objects.get(&key.map(str::to_owned)).cloned()))
    }

    pub fn list_objects(kind: &Kind, namespace: Option<&str>) -> Result<Vec<String>, String> {
        Ok(OBJECTS.with_borrow(|objects| {
            objects
                .iter()
                .filter(|([api_version, name, ..], _)| Kind::new(api_version, name) == *kind)
                .filter(|([_, _, its, _], _)| namespace.is_none_or(|wanted| wanted == its))
                .map(|(_, json)| json.clone())
                .collect()
        }))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cluster;

    #[test]
    fn added_objects_can_be_read_back_by_name_and_by_namespace() {
        let config_map = |namespace| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace, "name": "limits"}});
        add_object(&config_map("b"));
        add_object(&config_map("a"));
        let kind = Kind::new("v1", "ConfigMap");

        assert_eq!(cluster::get(&kind, Some("a"), "limits").unwrap(), Some(config_map("a")));
        assert_eq!(cluster::get::<Value>(&kind, Some("a"), "other").unwrap(), None);
        assert_eq!(cluster::list::<Value>(&kind, Some("b")).unwrap(), [config_map("b")]);
        assert_eq!(cluster::list::<Value>(&kind, None).unwrap(), ["a", "b"].map(config_map));
    }
}
