//! Turns placements into a forecast, and notices the pods that do not use their machines.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use quarterdeck_cluster::{Key, Pod, Snapshot};
use quarterdeck_policy::Invoker;
use quarterdeck_sandbox::Interface;

use super::forecast::{Forecast, Need, Place, Wait};
use super::site::Site;
use crate::nodes;

/// How long a scheduler has to bind a pod that fits a ready node. It backs off for 10 s at most.
pub(super) const SCHEDULER_PATIENCE_MS: u64 = 60_000;
/// The fingerprints have to fit a pool's ConfigMap.
const MAX_UNUSED_BY: usize = 20_000;

pub(super) struct Notes<'a> {
    sites: &'a [Site<'a>],
    cluster: &'a Snapshot,
    earlier: &'a HashMap<Key, Place>,
    now: u64,
    /// Has been fed the templates and the scheduling plugins.
    setup: DefaultHasher,
    /// By site.
    needs: Vec<Need>,
    forecast: Forecast,
}

impl<'a> Notes<'a> {
    pub fn new(
        invoker: &Invoker,
        sites: &'a [Site<'a>],
        cluster: &'a Snapshot,
        earlier: &'a HashMap<Key, Place>,
        now: u64,
    ) -> Self {
        let mut setup = DefaultHasher::new();
        sites.iter().for_each(|it| format!("{:?}", it.view.pool.template).hash(&mut setup));
        for plugin in invoker
            .plugins()
            .deciding(Interface::Scheduling)
            .into_iter()
            .filter(|it| it.is_enforcing())
        {
            (plugin.digest(), format!("{:?}", plugin.config().settings)).hash(&mut setup);
        }
        let needs = sites.iter().map(|_| Need::default()).collect();
        let forecast =
            Forecast { places: HashMap::with_capacity(earlier.len()), ..Forecast::default() };
        Self { sites, cluster, earlier, now, setup, needs, forecast }
    }

    /// The pool that the last forecast gave a pod.
    pub fn earlier_pool(&self, pod: &Pod) -> Option<&Arc<str>> {
        self.earlier.get(&pod.key).map(|it| &it.pool)
    }

    /// Notes that a site's planned nodes from `start` to `end` are for one gang.
    pub fn gang(&mut self, at: usize, start: usize, end: usize) {
        let [start, end] =
            [start, end].map(|it| it.saturating_sub(self.sites[at].unmade.len()) as u32);
        self.needs[at].gangs.extend((start < end).then_some(start..end));
    }

    pub fn full(&mut self, pod: &Arc<Pod>, at: usize) {
        self.needs[at].pending.push((pod.clone(), Wait::Full));
    }

    /// Each pod comes with its node, and unless that is outside the pools with its site and what it waits for.
    pub fn placed(&mut self, pods: &[Arc<Pod>], nodes: &[(u32, Option<(usize, Wait)>)]) {
        let is_ready = nodes.iter().filter_map(|it| it.1).all(|(_, wait)| wait == Wait::Scheduler);
        let earlier = || self.earlier.get(&pods[0].key)?.fits_since;
        let fits_since = is_ready.then(|| earlier().unwrap_or(self.now));
        let is_overdue = fits_since.is_some_and(|since| self.now >= since + SCHEDULER_PATIENCE_MS);
        for (pod, &(node, owner)) in pods.iter().zip(nodes) {
            let Some((at, wait)) = owner else { continue };
            let pool = &self.sites[at].name;
            self.forecast.places.insert(pod.key.clone(), Place { pool: pool.clone(), fits_since });
            match self.cluster.nodes().row(node).filter(|_| wait == Wait::Scheduler) {
                None => self.needs[at].pending.push((pod.clone(), wait)),
                Some(row) if !is_overdue => _ = self.needs[at].awaited.insert(row.name.clone()),
                Some(row) if nodes::jobs(row).next().is_none() => return self.unused(pods, at),
                Some(_) => {
                    let text = format!(
                        "The pod fits a node of the pool {pool}, and yet its scheduler does not bind it."
                    );
                    self.refuse(std::slice::from_ref(pod), text);
                }
            }
        }
    }

    /// The site whose machine a pod has left unused before, with nothing changed since.
    pub fn left_unused(&self, pod: &Pod) -> Option<usize> {
        self.sites
            .iter()
            .map(|it| &it.view.state.unused_by)
            .position(|it| !it.is_empty() && it.contains(&self.fingerprint(pod)))
    }

    pub fn unused(&mut self, pods: &[Arc<Pod>], at: usize) {
        let fingerprint = self.fingerprint(&pods[0]);
        let unused_by = &mut self.needs[at].unused_by;
        if unused_by.len() < MAX_UNUSED_BY {
            unused_by.insert(fingerprint);
        }
        let text = format!(
            "The pod did not use a machine of the pool {} that had joined. No other is started for it until the \
             pod, a pool's template or a scheduling plugin changes.",
            self.sites[at].name
        );
        self.refuse(pods, text);
    }

    pub fn refuse(&mut self, pods: &[Arc<Pod>], text: String) {
        let text = Arc::<str>::from(text);
        self.forecast.refused.extend(pods.iter().map(|pod| (pod.clone(), text.clone())));
    }

    /// It changes with whatever could make the pod use a machine after all.
    fn fingerprint(&self, pod: &Pod) -> u32 {
        let mut hasher = self.setup.clone();
        pod.hash_what_it_asks(&mut hasher);
        hasher.finish() as u32
    }

    pub fn finish(mut self, planned: &[Vec<u32>]) -> Forecast {
        for ((site, mut need), planned) in self.sites.iter().zip(self.needs).zip(planned) {
            need.pending.sort_by_cached_key(|(pod, _)| pod.created);
            need.nodes = planned.len().saturating_sub(site.unmade.len()) as u32;
            need.needless = site.unmade.iter().skip(planned.len()).cloned().collect();
            self.forecast.needs.insert(site.name.to_string(), need);
        }
        self.forecast
    }
}
