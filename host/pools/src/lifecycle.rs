//! How a pool's machines move from phase to phase. Nothing here does any I/O.

use std::collections::{BTreeMap, BTreeSet};

use quarterdeck_cluster::{Node, Row, Snapshot};

use crate::claims::Claim;
use crate::config::{Driver, Pool};
use crate::driver::MACHINE;
use crate::nodes;
use crate::state::{Machine, Observed, Phase, Setbacks, State};

const OBSERVED_FOR_MS: u64 = 12 * 3_600_000;
/// Something that people should hear of, once the state that has it is saved.
pub(super) struct News {
    pub reason: &'static str,
    pub is_warning: bool,
    pub text: String,
}

pub(super) fn normal(reason: &'static str, text: String) -> News {
    News { reason, is_warning: false, text }
}

pub(super) fn warning(reason: &'static str, text: String) -> News {
    News { reason, is_warning: true, text }
}

pub(super) fn millis(duration: std::time::Duration) -> u64 {
    duration.as_millis() as u64
}

impl Setbacks {
    /// Returns the wait, for people.
    pub fn note(&mut self, pool: &Pool, now: u64) -> String {
        self.in_a_row = self.in_a_row.saturating_add(1);
        self.retry_at = now + millis(pool.backoff(self.in_a_row));
        humantime::format_duration(pool.backoff(self.in_a_row)).to_string()
    }
}

impl State {
    /// Brings the phases in step with the cluster.
    pub fn observe(
        &mut self,
        pool: &Pool,
        snapshot: &Snapshot,
        claims: &[Claim],
        now: u64,
    ) -> Vec<News> {
        let (table, mut news) = (snapshot.nodes(), Vec::new());
        let claims: Vec<_> =
            claims.iter().filter(|claim| claim.is_live(now)).map(|it| &*it.subject.uid).collect();
        for machine in self.machines.values_mut() {
            let row = table.find(&machine.node).and_then(|index| table.row(index));
            let node = row.and_then(|row| row.node.as_deref());
            let (name, has_jobs) =
                (machine.node.clone(), row.is_some_and(|row| nodes::jobs(row).next().is_some()));
            let is_claimed = machine.claim.is_some() && node.is_some_and(|node| node.ready);
            match machine.phase {
                Phase::Booting if node.is_some_and(|node| nodes::has_joined(pool, node)) => {
                    machine.enter(Phase::Ready, now);
                    self.joins = Setbacks::default();
                    news.extend(node.and_then(|node| shortfall(pool, node)));
                    news.push(normal("NodeJoined", format!("{name} is ready")));
                }
                Phase::Booting if machine.is_late(pool, now) && !has_jobs && !is_claimed => {
                    machine.enter(Phase::Leaving, now);
                    let wait = self.joins.note(pool, now);
                    let text = format!(
                        "{name} was not ready in time, and is given back; no node is added for {wait}"
                    );
                    news.push(warning("JoinTimedOut", text));
                }
                Phase::Ready if node.is_none_or(|node| !node.ready) => {
                    machine.enter(Phase::Booting, now);
                    news.push(warning(
                        "NodeLost",
                        format!("{name} is no longer ready, and has until joinTimeout"),
                    ));
                }
                Phase::Leaving if machine.draining => machine.draining = has_jobs,
                Phase::Leaving if has_jobs => news.push(machine.back_out(now)),
                _ => {}
            }
            let stays = matches!(machine.phase, Phase::Booting | Phase::Ready);
            machine.claim.take_if(|uid| !stays || !claims.contains(&uid.as_str()));
            let is_idle = machine.phase == Phase::Ready && !has_jobs && machine.claim.is_none();
            machine.idle_since = is_idle.then(|| machine.idle_since.unwrap_or(now));
        }
        self.note_free_resources(pool, snapshot, now);
        self.grant(&claims);
        news
    }

    fn grant(&mut self, claims: &[&str]) {
        for &uid in claims {
            if self.machines.values().all(|machine| machine.claim.as_deref() != Some(uid))
                && let Some(idle) = self.machines.values_mut().find(|it| it.idle_since.is_some())
            {
                (idle.claim, idle.idle_since) = (Some(uid.into()), None);
            }
        }
    }

    fn note_free_resources(&mut self, pool: &Pool, snapshot: &Snapshot, now: u64) {
        let (table, template) = (snapshot.nodes(), template_size(pool));
        let ready = self.machines.values().filter(|machine| machine.phase == Phase::Ready);
        let rows =
            Vec::from_iter(ready.filter_map(|machine| table.row(table.find(&machine.node)?)));
        let largest = |name: &String| {
            Some((name.clone(), rows.iter().map(|row| row.free_when_empty(name)).max()?))
        };
        self.observed.take_if(|it| it.template != template || it.until <= now);
        let offered =
            rows.iter().take(1).flat_map(|row| &row.node).flat_map(|it| it.allocatable.iter());
        let on_all =
            offered.filter(|(name, _)| rows.iter().all(|row| row.free_when_empty(name) > 0));
        let names = BTreeSet::from_iter(
            on_all.map(|(name, _)| name.into()).chain(template.keys().cloned()),
        );
        if let Some(room) = names.iter().map(largest).collect::<Option<BTreeMap<_, _>>>()
            && self
                .observed
                .as_ref()
                .is_none_or(|it| it.room != room || it.until < now + OBSERVED_FOR_MS / 2)
        {
            self.observed = Some(Observed { template, room, until: now + OBSERVED_FOR_MS });
        }
    }

    /// Returns the names of the new nodes.
    pub fn add(&mut self, pool: &Pool, count: u32, now: u64) -> Vec<String> {
        let mut added = Vec::new();
        while added.len() < count as usize {
            let name = pool.new_name();
            if !self.machines.contains_key(&name) {
                added.push(pool.node_of(&name));
                self.machines.insert(name.clone(), Machine::new(pool.node_of(&name), now));
            }
        }
        added
    }

    /// Gives up machines that the driver keeps failing to make, and that no pod waits for any more.
    pub fn cancel(&mut self, pool: &Pool, needless: &[String], now: u64) -> Option<News> {
        // One lot at a time, since a plugin that wants spare machines orders them again at once.
        let is_shrinking =
            self.machines.values().any(|it| matches!(it.phase, Phase::Leaving | Phase::Deleting));
        let spare = self.machines.len().saturating_sub(pool.minimum as usize);
        let needless = needless.get(..spare).unwrap_or(needless);
        if is_shrinking || needless.is_empty() {
            return None;
        }
        let cancelled = self.machines.values_mut().filter(|it| needless.contains(&it.node));
        cancelled.for_each(|it| it.enter(Phase::Deleting, now));
        Some(normal(
            "NodesLeaving",
            format!("Giving up {}: no pod waits for it any more", needless.join(", ")),
        ))
    }

    pub fn is_draining(&self) -> bool {
        self.machines.values().any(|it| it.draining)
    }

    /// Begins to empty a node.
    pub fn drain(&mut self, node: &str, now: u64) {
        for machine in self.machines.values_mut().filter(|it| it.node == node) {
            machine.enter(Phase::Leaving, now);
            machine.draining = true;
        }
    }

    /// Cluster API names its Nodes itself, and copies to each the label that the driver gave its Machine.
    pub fn find_nodes(&mut self, pool: &Pool, snapshot: &Snapshot) {
        if !matches!(pool.driver.get(), Ok(Driver::ClusterApi(_))) {
            return;
        }
        for (name, machine) in self.machines.iter_mut().filter(|(_, it)| it.phase != Phase::Ready) {
            let is_up = |row: &&Row| row.node.as_ref().is_some_and(|it| it.ready && !it.cordoned);
            if let Some(row) =
                nodes::labelled(snapshot, MACHINE, name).into_iter().max_by_key(is_up)
            {
                machine.node = row.name.to_string();
            }
        }
    }

    /// The idle nodes that stay take over the latest of the idle times. So whichever were chosen, it
    /// is the longest waits that have ended.
    pub fn retire(&mut self, nodes: &[String], now: u64) {
        let mut times =
            Vec::from_iter(self.machines.values().filter_map(|machine| machine.idle_since));
        times.sort_unstable();
        self.machines
            .values_mut()
            .filter(|it| nodes.contains(&it.node))
            .for_each(|it| it.enter(Phase::Leaving, now));
        let mut staying =
            Vec::from_iter(self.machines.values_mut().filter(|it| it.idle_since.is_some()));
        staying.sort_by_key(|machine| machine.idle_since);
        staying.into_iter().rev().for_each(|machine| machine.idle_since = times.pop());
    }
}

impl Machine {
    pub fn is_late(&self, pool: &Pool, now: u64) -> bool {
        self.ordered && now >= self.since + millis(pool.join_timeout())
    }

    /// A machine that the driver has begun to destroy has to be made whole again.
    pub fn back_out(&mut self, now: u64) -> News {
        self.made &= self.phase != Phase::Deleting;
        self.enter(Phase::Booting, now);
        normal("NodeKept", format!("{} stays, since a pod arrived on it", self.node))
    }
}

fn shortfall(pool: &Pool, node: &Node) -> Option<News> {
    let promised = pool.resources();
    let short = promised.iter().filter(|(name, amount)| node.allocatable.get(name) < *amount);
    let short = Vec::from_iter(short.map(|(name, _)| name)).join(" and ");
    let text = format!("A node has less {short} than the template says, so the real size is used");
    (!short.is_empty()).then(|| warning("TemplateTooLarge", text))
}

fn template_size(pool: &Pool) -> BTreeMap<String, i64> {
    pool.resources().iter().map(|(name, amount)| (name.into(), amount)).collect()
}
