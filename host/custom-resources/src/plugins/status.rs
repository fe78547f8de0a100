//! The `status` of a `Plugin`.

use k8s_openapi::jiff::Timestamp;
use quarterdeck_policy::{Mode, NotReady, Revision};
use quarterdeck_sandbox::Interface;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Whether the plugin is in force, and which version of it.
// This is a stored format, so fields can be added and never changed.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// The generation of the spec that the conditions are about.
    pub observed_generation: i64,
    /// `Ready` is true when every replica serves this generation, and its webhook is registered.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The digest of the module that is in force.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// The mode that is in force.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    /// The decisions that the plugin makes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub interfaces: Vec<Interface>,
    /// The last version that loaded on every ready replica. It serves while the spec does not load.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_good: Option<Revision>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    r#type: String,
    status: String,
    observed_generation: i64,
    last_transition_time: String,
    reason: String,
    message: String,
}

impl Status {
    /// Sets the `Ready` condition. `Stalled` tells Flux that waiting will not help.
    pub fn set_ready(&mut self, generation: i64, failure: Option<NotReady>) {
        let status = if failure.is_none() { "True" } else { "False" };
        let NotReady { reason, message } = failure
            .unwrap_or_else(|| NotReady::new("Serving", "every replica serves this generation"));
        let is_stalled = ["NotAllowed", NotReady::NAME_IN_USE, "NotUsed"].contains(&&*reason);
        let condition = |(kind, status): (&str, &str)| {
            let unchanged =
                self.conditions.iter().find(|it| it.r#type == kind && it.status == status);
            Condition {
                r#type: kind.into(),
                status: status.into(),
                observed_generation: generation,
                last_transition_time: unchanged.map_or_else(
                    || format!("{:.0}", Timestamp::now()),
                    |it| it.last_transition_time.clone(),
                ),
                reason: reason.clone(),
                message: message.clone(),
            }
        };
        let all = [("Ready", status)].into_iter().chain(is_stalled.then_some(("Stalled", "True")));
        (self.conditions, self.observed_generation) = (all.map(condition).collect(), generation);
    }

    /// Why the plugin is not ready, if the status says that it is not.
    pub fn failure(&self) -> Option<NotReady> {
        let condition = self.conditions.iter().find(|it| it.status == "False")?;
        Some(NotReady::new(&condition.reason, &condition.message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_status_reads_whole() {
        let stored = include_str!("../../../../tests/fixtures/stored/plugin-status-1.json").trim();
        let status: Status = serde_json::from_str(stored).unwrap();
        assert_eq!(serde_json::to_string(&status).unwrap(), stored);
        assert_eq!(status.failure().unwrap().reason, "LoadFailed");
    }
}
