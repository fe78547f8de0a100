//! Plugins that did not load, and whose requests only their webhook entries still tell.

use quarterdeck_cluster::Snapshot;
use quarterdeck_control::exempt;
use quarterdeck_control::webhooks::Entry;
use quarterdeck_formats::admission::AdmissionRequest;
use quarterdeck_policy::{PluginSet, Slot};
use quarterdeck_sandbox::wit::admission::Phase;

use crate::pipeline::Admission;
use crate::response::{Answers, Refusal};
use crate::selection;

impl Admission {
    /// Whether the entry that a broken plugin last registered says more than its files do.
    pub(crate) fn goes_by_entry(&self, set: &PluginSet, name: &str) -> bool {
        let broken = set.slots.get(name).and_then(Slot::broken);
        broken.is_some_and(|it| {
            it.plugin().subscription().is_none()
                || (!it.knows_its_requests() && self.registration.registered().has(name))
        })
    }

    /// Refuses the requests of broken plugins that go by their entries.
    pub(crate) fn refuse_for_broken(
        &self,
        set: &PluginSet,
        phase: Phase,
        members: Option<&[&str]>,
        request: &AdmissionRequest,
        snapshot: &Snapshot,
        answers: &mut Answers,
    ) {
        for (name, slot) in set.switched_on() {
            let Some(broken) = slot.broken().filter(|_| self.goes_by_entry(set, name)) else {
                continue;
            };
            let (config, error) = (broken.plugin().config(), broken.error());
            let registered = self.registration.registered();
            let entry = registered.entry(phase, name);
            let is_sent = |entry: &Entry| {
                selection::addresses(&entry.matching, request)
                    && !exempt::is_exempt(request, &config.matching)
                    && selection::selects_object(&entry.matching, request)
            };
            let addressed = match members {
                Some([only]) => *only == name,
                // The group's entry also sends the requests of its other plugins.
                Some(group) => group.contains(&name) && entry.is_some_and(is_sent),
                None => entry.is_some_and(|it| {
                    is_sent(it) && selection::selects_namespace(&it.matching, request, snapshot)
                }),
            };
            let fails_closed =
                broken.fails_closed().unwrap_or(entry.is_none_or(|it| it.fails_closed));
            if addressed && fails_closed {
                answers.refusals.push(Refusal::Failed(format!("{name}: it did not load: {error}")));
            }
        }
    }
}
