//! Lets plugins spare the pods that a scheduler would evict.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use futures::{StreamExt, stream};
use quarterdeck_cluster::{Key, Pod, Snapshot};
use quarterdeck_policy::{Invoker, Outcome, Plugin, PluginSet};
use quarterdeck_sandbox::Interface;
use quarterdeck_sandbox::wit::Kind;
use quarterdeck_sandbox::wit::scale_down::{Cause, Choice, Request, Subject};

use crate::choice::MatchingPlugins;
use crate::load::LoadReader;
use crate::workload::Workload;

/// Workloads whose load is read at once.
const CONCURRENCY: usize = 32;

/// One pod's attempt to preempt others.
pub struct Preemption<'a> {
    /// What calls the plugins.
    pub invoker: &'a Arc<Invoker>,
    /// Without it no load is known.
    pub load_reader: Option<&'a LoadReader>,
    /// The plugins at the start of the attempt.
    pub plugins: &'a PluginSet,
    /// The cluster at the start of the attempt.
    pub snapshot: &'a Arc<Snapshot>,
    /// The pod that would preempt.
    pub pod: &'a Pod,
    /// When the scheduler must have its answer.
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

    /// Whether a `scale-down` plugin holds the preemption of these pods.
    pub async fn is_vetoed(&self, victims: &[Arc<Pod>], loads: &HashMap<Key, f64>) -> bool {
        let Self { invoker, snapshot, pod, deadline, .. } = *self;
        let applies = |plugin: &&Arc<Plugin>| {
            let matching = &plugin.config().matching;
            victims
                .iter()
                .any(|it| invoker.selects(matching, snapshot, &it.key.namespace, &it.labels))
        };
        let plugins = self.plugins.deciding(Interface::ScaleDown).into_iter().filter(applies);
        let plugins = plugins.cloned().collect();
        let matching = MatchingPlugins {
            invoker: invoker.clone(),
            plugins,
            snapshot: snapshot.clone(),
            deadline,
        };
        let candidate = |it: &Arc<Pod>| matching.candidate(it, loads.get(&it.key).copied(), false);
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
        match matching.ask(request, None).await.answer {
            Some((plugin, Outcome::Answered(Choice::Hold(hold)))) => {
                if plugin.may_log() {
                    let (plugin, reason) = (plugin.name(), hold.reason);
                    tracing::info!(plugin, pod = %pod.key, reason, "spared a node from preemption");
                }
                true
            }
            Some((_, Outcome::FailedClosed(_))) => true,
            _ => false,
        }
    }

    /// For the victims whose workload has opted in.
    pub async fn loads(&self, victims: impl Iterator<Item = &Arc<Pod>>) -> HashMap<Key, f64> {
        let Some(load_reader) = self.load_reader else { return HashMap::new() };
        let mut by_owner = HashMap::<_, Vec<_>>::new();
        for pod in victims {
            if let Some(replica) = &pod.replica {
                let owner = Key::new(Some(&pod.key.namespace), &replica.owner);
                by_owner.entry(owner).or_default().push(pod.clone());
            }
        }
        let read =
            stream::iter(by_owner).map(|(owner, pods)| self.loads_of(load_reader, owner, pods));
        let halfway =
            tokio::time::sleep(self.deadline.saturating_duration_since(Instant::now()) / 2);
        let read: Vec<_> = read.buffer_unordered(CONCURRENCY).take_until(halfway).collect().await;
        read.into_iter().flatten().collect()
    }

    async fn loads_of(
        &self,
        load_reader: &LoadReader,
        owner: Key,
        pods: Vec<Arc<Pod>>,
    ) -> Vec<(Key, f64)> {
        let Ok(workload) = Workload::read(&load_reader.client, &owner).await else {
            return Vec::new();
        };
        let plugins = workload.opt_in.plugins(
            self.invoker,
            self.plugins,
            self.snapshot,
            Interface::ScaleDown,
        );
        if plugins.is_empty() {
            return Vec::new();
        }
        let loads = load_reader.read(&workload.opt_in, &plugins, &pods).await;
        pods.iter().filter_map(|pod| Some((pod.key.clone(), loads.of(pod)?))).collect()
    }
}
