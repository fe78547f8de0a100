//! The checks that make up each standard.

mod baseline;
mod restricted;

use std::iter;

use crate::Level;
use crate::pod::{Pod, SecurityContext};
use crate::report::{Culprit, Faults};

/// One rule of a standard.
pub struct Check {
    /// The identifier that Kubernetes gives the same check. People match on it, so it is stable.
    pub name: &'static str,
    /// What to change in order to pass.
    pub remedy: &'static str,
    /// Records every place where a pod breaks the rule.
    pub find: fn(&Pod, &mut Faults),
}

/// The checks of a level, in the order in which a denial lists them.
pub fn of(level: Level) -> impl Iterator<Item = &'static Check> {
    let particular = match level {
        Level::Baseline => baseline::SUPERSEDED,
        Level::Restricted => restricted::CHECKS,
    };
    baseline::SHARED.iter().chain(particular)
}

/// The security context of each container.
fn container_contexts<'a>(
    pod: &'a Pod,
) -> impl Iterator<Item = (Culprit<'a>, &'a SecurityContext<'a>)> {
    pod.containers().map(|container| {
        (Culprit::Container(container.name.as_str()), &*container.security_context)
    })
}

/// The security context of the pod, then that of each container.
fn all_contexts<'a>(pod: &'a Pod) -> impl Iterator<Item = (Culprit<'a>, &'a SecurityContext<'a>)> {
    iter::once((Culprit::Pod, &*pod.spec.security_context)).chain(container_contexts(pod))
}
