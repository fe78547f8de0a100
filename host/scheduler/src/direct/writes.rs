//! Runs the scheduler against an API server: carries out its actions, many at a time.

use std::sync::Arc;

use quarterdeck_cluster::Pod;
use quarterdeck_control::events::Events;
use quarterdeck_control::leadership::Leadership;
use quarterdeck_victims::LoadReader;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::task::TaskTracker;

use super::conditions::{Condition, Conditions, note};
use super::config::Config;
use super::groups::Groups;
use super::scheduler::{Action, Scheduler};
use crate::binder::Binder;
use crate::scheduling::Scheduling;

/// Decisions that may wait for a free connection.
const DECIDED_AHEAD: usize = 16;

const SLOW: &str = "The plugins are slow for this pod, so it waits for other such pods.";

pub(super) struct Writes {
    pub scheduling: Arc<Scheduling>,
    pub leadership: Leadership,
    pub binder: Binder,
    pub groups: Groups,
    pub failures: mpsc::UnboundedSender<Arc<Pod>>,
    pub tasks: TaskTracker,
    conditions: Arc<Conditions>,
    connections: Arc<Semaphore>,
    events: Option<Events>,
}

/// Schedules until the leadership ends, and then finishes the bindings that are under way.
pub async fn run(
    scheduling: Arc<Scheduling>,
    config: Config,
    leadership: Leadership,
    events: Events,
    loads: Arc<LoadReader>,
) {
    let (failures, failed) = mpsc::unbounded_channel();
    let (sender, mut actions) = mpsc::channel(DECIDED_AHEAD);
    let binder = Binder::new(scheduling.clone(), leadership.client.clone(), events.clone());
    let events = config.events.then_some(events);
    let writes = Arc::new(Writes {
        conditions: Conditions::start(scheduling.model.clone(), &leadership, events.clone()),
        groups: Groups::start(&leadership, events.clone()),
        connections: Semaphore::new(config.bind_concurrency.into()).into(),
        tasks: TaskTracker::new(),
        scheduling: scheduling.clone(),
        leadership: leadership.clone(),
        binder,
        failures,
        events,
    });
    let own = writes.clone();
    leadership.spawn(async move {
        if config.preemption {
            own.resume_evictions().await;
        }
        drop(own);
        Scheduler::new(scheduling, config, Some(loads), failed).run(sender).await;
    });

    while let Some(action) = actions.recv().await {
        match action {
            Action::Bind(plan) => writes.bind(plan).await,
            Action::Preempt(plan, message) => writes.preempt(plan, message).await,
            Action::Explain(pod, message) => writes.explain(&pod, "Unschedulable", message, None),
            Action::ExplainGang(key, group, message) => {
                writes.groups.report(key, group, Some(message))
            }
            // With another reason, autoscalers would add nodes.
            Action::Delay(pod) => writes.explain(&pod, "SchedulerError", SLOW.into(), None),
        }
    }
    writes.tasks.close();
    writes.tasks.wait().await;
}

impl Writes {
    /// Always `Some`, since the semaphore is never closed.
    pub async fn connection(&self) -> Option<OwnedSemaphorePermit> {
        self.connections.clone().acquire_owned().await.ok()
    }

    pub fn explain(
        &self,
        pod: &Pod,
        reason: &'static str,
        message: Arc<str>,
        node: Option<Arc<str>>,
    ) {
        self.conditions
            .set(pod.key.clone(), Condition { uid: pod.uid.clone(), reason, message, node });
    }

    pub fn record(&self, pod: &Pod, reason: &'static str, text: impl FnOnce() -> String) {
        if let Some(events) = &self.events {
            events.record(note(pod, reason, text()));
        }
    }
}
