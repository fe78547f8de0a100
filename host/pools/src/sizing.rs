//! The facts about a pool, its plugin's answer, and the bounds that hold whatever that is.

use std::sync::Arc;
use std::time::{Duration, Instant};

use quarterdeck_cluster::{Model, Pod, Snapshot};
use quarterdeck_policy::{Invocation, Invoker, Outcome, Plugin, facts};
use quarterdeck_sandbox::wit::pool_sizing::{NodeState, Plan};
use quarterdeck_sandbox::wit::simulation::Shortfall;
use quarterdeck_sandbox::wit::{Kind, pool_sizing as wit, scale_down};
use quarterdeck_sandbox::{Facts, Failure, Interface};
use quarterdeck_victims::{MatchingPlugins, ZONE};

use crate::claims::Claim;
use crate::config::Pool;
use crate::nodes;
use crate::planning::{Need, Wait};
use crate::state::{Phase, State};
use crate::template::{self, Prospect};

const BUDGET: Duration = Duration::from_secs(30);

/// One look at one pool.
pub(super) struct Survey<'a> {
    pub pool: &'a Pool,
    pub state: &'a State,
    pub need: &'a Need,
    pub snapshot: &'a Snapshot,
    pub daemons: &'a [Arc<Pod>],
    pub claims: &'a [Claim],
    pub now: u64,
}

/// What a `pool-sizing` plugin is told.
#[derive(Clone, PartialEq)]
pub(super) struct PoolFacts {
    pub pool: Arc<wit::Pool>,
    pub shortfall: Option<Shortfall>,
}

impl Facts for PoolFacts {
    fn pool_shortfall(&self) -> Option<Shortfall> {
        self.shortfall.clone()
    }
}

impl Survey<'_> {
    /// The `orphans` count toward the pool's bounds.
    pub fn facts(&self, orphans: u32) -> PoolFacts {
        let Self { pool, state, need, snapshot, .. } = *self;
        let prospect =
            Prospect::new(pool, state.observed.as_ref().map(|it| &it.room), snapshot, self.daemons);
        let nodes = state.machines.values().map(|machine| {
            let index = snapshot.nodes().find(&machine.node);
            let row = index.and_then(|index| snapshot.nodes().row(index));
            let (state, free) = match (machine.phase, index) {
                (Phase::Ready, Some(index)) => (NodeState::Ready, template::free(snapshot, index)),
                (Phase::Booting, _) if machine.is_late(pool, self.now) => {
                    (NodeState::Booting, Default::default())
                }
                (Phase::Booting | Phase::Ready, _) => {
                    (NodeState::Booting, prospect.allocatable.clone())
                }
                (Phase::Leaving | Phase::Deleting, _) => (NodeState::Leaving, Default::default()),
            };
            wit::Node {
                name: machine.node.clone(),
                state,
                since: machine.since,
                free: facts::amounts(&free),
                jobs: row.map_or(0, |row| nodes::jobs(row).count() as u32),
                idle_since: machine.idle_since.filter(|_| !need.awaited.contains(&*machine.node)),
            }
        });
        let claims =
            self.claims.iter().filter(|claim| claim.is_live(self.now)).map(|claim| wit::Claim {
                name: claim.subject.key.name.to_string(),
                created: claim.created,
                expires: claim.expires.clone().unwrap_or_default(),
                node: state.node_held_by(claim).map(Into::into),
            });
        let pool = wit::Pool {
            name: pool.name.clone(),
            minimum: pool.minimum.saturating_sub(orphans),
            maximum: pool.maximum.saturating_sub(orphans),
            labels: facts::labels(&prospect.labels),
            room: facts::amounts(&prospect.allocatable),
            nodes: nodes.collect(),
            pending: need.pending.iter().map(|(pod, _)| facts::pod(pod)).collect(),
            claims: claims.collect(),
        };
        let left = (0..).zip(&need.pending).filter(|(_, (_, wait))| *wait != Wait::Booting);
        let shortfall = Shortfall { pods: left.map(|(at, _)| at).collect(), nodes: need.nodes };
        PoolFacts { pool: pool.into(), shortfall: Some(shortfall) }
    }
}

impl State {
    pub fn node_held_by(&self, claim: &Claim) -> Option<&str> {
        let holder =
            self.machines.values().find(|it| it.claim.as_deref() == Some(&claim.subject.uid));
        holder.map(|machine| machine.node.as_str())
    }
}

/// A pool reports what a plugin in monitor mode would do, so every answer is awaited.
pub(super) async fn ask(
    invoker: &Arc<Invoker>,
    model: &Model,
    plugin: &Arc<Plugin>,
    facts: Arc<PoolFacts>,
    now: u64,
) -> Result<Plan, Failure> {
    invoker.await_grants([plugin].into_iter(), BUDGET).await;
    let invocation = Invocation::new(model.snapshot(), Instant::now() + BUDGET);
    let invocation =
        Invocation { now, waits_for_monitored: true, ..invocation.with_facts(facts.clone()) };
    let answer = invoker.invoke(plugin, &invocation, &facts.pool).await.into_result();
    answer.unwrap_or_else(|| Ok(no_change()))
}

pub(super) fn no_change() -> Plan {
    Plan { add: 0, remove: 0, reason: String::new(), ask_again: None }
}

/// A machine that is leaving is still paid for, so it counts towards the maximum.
pub(super) fn bounded(mut plan: Plan, pool: &wit::Pool) -> Plan {
    let count =
        |test: fn(&wit::Node) -> bool| pool.nodes.iter().filter(|node| test(node)).count() as u32;
    let (staying, idle) =
        (count(|it| it.state != NodeState::Leaving), count(|it| it.idle_since.is_some()));
    if staying.saturating_add(plan.add) < pool.minimum {
        (plan.add, plan.reason) = (pool.minimum - staying, "the pool is below its minimum".into());
    } else if staying.saturating_sub(plan.remove) > pool.maximum {
        (plan.remove, plan.reason) =
            (staying - pool.maximum, "the pool is above its maximum".into());
    }
    plan.add = plan.add.min(pool.maximum.saturating_sub(count(|_| true)));
    plan.remove = plan.remove.min(idle).min(staying.saturating_sub(pool.minimum));
    plan
}

/// The idle nodes to give back: as the `scale-down` plugins say, or else the longest idle. None go
/// if a plugin holds them or fails, unless that plugin did not load and its failures are ignored.
pub(super) async fn choose_leavers(
    invoker: &Arc<Invoker>,
    model: &Model,
    pool: &wit::Pool,
    count: u32,
    held_since: Option<u64>,
) -> Vec<String> {
    let (snapshot, plugins) = (model.snapshot(), invoker.plugins());
    let mut idle = Vec::from_iter(pool.nodes.iter().filter(|node| node.idle_since.is_some()));
    idle.sort_by_key(|node| node.idle_since);
    let candidate = |node: &&wit::Node| {
        let row = snapshot.nodes().find(&node.name).and_then(|index| snapshot.nodes().row(index));
        let labels =
            row.and_then(|row| Some(row.node.as_ref()?.labels.clone())).unwrap_or_default();
        scale_down::Candidate {
            namespace: None,
            name: node.name.clone(),
            labels: facts::labels(&labels),
            created: node.since,
            load: Some(0.0),
            node: Some(node.name.clone()),
            zone: labels.get(ZONE).map(Into::into),
            node_pods: row.map_or(0, |row| row.pods.len() as u32),
            ready: true,
            doomed: false,
        }
    };
    let kind = Kind { api_version: "quarterdeck.dev/v1".into(), kind: "Pool".into() };
    let request = scale_down::Request {
        cause: scale_down::Cause::Pool,
        subject: scale_down::Subject { kind, namespace: None, name: pool.name.clone() },
        candidates: idle.iter().map(candidate).collect(),
        count,
        held_since,
    };
    let plugins = plugins.deciding(Interface::ScaleDown).into_iter().cloned().collect();
    let matching = MatchingPlugins {
        invoker: invoker.clone(),
        plugins,
        snapshot: snapshot.clone(),
        deadline: Instant::now() + BUDGET,
    };
    let positions = match matching.ask(request, None).await.answer {
        None => (0..count).collect(),
        Some((_, Outcome::Answered(scale_down::Choice::Remove(victims)))) => victims.positions,
        // That failure lasts, so waiting for it to pass would keep the machines for ever.
        Some((it, Outcome::Ignored(_))) if !it.is_loaded() => (0..count).collect(),
        Some(_) => Vec::new(),
    };
    positions.iter().filter_map(|&at| idle.get(at as usize)).map(|node| node.name.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `nodes` has a letter for each: idle, working or leaving.
    fn outcome(
        nodes: &str,
        (minimum, maximum): (u32, u32),
        (add, remove): (u32, u32),
    ) -> (u32, u32) {
        let node = |letter| wit::Node {
            name: String::new(),
            state: if letter == 'l' { NodeState::Leaving } else { NodeState::Ready },
            since: 0,
            free: Vec::new(),
            jobs: 0,
            idle_since: (letter == 'i').then_some(0),
        };
        let (name, labels, room, pending, claims) = Default::default();
        let pool = wit::Pool {
            name,
            minimum,
            maximum,
            labels,
            room,
            nodes: nodes.chars().map(node).collect(),
            pending,
            claims,
        };
        let plan = bounded(Plan { add, remove, ..no_change() }, &pool);
        (plan.add, plan.remove)
    }

    #[test]
    fn the_bounds_hold_whatever_the_plugin_says() {
        assert_eq!(outcome("wl", (0, 3), (u32::MAX, 0)), (1, 0));
        assert_eq!(outcome("iiw", (0, 3), (0, u32::MAX)), (0, 2));
        assert_eq!(outcome("iii", (2, 3), (0, 3)), (0, 1));
        assert_eq!(outcome("i", (3, 3), (0, 1)), (2, 0));
        assert_eq!(outcome("iiw", (0, 1), (5, 0)), (0, 2));
    }
}
