//! What the API server has been told.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};

use quarterdeck_policy::Match;
use quarterdeck_sandbox::wit::admission::Phase;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::entry::{bundle_of, slug, slug_of};
use crate::exempt::OwnUser;
use crate::tls::Bundle;

/// What the [`Registrar`](super::Registrar) has learnt, for the rest of the daemon.
#[derive(Default)]
pub struct Registration {
    pub(super) registered: watch::Sender<Registered>,
    pub(super) own_user: OnceLock<OwnUser>,
}

impl Registration {
    /// What the API server has been told. Do not hold the result across an `await`.
    pub fn registered(&self) -> watch::Ref<'_, Registered> {
        self.registered.borrow()
    }

    /// Who the daemon is to the API server, once that is known.
    pub fn own_user(&self) -> Option<&OwnUser> {
        self.own_user.get()
    }
}

/// The entries as they were last read or written.
#[derive(Debug, Default)]
pub struct Registered {
    entries: Vec<Entry>,
    /// By the slug of a group's entry, the slugs of its plugins.
    pub(super) groups: HashMap<String, Arc<BTreeSet<String>>>,
    /// Of the entries that lead to this daemon.
    bundles: Vec<Bundle>,
    /// The set of plugins that the entries were last found in step with.
    pub generation: Option<u64>,
    /// Why the entries cannot be kept up to date.
    pub error: Option<String>,
    /// The configurations that the last write brought in step, whatever became of the other one.
    pub written: Vec<Phase>,
    /// Whether the API server may still hold only the CA of an earlier process.
    pub is_outdated: bool,
}

/// One plugin's entry.
#[derive(Debug)]
pub struct Entry {
    phase: Phase,
    slug: String,
    /// The requests that the API server sends to the entry.
    pub matching: Match,
    /// Whether its `failurePolicy` is `Fail`.
    pub fails_closed: bool,
}

impl Registered {
    /// A plugin's entry in one configuration.
    pub fn entry(&self, phase: Phase, plugin: &str) -> Option<&Entry> {
        let slug = slug(plugin);
        self.entries.iter().find(|entry| entry.phase == phase && entry.slug == slug)
    }

    /// Whether a plugin has an entry in either configuration.
    pub fn has(&self, plugin: &str) -> bool {
        let slug = slug(plugin);
        self.entries.iter().any(|entry| entry.slug == slug)
    }

    /// The slugs of the plugins that an entry stands for, if the entry is a group's.
    pub fn members(&self, entry: &str) -> Option<Arc<BTreeSet<String>>> {
        self.groups.get(entry).cloned()
    }

    /// Whether no entry would fail for lack of these CAs.
    pub fn trusts(&self, cas: &Bundle) -> bool {
        self.bundles.iter().all(|bundle| bundle.includes(cas))
    }

    pub(super) fn take_in<'a>(
        &mut self,
        all: impl Iterator<Item = (Phase, &'a Value)>,
        own: impl Iterator<Item = &'a Value>,
    ) {
        self.entries = all.filter_map(|(phase, entry)| Entry::read(phase, entry)).collect();
        self.bundles = own.map(bundle_of).collect();
    }
}

impl Entry {
    fn read(phase: Phase, entry: &Value) -> Option<Self> {
        let matching = json!({
            "rules": entry["rules"],
            "namespaceSelector": entry["namespaceSelector"],
            "objectSelector": entry["objectSelector"],
        });
        Some(Self {
            phase,
            slug: slug_of(entry)?.into(),
            matching: serde_json::from_value(matching).ok()?,
            fails_closed: entry["failurePolicy"] == "Fail",
        })
    }
}
