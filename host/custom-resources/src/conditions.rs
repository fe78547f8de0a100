//! The conditions in a `status`.

use k8s_openapi::jiff::Timestamp;
use quarterdeck_policy::NotReady;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The reason and the message of the `Ready` condition, whether that is true or false.
pub type Readiness = Result<NotReady, NotReady>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "a comment would be repeated in every definition")]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    r#type: String,
    status: String,
    observed_generation: i64,
    last_transition_time: String,
    reason: String,
    message: String,
}

/// `Ready`, and `Stalled` if Flux should know that waiting will not help.
pub fn of(readiness: &Readiness, generation: i64, earlier: &[Condition]) -> Vec<Condition> {
    let (Ok(NotReady { reason, message }) | Err(NotReady { reason, message })) = readiness;
    let is_stalled = ["NotAllowed", NotReady::NAME_IN_USE, "NotUsed"].contains(&&**reason);
    let condition = |(kind, status): (&str, &str)| {
        let unchanged = earlier.iter().find(|it| it.r#type == kind && it.status == status);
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
    let ready = ("Ready", if readiness.is_ok() { "True" } else { "False" });
    [ready].into_iter().chain(is_stalled.then_some(("Stalled", "True"))).map(condition).collect()
}

/// Why an object is not ready, if the conditions say that it is not.
pub fn failure(conditions: &[Condition]) -> Option<NotReady> {
    let condition = conditions.iter().find(|it| it.status == "False")?;
    Some(NotReady::new(&condition.reason, &condition.message))
}
