//! What the model keeps of claims, volumes and each node's limit on them.

use std::sync::Arc;

use quarterdeck_formats::{Labels, Quantity, Selector};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::Key;
use crate::meta::Owner;
use crate::node_rules::NodeSelector;
use crate::provisioning::{Capacity, Class, Driver};
use crate::resources::Quantities;
use crate::unreadable::{Partial, read};

/// The annotation by which a scheduler asks that a claim's volume be provisioned for a node.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

#[derive(Debug, Default, Clone)]
pub(crate) struct Storage {
    pub claims: imbl::HashMap<Key, Arc<Claim>>,
    pub volumes: imbl::HashMap<Key, Arc<Volume>>,
    pub limits: imbl::HashMap<Key, Arc<AttachLimits>>,
    pub classes: imbl::HashMap<Key, Arc<Class>>,
    pub drivers: imbl::HashMap<Key, Arc<Driver>>,
    pub capacities: imbl::HashMap<Key, Arc<Capacity>>,
    /// For each pod that has a reservation, its node and the choices that it is waiting for.
    pub assumed: imbl::HashMap<Key, (Arc<str>, Arc<[VolumeChoice]>)>,
}

/// How a claim gets a volume for a node.
#[derive(Debug, Clone, PartialEq)]
pub struct VolumeChoice {
    /// The claim.
    pub claim: Key,
    /// Its uid.
    pub uid: Box<str>,
    /// The existing volume that it gets. Without one, a volume is provisioned.
    pub volume: Option<Key>,
    /// The version of that volume, or else of the claim. `None` if the choice has been made already.
    pub resource_version: Option<Box<str>>,
}

/// What a claim asks of a volume, and what a volume offers.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Shape {
    pub class: Box<str>,
    pub size: i64,
    pub access_modes: Vec<String>,
    pub is_block: bool,
    pub attributes_class: Box<str>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    access_modes: Vec<String>,
    storage_class_name: Box<str>,
    volume_mode: Box<str>,
    volume_attributes_class_name: Box<str>,
    volume_name: String,
    resources: Requests,
    selector: Option<Selector>,
    capacity: Quantities,
    claim_ref: Option<ClaimRef>,
    node_affinity: Affinity,
    csi: Option<Csi>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requests {
    requests: Quantities,
}

#[derive(Default, Deserialize)]
struct Affinity {
    required: Option<NodeSelector>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct ClaimRef {
    namespace: Box<str>,
    name: Box<str>,
    uid: Box<str>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Meta {
    uid: Box<str>,
    resource_version: Box<str>,
    labels: Labels,
    annotations: Labels,
    deletion_timestamp: Option<IgnoredAny>,
    owner_references: Vec<Owner>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: Box<str>,
}

/// A PersistentVolumeClaim.
#[derive(Debug, PartialEq)]
pub(crate) struct Claim {
    /// `None` until the binding is complete.
    pub volume: Option<Key>,
    /// Whether it names a volume, whose binding to it may not be complete.
    pub names_a_volume: bool,
    pub uid: Box<str>,
    pub resource_version: Box<str>,
    pub shape: Shape,
    pub selector: Option<Selector>,
    /// The node for which a scheduler has asked that a volume be provisioned.
    pub selected_node: Option<Box<str>>,
    pub terminating: bool,
    pub is_for_one_pod: bool,
    pub owners: Vec<Box<str>>,
}

/// A PersistentVolume.
#[derive(Debug, PartialEq)]
pub(crate) struct Volume {
    pub labels: Labels,
    pub affinity: Option<NodeSelector>,
    pub csi: Option<Csi>,
    pub shape: Shape,
    pub resource_version: Box<str>,
    pub claim: Option<ClaimRef>,
    pub is_available: bool,
    pub terminating: bool,
}

#[derive(Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Csi {
    pub driver: Box<str>,
    pub volume_handle: Box<str>,
}

/// A CSINode: how many volumes each driver can attach to the node of the same name.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct AttachLimits {
    drivers: Option<Vec<NodeDriver>>,
}

#[derive(Debug, PartialEq, Deserialize)]
struct NodeDriver {
    name: Box<str>,
    allocatable: Option<Allocatable>,
}

#[derive(Debug, PartialEq, Deserialize)]
struct Allocatable {
    count: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object<S> {
    metadata: Meta,
    spec: S,
    status: Status,
}

impl Shape {
    fn of(metadata: &Meta, spec: &Spec, size: &Quantities) -> Self {
        let annotated = metadata.annotations.get("volume.beta.kubernetes.io/storage-class");
        Self {
            class: annotated.unwrap_or(&spec.storage_class_name).into(),
            size: size.get("storage").copied().map_or(0, Quantity::units),
            access_modes: spec.access_modes.clone(),
            is_block: &*spec.volume_mode == "Block",
            attributes_class: spec.volume_attributes_class_name.clone(),
        }
    }
}

impl Claim {
    pub fn parse(json: &str) -> serde_json::Result<Partial<Self>> {
        let (Object::<Spec> { metadata, spec, .. }, unreadable) = read(json)?;
        let bound = metadata.annotations.get("pv.kubernetes.io/bind-completed").is_some();
        let claim = Self {
            volume: (bound && !spec.volume_name.is_empty())
                .then(|| Key::new(None, &spec.volume_name)),
            names_a_volume: !spec.volume_name.is_empty(),
            shape: Shape::of(&metadata, &spec, &spec.resources.requests),
            selected_node: metadata.annotations.get(SELECTED_NODE).map(Into::into),
            terminating: metadata.deletion_timestamp.is_some(),
            is_for_one_pod: spec.access_modes.iter().any(|mode| mode == "ReadWriteOncePod"),
            owners: metadata.owner_references.into_iter().map(|it| it.uid).collect(),
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            selector: spec.selector,
        };
        Ok((claim, unreadable))
    }
}

impl Volume {
    pub fn parse(json: &str) -> serde_json::Result<Partial<Self>> {
        let (Object::<Spec> { metadata, spec, status }, unreadable) = read(json)?;
        let volume = Self {
            shape: Shape::of(&metadata, &spec, &spec.capacity),
            labels: metadata.labels,
            affinity: spec.node_affinity.required,
            csi: spec.csi,
            resource_version: metadata.resource_version,
            claim: spec.claim_ref,
            // One from a file may have no status.
            is_available: (&*status.phase == "Available" || metadata.uid.is_empty())
                && unreadable.is_none(),
            terminating: metadata.deletion_timestamp.is_some(),
        };
        Ok((volume, unreadable))
    }

    /// Whether its `claimRef` names a claim.
    pub fn is_for(&self, key: &Key, uid: &str) -> bool {
        self.claim.as_ref().is_some_and(|it| {
            (&*it.namespace, &*it.name) == (&*key.namespace, &*key.name)
                && ["", uid].contains(&&*it.uid)
        })
    }
}

impl AttachLimits {
    pub fn parse(json: &str) -> serde_json::Result<Partial<Self>> {
        let (Object::<Self> { spec, .. }, unreadable) = read(json)?;
        Ok((spec, unreadable))
    }

    pub fn of(&self, driver: &str) -> Option<usize> {
        self.drivers.iter().flatten().find(|it| *it.name == *driver)?.allocatable.as_ref()?.count
    }
}

impl Storage {
    /// The driver that attaches a claim's volume, and what tells that volume from the driver's others.
    pub fn attachment<'a>(&'a self, key: &'a Key) -> Option<(&'a str, [&'a str; 2])> {
        let claim = self.claims.get(key)?;
        if claim.volume.is_some() {
            let csi = self.volume_of(key)?.csi.as_ref()?;
            return Some((&csi.driver, ["", &csi.volume_handle]));
        }
        Some((
            &self.classes.get(&Key::new(None, &claim.shape.class))?.provisioner,
            [&key.namespace, &key.name],
        ))
    }

    pub fn volume_of(&self, claim: &Key) -> Option<&Volume> {
        Some(self.volumes.get(self.claims.get(claim)?.volume.as_ref()?)?)
    }
}
