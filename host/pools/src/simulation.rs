//! Replays jobs through a pool's real plugin, on a simulated clock. Only resources are simulated.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use quarterdeck_cluster::{Model, Resources, Snapshot};
use quarterdeck_formats::Quantity;
use quarterdeck_formats::config::{duration, or_default};
use quarterdeck_policy::{Invoker, Plugin, facts};
use quarterdeck_sandbox::wit::{self, pool_sizing};
use serde::{Deserialize, Serialize};

use crate::config::Pool;
use crate::lifecycle::millis;
use crate::sizing::{self, PoolFacts};
use crate::template::Prospect;

const MAX_JOBS: usize = 100_000;
const MAX_STEPS: usize = 1_000_000;
const HOUR: f64 = 3_600_000.0;
const YEAR: Duration = Duration::from_secs(366 * 86_400);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Scenario {
    #[serde(deserialize_with = "duration")]
    join_time: Option<Duration>,
    #[serde(deserialize_with = "or_default")]
    jobs: Vec<Jobs>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Jobs {
    #[serde(default, deserialize_with = "duration")]
    at: Option<Duration>,
    #[serde(deserialize_with = "duration")]
    runs: Option<Duration>,
    count: Option<u32>,
    #[serde(default)]
    priority: i32,
    /// The whole node if not given.
    requests: Option<BTreeMap<Box<str>, Quantity>>,
}

#[derive(Clone)]
struct Job {
    at: u64,
    runs: u64,
    priority: i32,
    requests: Resources,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Totals {
    pub node_hours: f64,
    /// Those in which a node had a job.
    pub busy_hours: f64,
    pub nodes_started: u32,
    pub mean_wait_hours: f64,
    pub longest_wait_hours: f64,
    /// The jobs that the plugin never started a node for.
    pub never_ran: usize,
}

struct Node {
    ready_at: u64,
    idle_since: Option<u64>,
    /// Each with the time that it ends.
    jobs: Vec<(u64, Job)>,
}

struct World {
    now: u64,
    allocatable: Resources,
    /// The next one last.
    future: Vec<Job>,
    waiting: Vec<Job>,
    nodes: Vec<Node>,
    waits: Vec<f64>,
    totals: Totals,
}

impl Scenario {
    pub async fn replay(
        &self,
        invoker: &Arc<Invoker>,
        model: &Model,
        pool: &Pool,
        plugin: &Arc<Plugin>,
    ) -> Result<Totals> {
        let snapshot: &Snapshot = &model.snapshot();
        let daemons = super::template::daemon_pods(snapshot).map_err(anyhow::Error::msg)?;
        let Prospect { labels, allocatable, .. } = Prospect::new(pool, None, snapshot, &daemons);
        let join_time = millis(self.join_time.unwrap_or(Duration::from_secs(600)).min(YEAR));
        ensure!(
            join_time < millis(pool.join_timeout()),
            "`joinTime` is not below the pool's `joinTimeout`, so no node would ever join"
        );
        let (waiting, nodes, waits, totals) = Default::default();
        let mut world = World {
            now: 0,
            future: self.jobs(&allocatable)?,
            allocatable,
            waiting,
            nodes,
            waits,
            totals,
        };
        for _ in 0..MAX_STEPS {
            world.run_jobs();
            let pool_facts = world.facts(pool, facts::labels(&labels)).into();
            let facts = Arc::new(PoolFacts { pool: pool_facts, shortfall: None });
            let plan = sizing::ask(invoker, model, plugin, facts.clone(), world.now)
                .await
                .context("the plugin failed")?;
            let plan = sizing::bounded(plan, &facts.pool);
            world.resize(&plan, join_time);
            let again = if plan.add + plan.remove > 0 {
                Some(0)
            } else {
                plan.ask_again.map(|wait| wait.max(1))
            };
            if !world.advance(again, pool.minimum) {
                return Ok(world.finish());
            }
        }
        anyhow::bail!("the pool had not come to rest after {MAX_STEPS} steps")
    }

    fn jobs(&self, allocatable: &Resources) -> Result<Vec<Job>> {
        let mut all = Vec::new();
        for (at, jobs) in self.jobs.iter().enumerate() {
            let whole = || allocatable.iter().filter(|(name, _)| *name != "pods").collect();
            let requests: Resources = jobs.requests.clone().map_or_else(whole, Into::into);
            let count = jobs.count.unwrap_or(1) as usize;
            ensure!(all.len() + count <= MAX_JOBS, "there are more than {MAX_JOBS} jobs");
            if let Some((name, _)) = requests.iter().find(|(name, it)| *it > allocatable.get(name))
            {
                anyhow::bail!("jobs[{at}] does not fit: the pool's template has too little {name}");
            }
            let times = [jobs.at, jobs.runs].map(Option::unwrap_or_default);
            ensure!(
                times.iter().all(|time| *time <= YEAR),
                "jobs[{at}]: times must be within a year"
            );
            all.extend(vec![
                Job {
                    at: millis(times[0]),
                    runs: millis(times[1]),
                    priority: jobs.priority,
                    requests
                };
                count
            ]);
        }
        ensure!(!all.is_empty(), "there are no `jobs`");
        all.sort_by_key(|job| job.at);
        all.reverse();
        Ok(all)
    }
}

impl Node {
    fn free(&self, allocatable: &Resources) -> Resources {
        let used = |name| {
            self.jobs
                .iter()
                .map(|(_, job)| if name == "pods" { 1 } else { job.requests.get(name) })
                .sum::<i64>()
        };
        allocatable.iter().map(|(name, all)| (name, all - used(name))).collect()
    }
}

impl World {
    /// Ends the jobs that are done, and starts those that fit, by priority and then by age.
    fn run_jobs(&mut self) {
        let now = self.now;
        self.waiting.extend(std::iter::from_fn(|| self.future.pop_if(|job| job.at <= now)));
        self.waiting.sort_by_key(|job| (std::cmp::Reverse(job.priority), job.at));
        for node in self.nodes.iter_mut().filter(|node| node.ready_at <= now) {
            node.jobs.retain(|(ends, _)| *ends > now);
            let mut free = node.free(&self.allocatable);
            self.waiting.retain(|job| {
                let fits = free.get("pods") > 0
                    && job.requests.iter().all(|(name, it)| it <= free.get(name));
                if fits {
                    node.jobs.push((now + job.runs.max(1), job.clone()));
                    self.waits.push((now - job.at) as f64 / HOUR);
                    free = node.free(&self.allocatable);
                }
                !fits
            });
            node.idle_since = node.jobs.is_empty().then(|| node.idle_since.unwrap_or(now));
        }
        self.waiting.sort_by_key(|job| job.at);
    }

    fn facts(&self, pool: &Pool, labels: Vec<wit::Label>) -> pool_sizing::Pool {
        let node = |(at, node): (usize, &Node)| pool_sizing::Node {
            name: format!("node-{at}"),
            state: if node.ready_at <= self.now {
                pool_sizing::NodeState::Ready
            } else {
                pool_sizing::NodeState::Booting
            },
            since: node.ready_at.min(self.now),
            free: facts::amounts(&node.free(&self.allocatable)),
            jobs: node.jobs.len() as u32,
            idle_since: node.idle_since,
        };
        let pod = |(at, job): (usize, &Job)| wit::Pod {
            namespace: "default".into(),
            name: format!("job-{at}"),
            labels: Vec::new(),
            requests: facts::amounts(&job.requests),
            priority: job.priority,
            created: job.at,
        };
        pool_sizing::Pool {
            name: pool.name.clone(),
            minimum: pool.minimum,
            maximum: pool.maximum,
            labels,
            room: facts::amounts(&self.allocatable),
            nodes: self.nodes.iter().enumerate().map(node).collect(),
            pending: self.waiting.iter().enumerate().map(pod).collect(),
            claims: Vec::new(),
        }
    }

    fn resize(&mut self, plan: &pool_sizing::Plan, join_time: u64) {
        self.nodes.sort_by_key(|node| node.idle_since.unwrap_or(u64::MAX));
        self.nodes.drain(..plan.remove as usize);
        let new = || Node { ready_at: self.now + join_time, idle_since: None, jobs: Vec::new() };
        self.nodes.extend(std::iter::repeat_with(new).take(plan.add as usize));
        self.totals.nodes_started += plan.add;
    }

    /// Moves on to the next thing that happens. Returns false if nothing more will.
    fn advance(&mut self, ask_again: Option<u64>, minimum: u32) -> bool {
        let ends = self.nodes.iter().flat_map(|node| node.jobs.iter().map(|(ends, _)| *ends));
        let joins = self.nodes.iter().map(|node| node.ready_at).filter(|&at| at > self.now);
        let has_purpose = !self.waiting.is_empty() || self.nodes.len() > minimum as usize;
        let timer = ask_again.filter(|_| has_purpose).map(|wait| self.now.saturating_add(wait));
        let next = ends.chain(joins).chain(self.future.last().map(|job| job.at)).chain(timer).min();
        let Some(next) = next.filter(|&next| next < 3 * millis(YEAR)) else { return false };
        let hours = (next - self.now) as f64 / HOUR;
        self.totals.node_hours += hours * self.nodes.len() as f64;
        self.totals.busy_hours +=
            hours * self.nodes.iter().filter(|node| !node.jobs.is_empty()).count() as f64;
        self.now = next;
        true
    }

    fn finish(self) -> Totals {
        Totals {
            mean_wait_hours: self.waits.iter().fold(0.0, |sum, wait| sum + wait)
                / self.waits.len().max(1) as f64,
            longest_wait_hours: self.waits.iter().copied().fold(0.0, f64::max),
            never_ran: self.waiting.len(),
            ..self.totals
        }
    }
}
