//! A ReplicaSet with its Deployment: whether it has opted in, and where its pods' load is read.

use std::sync::Arc;

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet};
use k8s_openapi::api::core::v1::PodTemplateSpec;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{Api, Client};
use quarterdeck_cluster::{Key, Pod, Snapshot};
use quarterdeck_control::events::Subject;
use quarterdeck_formats::Labels;
use quarterdeck_formats::load::LoadSource;
use quarterdeck_policy::{Invoker, Plugin, PluginSet};
use quarterdeck_sandbox::Interface;

/// Opts a workload in, and names its load source.
const LOAD: &str = "quarterdeck.dev/load";

const KNATIVE_REVISION: &str = "serving.knative.dev/revision";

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
    labels: Labels,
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
        let template = template(&set).and_then(|template| template.metadata.as_ref());
        let labels =
            [Some(top), template].into_iter().flatten().flat_map(|it| &it.labels).flatten();
        let labels = labels.map(|(key, value)| (key.as_str(), value.as_str())).collect();
        Self { key: key_of(&set.metadata), set, deployment, subject, labels }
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

    /// The plugins that it has opted in to, in their order.
    pub fn plugins(
        &self,
        invoker: &Invoker,
        all: &PluginSet,
        snapshot: &Snapshot,
    ) -> Vec<Arc<Plugin>> {
        let applies = |plugin: &&Arc<Plugin>| {
            (self.annotation().is_some() || self.is_selected_by(plugin))
                && invoker.selects(
                    &plugin.config().matching,
                    snapshot,
                    &self.key.namespace,
                    &self.labels,
                )
        };
        all.deciding(Interface::ScaleDown).into_iter().filter(applies).cloned().collect()
    }

    /// Where its pods' load is read.
    pub fn load_source(&self, plugins: &[Arc<Plugin>]) -> Result<LoadSource> {
        if let Some(own) = self.annotation() {
            return own.parse().context(LOAD);
        }
        // A monitored plugin's source must not change what those that enforce are told.
        let any_enforces = plugins.iter().any(|plugin| plugin.is_enforcing());
        let leading = plugins.iter().filter(|plugin| plugin.is_enforcing() == any_enforces);
        let mut selecting = leading.filter(|plugin| self.is_selected_by(plugin));
        let given = selecting.find_map(|plugin| plugin.config().workloads.load.clone());
        let source =
            given.or_else(|| self.labels.get(KNATIVE_REVISION).map(|_| LoadSource::knative()));
        source.with_context(|| format!("no source is named in {LOAD} or `workloads.load`"))
    }

    /// The number of a port of its pods.
    pub fn port(&self, port: &str) -> Result<u16> {
        let spec = template(&self.set).and_then(|template| template.spec.as_ref());
        let number = port.parse::<u16>().ok();
        // On the host's network, any other port at the pod's address belongs to someone else.
        if let Some(number) = number.filter(|_| spec.is_none_or(|it| it.host_network != Some(true)))
        {
            return Ok(number);
        }
        let containers = spec
            .iter()
            .flat_map(|it| it.containers.iter().chain(it.init_containers.iter().flatten()));
        let declared = containers.flat_map(|container| container.ports.iter().flatten());
        let mut matching = declared.filter(|it| {
            it.name.as_deref() == Some(port) || number.map(i32::from) == Some(it.container_port)
        });
        let found = matching.next().and_then(|it| u16::try_from(it.container_port).ok());
        found.with_context(|| format!("no container declares the port {port}"))
    }

    fn is_selected_by(&self, plugin: &Plugin) -> bool {
        plugin.config().workloads.selector.as_ref().is_some_and(|it| it.matches(&self.labels))
    }

    /// A Deployment's annotations are copied to its ReplicaSet but never taken off again, so the
    /// copy does not count. The template comes first, since it says what these very pods offer.
    fn annotation(&self) -> Option<&str> {
        let top = self.deployment.as_ref().map_or(&self.set.metadata, |it| &it.metadata);
        let template = template(&self.set).and_then(|template| template.metadata.as_ref());
        let mut places = [template, Some(top)].into_iter().flatten();
        places.find_map(|metadata| Some(metadata.annotations.as_ref()?.get(LOAD)?.as_str()))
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
