//! `quarterdeck eval scheduling`: where a pod would go, and why the other nodes lost.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use quarterdeck_cluster::{Fit, pod_of};
use quarterdeck_formats::manifest::Manifest;
use quarterdeck_formats::text::one_line;
use quarterdeck_sandbox::Failure;
use quarterdeck_sandbox::wit::scheduling::Placement;
use serde::Serialize;

use crate::attempt::Attempt;
use crate::core::{self, Verdict};
use crate::scheduling::Scheduling;

const BUDGET: Duration = Duration::from_secs(3600);

/// How many nodes the text names in each list. JSON has them all.
const SHOWN: usize = 5;

/// Where one pod would go.
#[derive(Default, Serialize)]
pub struct Report {
    source: String,
    namespace: String,
    name: String,
    /// `None` if the pod would wait.
    pub node: Option<String>,
    message: Option<String>,
    /// Best first.
    feasible: Vec<Scored>,
    rejected: BTreeMap<String, String>,
    monitored: Vec<String>,
}

#[derive(Serialize)]
struct Scored {
    node: String,
    score: u32,
    scores: BTreeMap<String, u16>,
}

/// `None` for an object that neither is a pod nor makes any.
pub async fn evaluate(scheduling: &Scheduling, manifest: Manifest) -> Result<Option<Report>> {
    let source = manifest.source.clone();
    let Some(pod) = pod_of(manifest).context(source.clone())? else { return Ok(None) };
    // A saved pod is judged as if it had yet to be placed.
    let snapshot = Arc::new(scheduling.model.snapshot().without([pod.key.clone()]));
    let (namespace, name) = (pod.key.namespace.to_string(), pod.key.name.to_string());
    let mut report = Report { source, namespace, name, ..Report::default() };
    let (plugins, deadline) = (scheduling.invoker.plugins(), Instant::now() + BUDGET);
    let attempt = Attempt {
        is_simulated: false,
        invoker: scheduling.invoker.clone(),
        plugins,
        snapshot,
        pod: Arc::new(pod),
        deadline,
    };

    if let Ok(fit) = Fit::new(&attempt.snapshot, &attempt.pod) {
        let nodes = attempt.snapshot.nodes().iter();
        let objections =
            nodes.filter_map(|(at, row, _)| Some((row.name.to_string(), fit.objection(at)?)));
        report.rejected.extend(objections);
    }
    let chosen = match core::feasible(&attempt.snapshot, &attempt.pod) {
        Ok(feasible) => {
            let nodes = Arc::new(feasible.nodes.clone());
            for (plugin, answer) in attempt.monitor(&nodes).await {
                report.monitored.extend(would(answer).map(|it| format!("{plugin} would {it}")));
            }
            let verdict = attempt.run_plugins(nodes).await;
            report.add(&attempt, &verdict);
            attempt.select(&feasible, &verdict)
        }
        Err(refusal) => Err(core::without_preemption(refusal, &attempt.snapshot, &attempt.pod)),
    };
    match chosen {
        Ok(plan) => report.node = plan.placements.first().map(|it| it.node.to_string()),
        Err(refusal) => report.message = Some(refusal.into_message()),
    }
    let winner = report.node.as_ref();
    report.feasible.sort_by_key(|it| (Reverse(it.score), Some(&it.node) != winner));
    Ok(Some(report))
}

/// What a plugin in monitor mode would have refused, if anything.
fn would(answer: Result<Placement, Failure>) -> Option<String> {
    let placement = match answer {
        Ok(placement) => placement,
        Err(failure) => return Some(format!("fail: {failure}")),
    };
    let rejections = placement.rejections.iter().filter(|it| !it.nodes.is_empty());
    let listed: Vec<_> =
        rejections.take(SHOWN).map(|it| format!("{} ({})", it.nodes.len(), it.reason)).collect();
    (!listed.is_empty()).then(|| format!("reject {}", listed.join(", ")))
}

impl Report {
    fn add(&mut self, attempt: &Attempt, verdict: &Verdict) {
        let name = |node| attempt.snapshot.nodes().row(node).map(|row| row.name.to_string());
        for (reason, nodes) in &verdict.rejected {
            self.rejected
                .extend(nodes.iter().filter_map(|&node| Some((name(node)?, reason.clone()))));
        }
        for (at, (&node, score)) in verdict.nodes.iter().zip(verdict.totals()).enumerate() {
            let scores = verdict.scores.iter().map(|(plugin, all)| (plugin.name().into(), all[at]));
            let node = name(node).unwrap_or_default();
            self.feasible.push(Scored { node, score, scores: scores.collect() });
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { source, namespace, name, .. } = self;
        let mut lines = vec![match &self.node {
            Some(node) => format!("{source}: Pod {namespace}/{name} would go to {node}"),
            None => format!("{source}: Pod {namespace}/{name} would wait"),
        }];
        lines.extend(self.message.iter().map(|message| format!("  {message}")));
        for Scored { node, score, scores } in self.feasible.iter().take(SHOWN) {
            let parts: Vec<_> =
                scores.iter().map(|(plugin, it)| format!("{plugin} {it}")).collect();
            lines.push(match parts.is_empty() {
                true => format!("  {node} passes"),
                false => format!("  {node} scores {score} ({})", parts.join(", ")),
            });
        }
        if self.feasible.len() > SHOWN {
            lines.push(format!("  {} more pass, and score no higher", self.feasible.len() - SHOWN));
        }
        let mut by_reason = BTreeMap::<_, Vec<_>>::new();
        for (node, reason) in &self.rejected {
            by_reason.entry(reason).or_default().push(node.as_str());
        }
        for (reason, nodes) in by_reason {
            let (shown, rest) = nodes.split_at(nodes.len().min(SHOWN));
            let more =
                if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
            lines.push(format!("  not {}{more}: {reason}", shown.join(", ")));
        }
        lines.extend(self.monitored.iter().map(|line| format!("  monitor: {line}")));
        lines.iter().try_for_each(|line| writeln!(formatter, "{}", one_line(line, 2000)))
    }
}
