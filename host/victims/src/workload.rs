//! A ReplicaSet with its Deployment, and the workload of any pod.

use std::sync::Arc;

use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::core::v1::{self, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{Api, Client, ResourceExt};
use quarterdeck_cluster::{Key, Pod, Snapshot};
use quarterdeck_control::events::Subject;

use crate::opt_in::OptIn;

/// A ReplicaSet, and the Deployment that owns it.
pub struct Workload {
    /// The ReplicaSet's namespace and name.
    pub key: Key,
    /// The ReplicaSet.
    pub set: ReplicaSet,
    /// Its owner, if that is a Deployment.
    pub deployment: Option<Deployment>,
    /// What people know it as: the Deployment, if there is one.
    pub subject: Subject,
    /// Whether plugins have a say about its pods.
    pub opt_in: OptIn,
}

impl Workload {
    /// From objects that are at hand.
    pub fn new(set: ReplicaSet, deployment: Option<Deployment>) -> Self {
        let key_of = |it: &ObjectMeta| {
            let namespace = it.namespace.as_deref().unwrap_or("default");
            Key::new(Some(namespace), it.name.as_deref().unwrap_or_default())
        };
        let (kind, top) = match &deployment {
            Some(deployment) => ("Deployment", &deployment.metadata),
            None => ("ReplicaSet", &set.metadata),
        };
        let uid = top.uid.as_deref().unwrap_or_default();
        let subject = Subject::new("apps/v1", kind, key_of(top), uid);
        let selector = deployment.as_ref().and_then(|it| Some(&it.spec.as_ref()?.selector));
        let selector = selector.or(set.spec.as_ref().map(|it| &it.selector));
        // A Deployment's annotations are copied to its ReplicaSet but never taken off again, so the
        // copy does not count.
        let opt_in = OptIn::new(top, template(&set).cloned().unwrap_or_default(), selector);
        Self { key: key_of(&set.metadata), set, deployment, subject, opt_in }
    }

    /// Reads a ReplicaSet and its Deployment from the API server.
    pub async fn read(client: &Client, key: &Key) -> kube::Result<Self> {
        let set =
            Api::<ReplicaSet>::namespaced(client.clone(), &key.namespace).get(&key.name).await?;
        Self::complete(client, set).await
    }

    /// Reads the Deployment of a ReplicaSet that is at hand.
    pub async fn complete(client: &Client, set: ReplicaSet) -> kube::Result<Self> {
        let deployment = match (deployment_name(&set), &set.metadata.namespace) {
            (Some(name), Some(namespace)) => {
                Api::namespaced(client.clone(), namespace).get_opt(name).await?
            }
            _ => None,
        };
        Ok(Self::new(set, deployment))
    }

    /// The ReplicaSet's uid.
    pub fn uid(&self) -> &str {
        self.set.metadata.uid.as_deref().unwrap_or_default()
    }

    /// The ReplicaSet's `spec.replicas`.
    pub fn replicas(&self) -> u32 {
        self.set.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(1).max(0) as u32
    }

    /// The pods that count towards its replicas.
    pub fn pods(&self, snapshot: &Snapshot) -> Vec<Arc<Pod>> {
        let is_member = |pod: &&Arc<Pod>| {
            pod.replica
                .as_ref()
                .is_some_and(|it| *it.owner_uid == *self.uid() && it.owner[..] == self.key.name[..])
                && pod.key.namespace == self.key.namespace
                && !pod.terminating
        };
        snapshot.pods().filter(is_member).cloned().collect()
    }
}

impl OptIn {
    /// That of a StatefulSet.
    pub fn of_stateful_set(set: &StatefulSet) -> Self {
        let template = set.spec.as_ref().map(|it| it.template.clone()).unwrap_or_default();
        Self::new(&set.metadata, template, set.spec.as_ref().map(|it| &it.selector))
    }

    /// That of a pod's ReplicaSet or StatefulSet. Any other pod speaks for itself.
    pub async fn of_pod(client: &Client, pod: &v1::Pod) -> kube::Result<Self> {
        let namespace = pod.namespace().unwrap_or_default();
        let mut owners = pod.owner_references().iter().filter(|it| it.api_version == "apps/v1");
        match owners.find(|it| it.controller == Some(true)).map(|it| (&*it.kind, &it.name)) {
            Some(("ReplicaSet", name)) => {
                Ok(Workload::read(client, &Key::new(Some(&namespace), name)).await?.opt_in)
            }
            Some(("StatefulSet", name)) => {
                let sets = Api::namespaced(client.clone(), &namespace);
                Ok(Self::of_stateful_set(&sets.get(name).await?))
            }
            _ => {
                let template = PodTemplateSpec { metadata: None, spec: pod.spec.clone() };
                Ok(Self::new(&pod.metadata, template, None))
            }
        }
    }
}

/// A ReplicaSet's pod template.
pub fn template(set: &ReplicaSet) -> Option<&PodTemplateSpec> {
    set.spec.as_ref()?.template.as_ref()
}

/// The Deployment that controls a ReplicaSet.
pub fn deployment_name(set: &ReplicaSet) -> Option<&str> {
    let mut owners = set.metadata.owner_references.iter().flatten();
    let owner = owners.find(|it| it.controller == Some(true) && it.kind == "Deployment")?;
    (owner.api_version == "apps/v1").then_some(owner.name.as_str())
}
