//! Empties one node of a pool at a time, so that the pool can give it back.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use quarterdeck_cluster::Pod;
use quarterdeck_control::api::{Target, answered};
use quarterdeck_formats::text::one_line;
use quarterdeck_policy::Plugin;
use quarterdeck_sandbox::Interface;
use serde_json::json;

use super::{Context, Controller};
use crate::consolidation::Consolidation;
use crate::lifecycle::{News, millis, normal, warning};
use crate::planning::Need;
use crate::state::{Machine, Phase, State};

/// Each costs a few requests.
const MAX_TRIED_AT_ONCE: usize = 10;

#[derive(Default)]
pub(super) struct Attempts {
    next_look: u64,
    /// Until when each node is left alone.
    spared: HashMap<String, u64>,
    /// Why an eviction was last refused.
    refusal: Option<String>,
    /// Why the last look came to no decision.
    pub failure: Option<String>,
}

impl Context {
    async fn consolidation<'a>(
        &'a self,
        pool: &'a str,
        plugin: &'a Arc<Plugin>,
    ) -> Consolidation<'a> {
        Consolidation {
            invoker: &self.shared.invoker,
            client: &self.leadership.client,
            loads: &self.loads,
            plugin,
            pool,
            moves: self.planner.lock().await.views().map(|it| it.state.moves.clone()).collect(),
            snapshot: self.shared.model.snapshot(),
        }
    }
}

impl Controller {
    pub(super) async fn consolidate(
        &mut self,
        state: &mut State,
        need: &Need,
        now: u64,
        news: &mut Vec<News>,
    ) {
        let is_due = now >= self.attempts.next_look;
        let result = match state.machines.iter_mut().find(|(_, it)| it.draining) {
            Some((name, machine)) => {
                let objection = self.go_on(name, machine, need, now).await;
                if let Ok(Some(why)) = &objection {
                    machine.enter(Phase::Booting, now);
                    let until = now + millis(self.pool().backoff(u32::MAX));
                    self.attempts.spared.insert(machine.node.clone(), until);
                    news.push(warning("NodeKept", format!("{} stays, since {why}", machine.node)));
                }
                objection.map(drop)
            }
            None if is_due => self.choose_node(state, need, now, news).await,
            None => return,
        };
        if is_due {
            self.attempts.next_look = now + millis(self.pool().drain_wait());
            self.attempts.failure =
                result.err().map(|it| format!("No node is consolidated: {it:#}"));
        }
    }

    /// `None` if the pool is not to be consolidated.
    fn consolidating_plugin(&self) -> Result<Option<Arc<Plugin>>> {
        let (plugins, name) = (self.shared().invoker.plugins(), &self.pool().plugin);
        if !self.pool().consolidate || plugins.is_off(name) {
            return Ok(None);
        }
        let plugin = plugins
            .deciding(Interface::Consolidation)
            .into_iter()
            .find(|it| it.name() == name)
            .cloned();
        plugin.map(Some).with_context(|| format!("there is no consolidation plugin {name}"))
    }

    async fn choose_node(
        &mut self,
        state: &mut State,
        need: &Need,
        now: u64,
        news: &mut Vec<News>,
    ) -> Result<()> {
        let (context, pool) = (self.context.clone(), self.spec.pool.clone());
        let is_settled =
            state.machines.values().all(|it| it.phase == Phase::Ready && it.idle_since.is_none());
        let can_shrink = state.machines.len() + self.orphans.nodes.len() > pool.minimum as usize;
        let is_quiet = need.pending.is_empty() && need.awaited.is_empty();
        let Some(plugin) =
            self.consolidating_plugin()?.filter(|_| is_settled && can_shrink && is_quiet)
        else {
            return Ok(());
        };
        let consolidation = context.consolidation(&pool.name, &plugin).await;
        self.attempts.spared.retain(|_, until| now < *until);
        let open = state
            .machines
            .values()
            .filter(|it| it.claim.is_none() && !self.attempts.spared.contains_key(&it.node));
        for node in consolidation
            .choose(open.map(|it| &*it.node))
            .await?
            .into_iter()
            .take(MAX_TRIED_AT_ONCE)
        {
            let name = node.name;
            let (reason, text) = match consolidation.check(&name).await? {
                Err(why) => {
                    ("NotConsolidated", format!("{name} is little used, and stays since {why}"))
                }
                Ok(_) if !plugin.is_enforcing() => {
                    ("Monitored", format!("{} would empty {name}", pool.plugin))
                }
                Ok(pods) => {
                    news.extend(self.begin(state, &name, &pods, now).await);
                    break;
                }
            };
            self.attempts.spared.insert(name, now + millis(pool.backoff(1)));
            news.extend(self.said.insert(text.clone()).then(|| normal(reason, text)));
        }
        Ok(())
    }

    /// Does nothing while another pool empties a node, since each could count on the other's room.
    async fn begin(
        &mut self,
        state: &mut State,
        node: &str,
        pods: &[Arc<Pod>],
        now: u64,
    ) -> Option<News> {
        let (mut planner, pool) = (self.context.planner.lock().await, &self.spec.pool);
        let mut view = planner.views().find(|it| it.pool.name == pool.name)?.clone();
        planner.views().all(|it| !it.state.is_draining()).then_some(())?;
        state.drain(node, now);
        pods.iter().for_each(|it| state.moves.note(it, now, now + millis(pool.join_timeout())));
        view.state = state.clone();
        planner.show(&pool.name, Some(view));
        self.attempts.refusal = None;
        Some(normal("Consolidating", format!("Emptying {node}, whose pods all fit other nodes")))
    }

    /// Checks a tainted node anew, and evicts its pods. Returns why the node has to stay after all.
    async fn go_on(
        &mut self,
        name: &str,
        machine: &Machine,
        need: &Need,
        now: u64,
    ) -> Result<Option<String>> {
        let (context, pool) = (self.context.clone(), self.spec.pool.clone());
        let Some(plugin) =
            self.consolidating_plugin().ok().flatten().filter(|it| it.is_enforcing())
        else {
            return Ok(Some("consolidation is off".into()));
        };
        if !need.pending.is_empty() {
            return Ok(Some("pods wait for the pool".into()));
        } else if now >= machine.since + millis(pool.join_timeout()) {
            let cause = self.attempts.refusal.as_deref().unwrap_or("no eviction was refused");
            return Ok(Some(format!("its pods did not leave in time ({cause})")));
        } else if now < self.attempts.next_look || !self.has_been_tainted(name) {
            return Ok(None);
        }
        // The moves have this very one by now.
        let consolidation =
            Consolidation { moves: Vec::new(), ..context.consolidation(&pool.name, &plugin).await };
        let checked = consolidation.check(&machine.node).await?;
        for pod in checked.iter().flatten() {
            self.evict(pod).await;
        }
        Ok(checked.err())
    }

    /// Goes through the eviction API, so that budgets and `drain` plugins have their say.
    async fn evict(&mut self, pod: &Pod) {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": &*pod.key.name},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        });
        if let Err(error) =
            answered(Target::pod(&pod.key).post(self.client(), "eviction", &eviction)).await
        {
            self.attempts.refusal =
                Some(format!("evicting {}: {}", pod.key, one_line(&error.to_string(), 300)));
        }
    }
}
