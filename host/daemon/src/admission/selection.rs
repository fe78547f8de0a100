//! Whether a request is one that a plugin asked for, judged as the API server judges it.

use quarterdeck_cluster::Snapshot;
use quarterdeck_formats::Labels;
use quarterdeck_runtime::Match;

use super::call::Call;
use super::exempt;

/// The tests that do not depend on the object, which a mutator may yet change.
pub fn addresses(matching: &Match, call: &Call) -> bool {
    matching.rules.iter().any(|rule| rule.matches(&call.request, &call.version))
        && !exempt::is_exempt(call, matching)
}

pub fn selects_object(matching: &Match, call: &Call) -> bool {
    let selector = &matching.object_selector;
    // Labels that cannot be read must not be a way around a plugin.
    selector.is_empty()
        || call.labels().any(|labels| labels.map_or(true, |it| selector.matches(&it)))
}

/// Objects outside any namespace are always selected.
pub fn selects_namespace(matching: &Match, call: &Call, snapshot: &Snapshot) -> bool {
    let selector = &matching.namespace_selector;
    let Some(namespace) = call.namespace().filter(|_| !selector.is_empty()) else { return true };
    if !call.is_for_a_namespace() {
        return selector.matches(&snapshot.namespace_labels(namespace));
    }
    let Some(Ok(own)) = call.labels().next() else { return true };
    let labels: Labels = own.iter().chain([("kubernetes.io/metadata.name", namespace)]).collect();
    selector.matches(&labels)
}
