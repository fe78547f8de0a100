//! Whether a request is one that a plugin asked for, judged as the API server judges it.

use quarterdeck_cluster::Snapshot;
use quarterdeck_control::exempt;
use quarterdeck_formats::admission::AdmissionRequest;
use quarterdeck_formats::{Labels, pod_template};
use quarterdeck_policy::{Match, Mode, Plugin};

/// The tests that do not depend on the object, which a mutator may yet change.
pub fn addresses(matching: &Match, request: &AdmissionRequest) -> bool {
    matching.rules.iter().any(|rule| rule.matches(request)) && !exempt::is_exempt(request, matching)
}

/// Whether the request is for a workload, and the plugin wants the pod of its template.
pub fn checks_template(plugin: &Plugin, request: &AdmissionRequest) -> bool {
    plugin.subscription().is_some_and(|it| it.pod_templates)
        && pod_template::is_for_a_workload(request)
}

/// Whether the client hears the plugin's answer.
pub fn is_awaited(plugin: &Plugin) -> bool {
    plugin.config().mode != Mode::Monitor
}

pub fn selects_object(matching: &Match, request: &AdmissionRequest) -> bool {
    let selector = &matching.object_selector;
    // Labels that cannot be read must not be a way around a plugin.
    selector.is_empty()
        || request.labels().any(|labels| labels.map_or(true, |it| selector.matches(&it)))
}

/// Objects outside any namespace are always selected.
pub fn selects_namespace(
    matching: &Match,
    request: &AdmissionRequest,
    snapshot: &Snapshot,
) -> bool {
    let selector = &matching.namespace_selector;
    let Some(namespace) = request.affected_namespace().filter(|_| !selector.is_empty()) else {
        return true;
    };
    if !request.is_for_a_namespace() {
        return selector.matches(&snapshot.namespace_labels(namespace));
    }
    let Some(Ok(own)) = request.labels().next() else { return true };
    let labels: Labels = own.iter().chain([("kubernetes.io/metadata.name", namespace)]).collect();
    selector.matches(&labels)
}
