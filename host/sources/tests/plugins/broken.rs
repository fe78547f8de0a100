//! How a plugin that does not load takes part in decisions.

use std::fs;
use std::sync::Arc;

use quarterdeck_policy::{LastLoad, Mode, Plugin, PluginSet};
use quarterdeck_sandbox::{Failure, Interface, Sandbox};
use quarterdeck_sources::Loader;

use crate::guest::{ask, denying, load, wasm};

/// The plugins of a directory with `a.wasm`, `a.yaml` and the working plugin `b`.
fn set_with(wasm: &[u8], yaml: &str, last: Option<&str>) -> Arc<PluginSet> {
    let directory = tempfile::tempdir().unwrap();
    for (file, bytes) in [("a.wasm", wasm), ("a.yaml", yaml.as_bytes()), ("b.wasm", &denying("b"))]
    {
        fs::write(directory.path().join(file), bytes).unwrap();
    }
    let loader = Loader::new(Sandbox::new(None).unwrap(), Mode::Enforce);
    let store = quarterdeck_sources::follow(directory.path(), loader).unwrap();
    let last = last.map(|yaml| ("a".into(), LastLoad::of(&load(&denying("a"), yaml).unwrap())));
    store.recall(last.into_iter().collect());
    store.current()
}

/// The admission plugins in order, with `!` after each that fails closed without having loaded.
fn order(wasm: &[u8], yaml: &str, last: Option<&str>) -> String {
    let is_closed = |it: &Plugin| !it.is_loaded() && it.config().fails_closed(Interface::Admission);
    let set = set_with(wasm, yaml, last);
    let plugins = set.deciding(Interface::Admission).into_iter();
    plugins.map(|it| format!("{}{}", it.name(), if is_closed(it) { "!" } else { "" })).collect()
}

#[tokio::test]
async fn every_call_fails_with_the_reason_why_it_did_not_load() {
    let set = set_with(&denying("a"), "setings: {}", None);
    let error = "it did not load: a.yaml: line 1: unknown key `setings`; did you mean `settings`?";
    assert_eq!(
        ask(set.deciding(Interface::Admission)[0]).await,
        Err(Failure::Unavailable(error.into()))
    );
}

#[test]
fn the_keys_that_are_right_apply_although_another_is_wrong() {
    let good = denying("a");
    assert_eq!(order(&good, "{mode: enforce, setings: {}}", None), "a!b");
    assert_eq!(order(&good, "{mode: monitor, setings: {}}", None), "b");
    assert_eq!(order(&good, "{onFailure: ignore, timeout: 1h}", None), "ba");
    assert_eq!(order(&good, "{mode: enforced, order: 1}", None), "ba!");
    assert_eq!(order(&good, "{not YAML", None), "a!b");
}

#[test]
fn a_slip_in_the_file_of_a_monitored_plugin_does_not_make_it_block() {
    for yaml in [
        "mode: Monitor",
        "mdoe: monitor",
        "mode: monitor\n  order: 1",
        "# New.\r\nsettings:\r\n  a: 1\r\n b: 2\r\nmode: monitor\r\n",
        "order: 1\nmode: monitor\norder: 2",
    ] {
        assert_eq!(order(&denying("a"), yaml, None), "b", "{yaml}");
    }
    assert_eq!(
        order(&denying("a"), "mode: enforce\nsettings:\n  mode: monitor\n b: 1", None),
        "a!b"
    );
}

#[test]
fn a_yaml_that_cannot_be_read_is_no_removal() {
    let directory = tempfile::tempdir().unwrap();
    ["a.yaml", "a.yml"].iter().for_each(|it| fs::write(directory.path().join(it), "").unwrap());
    let set =
        Loader::new(Sandbox::new(None).unwrap(), Mode::Enforce).load_directory(directory.path());
    assert_eq!(set.unwrap().slots["a"].error(), Some("a.yaml: there is also a.yml; keep one"));
}

#[test]
fn a_module_says_what_it_exports_although_it_cannot_start_or_compile() {
    let traps = wasm("(func $trap unreachable) (start $trap)", "");
    let invalid = wasm("(func (result i32))", "");
    let also_sourced = "source: stock:a";
    for (wasm, yaml) in [(traps, ""), (invalid, ""), (denying("a"), also_sourced)] {
        assert_eq!(order(&wasm, yaml, None), "a!b");
    }
}

#[test]
fn the_last_load_answers_only_for_what_cannot_be_read() {
    let (junk, good) = (b"junk", denying("a"));
    assert_eq!(order(junk, "", None), "b");
    assert_eq!(order(junk, "", Some("mode: monitor")), "a!b");
    assert_eq!(order(junk, "mode: monitor", Some("")), "b");
    assert_eq!(order(&good, "{not YAML", Some("mode: monitor")), "b");
    assert_eq!(order(&good, "{not YAML", Some("admission: {onFailure: ignore}")), "ba");
    assert_eq!(order(&good, "{mode: enforce, setings: {}}", Some("mode: monitor")), "a!b");
}

#[test]
fn with_nothing_else_known_a_section_of_the_yaml_names_the_interface() {
    for interface in Interface::DECISIONS {
        let set = set_with(b"junk", &format!("{interface}: {{onFailure: deny}}"), None);
        assert_eq!(set.slots["a"].asked().interfaces(), [interface]);
        assert_eq!(set.deciding(interface)[0].name(), "a");
    }
}
