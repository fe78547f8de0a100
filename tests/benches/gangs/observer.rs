//! Follows every pod in the API server's own order, and notes what no scheduler should ever do.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures::StreamExt;
use futures::stream::BoxStream;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::{self, Event};
use kube::{Api, ResourceExt};
use quarterdeck_testbed::User;

use super::GPUS_PER_NODE;

/// Longer than a failover, after which the new leader has to complete the gang.
const PARTIAL_FOR: Duration = Duration::from_secs(40);

#[derive(Clone)]
pub struct Gang {
    pub team: &'static str,
    pub size: usize,
    pub gpus_each: u32,
    /// By pod: the node, and whether the pod is being deleted.
    pub bound: HashMap<String, (String, bool)>,
    pub whole_since: Option<Instant>,
    pub is_preempted: bool,
    /// Whether the benchmark has deleted it.
    pub is_finished: bool,
    partial_since: Option<Instant>,
}

pub struct Observer {
    events: BoxStream<'static, watcher::Result<Event<Pod>>>,
    ceiling: u32,
    pub gangs: BTreeMap<String, Gang>,
    pub partial: BTreeSet<String>,
    pub overshoots: usize,
    pub last_change: Instant,
    gpus_by_team: HashMap<&'static str, u32>,
    gpus_by_node: HashMap<String, u32>,
}

impl Gang {
    pub fn new(team: &'static str, size: usize, gpus_each: u32) -> Self {
        let (bound, whole_since, is_preempted, is_finished, partial_since) = Default::default();
        Self { team, size, gpus_each, bound, whole_since, is_preempted, is_finished, partial_since }
    }

    pub fn running(&self) -> usize {
        self.bound.values().filter(|(_, is_deleted)| !is_deleted).count()
    }

    pub fn is_over(&self) -> bool {
        (self.is_finished || self.is_preempted) && self.bound.is_empty()
    }
}

impl Observer {
    /// Returns once the watch has begun, so that it misses no step of any pod.
    pub async fn start(user: &User, ceiling: u32) -> Result<Self> {
        let mut events =
            watcher::watcher(Api::all(user.client()), watcher::Config::default()).boxed();
        while !matches!(events.next().await.context("the watch ended")??, Event::InitDone) {}
        let (gangs, partial, overshoots, gpus_by_team, gpus_by_node) = Default::default();
        Ok(Self {
            events,
            ceiling,
            gangs,
            partial,
            overshoots,
            last_change: Instant::now(),
            gpus_by_team,
            gpus_by_node,
        })
    }

    pub fn used_by(&self, team: &str) -> u32 {
        self.gpus_by_team.get(team).copied().unwrap_or(0)
    }

    pub fn free_on(&self, node: &str) -> u32 {
        GPUS_PER_NODE - self.gpus_by_node.get(node).unwrap_or(&0)
    }

    /// Takes in events for a moment.
    pub async fn follow(&mut self) -> Result<()> {
        let until = tokio::time::Instant::now() + Duration::from_millis(50);
        while let Ok(event) = tokio::time::timeout_at(until, self.events.next()).await {
            match event.context("the watch ended")?? {
                Event::Apply(pod) => self.note(&pod, false)?,
                Event::Delete(pod) => self.note(&pod, true)?,
                _ => bail!("the watch started again, and may have missed a fault"),
            }
        }
        let stuck = self
            .gangs
            .iter()
            .filter(|(_, it)| it.partial_since.is_some_and(|it| it.elapsed() > PARTIAL_FOR));
        self.partial.extend(stuck.map(|(name, _)| name.clone()));
        Ok(())
    }

    fn note(&mut self, pod: &Pod, is_gone: bool) -> Result<()> {
        let gang = pod
            .labels()
            .get("gang")
            .and_then(|it| self.gangs.get_mut(it))
            .context("a pod is in no gang")?;
        let Some(node) = pod.spec.as_ref().and_then(|it| it.node_name.clone()) else {
            return Ok(());
        };
        let (team, on_node) = (
            self.gpus_by_team.entry(gang.team).or_default(),
            self.gpus_by_node.entry(node.clone()).or_default(),
        );
        let is_deleted = pod.metadata.deletion_timestamp.is_some();
        if gang.bound.insert(pod.name_any(), (node.clone(), is_deleted)).is_none() {
            (*team, *on_node) = (*team + gang.gpus_each, *on_node + gang.gpus_each);
            self.overshoots += usize::from(*team > self.ceiling);
            if *on_node > GPUS_PER_NODE {
                bail!("{node} has been given {on_node} GPUs");
            }
        }
        if is_gone {
            gang.bound.remove(&pod.name_any());
            (*team, *on_node) = (*team - gang.gpus_each, *on_node - gang.gpus_each);
        }
        gang.is_preempted |= is_deleted && !gang.is_finished;
        let (running, now) = (gang.running(), Instant::now());
        gang.whole_since = gang.whole_since.or((running == gang.size).then_some(now));
        gang.partial_since =
            (1..gang.size).contains(&running).then(|| gang.partial_since.unwrap_or(now));
        self.last_change = now;
        Ok(())
    }
}
