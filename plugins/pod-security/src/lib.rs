//! Enforces the baseline or the restricted Pod Security Standard of Kubernetes 1.34.

mod checks;
mod lenient;
mod pod;
mod report;
#[cfg(test)]
mod tests;
mod workload;

use quarterdeck_sdk::Result;
use quarterdeck_sdk::admission::{Decision, Operation, Request, Rule, Subscription};
use serde::Deserialize;

use crate::pod::Pod;
use crate::workload::Template;

quarterdeck_sdk::plugin! {
    settings: Settings,
    admission: (subscribe, review),
}

/// The `settings` of `pod-security.yaml`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The standard that pods must meet.
    pub level: Level,
}

/// One of the Pod Security Standards.
#[derive(Debug, Default, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// Closes the known ways from a container to its node.
    #[default]
    Baseline,
    /// Also demands hardening: no root, no capabilities, a seccomp profile.
    Restricted,
}

impl Level {
    /// The level as settings and denials spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Baseline => "baseline",
            Self::Restricted => "restricted",
        }
    }
}

/// Asks for pods and for every built-in kind that holds a pod template.
pub fn subscribe(_: &Settings) -> Subscription {
    let writes = [Operation::Create, Operation::Update];
    let pods = Rule::new(writes, "", "v1", ["pods", "pods/ephemeralcontainers"]);
    let workloads = workload::RESOURCES
        .map(|(group, resources)| Rule::new(writes, group, "v1", resources.iter().copied()));
    Subscription::validate([pods].into_iter().chain(workloads))
}

/// Denies a request that would start something which falls short of the standard.
pub fn review(request: &Request, settings: &Settings) -> Result<Decision> {
    // `match.rules` can send more than was subscribed to.
    let is_write = matches!(request.operation, Operation::Create | Operation::Update);
    let denial = match (&*request.api_group, &*request.resource, request.subresource.as_deref()) {
        _ if !is_write => None,
        ("", "pods", None | Some("ephemeralcontainers")) => review_pod(request, settings.level)?,
        (group, resource, None) if workload::has_template(group, resource) => {
            review_workload(request, settings.level)?
        }
        _ => None,
    };
    Ok(denial.map_or_else(Decision::allow, Decision::deny))
}

fn review_pod(request: &Request, level: Level) -> Result<Option<String>> {
    let pod: Pod = request.parse_object()?;
    unless_it_predates(request, report::denial("pod", &pod, level), || {
        Ok(pod.runs_the_same_images_as(&request.parse_old_object()?))
    })
}

fn review_workload(request: &Request, level: Level) -> Result<Option<String>> {
    let template = Template::of(&request.resource, request.parse_object()?);
    unless_it_predates(request, report::denial("pod template", &template.pod()?, level), || {
        template.equals(&Template::of(&request.resource, request.parse_old_object()?))
    })
}

/// Withdraws the denial of an update that starts nothing new. Otherwise an object that is older
/// than the policy could not be scaled down, or lose a finalizer.
fn unless_it_predates(
    request: &Request,
    denial: Option<String>,
    is_unchanged: impl FnOnce() -> Result<bool>,
) -> Result<Option<String>> {
    let is_excused = denial.is_some() && request.operation == Operation::Update && is_unchanged()?;
    Ok(denial.filter(|_| !is_excused))
}
