//! The only way for a decision to call a plugin.

use std::sync::Arc;
use std::time::{Duration, Instant};

use quarterdeck_cluster::Snapshot;
use quarterdeck_sandbox::{Answer, Context, Facts, Failure, Interface, Question};

use crate::config::Mode;
use crate::facts::{self, ClusterFacts, RecordedFacts};
use crate::invoker::Invoker;
use crate::plugin::Plugin;

/// Nobody waits for a plugin in monitor mode, so this only bounds its time in the queue.
const MONITOR_DEADLINE: Duration = Duration::from_secs(30);

/// The circumstances of one decision, shared by every plugin that takes part in it.
#[derive(Clone)]
pub struct Invocation {
    /// The cluster that enforcing plugins read.
    pub snapshot: Arc<Snapshot>,
    /// What the decision offers besides the cluster's objects, such as the candidate nodes.
    pub facts: Option<Arc<dyn Facts>>,
    /// When the decision began, in milliseconds since 1970.
    pub now: u64,
    /// When the caller stops waiting for enforcing plugins.
    pub deadline: Instant,
    /// Whether the caller wants the answers of plugins in monitor mode, even in a daemon.
    pub waits_for_monitored: bool,
    /// Whether the call is about a cluster as it could be. It is then neither counted nor recorded.
    pub is_simulated: bool,
}

impl Invocation {
    /// A decision that begins now.
    pub fn new(snapshot: Arc<Snapshot>, deadline: Instant) -> Self {
        let now = quarterdeck_formats::now();
        Self {
            snapshot,
            facts: None,
            now,
            deadline,
            waits_for_monitored: false,
            is_simulated: false,
        }
    }

    /// The same, with facts of the decision's own.
    pub fn with_facts(self, facts: Arc<dyn Facts>) -> Self {
        Self { facts: Some(facts), ..self }
    }

    /// What a plugin sees of the decision.
    pub fn context(&self) -> Context {
        let facts = ClusterFacts { snapshot: self.snapshot.clone(), own: self.facts.clone() };
        Context { facts: Arc::new(facts), now: self.now, deadline: self.deadline }
    }
}

/// What a call means for the decision, once the plugin's `mode` and `onFailure` are applied.
#[derive(Debug, PartialEq)]
pub enum Outcome<A> {
    /// An enforcing plugin gave this checked answer.
    Answered(A),
    /// An enforcing plugin failed, and the request must be refused or the pod must wait.
    FailedClosed(Failure),
    /// An enforcing plugin failed, and the decision goes on without the plugin.
    Ignored(Failure),
    /// The plugin monitors or warns, and changes nothing. `None` if the call was not awaited.
    Monitored(Option<Result<A, Failure>>),
}

impl<A> Outcome<A> {
    /// What the plugin said, whatever its mode. `None` if the call was not awaited.
    pub fn into_result(self) -> Option<Result<A, Failure>> {
        match self {
            Self::Answered(answer) => Some(Ok(answer)),
            Self::FailedClosed(failure) | Self::Ignored(failure) => Some(Err(failure)),
            Self::Monitored(result) => result,
        }
    }
}

impl Invoker {
    /// Calls a plugin within its limits, applies its mode and its failure policy, and counts,
    /// records and logs the call.
    pub async fn invoke<Q: Question>(
        self: &Arc<Self>,
        plugin: &Arc<Plugin>,
        invocation: &Invocation,
        question: &Q,
    ) -> Outcome<Q::Answer> {
        if plugin.config().mode == Mode::Warn && Q::INTERFACE == Interface::Admission {
            let warned = Box::pin(self.call_and_log(plugin, invocation, question));
            return Outcome::Monitored(Some(warned.await));
        } else if !plugin.is_enforcing() && invocation.is_simulated {
            return Outcome::Monitored(None);
        } else if !plugin.is_enforcing() {
            return Outcome::Monitored(self.monitor(plugin, invocation, question).await);
        }
        match self.call(plugin, invocation, &invocation.context(), question).await {
            Ok(answer) => Outcome::Answered(answer),
            Err(failure) if plugin.config().fails_closed(Q::INTERFACE) => {
                Outcome::FailedClosed(failure)
            }
            Err(failure) => Outcome::Ignored(failure),
        }
    }

    /// Counts and remembers that a request which a plugin allowed did not get one of its keys.
    pub fn note_unreserved<Q: Question>(
        &self,
        plugin: &Arc<Plugin>,
        invocation: &Invocation,
        question: &Q,
        outcome: &Outcome<Q::Answer>,
    ) {
        let result = match outcome {
            Outcome::Answered(answer) => Ok(answer.clone()),
            Outcome::FailedClosed(failure) | Outcome::Ignored(failure) => Err(failure.clone()),
            Outcome::Monitored(_) => return,
        };
        self.metrics.decided(
            plugin,
            Q::INTERFACE,
            result.as_ref().map(Answer::outcome),
            Duration::ZERO,
        );
        self.recent.note(plugin, &invocation.context(), question, &result, Duration::ZERO);
    }

    /// A daemon makes the call in the background, or a plugin in monitor mode could use up the
    /// time of the plugins that enforce.
    async fn monitor<Q: Question>(
        self: &Arc<Self>,
        plugin: &Arc<Plugin>,
        invocation: &Invocation,
        question: &Q,
    ) -> Option<Result<Q::Answer, Failure>> {
        let call =
            self.clone().call_monitored(plugin.clone(), invocation.clone(), question.clone());
        let permits = match &self.monitor_permits {
            Some(permits) if !invocation.waits_for_monitored => &permits[Q::INTERFACE as usize],
            // Boxed, so that the future of every enforced call stays small.
            _ => return Some(Box::pin(call).await),
        };
        let cost = u32::try_from(question.monitoring_cost()).unwrap_or(u32::MAX);
        match permits.clone().try_acquire_many_owned(cost) {
            Ok(permit) => drop(tokio::spawn(async move { (call.await, drop(permit)) })),
            Err(_) => self.metrics.dropped(plugin, Q::INTERFACE),
        }
        None
    }

    async fn call_monitored<Q: Question>(
        self: Arc<Self>,
        plugin: Arc<Plugin>,
        mut invocation: Invocation,
        question: Q,
    ) -> Result<Q::Answer, Failure> {
        if facts::grant_error(&plugin, &invocation.snapshot).is_some() {
            // The plugin may only just have been loaded.
            self.await_grants([&plugin].into_iter(), MONITOR_DEADLINE / 2).await;
            invocation.snapshot = self.model.snapshot();
        }
        invocation.deadline = Instant::now() + MONITOR_DEADLINE;
        self.call_and_log(&plugin, &invocation, &question).await
    }

    async fn call_and_log<Q: Question>(
        &self,
        plugin: &Arc<Plugin>,
        invocation: &Invocation,
        question: &Q,
    ) -> Result<Q::Answer, Failure> {
        let context = invocation.context();
        let answer = self.call(plugin, invocation, &context, question).await?;
        if !answer.is_routine() && plugin.may_log() {
            question.log_monitored(plugin.name(), &answer, &*context.facts);
        }
        Ok(answer)
    }

    async fn call<Q: Question>(
        &self,
        plugin: &Arc<Plugin>,
        Invocation { snapshot, is_simulated, .. }: &Invocation,
        context: &Context,
        question: &Q,
    ) -> Result<Q::Answer, Failure> {
        let (start, interface) = (Instant::now(), Q::INTERFACE);
        let log = self.log.as_ref().filter(|log| !is_simulated && log.samples());
        let recorded = log.map(|_| RecordedFacts::recording(context.facts.clone()));
        let mut seen = context.clone();
        if let Some(recorded) = &recorded {
            seen.facts = recorded.clone();
        }
        let heeds_breaker = self.monitor_permits.is_some();
        let result = match facts::grant_error(plugin, snapshot) {
            Some(error) => Err(Failure::Unavailable(error)),
            None => plugin.call(seen, question.clone(), heeds_breaker).await,
        };
        let took = start.elapsed();
        if !is_simulated {
            self.metrics.decided(plugin, interface, result.as_ref().map(Answer::outcome), took);
            self.recent.note(plugin, context, question, &result, took);
        }
        if let Some((log, recorded)) = log.zip(recorded) {
            log.record(plugin, context, question.clone(), &recorded, result.clone()).await;
        }
        if let Err(failure) = &result
            && plugin.may_log()
        {
            let (plugin, cause) = (plugin.name(), failure.cause());
            tracing::warn!(plugin, %interface, cause, error = %failure, "plugin failed");
        }
        result
    }
}
