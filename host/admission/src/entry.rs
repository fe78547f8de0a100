//! Which plugins a call from the API server is for.

use quarterdeck_control::webhooks::{Registration, slug};
use quarterdeck_policy::{PluginSet, Slot};
use quarterdeck_sandbox::wit::admission::Phase;

/// The plugins that an entry stands for. Just after a rename some of them are gone, and the caller
/// then runs every plugin, so that the policy holds while the API server catches up.
pub fn members<'a>(
    set: &'a PluginSet,
    registration: &Registration,
    phase: Phase,
    entry: &str,
) -> Option<Vec<&'a str>> {
    let group = registration.registered().members(entry);
    let is_member = |name: &str| match &group {
        Some(group) => group.contains(&*slug(name)),
        None => slug(name) == entry,
    };
    let is_in_phase = |slot: &Slot| {
        slot.plugin().is_none_or(|it| it.subscription().is_some_and(|it| it.phase == phase))
    };
    let slots = set.slots.iter().filter(|(name, slot)| is_member(name) && is_in_phase(slot));
    let found = Vec::from_iter(slots.map(|(name, _)| name.as_str()));
    (found.len() == group.as_ref().map_or(1, |it| it.len())).then_some(found)
}
