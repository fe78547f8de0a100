//! Lets plugins read a snapshot of the cluster.

use std::sync::Arc;

use quarterdeck_cluster::{Pod, Query, Resources, Snapshot};
use quarterdeck_formats::Labels;
use quarterdeck_runtime::{Facts, Grant, Plugin, wit};

/// The facts that every decision has.
pub struct ClusterFacts(pub Arc<Snapshot>);

impl Facts for ClusterFacts {
    fn object(
        &self,
        grant: &Grant,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Option<Arc<str>>, String> {
        Ok(self.0.objects(&query(grant))?.get(namespace, name))
    }

    fn objects(&self, grant: &Grant, namespace: Option<&str>) -> Result<Vec<Arc<str>>, String> {
        Ok(self.0.objects(&query(grant))?.list(namespace))
    }
}

pub fn pod(pod: &Pod) -> wit::Pod {
    wit::Pod {
        namespace: pod.key.namespace.to_string(),
        name: pod.key.name.to_string(),
        labels: labels(&pod.labels),
        requests: amounts(&pod.requests),
        priority: pod.priority,
        created: pod.created,
    }
}

pub fn amounts(resources: &Resources) -> Vec<wit::Amount> {
    resources.iter().map(|(name, value)| wit::Amount { name: name.into(), value }).collect()
}

pub fn labels(labels: &Labels) -> Vec<wit::Label> {
    labels.iter().map(|(key, value)| wit::Label { key: key.into(), value: value.into() }).collect()
}

/// What the model must keep for a plugin.
pub fn queries(plugin: &Plugin) -> impl Iterator<Item = Query> {
    plugin.config().grants.iter().map(query)
}

/// Why one of a plugin's grants cannot be served, if so.
pub fn grant_error(plugin: &Plugin, snapshot: &Snapshot) -> Option<String> {
    queries(plugin).find_map(|query| snapshot.objects(&query).err())
}

pub fn query(grant: &Grant) -> Query {
    let Grant { api_version, kind, namespace } = grant.clone();
    Query { api_version, kind, namespace }
}
