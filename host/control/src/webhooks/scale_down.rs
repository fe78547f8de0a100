//! The entries through which the daemon sees workloads shrink, and pods being evicted.

use serde_json::{Value, json};

use crate::desired_webhooks::DesiredWebhooks;

/// Where the API server calls.
pub const PATH: &str = "/scale-down";

/// What the API server is told to wait.
pub const TIMEOUT_SECONDS: u64 = 10;

pub(super) const NAMES: [&str; 2] = ["scale-down.quarterdeck.dev", "eviction.quarterdeck.dev"];

/// Keeps the API server from calling for anything else. A `Scale` to 0 has no `replicas`.
const CONDITION: &str = "has(oldObject.spec) && has(oldObject.spec.replicas) && \
    (has(object.spec) && has(object.spec.replicas) ? object.spec.replicas : 0) < oldObject.spec.replicas";

/// They have no object selector, since a `Scale` and an `Eviction` have no labels.
pub(super) fn entries(
    desired: &DesiredWebhooks,
    client_config: &Value,
    namespaces: &Value,
) -> Vec<Value> {
    let entry = |name: &str, operation: &str, group: &str, resources: &[&str]| {
        json!({
            "name": name,
            "clientConfig": client_config,
            "rules": [{
                "operations": [operation],
                "apiGroups": [group],
                "apiVersions": ["v1"],
                "resources": resources,
                "scope": "Namespaced",
            }],
            "namespaceSelector": namespaces,
            "objectSelector": {},
            "matchPolicy": "Equivalent",
            "failurePolicy": "Ignore",
            "timeoutSeconds": TIMEOUT_SECONDS,
            "sideEffects": "NoneOnDryRun",
            "admissionReviewVersions": ["v1"],
        })
    };
    let scaled = ["replicasets", "replicasets/scale", "statefulsets", "statefulsets/scale"];
    let mut shrinks =
        entry(NAMES[0], "UPDATE", "apps", &scaled[..if desired.drains { 4 } else { 2 }]);
    shrinks["matchConditions"] = json!([{"name": "shrinks", "expression": CONDITION}]);
    let evicts = desired.drains.then(|| entry(NAMES[1], "CREATE", "", &["pods/eviction"]));
    desired.picks_victims.then_some(shrinks).into_iter().chain(evicts).collect()
}
