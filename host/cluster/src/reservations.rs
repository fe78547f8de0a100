//! Puts pods on nodes, by binding, reservation or nomination. Every decision counts all three alike.

use std::sync::Arc;

use crate::ledger::Ledger;
use crate::{Key, Node, Pod, Snapshot, VolumeChoice, Waiting};

/// One pod on one node.
#[derive(Clone)]
pub struct Placement {
    /// The pod, as the plugins saw it.
    pub pod: Arc<Pod>,
    /// The name of the node.
    pub node: Arc<str>,
    /// One for each of the pod's claims that has no volume yet.
    pub volumes: Vec<VolumeChoice>,
}

/// How an unbound pod is counted on a node.
#[derive(Clone, PartialEq)]
enum Promise {
    Reserved(Arc<str>),
    Nominated(Arc<str>),
}

impl Snapshot {
    /// The pods that have neither a node nor a reservation.
    pub fn waiting(&self) -> &Waiting {
        &self.ledger.waiting
    }

    /// The node that a pod is bound to, or has a reservation on.
    pub fn node_of(&self, key: &Key) -> Option<&Arc<str>> {
        self.pod(key)?.node.as_ref().or_else(|| self.ledger.reservations.get(key))
    }

    /// The node that a waiting pod is counted on, until there are enough free resources there.
    pub fn nomination(&self, key: &Key) -> Option<&Arc<str>> {
        self.ledger.nominations.get(key)
    }

    /// Whether a pod has a reservation that includes volumes.
    pub fn awaits_volumes(&self, pod: &Key) -> bool {
        self.storage.assumed.contains_key(pod)
    }

    /// The pods that have a [`nomination`](Self::nomination), lowest priority first.
    pub fn nominated(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.ledger.nominated.iter().filter_map(|(_, key)| self.pod(key))
    }

    /// The node that a pod is counted on, for whatever reason.
    pub fn counted_on(&self, key: &Key) -> Option<&Arc<str>> {
        self.node_of(key).or_else(|| self.nomination(key))
    }

    /// The cluster as it would be with some pods gone.
    pub fn without(&self, pods: impl IntoIterator<Item = Key>) -> Self {
        let mut snapshot = self.clone();
        pods.into_iter().for_each(|key| snapshot.set_pod(key, None));
        snapshot
    }

    /// The cluster as it would be with some pods in place of those that have their names.
    pub fn with_pods(&self, pods: impl IntoIterator<Item = Pod>) -> Self {
        let mut snapshot = self.clone();
        pods.into_iter().for_each(|pod| snapshot.set_pod(pod.key.clone(), Some(pod)));
        snapshot
    }

    /// The cluster as it would be if a pod had no reservation.
    pub fn without_reservation(&self, pod: &Pod) -> Self {
        let mut snapshot = self.clone();
        snapshot.set_reservation(pod, None);
        snapshot
    }

    /// The cluster as it would be if some pods had no nomination.
    pub fn without_nominations<'a>(
        self: &Arc<Self>,
        pods: impl IntoIterator<Item = &'a Arc<Pod>>,
    ) -> Arc<Self> {
        let mut snapshot = self.clone();
        for pod in pods.into_iter().filter(|it| self.nomination(&it.key).is_some()) {
            Arc::make_mut(&mut snapshot).nominate(pod, None);
        }
        snapshot
    }

    /// Counts a waiting pod as being on a node, with its volumes taken. Returns whether it was waiting.
    pub fn reserve(&mut self, Placement { pod, node, volumes }: &Placement) -> bool {
        let is_new = self.set_reservation(pod, Some(node.clone()));
        if is_new && !volumes.is_empty() {
            self.storage.assumed.insert(pod.key.clone(), (node.clone(), volumes.as_slice().into()));
        }
        is_new
    }

    /// The cluster as it would be with a new node, and on it those of some pods that its labels
    /// and taints allow. Also returns the node's index.
    pub fn with_node(&self, name: &str, node: Node, pods: &[Arc<Pod>]) -> (Self, u32) {
        let (mut snapshot, name) = (self.clone(), Arc::from(name));
        let admits = |pod: &&Arc<Pod>| {
            let rules = pod.pending.as_ref().map(|pending| &pending.node_rules);
            rules.is_some_and(|it| it.selects(&name, &node) && it.tolerates_taints(&node))
        };
        pods.iter().filter(admits).for_each(|pod| snapshot.nodes.add_pod(&name, pod.clone()));
        snapshot.nodes.set_node(&name, Some(node));
        let index = snapshot.nodes.find(&name).unwrap_or_default();
        (snapshot, index)
    }

    /// Takes a pod as the API server has it. A reservation or a nomination lasts until that shows
    /// the pod bound, gone or replaced.
    pub(crate) fn set_pod(&mut self, key: Key, pod: Option<Pod>) {
        let is_victim = |victim: Arc<Pod>| {
            pod.as_ref().is_some_and(|it| it.uid == victim.uid && !it.terminating)
        };
        let is_evicting = self.ledger.evicting.remove(&key).is_some_and(is_victim);
        let pod = pod.map(Arc::new);
        let pod = if is_evicting { pod.map(|it| self.as_victim(it)) } else { pod };
        let old = self.pod(&key);
        if old != pod.as_ref() {
            let matters_remotely = match (old, &pod) {
                (Some(old), Some(new)) => old.started != new.started,
                (old, _) => old.is_some_and(|it| it.node.is_none()),
            };
            let same_and_unbound =
                old.zip(pod.as_ref()).filter(|(old, new)| old.uid == new.uid && new.node.is_none());
            let promise = same_and_unbound.and_then(|(_, new)| {
                self.promise(&key)
                    .filter(|it| matches!(it, Promise::Reserved(_)) || !new.terminating)
            });
            self.place(key, pod, promise);
            self.versions.remote += u64::from(matters_remotely);
        }
    }

    /// Makes or, with `None`, ends the reservation of an unbound pod. Returns whether it did.
    pub(crate) fn set_reservation(&mut self, pod: &Pod, node: Option<Arc<str>>) -> bool {
        let current = self.unbound(pod);
        let changes =
            current.is_some() && self.ledger.reservations.contains_key(&pod.key) != node.is_some();
        if changes {
            self.place(pod.key.clone(), current, node.map(Promise::Reserved));
        }
        changes
    }

    /// Makes, moves or, with `None`, ends the nomination of a waiting pod.
    pub(crate) fn nominate(&mut self, pod: &Pod, node: Option<&Arc<str>>) {
        let current = self.unbound(pod).filter(|_| self.node_of(&pod.key).is_none());
        if current.is_some() && self.nomination(&pod.key) != node {
            self.place(pod.key.clone(), current, node.cloned().map(Promise::Nominated));
        }
    }

    /// Counts a victim as terminating before the watch shows that, or takes this back.
    pub(crate) fn set_evicting(&mut self, victim: &Pod, is: bool) {
        let current = self.pod(&victim.key).filter(|it| it.uid == victim.uid).cloned();
        let changed = match is {
            true => current.filter(|it| !it.terminating).map(|it| self.as_victim(it)),
            false => current.and_then(|_| self.ledger.evicting.remove(&victim.key)),
        };
        if changed.is_some() {
            self.place(victim.key.clone(), changed, self.promise(&victim.key));
        }
    }

    fn as_victim(&mut self, pod: Arc<Pod>) -> Arc<Pod> {
        self.ledger.evicting.insert(pod.key.clone(), pod.clone());
        Arc::new(Pod { terminating: true, preempted: true, ..Arc::unwrap_or_clone(pod) })
    }

    fn unbound(&self, pod: &Pod) -> Option<Arc<Pod>> {
        self.pod(&pod.key).filter(|it| it.uid == pod.uid && it.node.is_none()).cloned()
    }

    fn promise(&self, key: &Key) -> Option<Promise> {
        let reserved = self.ledger.reservations.get(key).cloned().map(Promise::Reserved);
        reserved.or_else(|| self.nomination(key).cloned().map(Promise::Nominated))
    }

    fn place(&mut self, key: Key, pod: Option<Arc<Pod>>, promise: Option<Promise>) {
        let (reservation, nomination) = match promise {
            Some(Promise::Reserved(node)) => (Some(node), None),
            Some(Promise::Nominated(node)) => (None, Some(node)),
            None => (None, None),
        };
        let before = self.counted_on(&key).cloned().zip(self.pod(&key).cloned());
        let node = pod.as_ref().and_then(|pod| pod.node.clone().or(reservation.clone()));
        let is_waiting = node.is_none();
        let after = node.or(nomination.clone()).zip(pod.clone());
        if let Some((node, old)) = &before {
            self.nodes.remove_pod(node, old);
        }
        if let Some((node, new)) = &after {
            self.nodes.add_pod(node, new.clone());
        }
        if let Some((_, old)) = before.as_ref().filter(|(_, it)| it.node.is_none()) {
            self.ledger.nominated.remove(&(old.priority, key.clone()));
        }
        if let Some(new) = pod.as_ref().filter(|_| nomination.is_some()) {
            self.ledger.nominated.insert((new.priority, key.clone()));
        }
        let occupies = |(node, pod): &(Arc<str>, Arc<Pod>)| {
            (node.clone(), pod.requests.clone(), pod.labels.clone(), pod.terminating)
        };
        if before.as_ref().map(occupies) != after.as_ref().map(occupies) {
            self.versions.free_resources += u64::from(before.is_some());
            self.versions.arrivals += u64::from(after.is_some());
        }

        let Ledger { pods, reservations, waiting: Waiting(waiting), nominations, members, .. } =
            &mut self.ledger;
        members.set(&key, pod.as_ref().and_then(|it| it.gang.as_ref()));
        match pod.clone().filter(|_| is_waiting) {
            Some(pod) => waiting.insert(key.clone(), pod),
            None => waiting.remove(&key),
        };
        if reservation.is_none() {
            self.storage.assumed.remove(&key);
        }
        for (map, node) in [(reservations, reservation), (nominations, nomination)] {
            match node {
                Some(node) => map.insert(key.clone(), node),
                None => map.remove(&key),
            };
        }
        match pod {
            Some(pod) => pods.insert(key, pod),
            None => pods.remove(&key),
        };
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    fn pod(name: &str, uid: &str, node: &str) -> Pod {
        let json = json!({"metadata": {"uid": uid}, "spec": {"nodeName": node}});
        Pod::parse(Key::new(None, name), &json.to_string()).unwrap()
    }

    fn pods_on_a(snapshot: &Snapshot) -> usize {
        snapshot
            .nodes()
            .index_of("a")
            .map_or(0, |index| snapshot.nodes().row(index).unwrap().pods.len())
    }

    fn reserved() -> (Snapshot, Pod) {
        let (mut snapshot, web) = (Snapshot::default(), pod("web", "1", ""));
        snapshot.set_pod(web.key.clone(), Some(web.clone()));
        assert!(snapshot.set_reservation(&web, Some("a".into())));
        (snapshot, web)
    }

    #[test]
    fn a_reservation_counts_once_from_when_it_is_made_until_the_pod_is_bound() {
        let (mut snapshot, web) = reserved();
        assert!(!snapshot.set_reservation(&web, Some("b".into())));
        snapshot.set_pod(web.key.clone(), Some(Pod { priority: 1, ..web.clone() }));
        assert_eq!((pods_on_a(&snapshot), snapshot.waiting().get(&web.key)), (1, None));

        snapshot.set_pod(web.key.clone(), Some(pod("web", "1", "a")));
        assert!(!snapshot.set_reservation(&web, None));
        assert_eq!((pods_on_a(&snapshot), snapshot.versions().free_resources), (1, 0));
    }

    #[test]
    fn resources_come_back_when_the_pod_is_released_deleted_replaced_or_bound_elsewhere() {
        for ending in
            [None, Some(None), Some(Some(pod("web", "2", ""))), Some(Some(pod("web", "1", "b")))]
        {
            let (mut snapshot, web) = reserved();
            match ending {
                None => assert!(snapshot.set_reservation(&web, None)),
                Some(pod) => snapshot.set_pod(web.key.clone(), pod),
            }
            assert_eq!((pods_on_a(&snapshot), snapshot.versions().free_resources), (0, 1));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 16, ..Default::default() })]

        #[test]
        fn following_the_changes_gives_the_waiting_pods(
            batches in prop::collection::vec(prop::collection::vec((0..600u16, 0..4u8), 0..80), 0..30),
        ) {
            let (mut snapshot, mut followed) = (Snapshot::default(), BTreeMap::new());
            for batch in batches {
                let earlier = snapshot.waiting().clone();
                for (name, uid) in batch {
                    let pod = pod(&name.to_string(), &uid.to_string(), "");
                    snapshot.set_pod(pod.key.clone(), Some(pod).filter(|_| uid > 0));
                }
                for (key, pod) in snapshot.waiting().changes_since(&earlier) {
                    followed.insert(key.clone(), pod.cloned());
                }
                prop_assert!(followed.values().flatten().eq(snapshot.waiting().0.values()));
            }
        }
    }
}
