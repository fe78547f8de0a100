//! What the API server has been told.

use quarterdeck_runtime::Match;
use quarterdeck_runtime::wit::admission::Phase;
use serde_json::{Value, json};

use super::entry::{bundle_of, slug, slug_of};
use crate::server::bundle::Bundle;

#[derive(Debug, Default)]
pub(crate) struct Registered {
    entries: Vec<Entry>,
    /// Of the entries that lead to this daemon.
    bundles: Vec<Bundle>,
    /// The set of plugins that the entries were last found in step with.
    pub generation: Option<u64>,
    pub error: Option<String>,
    /// Whether the API server may still hold only the authority of an earlier process.
    pub is_outdated: bool,
}

#[derive(Debug)]
pub(crate) struct Entry {
    phase: Phase,
    slug: String,
    pub matching: Match,
    pub fails_closed: bool,
}

impl Registered {
    pub fn entry(&self, phase: Phase, plugin: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.phase == phase && entry.slug == slug(plugin))
    }

    pub fn has(&self, plugin: &str) -> bool {
        self.entries.iter().any(|entry| entry.slug == slug(plugin))
    }

    /// Whether no entry would fail for lack of these authorities.
    pub fn trusts(&self, authorities: &Bundle) -> bool {
        self.bundles.iter().all(|bundle| bundle.includes(authorities))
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
