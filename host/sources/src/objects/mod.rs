//! `Plugin` objects, as a source of plugins.

mod limits;
mod loader;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use quarterdeck_formats::manifest::Manifest;
use quarterdeck_policy::Revision;
use serde_json::{Map, Value};

pub use self::limits::Limits;
pub(crate) use self::loader::Objects;
use crate::pulls::Wake;

/// What loading needs of a `Plugin` object.
#[derive(Debug, Clone, PartialEq)]
pub struct PluginObject {
    /// Its `metadata.uid`.
    pub uid: String,
    /// Its `metadata.generation`.
    pub generation: i64,
    /// Its `spec`, or why that cannot be read.
    pub spec: Result<Map<String, Value>, String>,
    /// Its `status.lastGood`.
    pub last_good: Option<Revision>,
}

/// Hands the latest objects to the thread that loads plugins.
#[derive(Default)]
pub struct Inbox {
    objects: Mutex<Option<Arc<BTreeMap<String, PluginObject>>>>,
    gatekeeper: Mutex<Option<Arc<Vec<Manifest>>>>,
    wake: Mutex<Option<Wake>>,
}

impl Inbox {
    /// Replaces all objects. The keys are their names.
    pub fn replace(&self, objects: BTreeMap<String, PluginObject>) {
        let objects = Some(Arc::new(objects));
        if std::mem::replace(&mut *self.objects.lock(), objects.clone()) != objects {
            self.wake.lock().iter().for_each(|wake| wake());
        }
    }

    /// Replaces all of Gatekeeper's objects.
    pub fn replace_gatekeepers(&self, objects: Vec<Manifest>) {
        let objects = Some(Arc::new(objects));
        if std::mem::replace(&mut *self.gatekeeper.lock(), objects.clone()) != objects {
            self.wake.lock().iter().for_each(|wake| wake());
        }
    }

    pub(crate) fn gatekeepers(&self) -> Option<Arc<Vec<Manifest>>> {
        self.gatekeeper.lock().clone()
    }

    pub(crate) fn on_change(&self, wake: Wake) {
        *self.wake.lock() = Some(wake);
    }
}
