//! Which gang a pod says that it belongs to.

use std::fmt;
use std::sync::Arc;

use crate::Key;
use crate::meta::Metadata;
use crate::pod_json::Spec;

/// What defines a gang.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum GangKind {
    /// A PodGroup of scheduler-plugins.
    SchedulerPlugins,
    /// A PodGroup of Volcano.
    Volcano,
    /// Kubernetes' own PodGroup.
    PodGroup,
    /// A group within Kubernetes 1.35's Workload.
    Workload,
    /// The pods' controller, by [`MIN_MEMBER`](crate::MIN_MEMBER).
    Controller,
}

/// Tells one gang from all others.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GangKey {
    /// What defines the gang.
    pub kind: GangKind,
    /// The namespace and the name of that object.
    pub object: Key,
    /// A Workload's group and replica key with a slash between, or a controller's uid.
    pub part: Arc<str>,
}

/// A pod's place in a gang.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Membership {
    /// The gang.
    pub key: GangKey,
    /// Volcano's name for the pod's role.
    pub task: Box<str>,
    pub(crate) min_member: Option<Box<str>>,
    /// The controller's `apiVersion` and `kind`.
    pub(crate) controller: Option<(Box<str>, Box<str>)>,
    pub(crate) controller_uid: Option<Box<str>>,
}

impl Membership {
    pub(crate) fn of(pod: &Key, metadata: &Metadata, spec: &Spec) -> Option<Arc<Self>> {
        let (notes, owner) = (&metadata.annotations, metadata.controller());
        let label = metadata.labels.get("scheduling.x-k8s.io/pod-group");
        let (kind, name, part) = if let Some(it) = &spec.scheduling_group {
            (GangKind::PodGroup, &*it.pod_group_name, String::new())
        } else if let Some(it) = &spec.workload_ref {
            (
                GangKind::Workload,
                &*it.name,
                format!("{}/{}", it.pod_group, it.pod_group_replica_key),
            )
        } else if let Some(name) = label.filter(|it| !it.is_empty()) {
            (GangKind::SchedulerPlugins, name, String::new())
        } else if let Some(name) = notes.volcano_group.as_deref().filter(|it| !it.is_empty()) {
            (GangKind::Volcano, name, String::new())
        } else {
            notes.min_member.as_ref()?;
            let (name, uid) = owner.map_or((&*pod.name, ""), |it| (&it.name, &it.uid));
            (GangKind::Controller, name, uid.into())
        };
        Some(Arc::new(Self {
            key: GangKey { kind, object: Key::new(Some(&pod.namespace), name), part: part.into() },
            task: notes.volcano_task.clone().unwrap_or_default(),
            min_member: notes.min_member.clone(),
            controller: owner.map(|it| (it.api_version.clone(), it.kind.clone())),
            controller_uid: owner.map(|it| it.uid.clone()),
        }))
    }
}

impl fmt::Display for GangKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            GangKind::Workload => {
                write!(formatter, "{}/{}", self.object, self.part.trim_end_matches('/'))
            }
            _ => self.object.fmt(formatter),
        }
    }
}
