//! Pins what users build on, so that a change to it shows in review. See docs/compatibility.md.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::CommandFactory;
use quarterdeck_admission::Admission;
use quarterdeck_cluster::Model;
use quarterdeck_control::Explainer;
use quarterdeck_policy::{Invoker, PluginConfig, PluginSet};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::admin;
use crate::commands::run::https_routes;
use crate::metrics::Metrics;
use crate::status::Status;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// The text of every file under a folder, without its tests.
fn sources(folder: &Path) -> Vec<(PathBuf, String)> {
    let mut paths = Vec::from_iter(folder.read_dir().unwrap().map(|it| it.unwrap().path()));
    paths.sort();
    let read = |path: PathBuf| match fs::read_to_string(&path) {
        Ok(text) => vec![(path, text.split("#[cfg(test)]\nmod tests").next().unwrap().into())],
        Err(_) => sources(&path),
    };
    paths.into_iter().filter(|it| !it.ends_with("surface.rs")).flat_map(read).collect()
}

fn wit() -> Vec<String> {
    let files = sources(&root().join("wit"));
    let lines = files.iter().flat_map(|(_, text)| text.lines());
    lines
        .filter(|it| !it.trim().is_empty() && !it.trim().starts_with("//"))
        .map(String::from)
        .collect()
}

fn flags(command: &clap::Command, path: &str) -> Vec<String> {
    let path = format!("{path}{} ", command.get_name());
    let own = command.get_arguments().map(|arg| {
        let name =
            arg.get_long().map_or_else(|| format!("<{}>", arg.get_id()), |it| format!("--{it}"));
        let short = arg.get_short().map(|it| format!(" -{it}"));
        let default = arg.get_default_values().first().map(|it| format!(" = {}", it.display()));
        let variable = arg.get_env().map(|it| format!(" ${}", it.display()));
        format!(
            "{path}{name}{}",
            String::from_iter([short, default, variable].into_iter().flatten())
        )
    });
    let shown = command.get_subcommands().filter(|it| !it.is_hide_set());
    own.chain(shown.flat_map(|it| flags(it, &path))).collect()
}

/// Serde lists what it knows when it meets something else, so each place is offered something else.
fn keys<T: DeserializeOwned>(path: &str, wrap: &dyn Fn(Value) -> Value) -> Vec<String> {
    let known = |probe: Value, complaint: &str| {
        let error = serde_json::from_value::<T>(wrap(probe)).err().map(|it| it.to_string());
        let listed = error.filter(|it| it.starts_with(complaint)).unwrap_or_default();
        Vec::from_iter(listed.split('`').skip(3).step_by(2).map(String::from))
    };
    let mut lines = Vec::from_iter(
        known(json!("?"), "unknown variant").iter().map(|it| format!("{path}: {it}")),
    );
    for key in known(json!({"?": 0}), "unknown field") {
        let path = format!("{path}.{key}");
        lines.push(path.clone());
        let inner = keys::<T>(&path, &|value| wrap(json!({&key: value})));
        // A struct also reads from a list, so that is tried only for what is no struct.
        let items = inner
            .is_empty()
            .then(|| keys::<T>(&format!("{path}[]"), &|value| wrap(json!({&key: [value]}))));
        lines.extend(inner.into_iter().chain(items.into_iter().flatten()));
    }
    lines
}

fn schema() -> Value {
    serde_json::from_slice(&fs::read(root().join("deploy/chart/values.schema.json")).unwrap())
        .unwrap()
}

fn values(schema: &Value, path: &str) -> Vec<String> {
    let properties = schema["properties"].as_object().into_iter().flatten();
    let each = properties.map(|(key, it)| (format!("{path}.{key}"), it));
    BTreeSet::from_iter(each.flat_map(|(path, it)| values(it, &path).into_iter().chain([path])))
        .into_iter()
        .collect()
}

/// The words in the host's sources that follow any of these.
fn literals(openings: &[&str]) -> Vec<String> {
    let mut found = BTreeSet::new();
    for (_, text) in sources(&root().join("host"))
        .into_iter()
        .filter(|(path, _)| path.iter().any(|it| it == "src"))
    {
        let text = String::from_iter(text.split_whitespace());
        for rest in openings.iter().flat_map(|opening| text.split(opening).skip(1)) {
            found.extend(rest.split('"').next().map(String::from));
        }
    }
    found.into_iter().collect()
}

/// The tables that the daemons' routers are built from.
fn routes() -> Vec<String> {
    let model = Model::of_manifests(Vec::new()).unwrap();
    let invoker = Invoker::offline(PluginSet::default(), model.clone(), &"".into(), None).unwrap();
    let admission = Admission::new(invoker.clone(), model.clone(), Arc::default());
    let (metrics, explainer) =
        (Metrics::new(invoker.clone(), model), Explainer::new(invoker, None));
    let tables = [
        https_routes(admission, None, watch::channel(None).1, None),
        admin::routes(Arc::new(Status::default), metrics, explainer),
        admin::ca_route(Arc::default()),
    ];
    BTreeSet::from_iter(tables.iter().flatten().map(|(path, _)| path.to_string()))
        .into_iter()
        .collect()
}

#[test]
fn the_public_surface_is_the_pinned_one() {
    let stored = sources(&root().join("tests/fixtures/stored"));
    let stored = stored
        .iter()
        .map(|(path, text)| format!("{}: {}", path.file_name().unwrap().display(), text.trim()));

    let sections = [
        ("WIT", wit()),
        ("Commands", flags(&crate::commands::Command::command(), "")),
        ("Routes", routes()),
        ("The daemon's file", keys::<crate::config::Config>("", &|it| it)),
        ("A plugin's file", keys::<PluginConfig>("", &|it| it)),
        ("The chart's values", values(&schema(), "")),
        ("Names after quarterdeck.dev/", literals(&["\"quarterdeck.dev/"])),
        ("Metrics", literals(&["registry.register(\""])),
        ("Stored formats, each read by a test beside its code", stored.collect()),
        ("The keys that they have in Secrets and ConfigMaps", literals(&["constKEY:&str=\""])),
    ];
    let actual =
        sections.map(|(title, lines)| format!("## {title}\n{}\n", lines.join("\n"))).join("\n");

    let file = root().join("tests/fixtures/surface.txt");
    if std::env::var_os("QUARTERDECK_PIN_SURFACE").is_some() {
        fs::write(&file, &actual).unwrap();
    }
    let pinned = fs::read_to_string(file).unwrap();
    let only_in = |one: &str, other: &str| {
        Vec::from_iter(
            one.lines().filter(|it| !other.lines().any(|line| line == *it)).map(String::from),
        )
    };
    assert!(
        actual == pinned,
        "gone: {:#?}\nnew: {:#?}\nIf that breaks nobody, run this test with QUARTERDECK_PIN_SURFACE=1.",
        only_in(&pinned, &actual),
        only_in(&actual, &pinned),
    );
}

#[test]
fn the_chart_knows_the_keys_of_a_plugin() {
    let known =
        &schema()["definitions"]["plugins"]["additionalProperties"]["propertyNames"]["enum"];
    let paths = keys::<PluginConfig>("", &|it| it);
    let own = BTreeSet::from_iter(paths.iter().filter_map(|it| it.split(['.', ':', '[']).nth(1)));
    assert_eq!(*known, json!(own));
}
