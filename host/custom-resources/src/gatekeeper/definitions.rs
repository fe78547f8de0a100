//! The CustomResourceDefinitions of Gatekeeper's kinds, for a cluster in which Gatekeeper does not run.

use kube::api::{ApiResource, GroupVersionKind};
use quarterdeck_gatekeeper::CONSTRAINTS;
use serde_json::{Value, json};

use crate::definitions::KEEP_UNKNOWN;

/// The kinds that every cluster needs: the group, the kind, and the versions. The first version
/// is the one that is stored and read.
pub const FIXED: [(&str, &str, &[&str]); 4] = [
    ("templates.gatekeeper.sh", "ConstraintTemplate", &["v1", "v1beta1", "v1alpha1"]),
    ("expansion.gatekeeper.sh", "ExpansionTemplate", &["v1alpha1", "v1beta1"]),
    ("config.gatekeeper.sh", "Config", &["v1alpha1"]),
    ("syncset.gatekeeper.sh", "SyncSet", &["v1alpha1"]),
];
pub const CONSTRAINT_VERSIONS: [&str; 2] = ["v1beta1", "v1alpha1"];

/// The plural of a Constraint is its kind in lower case.
pub fn resource(group: &str, version: &str, kind: &str) -> ApiResource {
    let usual = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
    if group == CONSTRAINTS { ApiResource { plural: kind.to_lowercase(), ..usual } } else { usual }
}

/// The daemon checks a `spec` itself, and says what is wrong in the `status`.
pub fn anything() -> Value {
    json!({"type": "object", KEEP_UNKNOWN: true})
}

pub fn of_constraint(kind: &str, parameters: &Value, template: &Value) -> Value {
    let mut spec = anything();
    spec["properties"] = json!({"parameters": parameters});
    let mut definition = definition(CONSTRAINTS, kind, &CONSTRAINT_VERSIONS, spec);
    definition["spec"]["names"]["categories"] = json!(["constraint", "constraints"]);
    definition["metadata"]["labels"]["gatekeeper.sh/constraint"] = "yes".into();
    // As with Gatekeeper, the Constraints go with their template.
    definition["metadata"]["ownerReferences"] = json!([{
        "apiVersion": template["apiVersion"],
        "kind": template["kind"],
        "name": template["metadata"]["name"],
        "uid": template["metadata"]["uid"],
    }]);
    definition
}

pub fn definition(group: &str, kind: &str, versions: &[&str], spec: Value) -> Value {
    let ready = |field| format!(".status.conditions[?(@.type==\"Ready\")].{field}");
    let mut columns = vec![
        json!({"name": "Ready", "type": "string", "jsonPath": ready("status")}),
        json!({"name": "Reason", "type": "string", "jsonPath": ready("reason")}),
    ];
    if group == CONSTRAINTS {
        columns.push(json!({"name": "Mode", "type": "string", "jsonPath": ".status.mode"}));
        columns.push(
            json!({"name": "Violations", "type": "integer", "jsonPath": ".status.totalViolations"}),
        );
    }
    let version = |(at, name): (usize, &&str)| {
        let mut spec = spec.clone();
        if kind == FIXED[0].1 && at > 0 {
            // Objects are read as `v1`, so this is all that tells of the version that they came in.
            let legacy = json!({"type": "boolean", "default": true});
            let within = |inner: Value, key: &str| json!({"type": "object", KEEP_UNKNOWN: true, "properties": {key: inner}});
            spec = ["legacySchema", "validation", "spec", "crd"].into_iter().fold(legacy, within);
        }
        json!({
            "name": name,
            "served": true,
            "storage": at == 0,
            "subresources": {"status": {}},
            "additionalPrinterColumns": columns,
            "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec, "status": anything()}}},
        })
    };
    let plural = resource(group, "", kind).plural;
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}"), "labels": {"app.kubernetes.io/managed-by": "quarterdeck"}},
        "spec": {
            "group": group,
            "scope": if kind == "Config" && group != CONSTRAINTS { "Namespaced" } else { "Cluster" },
            "names": {"kind": kind, "plural": plural, "singular": kind.to_lowercase()},
            "versions": Vec::from_iter(versions.iter().enumerate().map(version)),
        },
    })
}
