//! One pool's loop: look, ask the plugin, save the intent, act.

mod acting;
mod consolidating;
mod meter;
mod resizing;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Error, Result};
use quarterdeck_cluster::{Model, Pod, Query, Snapshot};
use quarterdeck_control::events::{Event, Events, Subject};
use quarterdeck_control::leadership::Leadership;
use quarterdeck_formats::now;
use quarterdeck_formats::text::one_line;
use quarterdeck_policy::Invoker;
use quarterdeck_victims::LoadReader;
use tokio::sync::{Mutex, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

use self::consolidating::Attempts;
use self::meter::Meter;
use self::resizing::Answers;
use crate::claims::{self, Claim};
use crate::config::{Drivers, Pool};
use crate::driver::{Order, Outcome};
use crate::lifecycle::{News, warning};
use crate::metrics::Metrics;
use crate::node_pool::NODE_POOL;
use crate::orphans::Orphans;
use crate::planning::{Need, Planner};
use crate::state::{State, Store};
use crate::template;

/// Timeouts and backoffs are noticed this late at most.
const TICK: Duration = Duration::from_millis(500);
/// However busy the cluster is, a pool looks at it for one part in this many of the time.
const TIME_SHARE: u32 = 5;
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(2);
/// After this many errors in a row, the other pools plan without this one.
const MAX_ERRORS: u32 = 3;
const MAX_SAID: usize = 1000;

/// What outlasts a leadership.
pub(crate) struct Shared {
    pub invoker: Arc<Invoker>,
    pub model: Arc<Model>,
    /// Where the pools' state and their claims are.
    pub namespace: String,
    /// Those of the daemon's file.
    pub pools: Vec<Arc<Pool>>,
    pub drivers: BTreeMap<String, Drivers>,
    pub metrics: Metrics,
}

impl Shared {
    pub fn queries(&self) -> Vec<Query> {
        if self.pools.is_empty() && self.drivers.is_empty() {
            return Vec::new();
        }
        let objects = (!self.drivers.is_empty()).then(|| NODE_POOL.query());
        [template::daemon_sets(), claims::query(&self.namespace)]
            .into_iter()
            .chain(objects)
            .collect()
    }
}

/// What the controllers of one leadership share.
pub(crate) struct Context {
    pub shared: Arc<Shared>,
    pub leadership: Leadership,
    pub events: Events,
    pub loads: Arc<LoadReader>,
    pub planner: Mutex<Planner>,
}

/// What a controller is to bring about.
#[derive(Clone)]
pub(crate) struct Spec {
    pub pool: Arc<Pool>,
    /// The NodePool, unless the pool is in the daemon's file.
    pub object: Option<Subject>,
    pub is_deleted: bool,
}

impl Spec {
    pub fn deleted(mut self) -> Self {
        if !std::mem::replace(&mut self.is_deleted, true) {
            let pool = Arc::make_mut(&mut self.pool);
            (pool.minimum, pool.maximum) = (0, 0);
        }
        self
    }
}

pub(crate) struct Controller {
    context: Arc<Context>,
    /// It changes only between passes.
    spec: Spec,
    /// One run at most, and what it was asked.
    driver: JoinSet<(Order, Outcome)>,
    /// A run that has ended, until the state that says so is saved.
    finished: Option<(Order, Outcome)>,
    /// When the driver last began a run.
    last_run: Option<Instant>,
    /// What was parsed from the model's whole objects, and at which version.
    objects: Option<(u64, Vec<Arc<Pod>>, Vec<Claim>)>,
    /// When each leaving node was first seen tainted, by this process.
    tainted: HashMap<String, Instant>,
    /// The state as last read or saved, in case its ConfigMap is deleted.
    known: Option<State>,
    /// How many passes have failed in a row.
    errors: u32,
    orphans: Orphans,
    answers: Answers,
    attempts: Attempts,
    /// What has been said and need not be again.
    said: HashSet<String>,
    meter: Meter,
}

impl Controller {
    /// Ends once the pool is deleted and empty.
    pub async fn run(context: Arc<Context>, specs: watch::Receiver<Spec>) {
        let (driver, finished, last_run, objects, tainted, known, errors) = Default::default();
        let (orphans, answers, attempts, said, meter) = Default::default();
        let spec = specs.borrow().clone();
        let mut this = Self {
            context,
            spec,
            driver,
            finished,
            last_run,
            objects,
            tainted,
            known,
            errors,
            orphans,
            answers,
            attempts,
            said,
            meter,
        };
        while let Err(error) = this.follow(&specs).await {
            let (error, pool) = (format!("{error:#}"), this.pool().name.clone());
            this.shared().metrics.set_problem(&pool, Some(&error));
            if this.said.insert(error.clone()) {
                tracing::warn!(pool, error, "the pool stands still; trying again");
            }
            this.answers.forget();
            this.errors += 1;
            if this.errors >= MAX_ERRORS {
                this.context.planner.lock().await.show(&pool, None);
            }
            sleep(PAUSE_AFTER_ERROR).await;
        }
    }

    fn shared(&self) -> &Shared {
        &self.context.shared
    }

    fn pool(&self) -> &Pool {
        &self.spec.pool
    }

    fn client(&self) -> &kube::Client {
        &self.context.leadership.client
    }

    /// After any error the state is read anew, since a write may or may not have landed.
    async fn follow(&mut self, specs: &watch::Receiver<Spec>) -> Result<()> {
        let mut store = self.open().await?;
        let (mut cluster, mut reloads) =
            (self.shared().model.subscribe(), self.shared().invoker.plugin_changes());
        loop {
            self.spec = specs.borrow().clone();
            let snapshot = cluster.borrow_and_update().clone();
            if store.seems_lost(&snapshot) {
                store = self.open().await?;
            }
            let took = self.pass(&mut store, snapshot).await;
            self.known = Some(store.saved().clone());
            let took = took?;
            self.errors = 0;
            let is_empty = store.saved().machines.is_empty() && self.orphans.nodes.is_empty();
            if self.spec.is_deleted && is_empty && self.driver.is_empty() {
                return store.delete().await;
            }
            self.report_problem(&store);
            sleep(SHORTEST_PAUSE.max(took * (TIME_SHARE - 1))).await;
            tokio::select! {
                Some(ended) = self.driver.join_next() => self.finished = Some(ended?),
                Ok(()) = cluster.changed() => {}
                Ok(()) = reloads.changed() => {}
                () = sleep(TICK) => {}
            }
            if let Some(ended) = self.driver.try_join_next() {
                self.finished = Some(ended?);
            }
        }
    }

    async fn open(&self) -> Result<Store> {
        let store = Store::open(
            self.client(),
            &self.shared().namespace,
            &self.pool().name,
            self.known.as_ref(),
        )
        .await?;
        if store.was_restored {
            let text = "The pool's state was deleted, and has been written back".into();
            self.announce(&store, [warning("StateRestored", text)]);
        }
        Ok(store)
    }

    /// Shows what a person has to look at, in `status` and once in an Event.
    fn report_problem(&mut self, store: &Store) {
        let orphans = self.orphans.problem().map(|text| ("UnknownNodes", text));
        let plugin = self.answers.failure.clone().map(|it| ("PluginFailed", it));
        let consolidation = self.attempts.failure.clone().map(|it| ("ConsolidationFailed", it));
        let mut texts = Vec::new();
        for (reason, text) in [orphans, plugin, consolidation].into_iter().flatten() {
            if self.said.insert(text.clone()) {
                self.announce(store, [warning(reason, text.clone())]);
            }
            texts.push(text);
        }
        texts.extend(store.saved().last_error.iter().map(|it| format!("The driver failed: {it}")));
        let problem = Some(texts.join("; ")).filter(|it| !it.is_empty());
        self.shared().metrics.set_problem(&self.pool().name, problem.as_deref());
        if self.said.len() > MAX_SAID {
            self.said.clear();
        }
    }

    /// Returns how long it took to gather the facts.
    async fn pass(&mut self, store: &mut Store, snapshot: Arc<Snapshot>) -> Result<Duration> {
        let (pool, now, mut state) = (self.spec.pool.clone(), now(), store.saved().clone());
        let (daemons, claims) = self.objects(&snapshot)?;
        self.orphans.note_own(&state);
        let mut news = self.take_outcome(&mut state, now).await?;
        state.find_nodes(&pool, &snapshot);
        news.extend(self.orphans.update(&pool, &mut state, &snapshot, now));
        news.extend(state.observe(&pool, &snapshot, &claims, now));
        let (forecast, took) = self.resize(&mut state, &daemons, &claims, now, &mut news).await;
        let (none, need) =
            (Need::default(), forecast.as_ref().and_then(|it| it.needs.get(&pool.name)));
        if let Some(need) = need {
            self.consolidate(&mut state, need, now, &mut news).await;
        }
        store.save(&state).await?;
        self.finished = None;
        self.announce(store, news);

        let metrics = &self.context.shared.metrics;
        metrics.set_state(&pool.name, &state, need.unwrap_or(&none));
        self.meter.measure(metrics, &pool.name, &state, &snapshot, now);
        self.shape_nodes(&state, &snapshot).await?;
        self.answer_claims(&state, &claims).await;
        if self.driver.is_empty() && now >= state.runs.retry_at {
            self.start_driver(store, state, &snapshot).await?;
        }
        Ok(took)
    }

    fn objects(&mut self, snapshot: &Snapshot) -> Result<(Vec<Arc<Pod>>, Vec<Claim>)> {
        let (Shared { model, namespace, .. }, version) =
            (&*self.context.shared, snapshot.versions().objects);
        if self.objects.as_ref().is_none_or(|(known, ..)| *known != version) {
            let daemons = template::daemon_pods(snapshot).map_err(Error::msg)?;
            let mut claims = claims::all(snapshot, namespace).map_err(Error::msg)?;
            claims.retain(|it| it.pool == self.spec.pool.name);
            self.objects = Some((version, daemons, claims));
        }
        model.follow_gangs();
        if self.pool().consolidate {
            model.follow_budgets()?;
        }
        if self.pool().consolidate || snapshot.waiting().iter().any(|pod| pod.has_claims()) {
            model.follow_storage()?;
            model.follow_provisioning()?;
        }
        Ok(self.objects.clone().map(|(_, daemons, claims)| (daemons, claims)).unwrap_or_default())
    }

    fn announce(&self, store: &Store, news: impl IntoIterator<Item = News>) {
        for news in news {
            self.record(self.spec.object.clone().unwrap_or_else(|| store.subject()), news);
        }
    }

    fn record(&self, about: Subject, News { reason, is_warning, text }: News) {
        tracing::info!(pool = self.pool().name, reason, text = &*one_line(&text, 2000), "pool");
        self.context.events.record(Event { about, is_warning, action: "SizePool", reason, text });
    }
}
