//! Decides which machines a pool adds and which idle ones it gives back.

use std::sync::Arc;
use std::time::{Duration, Instant};

use quarterdeck_cluster::Pod;
use quarterdeck_policy::Mode;
use quarterdeck_sandbox::Interface;
use quarterdeck_sandbox::wit::pool_sizing::Plan;

use super::{Controller, Shared};
use crate::claims::Claim;
use crate::lifecycle::{News, normal, warning};
use crate::planning::{Forecast, Need, View};
use crate::sizing::{self, PoolFacts, Survey};
use crate::state::State;

const RETRY_AFTER_FAILURE_MS: u64 = 5000;

/// What is left of the plugin's last answer.
#[derive(Default)]
pub(super) struct Answers {
    /// The plugins' generation and the facts at the last call, and until when its answer stands.
    asked: Option<(u64, Arc<PoolFacts>, u64)>,
    held_since: Option<u64>,
    /// Why the plugin gave no answer.
    pub failure: Option<String>,
    /// Why no machine was added, unless some were.
    why_none: Option<String>,
}

impl Answers {
    pub fn forget(&mut self) {
        self.asked = None;
    }
}

impl Controller {
    /// Returns the forecast, if one could be made, and how long it took to gather the facts.
    pub(super) async fn resize(
        &mut self,
        state: &mut State,
        daemons: &[Arc<Pod>],
        claims: &[Claim],
        now: u64,
        news: &mut Vec<News>,
    ) -> (Option<Arc<Forecast>>, Duration) {
        let (context, pool, orphans) =
            (self.context.clone(), self.spec.pool.clone(), self.orphans.nodes.len());
        let view = |state: &State| {
            let unserved =
                claims.iter().filter(|it| it.is_live(now) && state.node_held_by(it).is_none());
            View { pool: pool.clone(), state: state.clone(), orphans, claims: unserved.count() }
        };
        let mut planner = context.planner.lock().await;
        let (started, snapshot) = (Instant::now(), &context.shared.model.snapshot());
        planner.show(&pool.name, Some(view(state)));
        let forecast = planner.forecast(&context.shared.invoker, snapshot, daemons, now).await;
        let Some((forecast, need)) =
            forecast.as_ref().and_then(|it| Some((it, it.needs.get(&pool.name)?)))
        else {
            return (None, started.elapsed());
        };
        let facts = Survey { pool: &pool, state, need, snapshot, daemons, claims, now }
            .facts(orphans as u32);
        let took = started.elapsed();
        news.extend(self.ask(state, facts.into(), need, now, started).await);
        news.extend(state.cancel(&pool, &need.needless, now));
        state.unused_by.clone_from(&need.unused_by);

        let view = view(state);
        planner.reasons.tell_refused(&context.events, forecast, snapshot);
        planner.reasons.tell_pending(
            &context.events,
            &view,
            need,
            self.answers.why_none.as_deref(),
        );
        planner.show(&pool.name, Some(view));
        (Some(forecast.clone()), took)
    }

    /// Asks the plugin, if its last answer may no longer stand, and notes what is to be done.
    async fn ask(
        &mut self,
        state: &mut State,
        facts: Arc<PoolFacts>,
        need: &Need,
        now: u64,
        started: Instant,
    ) -> Option<News> {
        let (Shared { invoker, model, metrics, .. }, answers) =
            (&*self.context.shared, &mut self.answers);
        let (plugins, pool) = (invoker.plugins(), &*self.spec.pool);
        let name = &pool.plugin;
        // A deleted pool is emptied whatever has become of its plugin.
        if plugins.is_off(name) && !self.spec.is_deleted {
            *answers = Answers {
                why_none: Some(format!("its plugin {name} is off")),
                ..Answers::default()
            };
            return None;
        }
        let stands = |(generation, asked, until): &(u64, Arc<PoolFacts>, u64)| {
            *generation == plugins.generation && now < *until && *asked == facts
        };
        if answers.asked.as_ref().is_some_and(stands) {
            return None;
        }
        let plugin =
            plugins.deciding(Interface::PoolSizing).into_iter().find(|it| it.name() == name);
        let plugin = plugin.filter(|_| !self.spec.is_deleted);
        let answer = match plugin {
            Some(plugin) => sizing::ask(invoker, model, plugin, facts.clone(), now).await,
            None => Ok(sizing::no_change()),
        };
        let failure = answer.as_ref().err().filter(|_| plugin.is_some_and(|it| it.is_enforcing()));
        answers.failure =
            failure.map(|it| format!("{name} failed, so the pool keeps its size: {it}"));
        let is_missing = plugin.is_none() && !self.spec.is_deleted;
        if is_missing && !need.pending.is_empty() {
            answers.failure = Some(format!("Pods wait, and there is no pool-sizing plugin {name}"));
        }
        let plan = answer
            .unwrap_or(Plan { ask_again: Some(RETRY_AFTER_FAILURE_MS), ..sizing::no_change() });
        metrics.sized(&pool.name, started.elapsed());
        let Plan { add, remove, reason, ask_again } =
            sizing::bounded(Plan { add: need.with_whole_gangs(plan.add), ..plan }, &facts.pool);
        let (mut until, mut news) =
            (ask_again.map_or(u64::MAX, |wait| now.saturating_add(wait)), None);
        answers.why_none = Some(answers.failure.clone().unwrap_or(reason.clone()));
        if plugin.is_some_and(|plugin| plugin.config().mode == Mode::Monitor) {
            let (verb, count) = if add > 0 { ("add", add) } else { ("remove", remove) };
            let text = format!("{name} would {verb} {count} node(s): {reason}");
            news = (count > 0 && self.said.insert(text.clone())).then(|| normal("Monitored", text));
            answers.why_none = Some(format!("its plugin {name} is in monitor mode"));
        } else if add > 0 && now < state.joins.retry_at {
            until = until.min(state.joins.retry_at);
            answers.why_none = Some("it backs off after a machine that did not join".into());
        } else if add > 0 {
            let added = state.add(pool, add, now);
            news = Some(normal("NodesAdded", format!("Starting {}: {reason}", added.join(", "))));
            answers.why_none = None;
        } else if remove > 0 {
            let leavers =
                sizing::choose_leavers(invoker, model, &facts.pool, remove, answers.held_since)
                    .await;
            state.retire(&leavers, now);
            answers.held_since = leavers.is_empty().then(|| answers.held_since.unwrap_or(now));
            until = until.min(now + RETRY_AFTER_FAILURE_MS);
            let text = format!("Giving back {}: {reason}", leavers.join(", "));
            news = (!leavers.is_empty()).then(|| normal("NodesLeaving", text));
        } else if is_missing && self.said.insert(format!("{name} {}", plugins.generation)) {
            news = Some(warning("NoPlugin", format!("There is no pool-sizing plugin {name}")));
        }
        answers.held_since.take_if(|_| remove == 0);
        answers.asked = Some((plugins.generation, facts, until));
        news
    }
}
