//! Gangs of every size, three teams and three priorities, on two replicas whose leader is killed.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use http::Method;
use quarterdeck_testbed::figures::Report;
use quarterdeck_testbed::objects::{self, merged};
use quarterdeck_testbed::{ControlPlane, Pair};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::observer::{Gang, Observer};
use super::{GPUS_PER_NODE, Options, RACKS, gpu_node, quotas};
use crate::tiny;

const TEAMS: [&str; 3] = ["red", "green", "blue"];
/// Gangs that have been submitted and have not ended. They ask for about twice the cluster.
const IN_FLIGHT: usize = 20;
const RUNS_FOR: Duration = Duration::from_secs(4);
/// With nothing bound or deleted for this long, the gangs that wait are deadlocked.
const STANDSTILL: Duration = Duration::from_secs(60);

struct Run {
    pair: Pair,
    cluster: ControlPlane,
    observer: Observer,
    random: ChaCha8Rng,
    /// Creations and deletions, which must not hold up the observer.
    writes: JoinSet<Result<()>>,
    nodes: usize,
    ceiling: u32,
}

pub async fn measure(options: &Options, report: &mut Report) -> Result<()> {
    let (mut cluster, nodes) = (ControlPlane::start().await?, tiny::or(6, 96));
    let gpus = nodes as u32 * GPUS_PER_NODE;
    let (others, ceiling) = (
        [TEAMS.map(objects::namespace), [1, 2, 3].map(objects::priority_class)].concat(),
        gpus / 2,
    );
    cluster.admin.create_all((0..nodes).map(|at| gpu_node(at, 8, 32)).chain(others)).await?;
    cluster.start_kubelets().await?;
    let (config, quotas) = (
        json!({"scheduler": {"preemption": true, "gangWait": "20s"}}),
        quotas(&TEAMS, gpus / 3, ceiling),
    );
    let pair = Pair::start(&cluster, &config, |it| {
        Ok(it
            .plugin_with("team-quota", &quotas)
            .plugin_with("rack-affinity", RACKS)
            .plugin_with("node-score", "settings: {strategy: gpu}"))
    });
    let (pair, observer) = (pair.await?, Observer::start(&cluster.admin, ceiling).await?);
    let mut run = Run {
        pair,
        cluster,
        observer,
        random: ChaCha8Rng::seed_from_u64(1),
        writes: JoinSet::new(),
        nodes,
        ceiling,
    };

    let started = Instant::now();
    let (deadlocks, kills) = run.stream(options).await?;
    let gangs = run.observer.gangs.values();
    let (pods, preempted) = (
        gangs.clone().map(|it| it.size).sum::<usize>(),
        gangs.filter(|it| it.is_preempted).count(),
    );
    report.add(
        "mixed_s",
        &format!("{} gangs of {pods} pods in all, on {gpus} GPUs: seconds", options.gangs),
        started.elapsed().as_secs_f64(),
    );
    report.add("mixed_preempted", "  gangs that were preempted", preempted as f64);
    report.add("mixed_kills", "  kills of the leader while a gang was partly bound", kills as f64);
    report.add("deadlocks", "  gangs that never ran", deadlocks as f64).at_most(0.0);
    let (victims, needless) =
        if deadlocks == 0 { run.preemptions(options.preemptions).await? } else { (0, 0) };
    report.add(
        "victim_gangs",
        &format!(
            "{} gangs on a full cluster, one at a time: gangs that they preempted",
            options.preemptions
        ),
        victims as f64,
    );
    report.add("needless_victims", "  those that were needless", needless as f64).at_most(0.0);
    report
        .add("partial_gangs", "Gangs that stayed partly bound", run.observer.partial.len() as f64)
        .at_most(0.0);
    report
        .add(
            "quota_overshoots",
            "Bindings that took a team above its ceiling",
            run.observer.overshoots as f64,
        )
        .at_most(0.0);
    Ok(())
}

impl Run {
    /// Returns how many gangs never ran, and how often the leader was killed.
    async fn stream(&mut self, options: &Options) -> Result<(usize, usize)> {
        let mut kills = 0;
        loop {
            self.follow().await?;
            let gangs = &self.observer.gangs;
            let (submitted, open) =
                (gangs.len(), gangs.values().filter(|it| !it.is_over()).count());
            let is_binding = gangs
                .values()
                .any(|it| it.whole_since.is_none() && (1..it.size).contains(&it.running()));
            let is_due = |it: &Gang| {
                !it.is_finished
                    && !it.is_preempted
                    && it.whole_since.is_some_and(|it| it.elapsed() > RUNS_FOR)
            };
            for name in Vec::from_iter(
                gangs.iter().filter(|(_, it)| is_due(it)).map(|(name, _)| name.clone()),
            ) {
                self.finish(&name);
            }
            if self.observer.last_change.elapsed() > STANDSTILL
                || (submitted == options.gangs && open == 0)
            {
                return Ok((open, kills));
            } else if is_binding && kills < submitted * (options.kills + 1) / (options.gangs + 1) {
                let leader = self.pair.leader().await?;
                eprintln!("Killing the leader after {submitted} gangs");
                self.pair.daemons[leader].respawn().await?;
                kills += 1;
            } else if submitted < options.gangs && open < IN_FLIGHT {
                let (gang, priority) =
                    (self.random_gang(self.ceiling.min(256)), self.random.random_range(1..4));
                self.submit(gang, priority);
            }
        }
    }

    /// Only when nothing else changes can an outsider know what a preemptor had to choose from.
    /// Returns how many gangs were victims, and how many of those were needless.
    async fn preemptions(&mut self, count: usize) -> Result<(usize, usize)> {
        let (mut victims, mut needless) = (0, 0);
        for _ in 0..count {
            self.fill().await?;
            let gang = self.random_gang((self.nodes as u32 * GPUS_PER_NODE / 6).min(128));
            // Its team makes way within its guarantee, so that the gang is owed what it asks for.
            while self.observer.used_by(gang.team) + gang.size as u32 * gang.gpus_each
                > self.nodes as u32 * GPUS_PER_NODE / 3
            {
                let own = self
                    .observer
                    .gangs
                    .iter()
                    .find(|(_, it)| it.team == gang.team && !it.is_over())
                    .map(|it| it.0.clone());
                self.end(own).await?;
            }
            self.fill_with(|team| team != gang.team).await?;
            let before = self.observer.gangs.clone();
            let free = BTreeMap::from_iter(
                (0..self.nodes)
                    .map(|at| format!("node-{at}"))
                    .map(|it| (it.clone(), self.observer.free_on(&it))),
            );
            let (size, each, priority) =
                (gang.size, gang.gpus_each, self.random.random_range(1..4));
            let name = self.submit(gang, priority);
            self.until(|all| {
                all[&name].whole_since.is_some()
                    && all.values().all(|it| !it.is_preempted || it.is_over())
            })
            .await?;

            let gone = Vec::from_iter(
                before
                    .iter()
                    .filter(|(name, it)| !it.is_over() && self.observer.gangs[*name].is_preempted),
            );
            for (spared, _) in &gone {
                let mut free =
                    HashMap::<_, _>::from_iter(free.iter().map(|(node, free)| (node, *free)));
                for (_, victim) in gone.iter().filter(|(name, _)| name != spared) {
                    victim
                        .bound
                        .values()
                        .for_each(|(node, _)| *free.entry(node).or_default() += victim.gpus_each);
                }
                needless +=
                    usize::from(free.values().map(|it| it / each).sum::<u32>() as usize >= size);
            }
            victims += gone.len();
            self.end(Some(name)).await?;
        }
        Ok((victims, needless))
    }

    async fn fill(&mut self) -> Result<()> {
        self.fill_with(|_| true).await
    }

    /// Adds gangs of the lowest priority for as long as they fit without any preemption.
    async fn fill_with(&mut self, takes: impl Fn(&str) -> bool) -> Result<()> {
        for _ in 0..200 {
            let gang = self.random_gang(32);
            let slots: u32 = (0..self.nodes)
                .map(|at| self.observer.free_on(&format!("node-{at}")) / gang.gpus_each)
                .sum();
            if takes(gang.team)
                && slots as usize >= gang.size
                && self.observer.used_by(gang.team) + gang.size as u32 * gang.gpus_each
                    <= self.ceiling
            {
                let name = self.submit(gang, 1);
                self.until(|all| all[&name].whole_since.is_some()).await?;
            }
        }
        Ok(())
    }

    /// From 2 to 256 pods, and small ones more often.
    fn random_gang(&mut self, most_gpus: u32) -> Gang {
        loop {
            let (size, each) = (
                self.random.random_range(1.0..8.2_f64).exp2().min(256.0) as u32,
                1 << self.random.random_range(0..4),
            );
            if size * each <= most_gpus {
                return Gang::new(
                    TEAMS.choose(&mut self.random).unwrap_or(&""),
                    size as usize,
                    each,
                );
            }
        }
    }

    fn submit(&mut self, gang: Gang, priority: i32) -> String {
        let (name, admin) =
            (format!("gang-{}", self.observer.gangs.len()), self.cluster.admin.clone());
        let own = json!({"metadata": {"namespace": gang.team}, "spec": {"priorityClassName": format!("p{priority}")}});
        let pods = Vec::from_iter(
            objects::gang(&name, gang.size, gang.gpus_each).map(|it| merged(it, &own)),
        );
        self.writes.spawn(async move { Ok(admin.create_all(pods).await?) });
        self.observer.gangs.insert(name.clone(), gang);
        self.observer.last_change = Instant::now();
        name
    }

    fn finish(&mut self, name: &str) {
        let Some(gang) = self.observer.gangs.get_mut(name) else { return };
        gang.is_finished = true;
        let (admin, path) = (
            self.cluster.admin.clone(),
            format!(
                "/api/v1/namespaces/{}/pods?gracePeriodSeconds=0&labelSelector=gang%3D{name}",
                gang.team
            ),
        );
        self.writes.spawn(async move {
            Ok(admin.request(Method::DELETE, &path, &Value::Null).await.map(drop)?)
        });
    }

    async fn end(&mut self, name: Option<String>) -> Result<()> {
        let Some(name) = name else { return Ok(()) };
        self.finish(&name);
        self.until(|all| all[&name].is_over()).await
    }

    async fn until(&mut self, condition: impl Fn(&BTreeMap<String, Gang>) -> bool) -> Result<()> {
        while !condition(&self.observer.gangs) {
            self.follow().await?;
            if self.observer.last_change.elapsed() > STANDSTILL {
                let status = self.pair.daemons[self.pair.leader().await?].status().await?;
                bail!("nothing happens: {}", status["waitingGangs"]);
            }
        }
        Ok(())
    }

    async fn follow(&mut self) -> Result<()> {
        while let Some(written) = self.writes.try_join_next() {
            written??;
        }
        self.observer.follow().await
    }
}
