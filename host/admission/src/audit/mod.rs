//! Runs the admission plugins on objects that already exist, and publishes what they find.

mod findings;
mod kinds;
mod report;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use kube::Client;
use quarterdeck_cluster::{Objects, Query, Snapshot};
use quarterdeck_control::{LastError, api, exempt};
use quarterdeck_formats::admission::AdmissionRequest;
use quarterdeck_formats::manifest::Manifest;
use quarterdeck_formats::requests;
use quarterdeck_policy::exception::Exception;
use quarterdeck_policy::facts::{self, ClusterFacts};
use quarterdeck_policy::{Match, Plugin, PluginSet, dry_run};
use quarterdeck_sandbox::wit::admission::Phase;
use quarterdeck_sandbox::{Context, Failure, Grant, Review, Verdict};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::sleep;

use self::findings::Findings;
use self::kinds::Kinds;
use self::report::{Api, Reports};
use crate::pipeline::Admission;
use crate::selection;

/// For answers that depend on time or on other objects, and for reports that someone deleted.
const RESYNC: Duration = Duration::from_secs(600);
/// For new kinds, new rights, and exceptions that run out.
const RECHECK: Duration = Duration::from_secs(60);
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(5);
/// So that it still advances while requests never stop.
const LONGEST_YIELD: Duration = Duration::from_secs(1);
/// Times as long as the call took.
const REST_AFTER_FAILURE: u32 = 4;
const BUDGET: Duration = Duration::from_secs(60);

/// The `audit` key of the daemon's configuration.
#[derive(Debug, Default, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Whether the leader audits every plugin, and writes reports.
    pub enabled: bool,
    /// In place of the kinds that the plugins ask for.
    kinds: Option<Vec<Grant>>,
}

impl Config {
    /// Checks the `kinds`.
    pub fn validate(&self) -> Result<()> {
        for (at, kind) in self.kinds.iter().flatten().enumerate() {
            kind.validate().with_context(|| format!("kinds[{at}]"))?;
            ensure!(!kind.kind.ends_with("PolicyReport"), "reports on reports would never end");
        }
        Ok(())
    }
}

struct Audit {
    admission: Arc<Admission>,
    config: Config,
    plugins: Arc<PluginSet>,
    /// With how many of them have expired.
    exceptions: (Arc<[Exception]>, usize),
    client: Client,
    reports: Reports,
    /// Once it is known which kinds of report the cluster has.
    api: Option<Api>,
    kinds: Kinds,
    kinds_are_due: Instant,
    /// Whether reports may be left on kinds that are no longer audited.
    has_leftovers: bool,
    /// What has been audited, and of that what could not be published.
    done: HashMap<Query, (Objects, Vec<Arc<str>>)>,
    findings: Findings,
}

/// Audits each object when it or the plugins change, for as long as the future is polled. Unless
/// the audit is enabled, only Constraints are audited, for their status.
pub async fn run(admission: Arc<Admission>, client: Client, config: Config) {
    let (mut snapshots, mut plugins) =
        (admission.model.subscribe(), admission.invoker.plugin_changes());
    let mut audit = Audit {
        plugins: admission.invoker.plugins(),
        admission,
        config,
        exceptions: Default::default(),
        reports: Reports::new(client.clone()),
        api: None,
        client,
        kinds: Kinds::default(),
        kinds_are_due: Instant::now(),
        has_leftovers: true,
        done: HashMap::new(),
        findings: Findings::default(),
    };
    let (mut resync, mut last_error) = (Instant::now() + RESYNC, LastError::default());
    loop {
        snapshots.mark_unchanged();
        let set = plugins.borrow_and_update().clone();
        if Instant::now() >= resync {
            audit.reports.forget_writes();
            audit.done.clear();
            resync = Instant::now() + RESYNC;
        }
        if !Arc::ptr_eq(&set, &audit.plugins) {
            (audit.plugins, audit.done, audit.kinds_are_due) =
                (set, HashMap::new(), Instant::now());
        }
        let result = audit.pass().await;
        if let Some(error) = last_error.if_new(&result) {
            tracing::warn!(error, "the audit is incomplete; trying again");
        }
        let error = result.as_ref().err().map(|it| format!("{it:#}"));
        *audit.admission.audit_error.lock() = error.or_else(|| audit.kinds.error.clone());
        sleep(if result.is_err() { PAUSE_AFTER_ERROR } else { SHORTEST_PAUSE }).await;
        tokio::select! {
            Ok(()) = snapshots.changed() => {}
            Ok(()) = plugins.changed() => {}
            () = tokio::time::sleep_until(audit.kinds_are_due.into()), if result.is_ok() => {}
            () = async {}, if result.is_err() => {}
        }
    }
}

impl Audit {
    fn audited(&self) -> impl Iterator<Item = (&Arc<Plugin>, &Match)> {
        let all = [Phase::Mutate, Phase::Validate]
            .into_iter()
            .flat_map(|it| self.plugins.subscribers(it));
        all.filter(|(it, _)| {
            it.config().is_audited() && (self.config.enabled || it.constraint().is_some())
        })
    }

    async fn pass(&mut self) -> Result<()> {
        if Instant::now() >= self.kinds_are_due {
            self.find_kinds().await?;
        }
        if self.config.enabled && self.api.is_none() {
            let api = self.api.insert(Api::discover(&self.client).await?);
            api.queries().iter().for_each(|it| self.admission.model.keep(it));
        }
        self.admission.exceptions.await_listing(&self.admission.model, BUDGET).await;
        let snapshot = self.admission.model.snapshot();
        self.follow_exceptions(&snapshot);
        for query in self.api.iter().flat_map(|it| it.queries()) {
            if snapshot.is_listing(&query) {
                return Ok(());
            } else if let Err(error) = snapshot.objects(&query) {
                // The cluster may have moved to the other API.
                (self.api, self.done) = (None, HashMap::new());
                self.reports.forget_writes();
                bail!(error);
            }
        }
        let mut result = Ok(());
        for (query, plural) in self.kinds.audited.clone() {
            result = result.and(self.catch_up(&snapshot, query, &plural).await);
        }
        let is_settled = |query| self.done.contains_key(query) || !snapshot.is_listing(query);
        if self.is_current() && self.kinds.audited.iter().all(|it| is_settled(&it.0)) {
            let found = self
                .findings
                .of(self.audited().filter(|it| it.0.constraint().is_some()).map(|it| it.0.name()));
            self.admission.violations.send_replace(found.into());
        }
        if let Some(api) = self.api.filter(|_| self.has_leftovers) {
            let removed =
                self.reports.remove_unless_about(api, &snapshot, &self.kinds.audited).await;
            removed.map_err(|error| anyhow!("deleting a report: {}", api::cause(&error)))?;
            self.has_leftovers = false;
        }
        result
    }

    fn is_current(&self) -> bool {
        Arc::ptr_eq(&self.plugins, &self.admission.invoker.plugins())
    }

    async fn find_kinds(&mut self) -> Result<()> {
        let rules = Vec::from_iter(self.audited().flat_map(|(_, matching)| &matching.rules));
        let kinds = kinds::find(&self.client, self.config.kinds.as_deref(), &rules).await?;
        self.admission
            .model
            .keep_for("audit", &HashSet::from_iter(kinds.audited.iter().map(|it| it.0.clone())));
        if kinds != self.kinds {
            kinds.error.iter().for_each(|error| tracing::warn!(error, "the audit is incomplete"));
            (self.done, self.findings, self.has_leftovers) =
                (HashMap::new(), Findings::default(), true);
        }
        (self.kinds, self.kinds_are_due) = (kinds, Instant::now() + RECHECK);
        Ok(())
    }

    fn follow_exceptions(&mut self, snapshot: &Snapshot) {
        let all = self.admission.exceptions.of(snapshot);
        let expired = all.iter().filter(|it| it.has_expired(quarterdeck_formats::now())).count();
        if expired != self.exceptions.1 || *all != *self.exceptions.0 {
            (self.exceptions, self.done) = ((all, expired), HashMap::new());
        }
    }

    async fn catch_up(&mut self, snapshot: &Snapshot, query: Query, plural: &str) -> Result<()> {
        if snapshot.is_listing(&query) {
            return Ok(());
        }
        let objects = snapshot.objects(&query).map_err(anyhow::Error::msg)?;
        let (earlier, unpublished) = self.done.remove(&query).unzip();
        let (mut failed, mut error) = (Vec::new(), None);
        for json in unpublished.into_iter().flatten().chain(objects.changed_since(earlier.as_ref()))
        {
            if !self.is_current() {
                return Ok(());
            }
            let Ok(object) = serde_json::from_str::<Value>(&json) else {
                error = Some(format!("one of {query} nests too deeply to be audited"));
                continue;
            };
            let text = |field: &str| object["metadata"][field].as_str();
            let (namespace, name) = (text("namespace"), text("name").unwrap_or_default());
            if text("deletionTimestamp").is_some()
                || objects.get(namespace, name).as_ref() != Some(&json)
            {
                continue;
            }
            let (results, denials) = self.review(&query, plural, object.clone()).await;
            self.findings.note(&query, namespace, name, denials);
            self.admission.audited.inc();
            if let Some(api) = self.api
                && let Err(cause) = self.reports.publish(api, snapshot, &object, results).await
            {
                // A refusal would only come again, so it waits for the next change or resync.
                failed.extend((!api::is_refusal(&cause)).then_some(json));
                error = Some(format!("writing a report: {}", api::cause(&cause)));
            }
        }
        self.findings.forget_deleted(&query, objects);
        self.done.insert(query, (objects.clone(), failed));
        error.map_or(Ok(()), |cause| bail!(cause))
    }

    /// Asks as for a dry run that creates the object. Returns the results for its report, and the
    /// Constraints that deny it. These calls are neither counted nor recorded as decisions.
    async fn review(
        &self,
        query: &Query,
        plural: &str,
        object: Value,
    ) -> (Vec<Value>, Vec<(String, String)>) {
        let (Admission { invoker, model, .. }, Query { api_version, kind, .. }) =
            (&*self.admission, query.clone());
        let namespace = object["metadata"]["namespace"].as_str().map(String::from);
        let manifest = Manifest { source: String::new(), api_version, kind, object };
        let creation = requests::creation(manifest, plural.into(), namespace, requests::AUDIT_USER);
        let request = Arc::new(AdmissionRequest { dry_run: true, ..creation });
        let (mut results, mut denials) = (Vec::new(), Vec::new());
        if exempt::is_protected(&request, invoker.protected_namespaces(), None) {
            return (results, denials);
        }
        for (plugin, matching) in Vec::from_iter(self.audited()) {
            if !selection::addresses(matching, &request)
                || !selection::selects_object(matching, &request)
                || !selection::selects_namespace(matching, &request, &model.snapshot())
            {
                continue;
            }
            let now = quarterdeck_formats::now();
            if let Some(exception) =
                self.exceptions.0.iter().find(|it| it.covers(plugin.name(), &request, now))
            {
                results.push(report::skipped(plugin, exception));
                continue;
            }
            let review = self.ask(plugin, &request).await;
            if let (Some(_), Ok(Review { verdict: Verdict::Deny(reason), .. })) =
                (plugin.constraint(), &review)
            {
                denials.push((plugin.name().into(), reason.clone()));
            }
            results.push(report::result(plugin, review));
        }
        (results, denials)
    }

    async fn ask(
        &self,
        plugin: &Arc<Plugin>,
        request: &Arc<AdmissionRequest>,
    ) -> Result<Review, Failure> {
        self.admission.invoker.await_grants([plugin].into_iter(), BUDGET).await;
        let until = Instant::now() + LONGEST_YIELD;
        while self.admission.is_busy() && Instant::now() < until {
            sleep(Duration::from_millis(10)).await;
        }
        let (snapshot, started) = (self.admission.model.snapshot(), Instant::now());
        let context = Context::new(
            Arc::new(ClusterFacts { snapshot: snapshot.clone(), own: None }),
            started + BUDGET,
        );
        let review = match facts::grant_error(plugin, &snapshot) {
            Some(error) => Err(Failure::Unavailable(error)),
            None => dry_run(plugin, &context, request).await,
        };
        if review.is_err() {
            // In place of the breaker, which old objects must not open for new requests.
            sleep(started.elapsed() * REST_AFTER_FAILURE).await;
        }
        review
    }
}
