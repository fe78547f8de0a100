//! Follows every pod, and notes when it was created, bound and running.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use futures::stream::BoxStream;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{ApiResource, Object};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use quarterdeck_testbed::User;
use serde::Deserialize;

use super::jobs::Job;

const PROGRESS: Duration = Duration::from_secs(5);

type Watched = Object<Spec, Status>;

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Status {
    phase: Option<String>,
    #[serde(default)]
    conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Deserialize)]
struct Condition {
    reason: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    New,
    Unschedulable,
    Bound,
    Running,
}

struct Known {
    job: Job,
    state: State,
    node: Option<String>,
    created: Instant,
}

/// How many pods of each job are in each state.
#[derive(Debug, Default, Clone, Copy)]
pub struct Census([[usize; 4]; 2]);

/// What has happened since it was last taken.
pub struct Activity {
    pub started: Instant,
    pub binds: Vec<Instant>,
    /// From a pod's creation, or from `started` if that is later, until it ran.
    pub startups: Vec<Duration>,
    pub deletions: usize,
}

pub struct Observer {
    events: BoxStream<'static, watcher::Result<Event<Watched>>>,
    pods: HashMap<String, Known>,
    /// The uid of the pod on each node.
    occupants: HashMap<String, String>,
    /// The uids in a list that is under way.
    listed: std::collections::HashSet<String>,
    census: Census,
    activity: Activity,
    pub started: Instant,
    /// Seconds since `started`, and the census then.
    pub history: Vec<(f64, Census)>,
}

impl Census {
    pub fn count(&self, job: Job, state: State) -> usize {
        self.0[job as usize][state as usize]
    }

    pub fn total(&self, job: Job) -> usize {
        self.0[job as usize].iter().sum()
    }

    pub fn waiting(&self) -> usize {
        self.0.iter().map(|job| job[State::New as usize] + job[State::Unschedulable as usize]).sum()
    }
}

impl Activity {
    fn new() -> Self {
        Self { started: Instant::now(), binds: Vec::new(), startups: Vec::new(), deletions: 0 }
    }
}

impl Observer {
    pub fn new(user: &User) -> Self {
        let pods = Api::<Watched>::all_with(user.client(), &ApiResource::erase::<Pod>(&()));
        Self {
            events: watcher::watcher(pods, watcher::Config::default()).default_backoff().boxed(),
            pods: HashMap::new(),
            occupants: HashMap::new(),
            listed: Default::default(),
            census: Census::default(),
            activity: Activity::new(),
            started: Instant::now(),
            history: Vec::new(),
        }
    }

    pub fn take_activity(&mut self) -> Activity {
        std::mem::replace(&mut self.activity, Activity::new())
    }

    /// Fails if two pods are ever on one node.
    pub async fn until(&mut self, condition: impl Fn(&Census) -> bool) -> Result<()> {
        let (mut ticks, mut shown) =
            (tokio::time::interval(Duration::from_millis(500)), Instant::now());
        while !condition(&self.census) {
            tokio::select! {
                event = self.events.next() => match event.context("the watch ended")? {
                    Ok(event) => self.note(event)?,
                    Err(error) => eprintln!("  the observer's watch failed, and starts again: {error}"),
                },
                _ = ticks.tick() => self.history.push((self.started.elapsed().as_secs_f64(), self.census)),
            }
            if shown.elapsed() > PROGRESS {
                shown = Instant::now();
                let [training, inference] =
                    [Job::Training, Job::Inference].map(|it| self.census.count(it, State::Running));
                let (seconds, waiting) =
                    (self.activity.started.elapsed().as_secs(), self.census.waiting());
                eprintln!(
                    "  {seconds:>4} s: {training} training, {inference} inference, {waiting} pending"
                );
            }
        }
        self.history.push((self.started.elapsed().as_secs_f64(), self.census));
        Ok(())
    }

    fn note(&mut self, event: Event<Watched>) -> Result<()> {
        match event {
            Event::Init => self.occupants.clear(),
            Event::InitApply(pod) => {
                self.listed.extend(pod.metadata.uid.clone());
                self.update(pod)?;
            }
            Event::InitDone => {
                let listed = std::mem::take(&mut self.listed);
                let gone =
                    Vec::from_iter(self.pods.keys().filter(|uid| !listed.contains(*uid)).cloned());
                gone.iter().for_each(|uid| self.remove(uid));
            }
            Event::Apply(pod) => self.update(pod)?,
            Event::Delete(pod) => self.remove(&pod.metadata.uid.unwrap_or_default()),
        }
        Ok(())
    }

    fn update(&mut self, pod: Watched) -> Result<()> {
        let (uid, status) =
            (pod.metadata.uid.unwrap_or_default(), pod.status.context("no status")?);
        let is_training =
            pod.metadata.name.is_some_and(|name| name.starts_with(Job::Training.name()));
        let (job, now) = (if is_training { Job::Training } else { Job::Inference }, Instant::now());
        let is_refused =
            status.conditions.iter().any(|it| it.reason.as_deref() == Some("Unschedulable"));
        let state = match (&pod.spec.node_name, status.phase.as_deref()) {
            (Some(_), Some("Running")) => State::Running,
            (Some(_), _) => State::Bound,
            (None, _) if is_refused => State::Unschedulable,
            (None, _) => State::New,
        };
        if let Some(node) = &pod.spec.node_name {
            ensure!(
                *self.occupants.entry(node.clone()).or_insert(uid.clone()) == uid,
                "{node} has two pods"
            );
        }
        let counts = &mut self.census.0[job as usize];
        let known = self.pods.entry(uid).or_insert_with(|| {
            counts[State::New as usize] += 1;
            Known { job, state: State::New, node: None, created: now }
        });
        if known.node.is_none() && pod.spec.node_name.is_some() {
            self.activity.binds.push(now);
        }
        if known.state != State::Running && state == State::Running {
            self.activity.startups.push(now - known.created.max(self.activity.started));
        }
        counts[known.state as usize] -= 1;
        counts[state as usize] += 1;
        (known.state, known.node) = (state, pod.spec.node_name);
        Ok(())
    }

    fn remove(&mut self, uid: &str) {
        let Some(known) = self.pods.remove(uid) else { return };
        self.census.0[known.job as usize][known.state as usize] -= 1;
        self.activity.deletions += 1;
        if let Some(node) =
            known.node.filter(|node| self.occupants.get(node).is_some_and(|it| it == uid))
        {
            self.occupants.remove(&node);
        }
    }
}
