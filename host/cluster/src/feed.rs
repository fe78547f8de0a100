//! The streams of objects that fill the model.

use std::fmt;
use std::sync::Arc;

use quarterdeck_formats::Labels;
use serde::Deserialize;

use crate::meta::Metadata;
use crate::storage::{AttachLimits, Claim, Volume};
use crate::{Key, Node, Pod, Query, objects};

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
pub(crate) enum Update {
    Node(Option<Node>),
    Pod(Option<Pod>),
    Namespace(Option<Labels>),
    Claim(Option<Claim>),
    Volume(Option<Volume>),
    AttachLimits(Option<AttachLimits>),
    Object(Query, Option<Arc<str>>),
}

impl Feed {
    /// The feeds that every model has.
    pub const CORE: [Self; 3] = [Self::Nodes, Self::Pods, Self::Namespaces];

    /// The feeds that it takes to place a pod that has volumes.
    pub const STORAGE: [Self; 3] = [Self::Claims, Self::Volumes, Self::AttachLimits];

    pub(crate) fn query(&self) -> Query {
        let (api_version, kind) = match self {
            Self::Nodes => ("v1", "Node"),
            Self::Pods => ("v1", "Pod"),
            Self::Namespaces => ("v1", "Namespace"),
            Self::Claims => ("v1", "PersistentVolumeClaim"),
            Self::Volumes => ("v1", "PersistentVolume"),
            Self::AttachLimits => ("storage.k8s.io/v1", "CSINode"),
            Self::Objects(query) => return query.clone(),
        };
        Query { api_version: api_version.into(), kind: kind.into(), namespace: None }
    }

    /// `json` is `None` for an object that has gone.
    pub(crate) fn parse(&self, key: &Key, json: Option<&str>) -> serde_json::Result<Update> {
        Ok(match self {
            Self::Nodes => Update::Node(json.map(Node::parse).transpose()?),
            Self::Pods => Update::Pod(json.map(|json| Pod::parse(key.clone(), json)).transpose()?),
            Self::Namespaces => Update::Namespace(json.map(labels).transpose()?),
            Self::Claims => Update::Claim(json.map(Claim::parse).transpose()?),
            Self::Volumes => Update::Volume(json.map(Volume::parse).transpose()?),
            Self::AttachLimits => Update::AttachLimits(json.map(AttachLimits::parse).transpose()?),
            Self::Objects(query) => {
                let json = json.map(|json| objects::normalise(query, json)).transpose()?;
                Update::Object(query.clone(), json)
            }
        })
    }
}

impl fmt::Display for Feed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.query().fmt(formatter)
    }
}

fn labels(json: &str) -> serde_json::Result<Labels> {
    #[derive(Deserialize)]
    struct Object {
        metadata: Metadata,
    }
    Ok(serde_json::from_str::<Object>(json)?.metadata.labels)
}
