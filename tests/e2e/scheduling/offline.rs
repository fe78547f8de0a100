//! `eval scheduling`.

use anyhow::Result;
use quarterdeck_testbed::{PluginDir, Scratch, objects};
use serde_json::{Value, json};

use super::{DIRECT, pod};
use crate::commands::{Ran, quarterdeck};
use crate::probe::payload;

pub fn eval(plugins: &PluginDir, cluster: &[Value], output: &str, inputs: &[Value]) -> Result<Ran> {
    let list = |items| json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string();
    let (files, plugins) = (Scratch::new()?, plugins.path().to_str().unwrap());
    files.write("cluster.json", list(cluster))?;
    let args =
        ["eval", "scheduling", "--plugins", plugins, "--objects", "cluster.json", "-o", output];
    quarterdeck(files.path(), &args, &list(inputs))
}

fn cluster() -> Vec<Value> {
    let zoned =
        objects::merged(objects::node("half"), &json!({"metadata": {"labels": {"zone": "x"}}}));
    let resident = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"nodeName": "half"}});
    let small = objects::node_with("small", &json!({"cpu": 1}));
    vec![
        zoned,
        objects::node("empty"),
        objects::node("banned"),
        small,
        objects::merged(pod("old", DIRECT, 4), &resident),
    ]
}

#[test]
fn it_shows_where_a_pod_would_go_and_why_the_other_nodes_lost() -> Result<()> {
    let plugins = PluginDir::new()?;
    plugins.install_with("chooser", "{order: 1, settings: {reject: [banned]}}")?;
    plugins.install_with(
        "node-score",
        "{weight: 2, settings: {strategy: pack, resources: {cpu: 1}}}",
    )?;
    let ran = eval(
        &plugins,
        &cluster(),
        "text",
        &[pod("web", DIRECT, 2), objects::namespace("skipped")],
    )?;
    let (_, text) = ran.stdout.split_once(": Pod ").unwrap();
    let expected = "default/web would go to half
  half scores 15000 (node-score 7500)
  empty scores 5000 (node-score 2500)
  not small: Insufficient cpu
  not banned: chooser: not here
";
    assert_eq!((text, ran.status), (expected, 0));

    let ran = eval(
        &plugins,
        &cluster(),
        "json",
        &[objects::deployment("shop", 3), pod("huge", DIRECT, 9)],
    )?;
    assert_eq!(ran.lines()[0]["node"], "half");
    assert_eq!(ran.lines()[1]["message"], "0/4 nodes are available: 4 Insufficient cpu.");
    assert_eq!(ran.status, 1);
    Ok(())
}

#[test]
fn a_plugin_reads_the_facts_of_the_nodes_that_fit() -> Result<()> {
    let plugins = PluginDir::new()?;
    plugins.install_with("chooser", "settings: {echo: true}")?;
    let report = eval(&plugins, &cluster(), "json", &[pod("web", DIRECT, 2)])?.lines().remove(0);
    let facts = |node: &str| payload(report["rejected"][node].as_str().unwrap(), "chooser");
    let pod = json!(["web", 2000, "app"]);
    let half = json!({"pod": pod, "cpu": [8000, 4000], "zone": "x", "inX": true, "web": 1, "pods": ["old"], "found": true});
    let empty = json!({"pod": pod, "cpu": [8000, 8000], "zone": null, "inX": false, "web": 0, "pods": [], "found": true});
    assert_eq!([facts("half"), facts("empty")], [half, empty]);
    Ok(())
}
