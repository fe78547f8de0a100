//! Creating a pod through the API server, under one plugin and under fifty.

use std::fs;

use anyhow::{Result, ensure};
use quarterdeck_testbed::figures::{Report, percentile};
use quarterdeck_testbed::objects::{self, merged};
use quarterdeck_testbed::{ControlPlane, Daemon, stock_plugin, try_eventually};
use serde_json::{Value, json};

use super::{Options, constraints};
use crate::admission::pod_creation::create_pods;
use crate::tiny;

/// Each with its key and its description. Every plugin of every set is asked about the pod.
const SETS: [(&str, &str); 5] = [
    ("1", "one validator"),
    ("2", "one validator and one mutator"),
    ("50", "45 validators and 5 mutators"),
    ("50_rego", "the same, with 30 Constraints among the validators"),
    ("50_mixed", "the same 50, with 3 selectors and both failure policies"),
];

pub async fn measure(options: &Options, report: &mut Report) -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let daemon = Daemon::on(&cluster).create_webhooks().start().await?;
    let (mut rounds, mut calls) = (SETS.map(|_| Vec::new()), [0; SETS.len()]);
    let mut order = Vec::from_iter(SETS.into_iter().enumerate());
    for round in 1..=options.rounds {
        for &(at, (set, description)) in &order {
            install(&daemon, &cluster, set, round).await?;
            let before = cluster.webhook_calls().await?;
            cluster.admin.dry_run(&objects::typical_pod()).await?;
            calls[at] = calls[at].max(cluster.webhook_calls().await? - before);
            let took = percentile(&create_pods(&cluster, options.pods).await?, 50.0);
            eprintln!("Round {round}, {description}: {took:.2} ms a pod");
            rounds[at].push(took);
        }
        order.reverse();
    }
    for ((set, description), (times, calls)) in SETS.into_iter().zip(rounds.iter().zip(calls)) {
        let title = format!("Creating a pod with {description}: p50, ms");
        report.add_rounds(&format!("create_{set}_ms"), &title, times.iter().copied());
        if set == "1" {
            continue;
        }
        let figure =
            report.add(&format!("webhook_calls_{set}"), "  its webhook calls", calls as f64);
        if set == "50" {
            figure.at_most(2.0);
        }
        let ratios = times.iter().zip(&rounds[0]).map(|(time, first)| time / first);
        let figure = report.add_rounds(
            &format!("create_{set}_over_1"),
            "  that time over the first",
            ratios,
        );
        if set == "50" {
            figure.at_most(1.5);
        }
    }
    Ok(())
}

/// Returns once the API server goes by this set alone.
async fn install(daemon: &Daemon, cluster: &ControlPlane, set: &str, round: u32) -> Result<()> {
    for file in fs::read_dir(daemon.plugins.path())? {
        fs::remove_file(file?.path())?;
    }
    let count = match set {
        "1" => 1,
        "2" => 2,
        _ => tiny::or(12, 50),
    };
    let in_rego = if set == "50_rego" { tiny::or(2, 30) } else { 0 };
    if in_rego > 0 {
        daemon
            .plugins
            .write("constraints.json", json!(constraints::objects(in_rego / 2, 2)?).to_string())?;
    }
    for at in 0..count - in_rego {
        // The first mutator comes after the only validator of the smallest set.
        let (name, mutates) =
            (format!("p{set}-{round}-{at}").replace('_', "-"), (1..=5).contains(&at));
        daemon.plugins.configure(&name, &config(at, mutates, set == "50_mixed").to_string())?;
        daemon.plugins.install_bytes(
            &name,
            fs::read(stock_plugin(if mutates { "pod-defaults" } else { "pod-security" })?)?,
        )?;
    }
    let own = format!("p{set}-{round}-0").replace('_', "-");
    try_eventually("the plugins are registered", async || {
        let status = daemon.status().await?;
        let plugins = status["plugins"].as_array().cloned().unwrap_or_default();
        ensure!(
            plugins.len() == count && plugins.iter().all(|it| it["registered"] == true),
            "{status}"
        );
        let refusal = cluster.admin.dry_run(&objects::privileged_pod("probe")).await.err();
        let labels = cluster.admin.dry_run(&objects::typical_pod()).await?["metadata"]["labels"]
            .to_string()
            .matches("added-")
            .count();
        Ok(refusal.is_some_and(|it| it.message.contains(&own)) && labels == (count - 1).min(5))
    })
    .await
}

fn config(at: usize, mutates: bool, is_mixed: bool) -> Value {
    let others = [
        ("", "pods/ephemeralcontainers"),
        ("", "podtemplates"),
        ("apps", "deployments"),
        ("apps", "statefulsets"),
        ("batch", "jobs"),
    ];
    let (group, resource) = others[at % others.len()];
    let operations = [&["CREATE"][..], &["CREATE", "UPDATE"]][at % 2];
    let rule = |group, resource| json!({"operations": operations, "apiGroups": [group], "apiVersions": ["v1"], "resources": [resource]});
    let mut config = json!({"match": {"rules": [rule("", "pods"), rule(group, resource)]}});
    if mutates {
        config = merged(
            config,
            &json!({"order": at, "settings": {"labels": {format!("added-{at}"): "yes"}}}),
        );
    }
    if is_mixed {
        let selector = json!({"matchExpressions": [{"key": format!("exempt-{}", at % 3), "operator": "DoesNotExist"}]});
        config = merged(
            config,
            &json!({"onFailure": (["deny", "ignore"][at % 2]), "match": {"namespaceSelector": selector}}),
        );
    }
    config
}
