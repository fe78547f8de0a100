//! Volumes that are already bound.

use std::collections::HashSet;

use quarterdeck_formats::Labels;

use super::{Check, Obstacle};
use crate::pod::ClaimUse;
use crate::storage::{Csi, Storage, Volume};
use crate::{Feed, Key, Pod, Progress, Row, Snapshot};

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
    for feed in Feed::STORAGE {
        match snapshot.progress(&feed) {
            Some(Progress::Synced) => {}
            Some(Progress::Failed(cause)) => {
                return Err(Obstacle::Missing(format!("cannot read {feed}: {cause}")));
            }
            _ => return Err(Obstacle::Missing(format!("{feed} has not been listed yet"))),
        }
    }
    let volumes =
        pod.claims.iter().map(|it| volume(snapshot, pod, it)).collect::<Result<Vec<_>, _>>()?;
    let wanted: HashSet<_> = volumes.iter().filter_map(|volume| volume.csi.as_ref()).collect();
    Ok(vec![
        Check::node("node(s) cannot reach one of the pod's volumes", move |_, _, node| {
            volumes.iter().all(|volume| {
                volume.affinity.as_ref().is_none_or(|it| it.matches(None, &node.labels))
                    && is_in_zone(&volume.labels, &node.labels)
            })
        }),
        Check::node("node(s) would exceed their limit on attached volumes", move |_, row, _| {
            can_attach(&snapshot.storage, &wanted, row)
        }),
    ])
}

fn volume<'a>(snapshot: &'a Snapshot, pod: &Pod, usage: &ClaimUse) -> Result<&'a Volume, Obstacle> {
    let (key, name) = (&usage.key, &usage.key.name);
    let missing = |why: &str| Obstacle::Missing(format!("persistentvolumeclaim {name} {why}"));
    let claim = snapshot.storage.claims.get(key).ok_or_else(|| missing("does not exist"))?;
    let is_in_use = || {
        let mut others = snapshot.nodes().iter().flat_map(|(_, row, _)| &row.pods);
        others.any(|other| other.claims.iter().any(|it| it.key == *key))
    };
    if claim.terminating {
        Err(missing("is being deleted"))
    } else if usage.ephemeral && !claim.owners.contains(&pod.uid) {
        Err(missing("belongs to another pod"))
    } else if claim.volume.is_none() {
        Err(Obstacle::Unsupported(format!("an unbound volume (persistentvolumeclaim {name})")))
    } else if claim.is_for_one_pod && is_in_use() {
        Err(missing("is ReadWriteOncePod, and another pod is using it"))
    } else {
        snapshot
            .storage
            .volume_of(key)
            .ok_or_else(|| missing("is bound to a volume that does not exist"))
    }
}

/// A node with no such labels at all is taken to be in a cluster that has one zone.
fn is_in_zone(volume: &Labels, node: &Labels) -> bool {
    ZONE_LABELS.iter().all(|(key, _)| node.get(key).is_none())
        || ZONE_LABELS.iter().all(|(key, successor)| {
            let own = node.get(key).or(node.get(successor));
            volume.get(key).is_none_or(|zones| zones.split("__").any(|zone| own == Some(zone)))
        })
}

fn can_attach(storage: &Storage, wanted: &HashSet<&Csi>, row: &Row) -> bool {
    let Some(limits) = storage.limits.get(&Key::new(None, &row.name)) else { return true };
    let claims = row.pods.iter().flat_map(|pod| &pod.claims);
    let attached: HashSet<_> =
        claims.filter_map(|it| storage.volume_of(&it.key)?.csi.as_ref()).collect();
    wanted.difference(&attached).all(|new| {
        let total = wanted.union(&attached).filter(|it| it.driver == new.driver).count();
        limits.of(&new.driver).is_none_or(|limit| total <= limit)
    })
}
