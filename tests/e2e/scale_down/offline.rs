//! `eval scale-down`.

use anyhow::Result;
use quarterdeck_testbed::{PluginDir, Scratch, objects};
use serde_json::{Value, json};

use super::{PLUGIN, annotated};
use crate::commands::{Ran, quarterdeck};

fn owned(object: Value, kind: &str, name: &str) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "controller": true});
    objects::merged(object, &json!({"metadata": {"ownerReferences": [owner]}}))
}

fn eval(yaml: &str, deployment: &Value, extra: &[&str]) -> Result<Ran> {
    let set = json!({"kind": "ReplicaSet", "metadata": {"name": "web-1", "uid": "web-1"}});
    let mut saved =
        vec![owned(objects::merged(objects::deployment("web", 3), &set), "Deployment", "web")];
    for (name, jobs) in [("a", "3"), ("b", "0"), ("c", "1")] {
        let status =
            json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        let running = json!({"metadata": {"annotations": {"jobs": jobs}}, "spec": {"nodeName": "n"}, "status": status});
        saved.push(owned(objects::merged(objects::pod(name), &running), "ReplicaSet", "web-1"));
    }
    let (files, plugins) = (Scratch::new()?, PluginDir::new()?);
    files.write(
        "cluster.json",
        json!({"apiVersion": "v1", "kind": "List", "items": saved}).to_string(),
    )?;
    plugins.install_with(PLUGIN, yaml)?;
    let args = [
        "eval",
        "scale-down",
        "--objects",
        "cluster.json",
        "--plugins",
        plugins.path().to_str().unwrap(),
    ];
    quarterdeck(files.path(), &[&args, extra].concat(), &deployment.to_string())
}

#[test]
fn it_names_the_victims_or_the_hold() -> Result<()> {
    let web = objects::merged(objects::deployment("web", 1), &annotated("annotation:jobs"));
    let ran = eval("", &web, &[])?;
    assert!(
        ran.stdout.ends_with("(deletion-cost: least loaded first): b (load 0), c (load 1)\n"),
        "{}{}",
        ran.stdout,
        ran.stderr
    );

    let ran = eval("", &web, &["-o", "json", "--replicas", "2", "--load", "b=9"])?;
    assert_eq!((&ran.lines()[0]["victims"], ran.status), (&json!(["c"]), 0));

    let ran = eval("settings: {protect: {maxHold: 1h}}", &web, &["-o", "json"])?;
    assert_eq!((&ran.lines()[0]["held"], ran.status), (&json!(true), 1));

    let ran = eval("{mode: monitor, settings: {protect: {maxHold: 1h}}}", &web, &[])?;
    assert!(ran.status == 0 && ran.stdout.contains("deletion-cost would hold"), "{}", ran.stdout);
    Ok(())
}

#[test]
fn it_says_what_is_missing() -> Result<()> {
    assert!(
        eval("", &objects::deployment("web", 1), &[])?.stdout.contains("opted in to no plugin")
    );
    assert!(
        eval("", &objects::deployment("shop", 1), &[])?
            .stderr
            .contains("no ReplicaSet of this Deployment")
    );
    let ran = eval(
        "workloads: {selector: {}, load: 'http:x.example/a'}",
        &objects::deployment("web", 1),
        &[],
    )?;
    assert!(
        ran.stderr.contains("deletion-cost.yaml") && ran.stderr.contains("is not a load source"),
        "{}",
        ran.stderr
    );
    Ok(())
}
