//! `quarterdeck eval scheduling --together`: the scheduler itself, on a saved cluster and new workloads.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use quarterdeck_cluster::{Feed, Key, MIN_MEMBER, Model, Placement, Query, pod_of};
use quarterdeck_formats::manifest::Manifest;
use quarterdeck_formats::text::one_line;
use quarterdeck_sandbox::Interface;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::direct::{Action, Config, Scheduler};
use crate::scheduling::Scheduling;

/// The plugins that have a say.
pub const INTERFACES: [Interface; 4] =
    [Interface::Scheduling, Interface::GangScheduling, Interface::QueueSort, Interface::Preemption];

/// No saved pod names this scheduler, so only the input is placed.
const NAME: &str = "(eval)";
const MAX_PODS: usize = 100_000;
/// Longer than any pause of the scheduler.
const SKIP: Duration = Duration::from_secs(61);

/// What would become of one pod.
#[derive(Default, Serialize)]
pub struct Report {
    source: String,
    namespace: String,
    name: String,
    gang: Option<String>,
    /// `None` if the pod would wait.
    pub node: Option<String>,
    message: Option<String>,
    /// The pods that it would preempt. A gang's are listed with one of its members.
    victims: Vec<String>,
}

/// One report for each pod that the input is or makes, in order. Other objects join the cluster.
pub async fn evaluate(
    scheduling: Arc<Scheduling>,
    config: &Config,
    input: Vec<Manifest>,
) -> Result<Vec<Report>> {
    let (model, mut reports, mut places) = (scheduling.model.clone(), Vec::new(), HashMap::new());
    model.follow_provisioning().and_then(|()| model.follow_budgets())?;
    let priorities = priorities(&model, &input);
    for (at, manifest) in input.iter().enumerate() {
        let pods = pods_of(manifest, at, &priorities, &config.name).and_then(|pods| {
            ensure!(reports.len() + pods.len() <= MAX_PODS, "the input makes over {MAX_PODS} pods");
            if pods.is_empty() { add(&model, manifest).map(|()| pods) } else { Ok(pods) }
        });
        for (key, pod) in pods.context(manifest.source.clone())? {
            ensure!(
                places.insert(key.clone(), reports.len()).is_none(),
                "{}: there are two pods named {key}",
                manifest.source
            );
            model.simulate(&Feed::Pods, key.clone(), Some(&pod.to_string()))?;
            let known = model.snapshot().pod(&key).cloned();
            let gated = known.iter().flat_map(|it| &it.pending).any(|it| it.gated);
            reports.push(Report {
                source: manifest.source.clone(),
                namespace: key.namespace.to_string(),
                name: key.name.to_string(),
                gang: known.and_then(|it| Some(it.gang.as_ref()?.key.to_string())),
                message: gated.then(|| "It has a scheduling gate.".into()),
                ..Report::default()
            });
        }
    }

    // Nothing ends here, so no gang should keep resources while it waits.
    let config = Config { name: NAME.into(), gang_wait: Some(Duration::MAX), ..config.clone() };
    let (mut scheduler, mut quiet) =
        (Scheduler::new(scheduling, config, None, mpsc::unbounded_channel().1), 0);
    while quiet < 2 {
        quiet += 1;
        for action in scheduler.drain(SKIP).await {
            match action {
                Action::Bind(plan) => {
                    quiet = 0;
                    for Placement { pod, node, .. } in plan.placements {
                        let report = &mut reports[places[&pod.key]];
                        (report.node, report.message) = (Some(node.to_string()), None);
                    }
                }
                Action::Preempt(plan, _) => {
                    quiet = if plan.victims.is_empty() { quiet } else { 0 };
                    let first = plan
                        .placements
                        .iter()
                        .map(|it| places[&it.pod.key])
                        .min()
                        .unwrap_or_default();
                    for victim in plan.victims {
                        reports[first].victims.push(victim.key.to_string());
                        model.simulate(&Feed::Pods, victim.key.clone(), None)?;
                        if let Some(&at) = places.get(&victim.key) {
                            (reports[at].node, reports[at].message) =
                                (None, Some("It would be preempted.".into()));
                        }
                    }
                    reports[first].victims.sort();
                }
                Action::Explain(pod, message) => {
                    reports[places[&pod.key]].message = Some(message.to_string())
                }
                Action::ExplainGang(..) | Action::Delay(_) => {}
            }
        }
        // Saved pods that are being deleted would go too.
        for pod in model.snapshot().pods().filter(|it| it.terminating) {
            model.simulate(&Feed::Pods, pod.key.clone(), None)?;
            quiet = 0;
        }
    }
    Ok(reports)
}

/// The PriorityClasses, saved or new.
fn priorities(model: &Model, input: &[Manifest]) -> Vec<Value> {
    let query = Query::all("scheduling.k8s.io/v1", "PriorityClass");
    model.keep(&query);
    let saved = model.snapshot().objects(&query).map(|it| it.list(None)).unwrap_or_default();
    let new = input.iter().filter(|it| it.kind == query.kind).map(|it| it.object.clone());
    new.chain(saved.iter().filter_map(|it| serde_json::from_str(it).ok())).collect()
}

fn add(model: &Model, manifest: &Manifest) -> Result<()> {
    let (kind, key) = (
        (&*manifest.api_version, &*manifest.kind),
        Key::new(manifest.namespace(), manifest.metadata("name").unwrap_or_default()),
    );
    let feeds = Feed::CORE
        .into_iter()
        .chain(Feed::STORAGE)
        .chain(Feed::PROVISIONING)
        .chain([Feed::Budgets]);
    let feed = feeds.into_iter().find(|it| it.kind() == Some(kind)).unwrap_or_else(|| {
        let query = Query::all(kind.0, kind.1);
        model.keep(&query);
        Feed::Objects(query)
    });
    model.simulate(&feed, key, Some(&manifest.object.to_string()))
}

/// The pods as their controller and the API server would create them. `at` orders them in the queue.
fn pods_of(
    manifest: &Manifest,
    at: usize,
    priorities: &[Value],
    scheduler: &str,
) -> Result<Vec<(Key, Value)>> {
    let Some(pod) = pod_of(manifest.clone())? else { return Ok(Vec::new()) };
    let mut json: Value = serde_json::from_str(pod.pending.as_ref().map_or("{}", |it| &it.json))?;
    ensure!(json["spec"].is_object() && !json["metadata"].is_array(), "the pod has no `spec`");
    warn_of_mistakes(manifest, &json, scheduler);
    let wanted = json["spec"]["priorityClassName"].as_str().filter(|it| !it.is_empty());
    let class = priorities.iter().find(|it| {
        wanted.map_or(it["globalDefault"] == true, |name| it["metadata"]["name"] == name)
    });
    if json["spec"]["priority"].is_null() {
        let name = one_line(wanted.unwrap_or_default(), 253).into_owned();
        ensure!(
            class.is_some() || name.is_empty(),
            "the PriorityClass {name} is unknown; give it with --objects"
        );
        json["spec"]["priority"] = class.map_or(0.into(), |it| it["value"].clone());
        class
            .and_then(|it| it.get("preemptionPolicy"))
            .into_iter()
            .for_each(|it| json["spec"]["preemptionPolicy"] = it.clone());
    }
    json["spec"]["schedulerName"] = NAME.into();
    json["status"] = json!({});
    json["metadata"]["creationTimestamp"] =
        k8s_openapi::jiff::Timestamp::from_second(at as i64)?.to_string().into();
    if manifest.kind == "Pod" {
        return Ok(vec![(pod.key, json)]);
    }
    let spec =
        manifest.object.pointer("/spec/jobTemplate/spec").unwrap_or(&manifest.object["spec"]);
    let count = spec["replicas"].as_u64().or(spec["parallelism"].as_u64()).unwrap_or(1);
    let count = count.min(spec["completions"].as_u64().unwrap_or(u64::MAX));
    ensure!(count <= MAX_PODS as u64, "it makes over {MAX_PODS} pods");
    let kind = if manifest.kind == "Deployment" { "ReplicaSet" } else { &manifest.kind };
    let owner = json!({"apiVersion": manifest.api_version, "kind": kind, "name": pod.key.name, "uid": at.to_string(), "controller": true});
    json["metadata"]["ownerReferences"] = json!([owner]);
    let key = |number| Key::new(Some(&pod.key.namespace), &format!("{}-{number}", pod.key.name));
    Ok((0..count).map(|number| (key(number), json.clone())).collect())
}

/// Each of these would make a cluster do something else than its author expects.
fn warn_of_mistakes(manifest: &Manifest, pod: &Value, scheduler: &str) {
    let (source, has_minimum) =
        (&manifest.source, |it: &Value| !it["metadata"]["annotations"][MIN_MEMBER].is_null());
    if pod["spec"]["schedulerName"] != scheduler {
        eprintln!(
            "warning: {source}: without `schedulerName: {scheduler}`, a cluster gives these pods to another scheduler"
        );
    }
    if has_minimum(&manifest.object) && !has_minimum(pod) {
        eprintln!("warning: {source}: the annotation {MIN_MEMBER} counts only in the pod template");
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { source, namespace, name, .. } = self;
        let fate = self.node.as_ref().map_or("wait".into(), |it| format!("go to {it}"));
        let mut lines = vec![format!("{source}: Pod {namespace}/{name} would {fate}")];
        lines.extend(self.message.iter().map(|it| format!("  {it}")));
        lines.extend(self.victims.iter().map(|it| format!("  preempts {it}")));
        lines.iter().try_for_each(|line| writeln!(formatter, "{}", one_line(line, 2000)))
    }
}
