//! Lets plugins spare the pods that kube-scheduler would evict.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use futures::{StreamExt, stream};
use quarterdeck_cluster::{Key, Pod, Snapshot};
use quarterdeck_runtime::wit::Kind;
use quarterdeck_runtime::wit::scale_down::{Cause, Choice, Request, Subject};
use quarterdeck_runtime::{Interface, Plugin, PluginSet};

use super::ScaleDown;
use super::panel::Panel;
use super::workload::Workload;
use crate::Host;

/// Workloads whose load is read at once.
const CONCURRENCY: usize = 32;

/// One pod's wish for room.
pub(crate) struct Preemption<'a> {
    pub host: &'a Arc<Host>,
    /// Without it no load is known.
    pub cluster: Option<&'a ScaleDown>,
    pub plugins: &'a PluginSet,
    pub snapshot: &'a Arc<Snapshot>,
    pub pod: &'a Pod,
    pub deadline: Instant,
}

impl Preemption<'_> {
    /// Of some nodes, each with the pods that would be evicted there, those that no plugin spares.
    pub async fn unopposed(&self, evictions: BTreeMap<String, Vec<Arc<Pod>>>) -> Vec<String> {
        if self.plugins.deciding(Interface::ScaleDown).is_empty() {
            return evictions.into_keys().collect();
        }
        let loads = self.loads(evictions.values().flatten()).await;
        let mut nodes = Vec::new();
        for (node, victims) in evictions {
            if !self.is_vetoed(&victims, &loads).await {
                nodes.push(node);
            }
        }
        nodes
    }

    async fn is_vetoed(&self, victims: &[Arc<Pod>], loads: &HashMap<Key, f64>) -> bool {
        let Self { host, snapshot, pod, deadline, .. } = *self;
        let applies = |plugin: &&Arc<Plugin>| {
            let matching = &plugin.config().matching;
            victims.iter().any(|it| host.selects(matching, snapshot, &it.key.namespace, &it.labels))
        };
        let plugins = self.plugins.deciding(Interface::ScaleDown).into_iter().filter(applies);
        let plugins = plugins.cloned().collect();
        let panel = Panel { host: host.clone(), plugins, snapshot: snapshot.clone(), deadline };
        let candidate = |it: &Arc<Pod>| panel.candidate(it, loads.get(&it.key).copied(), false);
        let request = Request {
            cause: Cause::Preemption,
            subject: Subject {
                kind: Kind { api_version: "v1".into(), kind: "Pod".into() },
                namespace: Some(pod.key.namespace.to_string()),
                name: pod.key.name.to_string(),
            },
            candidates: victims.iter().map(candidate).collect(),
            count: victims.len() as u32,
            held_since: None,
        };
        match panel.ask(request).await.answer {
            Some((plugin, Ok(Choice::Hold(hold)))) => {
                if plugin.may_log() {
                    let (plugin, reason) = (plugin.name(), hold.reason);
                    tracing::info!(plugin, pod = %pod.key, reason, "spared a node from preemption");
                }
                true
            }
            Some((plugin, Err(_))) => plugin.config().fails_closed(Interface::ScaleDown),
            _ => false,
        }
    }

    /// For the victims whose workload has opted in.
    async fn loads(&self, victims: impl Iterator<Item = &Arc<Pod>>) -> HashMap<Key, f64> {
        let Some(cluster) = self.cluster else { return HashMap::new() };
        let mut by_owner = HashMap::<_, Vec<_>>::new();
        for pod in victims {
            if let Some(replica) = &pod.replica {
                let owner = Key::new(Some(&pod.key.namespace), &replica.owner);
                by_owner.entry(owner).or_default().push(pod.clone());
            }
        }
        let read = stream::iter(by_owner).map(|(owner, pods)| self.loads_of(cluster, owner, pods));
        let halfway =
            tokio::time::sleep(self.deadline.saturating_duration_since(Instant::now()) / 2);
        let read: Vec<_> = read.buffer_unordered(CONCURRENCY).take_until(halfway).collect().await;
        read.into_iter().flatten().collect()
    }

    async fn loads_of(
        &self,
        cluster: &ScaleDown,
        owner: Key,
        pods: Vec<Arc<Pod>>,
    ) -> Vec<(Key, f64)> {
        let Ok(workload) = Workload::read(&cluster.client, &owner).await else { return Vec::new() };
        let plugins = workload.plugins(self.host, self.plugins, self.snapshot);
        if plugins.is_empty() {
            return Vec::new();
        }
        let loads = cluster.read_loads(&workload, &plugins, &pods).await;
        pods.iter().filter_map(|pod| Some((pod.key.clone(), loads.of(pod)?))).collect()
    }
}
