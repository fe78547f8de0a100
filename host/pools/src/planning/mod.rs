//! Works out which pool each unschedulable pod waits for, by placing the pods on planned nodes.
//!
//! One forecast covers all pools. A pool's controller holds the [`Planner`] from when it shows its
//! state until it has decided what to add, so that no two pools buy for the same pod.

mod choice;
mod forecast;
mod notes;
mod placing;
mod queue;
mod reasons;
mod site;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use quarterdeck_cluster::{Pod, Snapshot};
use quarterdeck_policy::Invoker;

pub(crate) use self::forecast::{Forecast, Need, Wait};
pub(crate) use self::reasons::Reasons;
pub(crate) use self::site::View;

/// However busy the cluster is, forecasts take one part in this many of the time.
const TIME_SHARE: u32 = 5;
/// A plugin's answer can change with the time alone.
const MAX_AGE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Planner {
    /// In the order of their definition. `None` until the NodePools have been read.
    pools: Option<Vec<String>>,
    /// `None` for a pool whose state cannot be read.
    views: BTreeMap<String, Option<View>>,
    last: Option<Made>,
    pub reasons: Reasons,
}

/// A forecast, and what it was made from.
struct Made {
    forecast: Arc<Forecast>,
    views: Vec<View>,
    snapshot: Arc<Snapshot>,
    generation: u64,
    ended: Instant,
    took: Duration,
}

impl Planner {
    pub fn set_pools(&mut self, pools: Vec<String>) {
        self.views.retain(|name, _| pools.contains(name));
        self.pools = Some(pools);
    }

    pub fn show(&mut self, pool: &str, view: Option<View>) {
        self.views.insert(pool.into(), view);
    }

    pub fn views(&self) -> impl Iterator<Item = &View> {
        self.pools.iter().flatten().filter_map(|name| self.views.get(name)?.as_ref())
    }

    /// `None` until every pool has shown its machines, which could be booting for any of the pods.
    pub async fn forecast(
        &mut self,
        invoker: &Arc<Invoker>,
        snapshot: &Arc<Snapshot>,
        daemons: &[Arc<Pod>],
        now: u64,
    ) -> Option<Arc<Forecast>> {
        self.pools.as_ref()?.iter().all(|name| self.views.contains_key(name)).then_some(())?;
        let generation = invoker.plugins().generation;
        let stands = |last: &&Made| {
            let (age, earlier) = (last.ended.elapsed(), &last.snapshot);
            let is_same = || {
                (generation, snapshot.versions()) == (last.generation, earlier.versions())
                    && snapshot.waiting().changes_since(earlier.waiting()).next().is_none()
            };
            self.views().eq(&last.views)
                && (age < last.took * (TIME_SHARE - 1)
                    || age < MAX_AGE.max(last.took * 100) && is_same())
        };
        if let Some(last) = self.last.as_ref().filter(stands) {
            return Some(last.forecast.clone());
        }
        let (started, views, none) =
            (Instant::now(), Vec::from_iter(self.views().cloned()), HashMap::new());
        let earlier = self.last.as_ref().map_or(&none, |it| &it.forecast.places);
        let forecast =
            Arc::new(placing::forecast(invoker, snapshot, daemons, &views, earlier, now).await);
        let (snapshot, ended, took) = (snapshot.clone(), Instant::now(), started.elapsed());
        self.last =
            Some(Made { forecast: forecast.clone(), views, snapshot, generation, ended, took });
        Some(forecast)
    }
}
