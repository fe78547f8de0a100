//! The gangs that have waiting members. One member of each stands for it in the queue.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use quarterdeck_cluster::{GangKey, Key, Pod};

/// A gang whose pods are still being created is not told that it lacks some.
const SETTLING: Duration = Duration::from_secs(1);
/// A new reason costs a write for each member, and the counts in a reason change often.
const BETWEEN_REASONS: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Gangs {
    waiting: HashMap<GangKey, Waiting>,
    by_pod: HashMap<Key, GangKey>,
    changed: HashSet<GangKey>,
}

struct Waiting {
    members: BTreeMap<Key, Arc<Pod>>,
    /// The member that is in the queue.
    queued: Option<Key>,
    reason: Option<Arc<str>>,
    /// Those that have not been given `reason`.
    untold: HashSet<Key>,
    quiet_until: Instant,
}

impl Gangs {
    pub fn count(&self) -> usize {
        self.waiting.len()
    }

    /// How many members wait, besides those that are in the queue.
    pub fn others(&self) -> usize {
        self.by_pod.len().saturating_sub(self.waiting.len())
    }

    /// Takes in a member that came or changed or, with `None`, a pod that is no waiting member.
    pub fn follow(&mut self, key: &Key, pod: Option<&Arc<Pod>>, now: Instant) {
        let old = self.by_pod.remove(key);
        let known = old.as_ref().and_then(|it| self.waiting.get_mut(it)?.members.remove(key));
        let is_same = known.zip(pod).is_some_and(|(known, pod)| known.asks_the_same_as(pod));
        self.changed.extend(old.filter(|_| !is_same));
        let Some((pod, membership)) = pod.and_then(|it| Some((it, it.gang.as_ref()?))) else {
            return;
        };
        let gang = self.waiting.entry(membership.key.clone()).or_insert_with(|| {
            let (members, queued, reason, untold) = Default::default();
            Waiting { members, queued, reason, untold, quiet_until: now }
        });
        gang.members.insert(key.clone(), pod.clone());
        self.by_pod.insert(key.clone(), membership.key.clone());
        if !is_same {
            gang.untold.insert(key.clone());
            gang.quiet_until =
                if gang.reason.is_none() { now + SETTLING } else { gang.quiet_until };
            self.changed.insert(membership.key.clone());
        }
    }

    /// For each gang that has changed: the member that stood for it, and the one that does now.
    pub fn take_changes(&mut self) -> Vec<(Option<Key>, Option<Arc<Pod>>)> {
        let changes = std::mem::take(&mut self.changed).into_iter().filter_map(|key| {
            let gang = self.waiting.get_mut(&key)?;
            let first = gang.members.values().next().cloned();
            let old = std::mem::replace(&mut gang.queued, first.as_ref().map(|it| it.key.clone()));
            if first.is_none() {
                self.waiting.remove(&key);
            }
            Some((old, first))
        });
        changes.collect()
    }

    /// The waiting members of a pod's gang.
    pub fn members(&self, pod: &Pod) -> impl Iterator<Item = &Arc<Pod>> {
        let gang = pod.gang.as_ref().and_then(|it| self.waiting.get(&it.key));
        gang.into_iter().flat_map(|it| it.members.values())
    }

    /// Why each gang waits, once it has been told.
    pub fn reasons(&self) -> impl Iterator<Item = &Arc<str>> {
        self.waiting.values().filter_map(|it| it.reason.as_ref())
    }

    /// Notes a reason that needs no more telling.
    pub fn set_reason(&mut self, gang: &GangKey, reason: &Arc<str>) -> bool {
        let Some(gang) = self.waiting.get_mut(gang) else { return false };
        gang.untold.clear();
        gang.reason.replace(reason.clone()).as_ref() != Some(reason)
    }

    /// The members that must be given a reason, and whether it is a new one. An error is the time
    /// at which to try again.
    pub fn tell(
        &mut self,
        gang: &GangKey,
        reason: &Arc<str>,
        now: Instant,
    ) -> Result<(Vec<Arc<Pod>>, bool), Instant> {
        let Some(gang) = self.waiting.get_mut(gang) else { return Ok(Default::default()) };
        let is_new = gang.reason.as_ref() != Some(reason);
        if is_new && now < gang.quiet_until {
            return Err(gang.quiet_until);
        } else if is_new {
            (gang.reason, gang.quiet_until) = (Some(reason.clone()), now + BETWEEN_REASONS);
        }
        let untold = std::mem::take(&mut gang.untold);
        let members = gang.members.values().filter(|it| is_new || untold.contains(&it.key));
        Ok((members.cloned().collect(), is_new))
    }
}
