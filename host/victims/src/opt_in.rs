//! Whether a workload has opted in to plugins, and where its pods' load is read.

use std::sync::Arc;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::PodTemplateSpec;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use quarterdeck_cluster::Snapshot;
use quarterdeck_formats::load::LoadSource;
use quarterdeck_formats::{Labels, Selector};
use quarterdeck_policy::{Invoker, Plugin, PluginSet};
use quarterdeck_sandbox::Interface;
use serde_json::json;

/// Opts a workload in, and names its load source.
const LOAD: &str = "quarterdeck.dev/load";

/// The label that a Service selects with the value `true`, and that is `false` on a drained pod.
pub const SERVING: &str = "quarterdeck.dev/serving";

const KNATIVE_REVISION: &str = "serving.knative.dev/revision";

/// What a workload and its pod template say about their pods.
pub struct OptIn {
    /// The workload's namespace.
    pub namespace: String,
    /// What the workload selects its pods by, if that is known.
    pub selector: Option<Selector>,
    labels: Labels,
    annotation: Option<String>,
    template: PodTemplateSpec,
}

impl OptIn {
    /// `top` is of the object that people know the workload as.
    pub fn new(
        top: &ObjectMeta,
        template: PodTemplateSpec,
        selector: Option<&LabelSelector>,
    ) -> Self {
        let places = [Some(top), template.metadata.as_ref()].into_iter().flatten();
        let labels = places.clone().flat_map(|it| &it.labels).flatten();
        let labels = labels.map(|(key, value)| (key.as_str(), value.as_str())).collect();
        // The template comes first, since it says what these very pods offer.
        let annotation = places.rev().find_map(|it| it.annotations.as_ref()?.get(LOAD).cloned());
        Self {
            namespace: top.namespace.clone().unwrap_or("default".into()),
            selector: serde_json::from_value(json!(selector)).unwrap_or_default(),
            labels,
            annotation,
            template,
        }
    }

    /// Whether its pods stay its own when [`SERVING`] changes.
    pub fn allows_draining(&self) -> bool {
        self.selector.as_ref().is_some_and(|it| {
            it.match_labels.get(SERVING).is_none()
                && it.match_expressions.iter().all(|it| *it.key != *SERVING)
        })
    }

    /// Whether it names a load source, or one of these plugins selects it.
    pub fn has_load(&self, plugins: &[Arc<Plugin>]) -> bool {
        self.annotation.is_some() || plugins.iter().any(|it| self.is_selected_by(it))
    }

    /// A label selector, as text, that takes in at least its pods.
    pub(crate) fn template_selector(&self) -> String {
        let labels = self.template.metadata.iter().flat_map(|it| &it.labels).flatten();
        let lasting = labels.filter(|(key, _)| *key != SERVING);
        Vec::from_iter(lasting.map(|(key, value)| format!("{key}={value}"))).join(",")
    }

    /// The plugins of one interface that it has opted in to, in their order.
    pub fn plugins(
        &self,
        invoker: &Invoker,
        all: &PluginSet,
        snapshot: &Snapshot,
        interface: Interface,
    ) -> Vec<Arc<Plugin>> {
        let applies = |plugin: &&Arc<Plugin>| {
            (self.annotation.is_some() || self.is_selected_by(plugin))
                && invoker.selects(
                    &plugin.config().matching,
                    snapshot,
                    &self.namespace,
                    &self.labels,
                )
        };
        all.deciding(interface).into_iter().filter(applies).cloned().collect()
    }

    /// Where its pods' load is read.
    pub fn load_source(&self, plugins: &[Arc<Plugin>]) -> Result<LoadSource> {
        if let Some(own) = &self.annotation {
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
    pub(crate) fn port(&self, port: &str) -> Result<u16> {
        let spec = self.template.spec.as_ref();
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
}
