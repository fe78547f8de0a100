//! Runs one controller for each pool of the daemon's file and for each NodePool, and reports the machines
//! that no pool answers for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use quarterdeck_cluster::Snapshot;
use quarterdeck_control::LastError;
use quarterdeck_control::events::{Event, Events};
use quarterdeck_control::leadership::Leadership;
use quarterdeck_custom_resources::{Readiness, Statuses};
use quarterdeck_formats::text::one_line;
use quarterdeck_policy::NotReady;
use quarterdeck_victims::{LoadReader, abridged};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::config::Pool;
use crate::controller::{Context, Controller, Shared, Spec};
use crate::node_pool::{NODE_POOL, NodePool, Status};
use crate::planning::Need;
use crate::state::{self, Stored};
use crate::{claims, nodes, template};

const RECHECK: Duration = Duration::from_millis(500);

pub(crate) struct Manager {
    context: Arc<Context>,
    statuses: Statuses,
    /// The controllers of NodePools. One ends when its pool is deleted and empty.
    running: BTreeMap<String, Running>,
    /// What `status` says of the names that have no controller.
    problems: BTreeMap<String, String>,
    /// The uids of the claims that have been told that their pool does not exist.
    stray_claims: BTreeSet<Box<str>>,
    /// The version of the objects, and the pools, for which those claims were found.
    claims_checked: Option<(u64, Vec<String>)>,
}

struct Running {
    spec: watch::Sender<Spec>,
    /// What the pool was read from.
    source: Value,
}

impl Manager {
    pub fn new(
        shared: Arc<Shared>,
        leadership: Leadership,
        events: Events,
        loads: Arc<LoadReader>,
    ) -> Self {
        let statuses =
            Statuses::new(leadership.client.clone(), events.clone()).for_action("SizePool");
        let context =
            Arc::new(Context { shared, leadership, events, loads, planner: Default::default() });
        Self {
            context,
            statuses,
            running: BTreeMap::new(),
            problems: BTreeMap::new(),
            stray_claims: BTreeSet::new(),
            claims_checked: None,
        }
    }

    pub async fn run(mut self) {
        let (context, mut last_error) = (self.context.clone(), LastError::default());
        let Shared { model, pools, namespace, .. } = &*context.shared;
        if context.shared.queries().is_empty() {
            // Nothing watches the states, and nothing changes them either.
            let left = state::list(&context.leadership.client, namespace).await;
            return self.report_problems(&left.unwrap_or_default(), BTreeMap::new());
        }
        model.wait_for(Snapshot::is_synced).await;
        for query in context.shared.queries() {
            model.require(&query).await;
        }
        // No forecast is made until the NodePools are known too.
        let specs = pools.iter().map(|it| {
            watch::Sender::new(Spec { pool: it.clone(), object: None, is_deleted: false })
        });
        let specs = Vec::from_iter(specs);
        specs.iter().for_each(|it| self.start(it.subscribe()));
        loop {
            if let Some(error) = last_error.if_new(&self.pass().await) {
                tracing::warn!(error, "cannot follow the NodePools; trying again");
            }
            tokio::time::sleep(RECHECK).await;
        }
    }

    fn start(&self, spec: watch::Receiver<Spec>) {
        self.context.leadership.spawn(Controller::run(self.context.clone(), spec));
    }

    async fn pass(&mut self) -> Result<()> {
        let shared = self.context.shared.clone();
        let (snapshot, mut problems, mut result) =
            (shared.model.snapshot(), BTreeMap::new(), Ok(()));
        let stored = state::stored(&snapshot, &shared.namespace);
        match self.objects(&snapshot) {
            Err(cause) => {
                _ = problems.insert("*".into(), format!("NodePools cannot be read: {cause}"))
            }
            Ok(objects) => {
                self.statuses.retain(objects.iter().map(|it| &it.0));
                for object in &objects {
                    let followed = self.follow(object, &stored, &mut problems).await;
                    result = result.and(followed);
                }
                // Someone has taken the finalizer off, or the pool is empty.
                let is_gone = |name: &String| objects.iter().all(|it| it.name() != name);
                self.running.retain(|name, it| !is_gone(name) || it.end());
            }
        }
        let pools = Vec::from_iter(self.pools().map(|it| it.name.clone()));
        self.report_stray_claims(&snapshot, &pools);
        self.context.planner.lock().await.set_pools(pools);
        self.report_problems(&stored, problems);
        result
    }

    /// Oldest first, since of two pools that clash the older one counts.
    fn objects(&self, snapshot: &Snapshot) -> Result<Vec<NodePool>, String> {
        if self.context.shared.drivers.is_empty() {
            return Ok(Vec::new());
        }
        let listed = snapshot.objects(&NODE_POOL.query())?.list(None);
        let mut objects = Vec::from_iter(
            listed.iter().filter_map(|it| serde_json::from_str(it).ok().map(NodePool)),
        );
        objects.sort_by(|a, b| a.created().cmp(b.created()));
        Ok(objects)
    }

    /// Those that have a controller.
    fn pools(&self) -> impl Iterator<Item = Arc<Pool>> {
        let running = self.running.values().filter(|it| !it.spec.is_closed());
        self.context
            .shared
            .pools
            .iter()
            .cloned()
            .chain(running.map(|it| it.spec.borrow().pool.clone()))
    }

    /// A spec that has become invalid leaves the last valid one in force.
    async fn follow(
        &mut self,
        object: &NodePool,
        stored: &[Stored],
        problems: &mut BTreeMap<String, String>,
    ) -> Result<()> {
        let (context, name) = (self.context.clone(), object.name());
        let client = &context.leadership.client;
        let in_file = context.shared.pools.iter().any(|it| it.name == name);
        let has_nodes =
            !nodes::labelled(&context.shared.model.snapshot(), template::LABEL, name).is_empty();
        let stored = stored.iter().find(|it| it.pool == name && !in_file);
        let has_machines = !in_file && has_nodes || stored.is_some_and(Stored::may_have_machines);
        if object.is_deleted() && !self.running.get(name).map_or(has_machines, Running::end) {
            return match object.has_finalizer() {
                true => object.set_finalizer(client, false).await,
                false => Ok(()),
            };
        }
        if !object.has_finalizer() && !object.is_deleted() {
            return object.set_finalizer(client, true).await;
        }
        let invalid =
            self.update(object).err().map(|it| one_line(&format!("{it:#}"), 600).to_string());
        let is_running = self.running.get(name).is_some_and(|it| !it.spec.is_closed());
        let status = context.shared.metrics.states.lock().get(name).filter(|_| is_running).cloned();
        let mut status = status.unwrap_or_default();
        if let Some(Ok(state)) = stored.filter(|_| status.nodes.is_empty()).map(|it| &it.state) {
            status.details = Status::new(state, &Need::default());
        }
        let readiness: Readiness = match (invalid, status.problem) {
            (Some(mut cause), _) => {
                if has_machines && !is_running {
                    cause += ". Until that is mended, the pool's machines keep running";
                }
                problems.insert(format!("NodePool/{name}"), cause.clone());
                Err(NotReady::new("InvalidSpec", cause))
            }
            (_, Some(problem)) => Err(NotReady::new("Failing", problem)),
            _ if object.is_deleted() => Err(NotReady::new(
                NotReady::DELETING,
                "each machine is destroyed once its jobs have ended",
            )),
            _ if status.nodes.is_empty() => {
                Err(NotReady::new(NotReady::PROGRESSING, "the pool is starting"))
            }
            _ => Ok(NotReady::new("Active", "the daemon sizes the pool")),
        };
        self.statuses
            .write(&NODE_POOL.resource(), &object.0, readiness, json!(status.details))
            .await
    }

    fn update(&mut self, object: &NodePool) -> Result<()> {
        let (shared, name) = (&self.context.shared, object.name());
        let source = json!([object.0["metadata"]["uid"], object.0["spec"], object.is_deleted()]);
        let running = self.running.get(name).filter(|it| !it.spec.is_closed());
        if running.is_some_and(|it| it.source == source) {
            return Ok(());
        }
        let pool = object.pool(&shared.drivers).context("spec")?;
        let others = Vec::from_iter(self.pools().filter(|it| running.is_none() || it.name != name));
        pool.validate_after(others.iter().map(|it| &**it)).context("spec")?;
        let is_same_driver = running.is_none_or(|it| it.source[1]["driver"] == source[1]["driver"]);
        ensure!(
            is_same_driver,
            "an earlier NodePool of this name, with another driver, still has machines"
        );
        let spec = Spec { pool: pool.into(), object: Some(object.subject()), is_deleted: false };
        let spec = if object.is_deleted() { spec.deleted() } else { spec };
        let spec = match running {
            Some(running) => {
                running.spec.send_replace(spec);
                running.spec.clone()
            }
            None => {
                let (sender, receiver) = watch::channel(spec);
                self.start(receiver);
                sender
            }
        };
        self.running.insert(name.into(), Running { spec, source });
        Ok(())
    }

    fn report_stray_claims(&mut self, snapshot: &Snapshot, pools: &[String]) {
        let checked = Some((snapshot.versions().objects, pools.to_vec()));
        if std::mem::replace(&mut self.claims_checked, checked) == self.claims_checked {
            return;
        }
        let Context { shared, events, .. } = &*self.context;
        let mut stray = claims::all(snapshot, &shared.namespace).unwrap_or_default();
        stray.retain(|it| !pools.contains(&it.pool));
        for claim in stray.iter().filter(|it| !self.stray_claims.contains(&it.subject.uid)) {
            let (about, text) = (claim.subject.clone(), format!("There is no pool {}", claim.pool));
            events.record(Event {
                about,
                is_warning: true,
                action: "SizePool",
                reason: "BadClaim",
                text,
            });
        }
        self.stray_claims = stray.into_iter().map(|it| it.subject.uid).collect();
    }

    /// Adds the states that have machines and no controller, and shows each problem in `status`.
    fn report_problems(&mut self, stored: &[Stored], mut problems: BTreeMap<String, String>) {
        let (Context { shared, events, .. }, pools) =
            (&*self.context, BTreeSet::from_iter(self.pools().map(|it| it.name.clone())));
        for Stored { pool, state, subject } in stored.iter().filter(|it| it.may_have_machines()) {
            if pools.contains(pool) || problems.contains_key(&format!("NodePool/{pool}")) {
                continue;
            }
            let text = match state {
                Ok(state) => format!(
                    "The pool is not defined, and its state has {} machine(s) that keep running. Define the pool again \
                     with `maximum: 0`, or destroy them and delete the ConfigMap {}: {}",
                    state.machines.len(),
                    subject.key,
                    abridged(state.machines.keys().cloned())
                ),
                Err(error) => format!(
                    "The pool is not defined, and its state in the ConfigMap {} cannot be read, so its machines \
                     may keep running: {}",
                    subject.key,
                    one_line(&error.to_string(), 300)
                ),
            };
            if self.problems.get(pool) != Some(&text) {
                let (about, text) = (subject.clone(), text.clone());
                events.record(Event {
                    about,
                    is_warning: true,
                    action: "SizePool",
                    reason: "MachinesAbandoned",
                    text,
                });
            }
            problems.insert(pool.clone(), text);
        }
        shared
            .metrics
            .states
            .lock()
            .retain(|name, _| pools.contains(name) || problems.contains_key(name));
        problems.iter().for_each(|(name, text)| shared.metrics.set_problem(name, Some(text)));
        self.problems = problems;
    }
}

impl Running {
    /// Tells the controller to empty the pool. Returns whether it is still at work.
    fn end(&self) -> bool {
        self.spec.send_modify(|it| *it = it.clone().deleted());
        !self.spec.is_closed()
    }
}
