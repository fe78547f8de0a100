//! `quarterdeck eval scale-down`: which pods a saved workload would lose.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet};
use k8s_openapi::api::core::v1::Pod;
use quarterdeck_cluster::{Model, Query};
use quarterdeck_formats::load::{self, LoadSource};
use quarterdeck_formats::manifest::{Manifest, without_position};
use quarterdeck_formats::text::one_line;
use quarterdeck_policy::Invoker;
use quarterdeck_sandbox::Interface;
use quarterdeck_victims::{MatchingPlugins, Workload, deployment_name};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::decision::{Decision, Verdict};
use crate::holds::Hold;

const BUDGET: Duration = Duration::from_secs(3600);

/// The flags that only `eval scale-down` has.
#[derive(clap::Args)]
pub struct Options {
    /// The new size. The default is the `spec.replicas` of each input.
    #[arg(long, value_name = "N")]
    replicas: Option<u32>,
    /// A pod's load, since nothing is probed offline. It may be given several times.
    #[arg(long, value_name = "POD=LOAD", value_parser = given_load)]
    load: Vec<(String, f64)>,
}

/// What would become of one workload.
#[derive(Serialize)]
pub struct Report {
    source: String,
    kind: String,
    namespace: String,
    name: String,
    /// Whether a plugin would hold the scale-down.
    pub held: bool,
    /// `None` unless a plugin picked them.
    victims: Option<Vec<String>>,
    message: String,
    monitored: Vec<String>,
}

fn given_load(text: &str) -> Result<(String, f64)> {
    let (pod, amount) = text.split_once('=').context("write it like web-5d8-x2k=0")?;
    Ok((pod.into(), load::amount(amount)?))
}

/// `None` for an object that is neither a Deployment nor a ReplicaSet.
pub async fn evaluate(
    invoker: &Arc<Invoker>,
    model: &Model,
    options: &Options,
    manifest: Manifest,
) -> Result<Option<Report>> {
    if !["Deployment", "ReplicaSet"].contains(&manifest.kind.as_str()) {
        return Ok(None);
    }
    let report = report(invoker, model, options, &manifest).await;
    report.context(manifest.source).map(Some)
}

async fn report(
    invoker: &Arc<Invoker>,
    model: &Model,
    options: &Options,
    manifest: &Manifest,
) -> Result<Report> {
    let workload = workload(model, manifest).await?;
    let written = manifest.object["spec"]["replicas"].as_u64().map(|it| it as u32);
    let replicas =
        options.replicas.or(written).context("it has no `spec.replicas`; give --replicas")?;
    let snapshot = model.snapshot();
    let pods = workload.pods(&snapshot);
    ensure!(!pods.is_empty(), "no pod in --objects is owned by the ReplicaSet {}", workload.key);
    let [choosing, pacing] = [Interface::ScaleDown, Interface::Drain]
        .map(|it| workload.opt_in.plugins(invoker, &invoker.plugins(), &snapshot, it));
    let plugins = [&choosing[..], &pacing].concat();

    let mut decision = Decision::new(pods, replicas);
    match workload.opt_in.load_source(&plugins) {
        Ok(LoadSource::Annotation(key)) => {
            for pod in saved::<Pod>(model, "v1", "Pod", &workload.key.namespace).await? {
                if decision.pods().any(|it| pod.metadata.name.as_deref() == Some(&it.key.name)) {
                    decision.loads.add_annotated(&pod.metadata, &key);
                }
            }
        }
        Ok(LoadSource::Probe(_)) => decision.loads.fail(anyhow!("give it with --load")),
        Err(error) => decision.loads.fail(error),
    }
    for (pod, load) in &options.load {
        ensure!(snapshot.pods().any(|it| *it.key.name == **pod), "--load: there is no pod {pod}");
        decision.loads.add(pod.as_str().into(), Ok(*load));
    }
    let message = if decision.count == 0 {
        format!("No pod has to go to reach {replicas}")
    } else if plugins.is_empty() {
        "It has opted in to no plugin, so Kubernetes picks".into()
    } else {
        invoker.await_grants(plugins.iter(), BUDGET).await;
        let [choosing, pacing] = [choosing, pacing].map(|plugins| {
            let (invoker, snapshot) = (invoker.clone(), model.snapshot());
            MatchingPlugins { invoker, plugins, snapshot, deadline: Instant::now() + BUDGET }
        });
        let held_since = Hold::on(&workload).map(|hold| hold.since);
        decision.ask(&choosing, &workload, held_since).await;
        decision.pace(&pacing, &workload, held_since).await;
        decision.explain()
    };
    Ok(Report {
        source: manifest.source.clone(),
        kind: manifest.kind.clone(),
        namespace: workload.key.namespace.to_string(),
        name: manifest.metadata("name").unwrap_or_default().into(),
        held: decision.held_until().is_some(),
        victims: match &decision.verdict {
            Verdict::Remove { victims, .. } | Verdict::Drain { victims, .. } => {
                Some(victims.iter().map(|pod| pod.key.name.to_string()).collect())
            }
            _ => None,
        },
        message,
        monitored: decision.monitored,
    })
}

/// Finds the other half of a Deployment or a ReplicaSet among the saved objects.
async fn workload(model: &Model, manifest: &Manifest) -> Result<Workload> {
    let namespace = manifest.namespace().unwrap_or("default");
    if manifest.kind == "ReplicaSet" {
        let set: ReplicaSet = parse(&manifest.object.to_string())?;
        let mut all =
            saved::<Deployment>(model, "apps/v1", "Deployment", namespace).await?.into_iter();
        let deployment = all.find(|it| it.metadata.name.as_deref() == deployment_name(&set));
        return Ok(Workload::new(set, deployment));
    }
    let deployment: Deployment = parse(&manifest.object.to_string())?;
    let mut sets = saved::<ReplicaSet>(model, "apps/v1", "ReplicaSet", namespace).await?;
    sets.retain(|set| {
        deployment_name(set) == deployment.metadata.name.as_deref()
            && set.spec.as_ref().is_some_and(|spec| spec.replicas != Some(0))
    });
    match <[_; 1]>::try_from(sets) {
        Ok([set]) => Ok(Workload::new(set, Some(deployment))),
        Err(sets) if sets.is_empty() => bail!("--objects has no ReplicaSet of this Deployment"),
        Err(_) => bail!("the Deployment is in a rollout; give one of its ReplicaSets instead"),
    }
}

async fn saved<T: DeserializeOwned>(
    model: &Model,
    api_version: &str,
    kind: &str,
    namespace: &str,
) -> Result<Vec<T>> {
    let query = Query {
        api_version: api_version.into(),
        kind: kind.into(),
        namespace: Some(namespace.into()),
    };
    model.require(&query).await;
    let all = model.snapshot().objects(&query).map_err(anyhow::Error::msg)?.list(None);
    all.iter().map(|json| parse(json).with_context(|| format!("reading a saved {kind}"))).collect()
}

fn parse<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(without_position)
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { source, kind, namespace, name, message, .. } = self;
        let title = format!("{source}: {kind} {namespace}/{name}");
        writeln!(formatter, "{}\n  {}", one_line(&title, 2000), one_line(message, 4000))?;
        let mut monitored = self.monitored.iter();
        monitored.try_for_each(|line| writeln!(formatter, "  monitor: {}", one_line(line, 4000)))
    }
}
