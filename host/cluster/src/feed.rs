//! The streams of objects that fill the model.

use std::fmt;
use std::sync::Arc;

use quarterdeck_formats::Labels;
use serde::Deserialize;

use crate::budget::Budget;
use crate::meta::Metadata;
use crate::provisioning::{Capacity, Class, Driver};
use crate::storage::{AttachLimits, Claim, Volume};
use crate::unreadable::{Partial, read};
use crate::{Key, Membership, Node, Pod, Query, Unreadable, objects};

/// One stream of objects into the model.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Feed {
    /// Nodes.
    Nodes,
    /// Pods that have not finished.
    Pods,
    /// The labels of namespaces.
    Namespaces,
    /// PersistentVolumeClaims.
    Claims,
    /// PersistentVolumes.
    Volumes,
    /// CSINodes.
    AttachLimits,
    /// StorageClasses.
    Classes,
    /// CSIDrivers.
    Drivers,
    /// CSIStorageCapacities.
    Capacities,
    /// PodDisruptionBudgets.
    Budgets,
    /// The gangs of the pods that have succeeded.
    SucceededPods,
    /// Whole objects, for plugins.
    Objects(Query),
}

/// How far a [`Feed`] has got.
#[derive(Debug, Clone, PartialEq)]
pub enum Progress {
    /// Its first list has not ended.
    Listing,
    /// It has been listed, and follows changes whenever the API server can be reached.
    Synced,
    /// It cannot be read, for this reason. It is tried again.
    Failed(Arc<str>),
}

/// An object, parsed for its feed. Parsing comes first so that the model is not locked for it.
pub(crate) struct Update {
    pub feed: Feed,
    pub object: Object,
    pub unreadable: Option<Arc<Unreadable>>,
}

/// `None` for one that has gone.
pub(crate) enum Object {
    Node(Option<Node>),
    Pod(Option<Pod>),
    Namespace(Option<Labels>),
    Claim(Option<Claim>),
    Volume(Option<Volume>),
    AttachLimits(Option<AttachLimits>),
    Class(Option<Class>),
    Driver(Option<Driver>),
    Capacity(Option<Capacity>),
    Budget(Option<Budget>),
    Succeeded(Option<Arc<Membership>>),
    Whole(Option<Arc<str>>),
}

impl Feed {
    /// The feeds that every model has.
    pub const CORE: [Self; 3] = [Self::Nodes, Self::Pods, Self::Namespaces];

    /// The feeds that it takes to place a pod that has volumes.
    pub const STORAGE: [Self; 3] = [Self::Claims, Self::Volumes, Self::AttachLimits];

    /// The feeds that it also takes if a claim has no volume yet.
    pub const PROVISIONING: [Self; 3] = [Self::Classes, Self::Drivers, Self::Capacities];

    /// The `apiVersion` and `kind` of its objects, unless they are whole objects for plugins.
    pub fn kind(&self) -> Option<(&'static str, &'static str)> {
        Some(match self {
            Self::Nodes => ("v1", "Node"),
            Self::Pods | Self::SucceededPods => ("v1", "Pod"),
            Self::Namespaces => ("v1", "Namespace"),
            Self::Claims => ("v1", "PersistentVolumeClaim"),
            Self::Volumes => ("v1", "PersistentVolume"),
            Self::AttachLimits => ("storage.k8s.io/v1", "CSINode"),
            Self::Classes => ("storage.k8s.io/v1", "StorageClass"),
            Self::Drivers => ("storage.k8s.io/v1", "CSIDriver"),
            Self::Capacities => ("storage.k8s.io/v1", "CSIStorageCapacity"),
            Self::Budgets => ("policy/v1", "PodDisruptionBudget"),
            Self::Objects(_) => return None,
        })
    }

    pub(crate) fn query(&self) -> Query {
        if let Self::Objects(query) = self {
            return query.clone();
        }
        let (api_version, kind) = self.kind().unwrap_or_default();
        Query { api_version: api_version.into(), kind: kind.into(), namespace: None }
    }

    /// `json` is `None` for an object that has gone.
    pub(crate) fn parse(&self, key: &Key, json: Option<&str>) -> serde_json::Result<Update> {
        let (object, unreadable) = match self {
            Self::Nodes => present(json, Node::parse, Object::Node)?,
            Self::Pods => {
                let pod = json.map(|json| Pod::parse(key.clone(), json)).transpose()?;
                let pod = pod.filter(|pod| !pod.finished);
                let unreadable = pod.as_ref().and_then(|pod| pod.unreadable.clone());
                (Object::Pod(pod), unreadable)
            }
            Self::Namespaces => present(json, labels, Object::Namespace)?,
            Self::Claims => present(json, Claim::parse, Object::Claim)?,
            Self::Volumes => present(json, Volume::parse, Object::Volume)?,
            Self::AttachLimits => present(json, AttachLimits::parse, Object::AttachLimits)?,
            Self::Classes => present(json, read, Object::Class)?,
            Self::Drivers => present(json, read, Object::Driver)?,
            Self::Capacities => present(json, read, Object::Capacity)?,
            Self::Budgets => present(json, read, Object::Budget)?,
            Self::SucceededPods => {
                let pod = json.map(|json| Pod::parse(key.clone(), json)).transpose()?;
                (Object::Succeeded(pod.filter(|it| it.succeeded).and_then(|it| it.gang)), None)
            }
            Self::Objects(query) => {
                let json = json.map(|json| objects::normalise(query, json)).transpose()?;
                (Object::Whole(json), None)
            }
        };
        Ok(Update { feed: self.clone(), object, unreadable })
    }
}

fn present<T>(
    json: Option<&str>,
    parse: fn(&str) -> serde_json::Result<Partial<T>>,
    wrap: fn(Option<T>) -> Object,
) -> serde_json::Result<Partial<Object>> {
    let (object, unreadable) = json.map(parse).transpose()?.unzip();
    Ok((wrap(object), unreadable.flatten()))
}

impl fmt::Display for Feed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.query().fmt(formatter)
    }
}

fn labels(json: &str) -> serde_json::Result<Partial<Labels>> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Namespace {
        metadata: Metadata,
    }
    let (Namespace { metadata }, unreadable) = read(json)?;
    Ok((metadata.labels, unreadable))
}
