//! The names of Quarterdeck's kinds.

use kube::api::{ApiResource, GroupVersionKind};
use quarterdeck_cluster::{Key, Query};
use quarterdeck_control::api::Target;

pub const GROUP: &str = "quarterdeck.dev";
pub const VERSION: &str = "v1";
/// That of all of Quarterdeck's kinds.
pub const API_VERSION: &str = "quarterdeck.dev/v1";

pub const PLUGIN: Kind = Kind("Plugin");
pub const POLICY_EXCEPTION: Kind = Kind("PolicyException");
pub const DECISION_REVIEW: Kind = Kind("DecisionReview");

/// A kind in `quarterdeck.dev/v1`.
#[derive(Clone, Copy)]
pub struct Kind(pub &'static str);

impl Kind {
    /// For the client.
    pub fn resource(self) -> ApiResource {
        ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, VERSION, self.0))
    }

    /// All its objects.
    pub fn query(self) -> Query {
        Query { api_version: API_VERSION.into(), kind: self.0.into(), namespace: None }
    }

    /// One of its objects.
    pub fn target(self, key: &Key) -> Target {
        Target::of_kind(&self.resource(), key)
    }
}
