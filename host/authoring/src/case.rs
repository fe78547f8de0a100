//! Test cases: what a plugin is asked, and what it should answer.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use quarterdeck_cluster::{Fit, Model, Obstacle, pod_of};
use quarterdeck_formats::manifest::{self, Manifest};
use quarterdeck_formats::requests::Definitions;
use quarterdeck_formats::{config, file};
use quarterdeck_policy::facts::{self, ClusterFacts, Offer, RecordedFacts};
use quarterdeck_policy::log::Record;
use quarterdeck_policy::{Plugin, PluginConfig, dry_run_json};
use quarterdeck_sandbox::{Context, Facts, Grant, Interface, Json, Module, Sandbox};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// 2026-01-01T00:00:00Z, so that a case that gives no time has the same answer on any day.
const DEFAULT_NOW: u64 = 1_767_225_600_000;
/// Only the plugin's own `timeout` should matter.
const BUDGET: Duration = Duration::from_secs(3600);

/// One test case, as its file has it.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub(crate) name: Option<String>,
    interface: Option<Interface>,
    #[serde(default)]
    now: Value,
    settings: Option<Map<String, Value>>,
    #[serde(
        default,
        deserialize_with = "config::or_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    grants: Vec<Grant>,
    #[serde(
        default,
        deserialize_with = "config::or_default",
        skip_serializing_if = "Vec::is_empty"
    )]
    objects: Vec<Value>,
    /// As recorded, in place of `objects`.
    facts: Option<Map<String, Value>>,
    input: Value,
    #[serde(default, deserialize_with = "config::or_default")]
    pub(crate) expect: Map<String, Value>,
}

/// A compiled plugin, with the `.yaml` beside it.
pub(crate) struct Subject {
    pub name: String,
    pub size: usize,
    sandbox: Arc<Sandbox>,
    module: Arc<Module>,
    config: PluginConfig,
}

/// A case that is ready to be asked.
pub(crate) struct Ready {
    pub plugin: Arc<Plugin>,
    pub interface: Interface,
    now: u64,
    facts: Arc<dyn Facts>,
    recorded: Option<Arc<RecordedFacts>>,
    input: Value,
}

pub(crate) enum Prepared {
    Ready(Ready),
    /// The plugin would not be asked, and this stands for its answer.
    Unasked(Value),
}

/// The cases of a file, each with its place in it.
pub fn read(path: &Path) -> Result<Vec<(String, Case)>> {
    let cases =
        file::read(path, manifest::MAX_SIZE).and_then(|bytes| config::parse_each::<Case>(&bytes));
    let cases = cases.with_context(|| path.display().to_string())?;
    Ok(cases.into_iter().map(|(line, case)| (format!("{}:{line}", path.display()), case)).collect())
}

impl Subject {
    pub fn load(wasm: &Path, sandbox: Arc<Sandbox>) -> Result<Self> {
        let bytes =
            file::read(wasm, Module::MAX_SIZE).with_context(|| wasm.display().to_string())?;
        let module =
            Module::compile(&sandbox, &bytes).with_context(|| wasm.display().to_string())?;
        let mut config = PluginConfig::default();
        if let Some(path) =
            ["yaml", "yml"].map(|it| wasm.with_extension(it)).into_iter().find(|it| it.exists())
        {
            let parsed =
                file::read(&path, config::MAX_SIZE).and_then(|it| PluginConfig::parse(&it));
            config = parsed.with_context(|| path.display().to_string())?;
        }
        let name = wasm.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let reads = quarterdeck_policy::describe(&name, &module, &config)
            .with_context(|| wasm.display().to_string())?
            .reads;
        config.grants.extend(reads.into_iter().map(|it| Grant {
            api_version: it.api_version,
            kind: it.kind,
            namespace: None,
        }));
        Ok(Self { name, size: bytes.len(), sandbox, module, config })
    }
}

impl Case {
    /// The case that expects what a decision log recorded.
    pub fn of_record(name: String, mut record: Record) -> Result<Self> {
        for key in ["object", "oldObject"] {
            if let Some(parsed) =
                record.input[key].as_str().and_then(|it| serde_json::from_str(it).ok())
            {
                record.input[key] = parsed;
            }
        }
        Ok(Self {
            name: Some(name),
            interface: Some(record.interface),
            now: record.now.into(),
            settings: record.config["settings"].as_object().cloned(),
            grants: Vec::deserialize(&record.config["grants"])?,
            objects: Vec::new(),
            facts: Some(record.facts.into_iter().collect()),
            input: record.input,
            expect: Map::deserialize(record.answer)?,
        })
    }

    pub(crate) async fn prepare(&self, subject: &Subject) -> Result<Prepared> {
        let exported = subject.module.interfaces();
        let decisions =
            Vec::from_iter(Interface::DECISIONS.into_iter().filter(|it| exported.contains(it)));
        let interface = match (self.interface, &exported[..], &decisions[..]) {
            (Some(named), ..) if exported.contains(&named) => named,
            (Some(named), ..) => bail!("{} does not export {named}", subject.name),
            // A plugin's cases keep working when it takes on another stage of its decision.
            (None, &[only], _) | (None, _, &[only]) => only,
            (None, ..) => bail!("{} makes several decisions, so give `interface`", subject.name),
        };
        ensure!(
            self.facts.is_none() || self.objects.is_empty(),
            "give `objects` or `facts`, not both"
        );
        let objects = self
            .objects
            .iter()
            .enumerate()
            .map(|(at, it)| manifest::of_value(format!("objects[{at}]"), it.clone()));
        let objects = objects.collect::<Result<Vec<_>>>()?.concat();
        let mut definitions = Definitions::default();
        objects.iter().for_each(|it| definitions.note(it));

        let mut config = subject.config.clone();
        config.settings = self.settings.clone().unwrap_or(config.settings);
        config.grants.extend(self.grants.iter().cloned());
        let plugin =
            match Plugin::load(&subject.sandbox, &subject.name, subject.module.clone(), config) {
                Ok(plugin) => plugin,
                Err(error) => {
                    return Ok(Prepared::Unasked(
                        json!({"outcome": "fail", "cause": "load", "reason": format!("{error:#}")}),
                    ));
                }
            };
        let model = Model::of_manifests(objects)?;
        model.follow_storage().and_then(|()| model.follow_provisioning())?;
        model.follow_gangs();
        for query in facts::queries(&plugin) {
            model.require(&query).await;
        }

        let recorded = self.facts.clone().map(RecordedFacts::playing);
        let mut facts: Arc<dyn Facts> =
            Arc::new(ClusterFacts { snapshot: model.snapshot(), own: None });
        let mut input = self.input.clone();
        let is_admission_request = input["kind"].get("version").is_some();
        if input["kind"].is_string() || input.get("apiVersion").is_some() || is_admission_request {
            let manifest =
                manifest::of_value("input".into(), input)?.pop().context("`input` is empty")?;
            input = match interface {
                Interface::Admission => {
                    let request = definitions.request_for(manifest).context("input")?;
                    let mut rules =
                        plugin.subscription().into_iter().flat_map(|it| &it.matching.rules);
                    if !rules.any(|rule| rule.matches(&request)) {
                        return Ok(Prepared::Unasked(
                            json!({"outcome": "skip", "reason": "its rules do not match"}),
                        ));
                    }
                    Arc::new(request).write()
                }
                Interface::Scheduling => {
                    let pod;
                    (pod, facts) = offer(&model, manifest)?;
                    facts::pod(&pod).write()
                }
                _ => bail!("the input for {interface} is not a manifest"),
            };
        }
        let now = Option::read(self.now.clone()).context("now")?.unwrap_or(DEFAULT_NOW);
        let facts = recorded.clone().map_or(facts, |recorded| recorded as _);
        Ok(Prepared::Ready(Ready { plugin, interface, now, facts, recorded, input }))
    }
}

/// A pod, and the nodes that meet its own constraints, as the first plugin would see them.
fn offer(
    model: &Model,
    manifest: Manifest,
) -> Result<(Arc<quarterdeck_cluster::Pod>, Arc<dyn Facts>)> {
    let pod = Arc::new(pod_of(manifest)?.context("the input is neither a pod nor a workload")?);
    let snapshot = Arc::new(model.snapshot().without([pod.key.clone()]));
    let feasible = Fit::new(&snapshot, &pod)
        .map_err(|obstacle| match obstacle {
            Obstacle::Unsupported(feature) => {
                anyhow!("the pod has {feature}, which a case cannot arrange")
            }
            Obstacle::Missing(what) => anyhow!("the pod has to wait: {what}"),
        })?
        .feasible();
    if feasible.nodes.is_empty() {
        let reasons =
            feasible.ruled_out.iter().map(|(reason, count)| format!(", {count} {reason}"));
        bail!(
            "the pod fits none of the nodes, so no plugin is asked{}",
            String::from_iter(reasons)
        );
    }
    let own = Offer::new(snapshot.clone(), pod.clone(), Arc::new(feasible.nodes), Arc::default());
    Ok((pod, Arc::new(ClusterFacts { snapshot, own: Some(own) })))
}

impl Ready {
    pub fn context(&self) -> Context {
        Context { now: self.now, ..Context::new(self.facts.clone(), Instant::now() + BUDGET) }
    }

    /// Also gives the time that the plugin took.
    pub async fn ask(&self) -> Result<(Value, Duration)> {
        let answered =
            dry_run_json(self.interface, &self.plugin, &self.context(), self.input.clone()).await;
        let missing = self.recorded.as_ref().map(|recorded| recorded.missing()).unwrap_or_default();
        ensure!(
            missing.is_empty(),
            "`facts` lacks {}, or has it in the wrong form",
            missing.join(", ")
        );
        answered.context("input")
    }

    /// Adds to an answer the names of what it knows by number.
    pub fn add_names(&self, answer: &mut Value) {
        let numbers = |list: &Value| Vec::<u32>::deserialize(list).unwrap_or_default();
        if answer["positions"].is_array() {
            let names = numbers(&answer["positions"])
                .into_iter()
                .map(|at| self.input["candidates"][at as usize]["name"].clone());
            answer["victims"] = names.collect();
        }
        let Some(nodes) = self.facts.candidates().filter(|_| self.recorded.is_none()) else {
            return;
        };
        let mut rejected = Map::new();
        for rejection in answer["rejections"].as_array().into_iter().flatten() {
            for node in numbers(&rejection["nodes"]) {
                rejected
                    .entry(nodes.node_name(node))
                    .or_insert_with(|| rejection["reason"].clone());
            }
        }
        let scores = (0..).map(|at| nodes.node_name(at));
        let scores = numbers(&answer["scores"])
            .into_iter()
            .zip(scores)
            .filter(|(_, name)| !rejected.contains_key(name));
        let scores = Vec::from_iter(scores);
        let highest = scores.iter().map(|(score, _)| *score).max();
        let mut best =
            Vec::from_iter(scores.into_iter().filter(|it| Some(it.0) == highest).map(|it| it.1));
        best.sort();
        (answer["best"], answer["rejected"]) = (best.into(), rejected.into());
    }
}
