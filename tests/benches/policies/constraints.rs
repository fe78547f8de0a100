//! Constraints: reviews a second against the OPA server, and what 200 of them take to load.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use quarterdeck_formats::config;
use quarterdeck_testbed::figures::Report;
use quarterdeck_testbed::objects::{self, merged};
use quarterdeck_testbed::{Daemon, PluginDir, Scratch};
use quarterdeck_tools::programs::OPA_VERSION;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Options;
use crate::load::{self, Review, Webhook};
use crate::rounds::Contender;
use crate::{opa, tiny};

/// Asks each Constraint in turn, as Gatekeeper does, and with no `match` to work out.
const MAIN: &str = r#"
main := {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
response := {"uid": input.request.uid, "allowed": count(denials) == 0, "status": {"message": concat("\n", denials)}}
"#;

#[derive(Deserialize)]
struct Rule {
    rego: String,
    parameters: [Value; 2],
}

/// So many templates, each followed by its Constraints. Each template compiles to a module of its own.
pub fn objects(templates: usize, each: usize) -> Result<Vec<Value>> {
    let rules: Vec<Rule> = config::parse(include_bytes!("rules.yaml"))?;
    let mut objects = Vec::new();
    for (at, Rule { rego, parameters }) in rules.iter().cycle().take(templates).enumerate() {
        let rego = format!(
            "package t{at}\n{rego}\ncontainers[c] {{ c := input.review.object.spec[[\"containers\", \"initContainers\"][_]][_] }}"
        );
        let target = json!({"target": "admission.k8s.gatekeeper.sh", "rego": rego});
        let spec =
            json!({"crd": {"spec": {"names": {"kind": format!("T{at}")}}}, "targets": [target]});
        let template = objects::reference(
            "templates.gatekeeper.sh/v1",
            "ConstraintTemplate",
            "",
            &format!("t{at}"),
        );
        objects.push(merged(template, &json!({"spec": spec})));
        for (number, parameters) in parameters.iter().cycle().take(each).enumerate() {
            let matching = json!({"kinds": [{"apiGroups": [""], "kinds": ["Pod"]}], "excludedNamespaces": ["sandbox-*"]});
            let constraint = objects::reference(
                "constraints.gatekeeper.sh/v1beta1",
                &format!("T{at}"),
                "",
                &format!("c{at}-{number}"),
            );
            objects.push(merged(
                constraint,
                &json!({"spec": {"match": matching, "parameters": parameters}}),
            ));
        }
    }
    Ok(objects)
}

fn directory(objects: &[Value]) -> Result<PluginDir> {
    let plugins = PluginDir::new()?;
    plugins.write("constraints.json", json!(objects).to_string())?;
    Ok(plugins)
}

pub async fn against_opa(options: &Options, report: &mut Report) -> Result<()> {
    let (all, files) = (objects(15, 2)?, Scratch::new()?);
    let (mut arguments, mut main) =
        (vec!["--v0-compatible".into()], format!("package system\n{MAIN}"));
    for object in &all {
        let (name, parameters) = (objects::name(object), &object["spec"]["parameters"]);
        match object["spec"]["targets"][0]["rego"].as_str() {
            Some(rego) => arguments.push(files.write(&format!("{name}.rego"), rego)?.into()),
            None => {
                let package = object["kind"].as_str().context("no kind")?.to_lowercase();
                let found = format!(
                    r#"data.{package}.violation[it] with input as {{"review": request, "parameters": {parameters}}}"#
                );
                main += &format!(
                    "denials[line] {{ request := input.request; {found}; line := sprintf(\"[{name}] %v\", [it.msg]) }}\n"
                );
            }
        }
    }
    arguments.push(files.write("main.rego", main)?.into());
    let (_process, opa) = opa::start(&files, &arguments).await?;
    let daemon = Daemon::offline(&[]).plugin_dir(directory(&all)?).start().await?;
    let servers = [
        Contender::new(
            "rego_quarterdeck",
            "Quarterdeck with 30 Constraints",
            Webhook::of(&daemon).await?,
        ),
        Contender::new("rego_opa", format!("OPA {OPA_VERSION} with the same"), opa),
    ];

    let mut denials = Vec::new();
    for Contender { subject: webhook, .. } in &servers {
        let denial =
            webhook.denial(&Review::of(&bad_pod())).await?.context("the bad pod is allowed")?;
        denials.push(std::collections::BTreeSet::from_iter(denial.lines().map(String::from)));
    }
    let broken = |at| denials[0].iter().any(|it| it.starts_with(&format!("[c{at}-")));
    ensure!(
        denials[0] == denials[1] && (0..15).all(broken),
        "they differ, or a template finds nothing: {denials:#?}"
    );

    let rounds = load::race(options, &servers, report).await?;
    rounds.judge(
        report,
        "rego_over_opa",
        "Throughput over OPA's",
        ["rego_quarterdeck", "rego_opa"],
        2.0,
    );
    Ok(())
}

pub async fn loaded(report: &mut Report) -> Result<()> {
    let (all, cache) = (objects(tiny::or(2, 50), 4)?, Scratch::new()?);
    let mut most = 0.0_f64;
    for (key, description) in [("cold", "an empty cache"), ("cached", "that cache")] {
        let (builder, started) =
            (Daemon::offline(&[]).plugin_dir(directory(&all)?), Instant::now());
        let daemon = builder.cache_dir(cache.path()).start().await?;
        let seconds = started.elapsed().as_secs_f64();
        report.add(
            &format!("start_200_{key}_s"),
            &format!("200 Constraints of 50 templates, from {description}: start-up, s"),
            seconds,
        );
        // Instances are made only when they are used.
        load::take_turn(&Webhook::of(&daemon).await?, 32, tiny::or(1, 5)).await?;
        most = most.max(daemon.resident_megabytes()?);
    }
    report
        .add("rss_mb_200", "Resident memory after 5 s of load, the larger of the two, MB", most)
        .at_most(300.0);
    Ok(())
}

/// It breaks a Constraint of every template.
fn bad_pod() -> Value {
    let container = json!({
        "name": "App_1", "image": "other.test/app:latest", "ports": [{"containerPort": 22, "hostPort": 22}],
        "env": [{"name": "PASSWORD", "value": "a"}], "resources": {"limits": {"memory": "64Gi"}},
        "securityContext": {"privileged": true, "runAsUser": 0, "capabilities": {"add": ["SYS_ADMIN"]}},
    });
    let spec = json!({"containers": [container], "hostPID": true, "volumes": [{"name": "a", "hostPath": {"path": "/"}}], "tolerations": [{"key": "dedicated"}]});
    merged(
        objects::pod("bad"),
        &json!({"metadata": {"annotations": {"prometheus.io/port": "x"}}, "spec": spec}),
    )
}
