//! Fills in the labels, annotations, requests, tolerations and scheduler that a new pod leaves out.

mod draft;
mod selector;
mod settings;
mod syntax;
#[cfg(test)]
mod tests;
mod toleration;

use std::collections::BTreeMap;

use quarterdeck_sdk::Result;
use quarterdeck_sdk::admission::{Decision, Operation, Request, Rule, Subscription};
use serde_json::{Value, json};

use crate::draft::Draft;
pub use crate::settings::Settings;
use crate::settings::{Quantity, Scheduler};
use crate::toleration::Toleration;

quarterdeck_sdk::plugin! {
    settings: Settings,
    validate: Settings::validate,
    admission: (subscribe, review),
}

/// Marks a kubelet's record of a static pod. The real pod is a file on the node, so a change here
/// would only make the record wrong.
const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

const DEFAULT_SCHEDULER: &str = "default-scheduler";

/// Asks for new pods only: most of a pod cannot change later.
pub fn subscribe(_: &Settings) -> Subscription {
    Subscription::mutate([Rule::new([Operation::Create], "", "v1", ["pods"])])
}

/// Patches in whichever defaults the pod lacks.
pub fn review(request: &Request, settings: &Settings) -> Result<Decision> {
    // `match.rules` can send more than was subscribed to.
    let target = (&*request.api_group, &*request.resource, &request.subresource);
    if request.operation != Operation::Create || !matches!(target, ("", "pods", None)) {
        return Ok(Decision::allow());
    }
    let mut draft = Draft::new(request.parse_object()?);
    if draft.pod()["metadata"]["annotations"].get(MIRROR_ANNOTATION).is_some() {
        return Ok(Decision::allow());
    }

    add_metadata(&mut draft, "labels", &settings.labels)?;
    add_metadata(&mut draft, "annotations", &settings.annotations)?;
    add_requests(&mut draft, &settings.requests)?;
    add_tolerations(&mut draft, &settings.tolerations)?;
    // After the labels, or a second call could select a pod that the first did not.
    if let Some(scheduler) = &settings.scheduler {
        move_to(&mut draft, scheduler)?;
    }
    Ok(Decision::patch(draft.patch()))
}

fn add_metadata(draft: &mut Draft, field: &str, defaults: &BTreeMap<String, String>) -> Result<()> {
    for (key, value) in defaults {
        if draft.pod()["metadata"][field].get(key).is_none() {
            draft.set(&["metadata", field, key], json!(value))?;
        }
    }
    Ok(())
}

fn add_requests(draft: &mut Draft, defaults: &BTreeMap<String, Quantity>) -> Result<()> {
    for list in ["initContainers", "containers"] {
        for index in 0..items(&draft.pod()["spec"][list]).len() {
            for (resource, quantity) in defaults {
                let spec = &draft.pod()["spec"];
                if !is_sized(spec, resource) && !is_sized(&spec[list][index], resource) {
                    let path =
                        ["spec", list, &index.to_string(), "resources", "requests", resource];
                    draft.set(&path, json!(quantity.0))?;
                }
            }
        }
    }
    Ok(())
}

/// Whether a container or a pod spec has a request or a limit for a resource. A limit counts
/// because Kubernetes takes it for the request, and a default above it would be invalid.
fn is_sized(owner: &Value, resource: &str) -> bool {
    ["requests", "limits"].iter().any(|field| owner["resources"][field].get(resource).is_some())
}

fn add_tolerations(draft: &mut Draft, defaults: &[Toleration]) -> Result<()> {
    for toleration in defaults {
        if !items(&draft.pod()["spec"]["tolerations"]).iter().any(|own| toleration.is_within(own)) {
            draft.push(&["spec", "tolerations"], serde_json::to_value(toleration)?)?;
        }
    }
    Ok(())
}

fn move_to(draft: &mut Draft, scheduler: &Scheduler) -> Result<()> {
    let pod = draft.pod();
    let has_chosen = !matches!(text(&pod["spec"]["schedulerName"]), "" | DEFAULT_SCHEDULER);
    if !has_chosen && scheduler.selector.matches(&pod["metadata"]["labels"]) {
        draft.set(&["spec", "schedulerName"], json!(scheduler.name))?;
    }
    Ok(())
}

/// A list, which is empty if absent or null.
fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A string, which is empty if absent or null.
fn text(string: &Value) -> &str {
    string.as_str().unwrap_or_default()
}
