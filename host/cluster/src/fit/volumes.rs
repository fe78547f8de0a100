//! Which nodes a pod's volumes leave it.

use std::collections::HashSet;
use std::sync::Arc;

use quarterdeck_formats::Labels;

use super::binding::{self, Unbound};
use super::{Check, Obstacle};
use crate::pod::ClaimUse;
use crate::storage::{Claim, Volume};
use crate::{Feed, Key, Node, Placement, Pod, Row, Snapshot};

/// The labels by which a volume names its zone or region, each with the one that replaced it.
const ZONE_LABELS: [(&str, &str); 4] = [
    ("topology.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("topology.kubernetes.io/region", "topology.kubernetes.io/region"),
    ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
];

pub(super) fn checks<'a>(snapshot: &'a Snapshot, pod: &'a Pod) -> Result<Vec<Check<'a>>, Obstacle> {
    if pod.claims.is_empty() {
        return Ok(Vec::new());
    }
    let (volumes, unbound) = sort_claims(snapshot, pod)?;
    let wanted =
        HashSet::from_iter(pod.claims.iter().filter_map(|it| snapshot.storage.attachment(&it.key)));
    Ok(vec![
        Check::node("node(s) cannot reach one of the pod's volumes", move |_, _, node| {
            volumes.iter().all(|volume| reaches(node, volume))
        }),
        Check::node(
            "node(s) didn't find available persistent volumes to bind",
            move |_, row, node| binding::choose(&unbound, row, node).is_some(),
        ),
        Check::node("node(s) would exceed their limit on attached volumes", move |_, row, _| {
            can_attach(snapshot, &wanted, row)
        }),
    ])
}

impl Placement {
    /// A pod on a node that it fits, with a volume for each claim that needs one.
    pub fn on(snapshot: &Snapshot, pod: Arc<Pod>, node: u32) -> Option<Self> {
        let (row, mut volumes) = (snapshot.nodes().row(node)?, Vec::new());
        if pod.has_claims() {
            volumes =
                binding::choose(&sort_claims(snapshot, &pod).ok()?.1, row, row.node.as_ref()?)?;
        }
        Some(Self { pod, node: row.name.clone(), volumes })
    }
}

/// The volumes of the pod's bound claims, and its other claims with the smallest first.
fn sort_claims<'a>(
    snapshot: &'a Snapshot,
    pod: &'a Pod,
) -> Result<(Vec<&'a Volume>, Vec<Unbound<'a>>), Obstacle> {
    if let Some(why) = Feed::STORAGE.iter().find_map(|it| snapshot.why_unlisted(it)) {
        return Err(Obstacle::Missing(why));
    }
    let (mut volumes, mut unbound, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    for usage in pod.claims.iter().filter(|it| seen.insert(&it.key)) {
        let claim = claim(snapshot, pod, usage)?;
        match snapshot.storage.volume_of(&usage.key) {
            Some(volume) => volumes.push(volume),
            None => unbound.push(Unbound::new(snapshot, &usage.key, claim)?),
        }
    }
    unbound.sort_by_key(|it| it.claim.shape.size);
    Ok((volumes, unbound))
}

fn claim<'a>(snapshot: &'a Snapshot, pod: &Pod, usage: &ClaimUse) -> Result<&'a Claim, Obstacle> {
    let (key, name) = (&usage.key, &usage.key.name);
    let missing = |why: &str| Obstacle::Missing(format!("persistentvolumeclaim {name} {why}"));
    let claim = snapshot.storage.claims.get(key).ok_or_else(|| missing("does not exist"))?;
    let is_in_use = || {
        let mut others = snapshot.nodes().iter().flat_map(|(_, row, _)| &row.pods);
        others.any(|other| other.key != pod.key && other.claims.iter().any(|it| it.key == *key))
    };
    let unreadable = |feed, key| snapshot.unreadable_in(feed, key);
    if let Some(fields) = unreadable(Feed::Claims, key) {
        Err(missing(&format!("cannot be read at {fields}")))
    } else if let Some(fields) = claim.volume.as_ref().and_then(|it| unreadable(Feed::Volumes, it))
    {
        Err(missing(&format!("is bound to a volume that cannot be read at {fields}")))
    } else if claim.terminating {
        Err(missing("is being deleted"))
    } else if usage.ephemeral && !claim.owners.contains(&pod.uid) {
        Err(missing("belongs to another pod"))
    } else if claim.is_for_one_pod && is_in_use() {
        Err(missing("is ReadWriteOncePod, and another pod is using it"))
    } else if claim.volume.is_some() && snapshot.storage.volume_of(key).is_none() {
        Err(missing("is bound to a volume that does not exist"))
    } else {
        Ok(claim)
    }
}

pub(super) fn reaches(node: &Node, volume: &Volume) -> bool {
    volume.affinity.as_ref().is_none_or(|it| it.matches(None, &node.labels))
        && is_in_zone(&volume.labels, &node.labels)
}

/// A node with no such labels at all is taken to be in a cluster that has one zone.
fn is_in_zone(volume: &Labels, node: &Labels) -> bool {
    ZONE_LABELS.iter().all(|(key, _)| node.get(key).is_none())
        || ZONE_LABELS.iter().all(|(key, successor)| {
            let own = node.get(key).or(node.get(successor));
            volume.get(key).is_none_or(|zones| zones.split("__").any(|zone| own == Some(zone)))
        })
}

fn can_attach(snapshot: &Snapshot, wanted: &HashSet<(&str, [&str; 2])>, row: &Row) -> bool {
    let (storage, key) = (&snapshot.storage, Key::new(None, &row.name));
    let Some(limits) = storage.limits.get(&key) else { return true };
    if snapshot.unreadable_in(Feed::AttachLimits, &key).is_some() {
        return wanted.is_empty();
    }
    let claims = row.pods.iter().flat_map(|pod| &pod.claims);
    let attached: HashSet<_> = claims.filter_map(|it| storage.attachment(&it.key)).collect();
    wanted.difference(&attached).all(|(driver, _)| {
        let total = wanted.union(&attached).filter(|it| it.0 == *driver).count();
        limits.of(driver).is_none_or(|limit| total <= limit)
    })
}

/// The claims of a pod that kube-scheduler has yet to bind, and so to tie to the node it chooses.
pub struct UnboundClaims(Vec<Key>);

impl UnboundClaims {
    /// `None` if the pod has none. A claim that the model has not seen counts as unbound.
    pub fn of(snapshot: &Snapshot, pod: &Pod) -> Option<Self> {
        let is_bound = |key| snapshot.storage.claims.get(key).is_some_and(|it| it.volume.is_some());
        let keys = pod.claims.iter().map(|it| &it.key).filter(|key| !is_bound(*key));
        Some(Self(keys.cloned().collect())).filter(|it| !it.0.is_empty())
    }

    /// Those of some nodes that the pod can still use, once the claims show kube-scheduler's choice.
    pub fn nodes_left(&self, snapshot: &Snapshot, nodes: &[Arc<str>]) -> Option<Vec<Arc<str>>> {
        let (storage, table) = (&snapshot.storage, snapshot.nodes());
        let mut claims = self.0.iter().filter_map(|key| storage.claims.get(key));
        if let Some(selected) = claims.find_map(|it| it.selected_node.as_deref()) {
            return Some(nodes.iter().filter(|name| ***name == *selected).cloned().collect());
        }
        let volumes: Vec<_> =
            self.0.iter().map(|it| storage.volume_of(it)).collect::<Option<_>>()?;
        let reaches_all = |name: &&Arc<str>| {
            let node = table.find(name).and_then(|index| table.row(index)?.node.as_ref());
            node.is_some_and(|node| volumes.iter().all(|volume| reaches(node, volume)))
        };
        Some(nodes.iter().filter(reaches_all).cloned().collect())
    }
}
