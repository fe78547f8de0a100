//! Drives the core: feeds it the cluster and the time, and calls the plugins for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use quarterdeck_cluster::{Feed, GangKey, GangKind, Group, Pod, Progress, Snapshot};
use quarterdeck_policy::{Invocation, Outcome, PluginSet, facts};
use quarterdeck_sandbox::{Interface, Next};
use quarterdeck_victims::LoadReader;
use tokio::sync::mpsc;

use super::config::Config;
use super::post_filter::Pauses;
use super::slow::SlowAttempts;
use crate::attempt::Attempt;
use crate::core::{Notice, Now, Plan, Revision, SchedulingQueue, ScoreCache};
use crate::cycle::{BUDGET, PATIENCE};
use crate::preemption::Preemptor;
use crate::scheduling::{Scheduling, sleep_until};

/// How many pods a `queue-sort` plugin chooses among.
const MAX_CONTENDERS: usize = 64;
/// How long scheduling waits for the first list of a kind that it has just come to need.
const LIST_PATIENCE: Duration = Duration::from_secs(5);

/// What the scheduler wants done.
pub enum Action {
    /// Bind the pods of a plan to their nodes, on which they have reservations.
    Bind(Plan),
    /// Delete the victims of a plan, and tell its pods which nodes they are nominated for.
    Preempt(Plan, Arc<str>),
    /// Say why a pod waits.
    Explain(Arc<Pod>, Arc<str>),
    /// Say why a gang waits.
    ExplainGang(GangKey, Group, Arc<str>),
    /// Say that a pod waits among those that the plugins are slow for.
    Delay(Arc<Pod>),
}

/// Finds nodes for the pods that name it.
pub struct Scheduler {
    pub(super) scheduling: Arc<Scheduling>,
    pub(super) config: Config,
    pub(super) queue: SchedulingQueue,
    pub(super) slow: SlowAttempts,
    pub(super) score_cache: ScoreCache,
    pub(super) preemptor: Preemptor,
    pub(super) pauses: Pauses,
    /// A member of the one gang for which resources are kept as they are freed, with that gang's age.
    pub(super) starving: Option<(Arc<Pod>, u64)>,
    pub(super) actions: Vec<Action>,
    failures: mpsc::UnboundedReceiver<Arc<Pod>>,
    gang_kinds: Vec<GangKind>,
    /// How far ahead of the real clock the queue's timers are.
    skipped: Duration,
}

impl Scheduler {
    /// A pod whose binding or preemption failed must be sent to `failures` before its reservation
    /// is released.
    pub fn new(
        scheduling: Arc<Scheduling>,
        config: Config,
        load_reader: Option<Arc<LoadReader>>,
        failures: mpsc::UnboundedReceiver<Arc<Pod>>,
    ) -> Self {
        let queue = SchedulingQueue::new(config.name.clone(), Now::ahead_by(Duration::ZERO));
        let (slow, score_cache, pauses, starving, actions, gang_kinds, skipped) =
            Default::default();
        let preemptor = Preemptor::new(load_reader);
        Self {
            scheduling,
            config,
            queue,
            slow,
            score_cache,
            preemptor,
            pauses,
            starving,
            actions,
            failures,
            gang_kinds,
            skipped,
        }
    }

    /// Schedules until nobody takes its actions, and waits whenever the channel is full.
    pub async fn run(mut self, actions: mpsc::Sender<Action>) {
        let scheduling = self.scheduling.clone();
        scheduling.model.wait_for(Snapshot::is_synced).await;
        let (mut cluster, mut reloads) =
            (scheduling.model.subscribe(), scheduling.invoker.plugin_changes());
        // A node is chosen only when its binding can start, and so on the latest facts.
        while let Ok(slot) = actions.reserve().await {
            reloads.mark_unchanged();
            cluster.mark_unchanged();
            let idle_until = self.cycle().await;
            // Not during the cycle, since sending may have to wait.
            let mut wanted = self.take_actions().into_iter();
            match wanted.next() {
                Some(first) => slot.send(first),
                None => drop(slot),
            }
            for action in wanted {
                let _ = actions.send(action).await;
            }
            if let Some(due) = idle_until {
                tokio::select! {
                    Ok(()) = cluster.changed() => {}
                    Ok(()) = reloads.changed() => {}
                    () = self.slow.progress() => {}
                    () = sleep_until(due) => {}
                }
            }
        }
    }

    /// For an offline command: runs cycles until no pod is next, as if `skip` had passed first.
    pub(crate) async fn drain(&mut self, skip: Duration) -> Vec<Action> {
        self.skipped += skip;
        loop {
            if self.cycle().await.is_some() {
                if self.slow.is_idle() {
                    return self.take_actions();
                }
                self.slow.progress().await;
            }
        }
    }

    pub(super) fn now(&self) -> Now {
        Now::ahead_by(self.skipped)
    }

    fn take_actions(&mut self) -> Vec<Action> {
        let mut actions = std::mem::take(&mut self.actions);
        actions.extend(self.queue.take_notices().into_iter().map(Action::from));
        actions
    }

    /// Decides on one pod or one gang. If none is next, says when to come back.
    async fn cycle(&mut self) -> Option<Option<Instant>> {
        let scheduling = self.scheduling.clone();
        let plugins = scheduling.ready_plugins().await;
        self.follow_kinds().await;
        let _cycle = scheduling.cycles.begin().await;
        let snapshot = scheduling.model.snapshot();
        let now = self.catch_up(&snapshot, &plugins);
        let plan = if let Some(decided) = self.take_decided() {
            self.settle(decided, plugins, snapshot, now)
        } else if let Some(first) = self.queue.next(&snapshot, now) {
            let (invoker, deadline) = (scheduling.invoker.clone(), Instant::now() + BUDGET);
            let mut attempt =
                Attempt { invoker, plugins, snapshot, pod: first, deadline, is_simulated: false };
            attempt.pod = self.sort(&attempt, now).await;
            match attempt.pod.gang.is_some() {
                true => self.schedule_gang(attempt, now).await,
                false => self.schedule_pod(attempt, now).await,
            }
        } else {
            *scheduling.waiting_gangs.lock() = self.queue.gang_reasons().cloned().collect();
            return Some(self.queue.next_due(&snapshot, now));
        };
        // With no snapshot held, the model is changed in place.
        let reserved = plan.filter(|plan| self.queue.reserve(plan, &scheduling.model, now));
        self.actions.extend(reserved.map(Action::Bind));
        None
    }

    /// Starts to watch what gangs and preemption need. Until that is listed, a gang that an earlier
    /// leader bound in part could lose its resources to other pods.
    async fn follow_kinds(&mut self) {
        let model = &self.scheduling.model;
        let (is_new, lacks_budgets) = {
            let (snapshot, known) = (model.snapshot(), self.gang_kinds.len());
            let is_needed = self.config.preemption || snapshot.waiting().iter().next().is_some();
            let new = snapshot.gang_kinds().filter(|it| is_needed && !self.gang_kinds.contains(it));
            self.gang_kinds.extend(Vec::from_iter(new));
            (
                self.gang_kinds.len() > known,
                self.config.preemption && snapshot.progress(&Feed::Budgets).is_none(),
            )
        };
        if is_new {
            model.follow_gangs();
        }
        if lacks_budgets && let Err(error) = model.follow_budgets() {
            tracing::warn!(error = format!("{error:#}"), "cannot follow disruption budgets");
        }
        if is_new || lacks_budgets {
            let groups = self.gang_kinds.iter().flat_map(|it| it.queries()).map(Feed::Objects);
            let feeds = Vec::from_iter(groups.chain([Feed::Budgets, Feed::SucceededPods]));
            let listed = model.wait_for(|it| {
                feeds.iter().all(|feed| it.progress(feed) != Some(&Progress::Listing))
            });
            let _ = tokio::time::timeout(LIST_PATIENCE, listed).await;
        }
    }

    /// Tells the queue what has changed, and returns the time of the cycle.
    fn catch_up(&mut self, snapshot: &Snapshot, plugins: &PluginSet) -> Now {
        let (now, started, model) = (self.now(), Instant::now(), &self.scheduling.model);
        if self.queue.requeue_classes(snapshot, now) {
            self.queue.note_requeue_time(now, started.elapsed());
        }
        while let Ok(pod) = self.failures.try_recv() {
            self.queue.note_failed_binding(&pod, now);
        }
        self.queue.sync(snapshot, Revision::of(plugins, snapshot), now);
        if self.queue.take_has_new_claims()
            && let Err(error) = model.follow_storage().and_then(|()| model.follow_provisioning())
        {
            tracing::warn!(error = format!("{error:#}"), "cannot follow volumes");
        }
        self.scheduling.pending_pods.set(self.queue.len() as i64);
        self.scheduling.pending_gangs.set(self.queue.gang_count() as i64);
        now
    }

    /// The pod that the first `queue-sort` plugin wants next, or else the attempt's own.
    async fn sort(&self, attempt: &Attempt, now: Now) -> Arc<Pod> {
        let Attempt { invoker, plugins, snapshot, pod, .. } = attempt;
        for plugin in plugins.deciding(Interface::QueueSort) {
            // A pod that the plugin is not for keeps its turn.
            let mut pods = self.queue.contenders(MAX_CONTENDERS, now);
            pods.retain(|it| attempt.selects(plugin, it));
            if pods.len() < 2 || pods[0].key != pod.key {
                continue;
            }
            let question = Arc::new(Vec::from_iter(pods.iter().map(|it| facts::pod(it))));
            let invocation = Invocation::new(snapshot.clone(), Instant::now() + PATIENCE);
            match invoker.invoke(plugin, &invocation, &question).await {
                Outcome::Answered(Next(at)) => return pods.swap_remove(at),
                Outcome::Monitored(_) => {}
                Outcome::FailedClosed(_) | Outcome::Ignored(_) => break,
            }
        }
        pod.clone()
    }
}

impl From<Notice> for Action {
    fn from(notice: Notice) -> Self {
        match notice {
            Notice::Unschedulable(pod, message) => Self::Explain(pod, message),
            Notice::Gang(key, group, message) => Self::ExplainGang(key, group, message),
            Notice::Slow(pod) => Self::Delay(pod),
        }
    }
}

impl Now {
    fn ahead_by(skipped: Duration) -> Self {
        Self { instant: Instant::now() + skipped, timestamp: quarterdeck_formats::now() }
    }
}
