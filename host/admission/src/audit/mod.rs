//! Runs the admission plugins on objects that already exist, and publishes what they find.

mod report;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use kube::Client;
use kube::api::GroupVersionKind;
use quarterdeck_cluster::{Objects, Query, Snapshot};
use quarterdeck_control::{LastError, api, exempt};
use quarterdeck_formats::admission::AdmissionRequest;
use quarterdeck_formats::manifest::Manifest;
use quarterdeck_formats::requests;
use quarterdeck_policy::facts::{self, ClusterFacts};
use quarterdeck_policy::{PluginSet, dry_run};
use quarterdeck_sandbox::wit::admission::Phase;
use quarterdeck_sandbox::{Context, Failure, Grant};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::sleep;

use self::report::{Api, Reports};
use crate::pipeline::Admission;
use crate::selection;

/// For answers that depend on time or on other objects, and for reports that someone deleted.
const RESYNC: Duration = Duration::from_secs(600);
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(5);
/// So that it still advances while requests never stop.
const LONGEST_YIELD: Duration = Duration::from_secs(1);
/// Times as long as the call took.
const REST_AFTER_FAILURE: u32 = 4;
const BUDGET: Duration = Duration::from_secs(60);

/// The `audit` key of the daemon's configuration.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Whether the leader audits.
    pub enabled: bool,
    kinds: Vec<Grant>,
}

impl Default for Config {
    fn default() -> Self {
        let kinds = [
            ("v1", "Pod"),
            ("apps/v1", "Deployment"),
            ("apps/v1", "StatefulSet"),
            ("apps/v1", "DaemonSet"),
            ("batch/v1", "Job"),
            ("batch/v1", "CronJob"),
        ];
        let whole = |(api_version, kind): (&str, &str)| Grant {
            api_version: api_version.into(),
            kind: kind.into(),
            namespace: None,
        };
        Self { enabled: false, kinds: kinds.map(whole).into() }
    }
}

impl Config {
    /// Checks the `kinds`.
    pub fn validate(&self) -> Result<()> {
        for (at, kind) in self.kinds.iter().enumerate() {
            kind.validate().with_context(|| format!("kinds[{at}]"))?;
            ensure!(!kind.kind.ends_with("PolicyReport"), "reports on reports would never end");
        }
        Ok(())
    }

    /// What the model must keep.
    pub fn queries(&self) -> Vec<Query> {
        let kinds = self.kinds.iter().filter(|it| !report::is_report(&it.api_version, &it.kind));
        kinds.map(facts::query).filter(|_| self.enabled).collect()
    }
}

struct Audit {
    admission: Arc<Admission>,
    plugins: Arc<PluginSet>,
    client: Client,
    reports: Reports,
    /// Once it is known which kinds of report the cluster has.
    api: Option<Api>,
    /// As the API server names them.
    plurals: HashMap<Query, String>,
    /// What has been audited, and of that what could not be published.
    done: HashMap<Query, (Objects, Vec<Arc<str>>)>,
}

/// Audits each object when it or the plugins change, for as long as the future is polled.
pub async fn run(admission: Arc<Admission>, client: Client, config: Config) {
    let (mut snapshots, mut plugins) =
        (admission.model.subscribe(), admission.invoker.plugin_changes());
    let mut audit = Audit {
        plugins: admission.invoker.plugins(),
        admission,
        reports: Reports::new(client.clone()),
        api: None,
        client,
        plurals: HashMap::new(),
        done: HashMap::new(),
    };
    let (mut resync, mut last_error) = (Instant::now() + RESYNC, LastError::default());
    loop {
        let (snapshot, set) =
            (snapshots.borrow_and_update().clone(), plugins.borrow_and_update().clone());
        if Instant::now() >= resync {
            audit.reports.forget_writes();
            audit.done.clear();
            audit.plurals.clear();
            resync = Instant::now() + RESYNC;
        }
        if !Arc::ptr_eq(&set, &audit.plugins) {
            (audit.plugins, audit.done) = (set, HashMap::new());
        }
        let mut result = Ok(());
        for query in config.queries() {
            result = result.and(audit.catch_up(&snapshot, query).await);
        }
        if let Some(error) = last_error.if_new(&result) {
            tracing::warn!(error, "the audit is incomplete; trying again");
        }
        drop(snapshot);
        sleep(if result.is_err() { PAUSE_AFTER_ERROR } else { SHORTEST_PAUSE }).await;
        tokio::select! {
            Ok(()) = snapshots.changed() => {}
            Ok(()) = plugins.changed() => {}
            () = tokio::time::sleep_until(resync.into()), if result.is_ok() => {}
            () = async {}, if result.is_err() => {}
        }
    }
}

impl Audit {
    async fn catch_up(&mut self, snapshot: &Snapshot, query: Query) -> Result<()> {
        let api = match self.api {
            Some(api) => api,
            None => *self.api.insert(Api::discover(&self.client).await?),
        };
        api.queries().iter().for_each(|it| self.admission.model.keep(it));
        let mut needed = api.queries().into_iter().chain([query.clone()]);
        if needed.any(|it| snapshot.is_listing(&it)) {
            return Ok(());
        }
        if let Some(error) = api.queries().iter().find_map(|it| snapshot.objects(it).err()) {
            // The cluster may have moved to the other API.
            (self.api, self.done) = (None, HashMap::new());
            self.reports.forget_writes();
            bail!(error);
        }
        let objects = snapshot.objects(&query).map_err(anyhow::Error::msg)?;
        let plural = self.plural(&query).await?;
        let (earlier, unpublished) = self.done.remove(&query).unzip();
        let (mut failed, mut error) = (Vec::new(), None);
        for json in unpublished.into_iter().flatten().chain(objects.changed_since(earlier.as_ref()))
        {
            if !Arc::ptr_eq(&self.plugins, &self.admission.invoker.plugins()) {
                return Ok(());
            }
            let Ok(object) = serde_json::from_str::<Value>(&json) else {
                error = Some(format!("one of {query} nests too deeply to be audited"));
                continue;
            };
            let text = |field: &str| object["metadata"][field].as_str();
            let latest = objects.get(text("namespace"), text("name").unwrap_or_default());
            if text("deletionTimestamp").is_some() || latest.as_ref() != Some(&json) {
                continue;
            }
            let results = self.review(&query, &plural, object.clone()).await;
            self.admission.audited.inc();
            if let Err(cause) = self.reports.publish(api, snapshot, &object, results).await {
                // A refusal would only come again, so it waits for the next change or resync.
                failed.extend((!api::is_refusal(&cause)).then_some(json));
                error = Some(format!("writing a report: {}", api::cause(&cause)));
            }
        }
        self.done.insert(query, (objects.clone(), failed));
        error.map_or(Ok(()), |cause| bail!(cause))
    }

    async fn plural(&mut self, query: &Query) -> Result<String> {
        if !self.plurals.contains_key(query) {
            let (group, version) =
                query.api_version.split_once('/').unwrap_or(("", &query.api_version));
            let kind = GroupVersionKind::gvk(group, version, &query.kind);
            let found = api::answered(kube::discovery::pinned_kind(&self.client, &kind)).await;
            let (resource, _) = found.with_context(|| format!("looking up {query}"))?;
            self.plurals.insert(query.clone(), resource.plural);
        }
        Ok(self.plurals[query].clone())
    }

    /// Asks as for a dry run that creates the object. These calls are neither counted nor recorded
    /// as decisions.
    async fn review(&self, query: &Query, plural: &str, object: Value) -> Vec<Value> {
        let (Admission { invoker, model, .. }, Query { api_version, kind, .. }) =
            (&*self.admission, query.clone());
        let namespace = object["metadata"]["namespace"].as_str().map(String::from);
        let manifest = Manifest { source: String::new(), api_version, kind, object };
        let creation = requests::creation(manifest, plural.into(), namespace, "quarterdeck-audit");
        let request = Arc::new(AdmissionRequest { dry_run: true, ..creation });
        let mut results = Vec::new();
        if exempt::is_protected(&request, invoker.protected_namespaces(), None) {
            return results;
        }
        let phases = [Phase::Mutate, Phase::Validate]
            .map(|phase| Vec::from_iter(self.plugins.subscribers(phase)));
        for (plugin, matching) in phases.concat() {
            if !selection::addresses(matching, &request)
                || !selection::selects_object(matching, &request)
                || !selection::selects_namespace(matching, &request, &model.snapshot())
            {
                continue;
            }
            invoker.await_grants([plugin].into_iter(), BUDGET).await;
            let until = Instant::now() + LONGEST_YIELD;
            while self.admission.is_busy() && Instant::now() < until {
                sleep(Duration::from_millis(10)).await;
            }
            let snapshot = model.snapshot();
            let context = Context::new(
                Arc::new(ClusterFacts { snapshot: snapshot.clone(), own: None }),
                Instant::now() + BUDGET,
            );
            let started = Instant::now();
            let review = match facts::grant_error(plugin, &snapshot) {
                Some(error) => Err(Failure::Unavailable(error)),
                None => dry_run(plugin, &context, &request).await,
            };
            if review.is_err() {
                // In place of the breaker, which old objects must not open for new requests.
                sleep(started.elapsed() * REST_AFTER_FAILURE).await;
            }
            results.push(report::result(plugin, review));
        }
        results
    }
}
