//! Finds a volume for each claim that waits for its first consumer.

use std::collections::{HashMap, HashSet};

use quarterdeck_formats::Selector;

use super::Obstacle;
use crate::provisioning::Class;
use crate::storage::{Claim, Volume};
use crate::{Feed, Key, Node, Row, Snapshot, VolumeChoice};

/// Things that suit only some nodes. With a volume for each node, trying all on all would be too slow.
struct ByLabel<'a, T> {
    labelled: HashMap<&'a str, HashMap<&'a str, Vec<T>>>,
    others: Vec<T>,
}

impl<'a, T: Copy> ByLabel<'a, T> {
    /// Each thing comes with labels of which a node must have one, if such are known.
    fn new(all: impl Iterator<Item = (T, Option<Vec<(&'a str, &'a str)>>)>) -> Self {
        let (mut labelled, mut others) = (HashMap::<_, HashMap<_, Vec<_>>>::new(), Vec::new());
        for (thing, labels) in all {
            others.extend(labels.is_none().then_some(thing));
            for (key, value) in labels.into_iter().flatten() {
                labelled.entry(key).or_default().entry(value).or_default().push(thing);
            }
        }
        Self { labelled, others }
    }

    fn near(&self, node: &Node) -> impl Iterator<Item = T> {
        self.labelled
            .iter()
            .filter_map(|(key, values)| values.get(node.labels.get(key)?))
            .flatten()
            .chain(&self.others)
            .copied()
    }
}

/// A claim with no volume yet, and all that it could get.
pub(super) struct Unbound<'a> {
    key: &'a Key,
    pub claim: &'a Claim,
    class: &'a Class,
    /// The node for which a volume is being provisioned.
    selected: Option<&'a str>,
    /// Whether a volume is set aside for it, so that `volumes` has no other.
    is_prebound: bool,
    volumes: ByLabel<'a, (&'a Key, &'a Volume)>,
    /// `None` if the driver reports no capacities.
    capacities: Option<ByLabel<'a, &'a Selector>>,
}

impl<'a> Unbound<'a> {
    pub fn new(snapshot: &'a Snapshot, key: &'a Key, claim: &'a Claim) -> Result<Self, Obstacle> {
        let (storage, shape, name) = (&snapshot.storage, &claim.shape, &key.name);
        let missing = |why: &str| Obstacle::Missing(format!("persistentvolumeclaim {name} {why}"));
        if snapshot.progress(&Feed::Classes).is_none() {
            return Err(Obstacle::Unsupported(format!(
                "an unbound volume (persistentvolumeclaim {name})"
            )));
        } else if claim.names_a_volume || shape.class.is_empty() {
            return Err(missing("is not bound yet"));
        } else if let Some(why) = Feed::PROVISIONING.iter().find_map(|it| snapshot.why_unlisted(it))
        {
            return Err(Obstacle::Missing(why));
        }
        let class = storage.classes.get(&Key::new(None, &shape.class));
        let class = class.ok_or_else(|| {
            missing(&format!("names the StorageClass {}, which does not exist", shape.class))
        })?;
        if !class.waits_for_first_consumer() {
            return Err(missing("is not bound yet"));
        }

        let assumed = || {
            storage.assumed.values().flat_map(|(node, all)| all.iter().map(move |it| (node, it)))
        };
        let own = assumed().find(|(_, it)| it.claim == *key);
        let taken = HashSet::<&Key>::from_iter(assumed().filter_map(|(_, it)| it.volume.as_ref()));
        let usable = storage.volumes.iter().map(|(key, it)| (key, &**it)).filter(|(_, it)| {
            !it.terminating
                && it.shape.size >= shape.size
                && (it.shape.is_block, &it.shape.attributes_class)
                    == (shape.is_block, &shape.attributes_class)
                && it.shape.class == shape.class
        });
        let (prebound, mut free): (Vec<_>, Vec<_>) = usable.partition(|(name, volume)| {
            volume.is_for(key, &claim.uid)
                || own.is_some_and(|(_, it)| it.volume.as_ref() == Some(name))
        });
        free.retain(|(name, it)| {
            it.claim.is_none()
                && it.is_available
                && !taken.contains(name)
                && claim.selector.as_ref().is_none_or(|selector| selector.matches(&it.labels))
                && shape.access_modes.iter().all(|mode| it.shape.access_modes.contains(mode))
        });
        let is_prebound = !prebound.is_empty();
        let volumes = if is_prebound { prebound } else { free };
        let volumes = volumes
            .into_iter()
            .map(|it| (it, it.1.affinity.as_ref().and_then(|it| it.telling_labels())));

        let driver = storage.drivers.get(&Key::new(None, &class.provisioner));
        let capacities = driver.filter(|it| it.spec.storage_capacity).map(|_| {
            let enough =
                storage.capacities.values().filter_map(|it| it.nodes_for(&shape.class, shape.size));
            ByLabel::new(
                enough.map(|it| (it, it.match_labels.iter().last().map(|label| vec![label]))),
            )
        });
        let provisioning = own.filter(|(_, it)| it.volume.is_none()).map(|(node, _)| &**node);
        let selected = claim.selected_node.as_deref().or(provisioning);
        Ok(Self {
            key,
            claim,
            class,
            selected,
            is_prebound,
            volumes: ByLabel::new(volumes),
            capacities,
        })
    }

    fn choose(&self, row: &Row, node: &Node, earlier: &[VolumeChoice]) -> Option<VolumeChoice> {
        let choice = |volume: Option<&Key>, version: Option<&str>| VolumeChoice {
            claim: self.key.clone(),
            uid: self.claim.uid.clone(),
            volume: volume.cloned(),
            resource_version: version.map(Into::into),
        };
        if let Some(selected) = self.selected {
            return (*selected == *row.name).then(|| choice(None, None));
        }
        let reached = self.volumes.near(node).filter(|(name, volume)| {
            volume.affinity.as_ref().is_none_or(|it| it.matches(None, &node.labels))
                && !earlier.iter().any(|it| it.volume.as_ref() == Some(name))
        });
        if let Some((name, volume)) = reached.min_by_key(|(name, it)| (it.shape.size, *name)) {
            return Some(choice(
                Some(name),
                (!self.is_prebound).then_some(&*volume.resource_version),
            ));
        }
        let has_capacity =
            |all: &ByLabel<'a, &Selector>| all.near(node).any(|it| it.matches(&node.labels));
        let can_provision = !self.is_prebound
            && self.class.provisions_for(&node.labels)
            && self.capacities.as_ref().is_none_or(has_capacity);
        can_provision.then(|| choice(None, Some(&self.claim.resource_version)))
    }
}

/// A choice for each claim, if the node allows that. The smallest claim must come first.
pub(super) fn choose(claims: &[Unbound], row: &Row, node: &Node) -> Option<Vec<VolumeChoice>> {
    claims.iter().try_fold(Vec::new(), |mut choices, claim| {
        choices.push(claim.choose(row, node, &choices)?);
        Some(choices)
    })
}

impl VolumeChoice {
    /// Whether the claim has been bound to a volume that a node can reach, or why it never will be.
    /// The snapshot must show the write of the choice, or a later one.
    pub fn is_bound(&self, snapshot: &Snapshot, node: &str) -> Result<bool, String> {
        let (storage, nodes) = (&snapshot.storage, snapshot.nodes());
        let fails = |why: &str| format!("persistentvolumeclaim {} {why}", self.claim.name);
        let claim = storage.claims.get(&self.claim).filter(|it| it.uid == self.uid);
        let claim = claim.ok_or_else(|| fails("was deleted"))?;
        let node = nodes
            .find(node)
            .and_then(|it| nodes.row(it))
            .and_then(|it| Some((&it.name, it.node.as_ref()?)));
        let (name, node) = node.ok_or("the node was deleted")?;
        if let Some(volume) = storage.volume_of(&self.claim) {
            let is_reached = super::volumes::reaches(node, volume);
            return is_reached
                .then_some(true)
                .ok_or_else(|| fails("got a volume that the node cannot reach"));
        }
        let is_unseen = |version| self.resource_version.as_ref() == Some(version);
        let stands = match &self.volume {
            Some(volume) => (storage.volumes.get(volume)).is_some_and(|it| {
                is_unseen(&it.resource_version) || it.is_for(&self.claim, &self.uid)
            }),
            None => {
                is_unseen(&claim.resource_version) || claim.selected_node.as_deref() == Some(name)
            }
        };
        // Another pod's choice may not have been written yet.
        let may_come = self.resource_version.is_none()
            && storage
                .assumed
                .values()
                .flat_map(|it| it.1.iter())
                .any(|it| it.claim == self.claim && it.resource_version.is_some());
        (stands || may_come).then_some(false).ok_or_else(|| fails("got no volume for the node"))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use quarterdeck_formats::manifest;

    use crate::{Fit, Key, Model, Placement};

    /// Reserves the first node that fits for the pods `p` and `q`, and says what each got.
    fn placed(objects: &str) -> Vec<String> {
        let mut yaml = objects
            .replace("PV ", "- {apiVersion: v1, kind: PersistentVolume, ")
            .replace("STORAGE ", "- {apiVersion: storage.k8s.io/v1, kind: ");
        for (node, pod) in [("a", "p"), ("b", "q")] {
            yaml += &format!("
- {{apiVersion: v1, kind: Node, metadata: {{name: {node}, labels: {{host: {node}}}}}, status: {{allocatable: {{pods: 9}}}}}}
- {{apiVersion: v1, kind: Pod, metadata: {{name: {pod}}}, spec: {{volumes: [{{persistentVolumeClaim: {{claimName: {pod}}}}}]}}}}
- {{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {{name: {pod}}}, spec: {{storageClassName: s, resources: {{requests: {{storage: 5}}}}}}}}");
        }
        let model = Model::of_manifests(manifest::parse("", yaml.as_bytes()).unwrap()).unwrap();
        model.follow_storage().and(model.follow_provisioning()).unwrap();
        let place = |name| {
            let snapshot = model.snapshot();
            let pod = snapshot.pod(&Key::new(Some("default"), name)).unwrap();
            let fit = Fit::new(&snapshot, pod).unwrap();
            let Some(&node) = fit.feasible().nodes.first() else {
                return fit.objection(0).unwrap();
            };
            let placement = Placement::on(&snapshot, Arc::clone(pod), node).unwrap();
            assert!(model.reserve(std::slice::from_ref(&placement)));
            let volume = placement.volumes[0].volume.as_ref().map_or("new", |it| &it.name);
            format!("{} {volume}", placement.node)
        };
        ["p", "q"].map(place).into()
    }

    fn class(fields: &str) -> String {
        format!(
            "STORAGE StorageClass, metadata: {{name: s}}, volumeBindingMode: WaitForFirstConsumer, {fields}}}\n"
        )
    }

    fn volume(name: &str, size: u32, host: &str, more: &str) -> String {
        let affinity = format!(
            "{{required: {{nodeSelectorTerms: [{{matchExpressions: [{{key: host, operator: In, values: [{host}]}}]}}]}}}}"
        );
        format!(
            "PV metadata: {{name: {name}}}, spec: {{storageClassName: s, capacity: {{storage: {size}}}, nodeAffinity: {affinity}, {more}}}}}\n"
        )
    }

    const NONE: &str = "node(s) didn't find available persistent volumes to bind";

    #[test]
    fn a_claim_gets_its_own_volume_or_else_the_smallest_that_no_other_pod_has_reserved() {
        let local = |volumes: &[String]| {
            placed(&(class("provisioner: kubernetes.io/no-provisioner") + &volumes.concat()))
        };
        let (small, large) = (volume("small", 5, "a", ""), volume("large", 9, "a", ""));
        assert_eq!(
            local(&[large, small.clone(), volume("tiny", 4, "a", "")]),
            ["a small", "a large"]
        );
        assert_eq!(
            local(&[small.clone(), volume("raw", 5, "b", "volumeMode: Block")]),
            ["a small", NONE]
        );
        assert_eq!(
            local(&[small, volume("own", 9, "b", "claimRef: {namespace: default, name: p}")]),
            ["b own", "a small"]
        );
    }

    #[test]
    fn a_volume_is_provisioned_within_the_topology_the_capacity_and_the_attach_limit() {
        let only_b = "allowedTopologies: [{matchLabelExpressions: [{key: host, values: [b]}]}]";
        assert_eq!(placed(&class(&format!("provisioner: d, {only_b}"))), ["b new", "b new"]);
        let limit = "STORAGE CSINode, metadata: {name: a}, spec: {drivers: [{name: d, allocatable: {count: 1}}]}}";
        assert_eq!(placed(&(class("provisioner: d") + limit)), ["a new", "b new"]);
        let reporting = class("provisioner: d")
            + "STORAGE CSIDriver, metadata: {name: d}, spec: {storageCapacity: true}}\n";
        let capacity = |host, sizes| {
            format!(
                "STORAGE CSIStorageCapacity, metadata: {{name: {host}}}, storageClassName: s, nodeTopology: {{matchLabels: {{host: {host}}}}}, {sizes}}}\n"
            )
        };
        assert_eq!(placed(&reporting), [NONE; 2]);
        let capacities =
            capacity("a", "capacity: 99, maximumVolumeSize: 4") + &capacity("b", "capacity: 5");
        assert_eq!(placed(&(reporting + &capacities)), ["b new", "b new"]);
    }
}
