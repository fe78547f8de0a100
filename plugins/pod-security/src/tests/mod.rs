//! The end-to-end tests compare every check with the API server's own. These cover what that
//! comparison cannot reach: wording, files that no API server has defaulted, and workloads.

mod manifests;
mod requests;
mod wording;

use quarterdeck_sdk::admission::Request;
use serde_json::{Value, json};

use crate::{Level, Settings, review};

fn pod(spec: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": spec})
}

fn privileged_spec() -> Value {
    json!({"containers": [{"name": "app", "image": "app:1", "securityContext": {"privileged": true}}]})
}

/// Meets the restricted standard.
fn hardened_spec() -> Value {
    json!({
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [{
            "name": "app",
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        }],
    })
}

fn denial(level: Level, request: &Request) -> Option<String> {
    review(request, &Settings { level }).unwrap().denial().map(String::from)
}

/// The names in square brackets in the denial of a new pod.
fn failed_checks(level: Level, pod: &Value) -> Vec<String> {
    let denial = denial(level, &Request::create("pods", pod)).unwrap_or_default();
    denial.split('[').filter_map(|rest| Some(rest.split_once(']')?.0.to_owned())).collect()
}

#[test]
fn the_level_is_baseline_unless_set() {
    let level = |settings| serde_json::from_str::<Settings>(settings).unwrap().level;
    assert_eq!(level("{}"), Level::Baseline);
    assert_eq!(level(r#"{"level": "restricted"}"#), Level::Restricted);
}

#[test]
fn a_misspelt_setting_is_refused() {
    for settings in [r#"{"levle": "restricted"}"#, r#"{"level": "Restricted"}"#] {
        assert!(serde_json::from_str::<Settings>(settings).is_err(), "{settings}");
    }
}
