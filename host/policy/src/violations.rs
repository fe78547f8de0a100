//! What the audit has found, for the status of Gatekeeper's Constraints.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use tokio::sync::watch;

/// Gatekeeper's own default, since a status has to fit in its object.
pub const MAX_LISTED: usize = 20;

/// The findings of each plugin that the audit has shown every object.
pub type Violations = watch::Sender<Arc<BTreeMap<String, Found>>>;

/// One plugin's violations.
#[derive(Debug, Default, Clone, PartialEq)]
pub struct Found {
    /// How many there are.
    pub total: usize,
    /// The first [`MAX_LISTED`].
    pub listed: Vec<Violation>,
}

/// One violation, with Gatekeeper's keys.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[allow(missing_docs, reason = "Kubernetes' own fields")]
pub struct Violation {
    pub group: String,
    pub version: String,
    pub kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub name: String,
    pub message: String,
}
