//! Carries out what a pool's saved state says: on nodes, on claims, and through the driver.

use std::collections::HashMap;
use std::time::Instant;

use anyhow::{Error, Result};
use quarterdeck_cluster::Snapshot;
use quarterdeck_formats::now;
use quarterdeck_formats::text::one_line;

use super::Controller;
use crate::claims::Claim;
use crate::driver::{self, Lock, Order};
use crate::lifecycle::{News, normal, warning};
use crate::nodes;
use crate::state::{Machine, Phase, Run, Setbacks, State, Store};

const MAX_OPEN_RUNS: usize = 16;

impl Controller {
    pub(super) async fn shape_nodes(&mut self, state: &State, snapshot: &Snapshot) -> Result<()> {
        let mut tainted = HashMap::new();
        for (name, machine) in &state.machines {
            let is_leaving = matches!(machine.phase, Phase::Leaving | Phase::Deleting);
            let table = snapshot.nodes();
            let node =
                table.find(&machine.node).and_then(|index| table.row(index)?.node.as_deref());
            if node.is_some_and(|node| !nodes::has_shape(self.pool(), node, is_leaving)) {
                nodes::shape(self.client(), self.pool(), &machine.node, is_leaving).await?;
            } else if is_leaving {
                tainted.insert(
                    name.clone(),
                    self.tainted.get(name).copied().unwrap_or_else(Instant::now),
                );
            }
        }
        self.tainted = tainted;
        Ok(())
    }

    /// Whether the pods that were on their way to a leaving machine have had time to arrive.
    pub(super) fn has_been_tainted(&self, machine: &str) -> bool {
        self.tainted.get(machine).is_some_and(|at| at.elapsed() >= self.pool().drain_wait())
    }

    /// A claim that cannot be written to must not stop the pool.
    pub(super) async fn answer_claims(&mut self, state: &State, claims: &[Claim]) {
        for claim in claims {
            let node = state.node_held_by(claim);
            let problem = match &claim.expires {
                _ if node != claim.told.as_deref() => claim.tell(self.client(), node).await.err(),
                Err(cause) => Some(Error::msg(cause.clone())),
                Ok(_) => None,
            };
            if let Some(text) = problem.map(|error| format!("{error:#}"))
                && self.said.insert(format!("{} {text}", claim.subject.uid))
            {
                self.record(claim.subject.clone(), warning("BadClaim", text));
            }
        }
    }

    /// The last look for pods comes right before every run that would destroy their node.
    pub(super) async fn start_driver(
        &mut self,
        store: &mut Store,
        mut state: State,
        snapshot: &Snapshot,
    ) -> Result<()> {
        let (mut order, mut news, now) = (Order::default(), Vec::new(), now());
        // During a rolling update, the daemon that this one replaces may still be at work.
        let host = quarterdeck_control::host_name();
        if state.open_runs.iter().any(|run| run.host != host && now <= run.last_possible()) {
            return Ok(());
        }
        // A run without it would have to make it again, or destroy it unchecked.
        if state
            .machines
            .iter()
            .any(|(name, it)| it.phase == Phase::Deleting && !self.has_been_tainted(name))
        {
            return Ok(());
        }
        for (name, machine) in &mut state.machines {
            let table = snapshot.nodes();
            let node = table.find(&machine.node).and_then(|at| table.row(at)?.node.as_deref());
            if self.has_been_tainted(name) && !machine.draining {
                // Pods that name a node which has gone are only waiting to be collected.
                if let Some(node) = node
                    && nodes::has_jobs_now(self.client(), &machine.node, node.ready).await?
                {
                    news.push(machine.back_out(now));
                } else if machine.phase != Phase::Deleting {
                    machine.enter(Phase::Deleting, now);
                }
            }
            if !std::mem::replace(&mut machine.ordered, true) {
                machine.since = now;
            }
            order.include(name, machine);
        }
        if order.has_work() {
            order.interrupted = state.open_runs.clone();
            state.open_runs.drain(..state.open_runs.len().saturating_sub(MAX_OPEN_RUNS));
            state.open_runs.push(Run { host, since: now, alive: now });
        }
        store.save(&state).await?;
        self.announce(store, news);
        let is_due = |period| self.last_run.is_none_or(|it| it.elapsed() >= period);
        if order.has_work() || driver::period(self.pool()).is_some_and(is_due) {
            let (pool, context) = (self.spec.pool.clone(), self.context.clone());
            self.last_run = Some(Instant::now());
            self.driver.spawn(async move {
                let outcome =
                    driver::run(&pool, &order, &context.shared.model, &context.leadership).await;
                (order, outcome)
            });
        }
        Ok(())
    }

    pub(super) async fn take_outcome(&self, state: &mut State, now: u64) -> Result<Vec<News>> {
        let pool = self.pool();
        let Some((order, outcome)) = &self.finished else {
            let running = state.open_runs.last_mut().filter(|_| !self.driver.is_empty());
            running
                .filter(|it| now >= it.alive + Run::HEARTBEAT_MS)
                .into_iter()
                .for_each(|it| it.alive = now);
            return Ok(Vec::new());
        };
        match outcome.lock {
            Lock::Free => state.open_runs.clear(),
            Lock::Untouched => state.open_runs.clone_from(&order.interrupted),
            Lock::MayBeHeld => {}
        }
        let mut news = Vec::new();
        for name in &outcome.done {
            if order.make.contains(name) {
                state.machines.entry(name.clone()).and_modify(|machine| machine.made = true);
            } else if let Some(machine) = state.machines.remove(name) {
                nodes::delete(self.client(), &machine.node).await?;
                news.push(normal("NodeRemoved", format!("{} is destroyed", machine.node)));
            }
        }
        for name in &outcome.found {
            let machine =
                Machine { ordered: true, made: true, ..Machine::new(pool.node_of(name), now) };
            state.machines.entry(name.clone()).or_insert(machine);
            news.push(normal(
                "NodeAdopted",
                format!("The driver has a machine that the pool did not order: {name}"),
            ));
        }
        for (name, machine) in state.machines.iter_mut().filter(|(_, it)| it.phase != Phase::Ready)
        {
            outcome.nodes.get(name).into_iter().for_each(|node| machine.node.clone_from(node));
        }
        self.shared().metrics.driver_ran(&pool.name, outcome.error.is_none());
        state.last_error =
            outcome.error.as_ref().map(|it| one_line(&format!("{it:#}"), 1000).into());
        match &outcome.error {
            None => state.runs = Setbacks::default(),
            Some(error) => {
                let wait = state.runs.note(pool, now);
                news.push(warning("DriverFailed", format!("Trying again in {wait}: {error:#}")));
            }
        }
        Ok(news)
    }
}
