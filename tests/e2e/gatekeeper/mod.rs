//! Gatekeeper's templates and Constraints, with the real OPA as their compiler.

mod cluster;
mod offline;
mod parser;

use std::path::PathBuf;

use quarterdeck_formats::manifest;
use quarterdeck_tools::workspace;
use serde_json::{Value, json};

fn example(path: &str) -> PathBuf {
    workspace::root().join("examples/gatekeeper").join(path)
}

fn objects_in(path: &str) -> Vec<Value> {
    manifest::read(&example(path)).unwrap().into_iter().map(|it| it.object).collect()
}

/// `body` is that of the rule, and sets `msg`.
fn template(kind: &str, body: &str) -> Value {
    let rego = format!("package a\nviolation[{{\"msg\": msg}}] {{\n{body}\n}}");
    json!({
        "apiVersion": "templates.gatekeeper.sh/v1",
        "kind": "ConstraintTemplate",
        "metadata": {"name": kind.to_lowercase()},
        "spec": {
            "crd": {"spec": {"names": {"kind": kind}}},
            "targets": [{"target": "admission.k8s.gatekeeper.sh", "rego": rego}],
        },
    })
}

/// For pods, unless `spec` says otherwise.
fn constraint(kind: &str, name: &str, spec: &Value) -> Value {
    let pods = json!({"match": {"kinds": [{"apiGroups": [""], "kinds": ["Pod"]}]}});
    let spec = quarterdeck_testbed::objects::merged(pods, spec);
    json!({"apiVersion": "constraints.gatekeeper.sh/v1beta1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}
