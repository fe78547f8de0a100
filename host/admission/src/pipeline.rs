//! Runs the admission plugins on a request, and puts their answers together.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;
use quarterdeck_cluster::{Model, Query, Snapshot};
use quarterdeck_control::exempt;
use quarterdeck_control::webhooks::Registration;
use quarterdeck_formats::admission::AdmissionRequest;
use quarterdeck_policy::exception::{self, Exception};
use quarterdeck_policy::violations::Violations;
use quarterdeck_policy::{Invocation, Invoker, Match, Plugin, PluginSet, facts};
use quarterdeck_sandbox::wit::admission::Phase;
use quarterdeck_sandbox::{Failure, Review};

use crate::exceptions::Exceptions;
use crate::keys::Keys;
use crate::response::Answers;
use crate::{entry, selection};

/// The admission decision.
pub struct Admission {
    pub(crate) invoker: Arc<Invoker>,
    pub(crate) model: Arc<Model>,
    pub(crate) registration: Arc<Registration>,
    pub(crate) exceptions: Exceptions,
    /// Where keys are reserved, if there is a cluster.
    pub keys: Option<Keys>,
    /// What the audit has found for Constraints.
    pub violations: Violations,
    /// How many objects the audit has looked at.
    pub(crate) audited: Counter,
    pub(crate) audit_error: Mutex<Option<String>>,
    /// Each request that is being decided holds a copy.
    under_way: Arc<()>,
}

/// What admission can do without.
#[derive(Default)]
pub struct Options {
    /// Where `PolicyException` objects count.
    pub exceptions: exception::Config,
    /// Without these, no key is reserved.
    pub keys: Option<Keys>,
}

/// What the plugins of one call from the API server share.
pub(crate) struct Round<'a> {
    pub invoker: &'a Arc<Invoker>,
    pub set: &'a PluginSet,
    pub invocation: Invocation,
    /// The plugins of the entry that was called. Without one, the call is for all.
    pub members: Option<Vec<&'a str>>,
    pub exceptions: Arc<[Exception]>,
}

impl Admission {
    /// Without a cluster, `registration` is the default one.
    pub fn new(
        invoker: Arc<Invoker>,
        model: Arc<Model>,
        registration: Arc<Registration>,
    ) -> Arc<Self> {
        Self::with(invoker, model, registration, Options::default())
    }

    /// The same, with exceptions or keys.
    pub fn with(
        invoker: Arc<Invoker>,
        model: Arc<Model>,
        registration: Arc<Registration>,
        Options { exceptions, keys }: Options,
    ) -> Arc<Self> {
        let (violations, audited, audit_error, under_way) = Default::default();
        let exceptions = Exceptions::new(exceptions, &model);
        Arc::new(Self {
            invoker,
            model,
            registration,
            exceptions,
            keys,
            violations,
            audited,
            audit_error,
            under_way,
        })
    }

    /// Adds the audit's metric.
    pub fn register_metrics(&self, registry: &mut Registry) {
        registry.register("audited", "Objects that the audit has looked at", self.audited.clone());
    }

    /// Why the audit is incomplete, on the leader.
    pub fn audit_error(&self) -> Option<String> {
        self.audit_error.lock().clone()
    }

    /// For when this replica no longer leads.
    pub fn step_down(&self) {
        *self.audit_error.lock() = None;
        self.violations.send_replace(Arc::default());
    }

    /// Runs one phase, leaving the patched object in `request` and the rest in `answers`.
    ///
    /// `entry` is the slug of the webhook entry that the API server called. Without it, every
    /// matching plugin runs.
    pub(crate) async fn decide(
        &self,
        phase: Phase,
        entry: Option<&str>,
        request: &mut Arc<AdmissionRequest>,
        budget: Duration,
        answers: &mut Answers,
    ) {
        if exempt::is_protected(
            request,
            self.invoker.protected_namespaces(),
            self.registration.own_user(),
        ) {
            return;
        }
        let _under_way = self.under_way.clone();
        let (set, deadline) = (self.invoker.plugins(), Instant::now() + budget);
        let members =
            entry.and_then(|entry| entry::members(&set, &self.registration, phase, entry));
        let plugins: Vec<_> = set
            .subscribers(phase)
            .filter(|(plugin, _)| members.as_ref().is_none_or(|it| it.contains(&plugin.name())))
            .filter(|(plugin, _)| !self.goes_by_entry(&set, plugin.name()))
            .filter(|(plugin, matching)| {
                selection::addresses(matching, request)
                    || selection::checks_template(plugin, request)
            })
            .collect();

        let awaited =
            plugins.iter().map(|(plugin, _)| *plugin).filter(|it| selection::is_awaited(it));
        self.invoker.await_grants(awaited.clone(), budget / 2).await;
        self.exceptions.await_listing(&self.model, budget / 8).await;
        // For an entry, the API server has judged the namespace, and its view is the fresher.
        let by_labels =
            members.is_none() && plugins.iter().any(|(_, it)| !it.namespace_selector.is_empty());
        let by_grant = awaited
            .flat_map(|it| facts::queries(it))
            .find(|it| it.kind == "Namespace" && it.api_version == "v1");
        self.await_namespace(request, by_labels, by_grant, budget / 4).await;

        let snapshot = self.model.snapshot();
        self.refuse_for_broken(&set, phase, members.as_deref(), request, &snapshot, answers);
        let exceptions = self.exceptions.of(&snapshot);
        let invocation = Invocation::new(snapshot, deadline);
        let round = Round { invoker: &self.invoker, set: &set, invocation, members, exceptions };
        match phase {
            Phase::Mutate => round.mutate(&plugins, request, answers).await,
            Phase::Validate => round.validate(&plugins, request, self.keys.as_ref(), answers).await,
        }
    }

    /// Calls the plugins in monitor mode that `decide` held back, and returns the awaited answers.
    pub(crate) async fn monitor<'a>(
        &self,
        answers: &'a Answers,
    ) -> Vec<(&'a str, Result<Review, Failure>)> {
        let mut awaited = Vec::new();
        for (plugin, request) in &answers.monitored {
            let invocation = Invocation::new(self.model.snapshot(), Instant::now());
            let result = self.invoker.invoke(plugin, &invocation, request).await.into_result();
            awaited.extend(result.map(|result| (plugin.name(), result)));
        }
        awaited
    }

    /// Whether a caller is waiting for an answer.
    pub(super) fn is_busy(&self) -> bool {
        Arc::strong_count(&self.under_way) > 1
    }

    /// A namespace is often used the moment it is made, before the watches have delivered it.
    async fn await_namespace(
        &self,
        request: &AdmissionRequest,
        by_labels: bool,
        by_grant: Option<Query>,
        patience: Duration,
    ) {
        let is_needed = (by_labels || by_grant.is_some())
            && self.model.is_live()
            && !request.is_for_a_namespace();
        let Some(name) = request.affected_namespace().filter(|_| is_needed) else { return };
        let is_there = |snapshot: &Snapshot| {
            let granted = by_grant.as_ref().and_then(|it| snapshot.objects(it).ok());
            snapshot.has_namespace(name) && granted.is_none_or(|it| it.get(None, name).is_some())
        };
        let _ = tokio::time::timeout(patience, self.model.wait_for(is_there)).await;
    }
}

impl Round<'_> {
    /// Whether a plugin's `match` takes in the object as it is now.
    pub fn selects(&self, plugin: &Plugin, matching: &Match, request: &AdmissionRequest) -> bool {
        selection::addresses(matching, request)
            && selection::selects_object(matching, request)
            && (self.is_member(plugin)
                || selection::selects_namespace(matching, request, &self.invocation.snapshot))
    }

    pub fn is_member(&self, plugin: &Plugin) -> bool {
        self.members.as_ref().is_some_and(|it| it.contains(&plugin.name()))
    }

    pub fn exception(&self, plugin: &Plugin, request: &AdmissionRequest) -> Option<&Exception> {
        self.exceptions.iter().find(|it| it.covers(plugin.name(), request, self.invocation.now))
    }

    /// Whether the reply has to wait for a plugin's answer. Any other fate is noted in `answers`.
    pub fn must_ask(
        &self,
        (plugin, matching): (&Arc<Plugin>, &Match),
        request: &Arc<AdmissionRequest>,
        answers: &mut Answers,
    ) -> bool {
        if !self.selects(plugin, matching, request) {
            return false;
        } else if let Some(exception) = self.exception(plugin, request) {
            self.invoker.note_excepted(plugin, request, exception);
            answers.excepted.push(format!("{}: {exception}", plugin.name()));
            return false;
        } else if !selection::is_awaited(plugin) {
            answers.monitored.push((plugin.clone(), request.clone()));
        }
        selection::is_awaited(plugin)
    }
}
