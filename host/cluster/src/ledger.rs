//! Where each pod is, or is on its way to.

use std::sync::Arc;

use imbl::ordmap::DiffItem;

use crate::{GangKey, GangKind, Key, Membership, Pod};

#[derive(Debug, Default, Clone)]
pub(crate) struct Ledger {
    pub pods: imbl::HashMap<Key, Arc<Pod>>,
    /// Pods that have been given a node, and whose binding the watch has not yet shown.
    pub reservations: imbl::HashMap<Key, Arc<str>>,
    pub waiting: Waiting,
    /// Waiting pods that are counted on a node already, so that no other pod takes what is freed there.
    pub nominations: imbl::HashMap<Key, Arc<str>>,
    /// Those pods, by priority.
    pub nominated: imbl::OrdSet<(i32, Key)>,
    /// Victims whose deletion the watch has not yet shown, each as the API server has it.
    pub evicting: imbl::HashMap<Key, Arc<Pod>>,
    pub members: Members,
    pub succeeded: Members,
}

/// Pods by their gang.
#[derive(Debug, Default, Clone)]
pub(crate) struct Members {
    by_gang: imbl::OrdMap<(GangKey, Key), Arc<Membership>>,
    pub by_pod: imbl::HashMap<Key, Arc<Membership>>,
}

impl Members {
    /// Returns whether anything changed.
    pub fn set(&mut self, pod: &Key, membership: Option<&Arc<Membership>>) -> bool {
        if self.by_pod.get(pod) == membership {
            return false;
        }
        if let Some(old) = self.by_pod.remove(pod) {
            self.by_gang.remove(&(old.key.clone(), pod.clone()));
        }
        if let Some(new) = membership {
            self.by_pod.insert(pod.clone(), new.clone());
            self.by_gang.insert((new.key.clone(), pod.clone()), new.clone());
        }
        true
    }

    pub fn of<'a>(
        &'a self,
        gang: &GangKey,
    ) -> impl Iterator<Item = (&'a Key, &'a Arc<Membership>)> + use<'a> {
        let (from, gang) = (self.by_gang.range((gang.clone(), Key::default())..), gang.clone());
        from.take_while(move |((its, _), _)| *its == gang).map(|((_, pod), it)| (pod, it))
    }

    pub fn kinds(&self) -> impl Iterator<Item = GangKind> {
        use GangKind::{Controller, PodGroup, SchedulerPlugins, Volcano, Workload};
        let has = |&kind: &GangKind| {
            let first = GangKey { kind, object: Key::default(), part: Arc::default() };
            self.by_gang
                .get_next(&(first, Key::default()))
                .is_some_and(|((it, _), _)| it.kind == kind)
        };
        [SchedulerPlugins, Volcano, PodGroup, Workload, Controller].into_iter().filter(has)
    }
}

/// The pods that have neither a node nor a reservation.
#[derive(Debug, Default, Clone)]
pub struct Waiting(pub(crate) imbl::OrdMap<Key, Arc<Pod>>);

impl Waiting {
    /// One pod, if it is waiting.
    pub fn get(&self, key: &Key) -> Option<&Arc<Pod>> {
        self.0.get(key)
    }

    /// All of them, by namespace and name.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.0.values()
    }

    /// Takes a pod out of this copy, so that it shows as a change if it is waiting later.
    pub fn forget(&mut self, key: &Key) {
        self.0.remove(key);
    }

    /// The pods that began to wait or changed since `earlier`, and with `None` those that stopped.
    /// It takes time in proportion to the changes.
    pub fn changes_since<'a>(
        &'a self,
        earlier: &'a Self,
    ) -> impl Iterator<Item = (&'a Key, Option<&'a Arc<Pod>>)> {
        earlier.0.diff(&self.0).map(|change| match change {
            DiffItem::Add(key, pod) | DiffItem::Update { new: (key, pod), .. } => (key, Some(pod)),
            DiffItem::Remove(key, _) => (key, None),
        })
    }
}
