//! The CustomResourceDefinitions, made from the types that the daemon reads and writes.

use quarterdeck_policy::{PluginConfig, exception};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use crate::kind::{DECISION_REVIEW, GROUP, Kind, PLUGIN, POLICY_EXCEPTION, VERSION};
use crate::{exceptions, plugins, reviews};

pub const KEEP_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";

/// The definitions of the kinds whose controllers are in this crate.
pub fn definitions() -> [Value; 3] {
    let (mut spec, mut status) = (schema::<PluginConfig>(), schema::<plugins::Status>());
    spec["required"] = json!(["source"]);
    // Flux takes an object that has no status for a healthy one.
    status["default"] = json!({"observedGeneration": -1});
    let metadata =
        json!({"type": "object", "properties": {"name": {"type": "string", "maxLength": 63}}});
    let ready = |field| format!(".status.conditions[?(@.type==\"Ready\")].{field}");
    let columns = json!([
        {"name": "Mode", "type": "string", "jsonPath": ".status.mode"},
        {"name": "Interfaces", "type": "string", "jsonPath": ".status.interfaces"},
        {"name": "Ready", "type": "string", "jsonPath": ready("status")},
        {"name": "Reason", "type": "string", "jsonPath": ready("reason")},
        {"name": "Digest", "type": "string", "jsonPath": ".status.digest", "priority": 1},
        {"name": "Message", "type": "string", "jsonPath": ready("message"), "priority": 1},
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
    ]);
    let mut plugin = PLUGIN.definition(
        "Cluster",
        "A policy in a WebAssembly module. Writing a Plugin is as powerful as being cluster-admin.",
        json!({"metadata": metadata, "spec": spec, "status": status}),
    );
    plugin["spec"]["versions"][0]["additionalPrinterColumns"] = columns;
    let review = DECISION_REVIEW.definition(
        "Namespaced",
        "Asks for the plugins' recent decisions about one object in the same namespace.",
        json!({"spec": schema::<reviews::Spec>(), "status": schema::<reviews::Status>()}),
    );
    let mut exception = POLICY_EXCEPTION.definition(
        "Namespaced",
        "Keeps some objects from one admission plugin for a while.",
        json!({"spec": schema::<exception::Spec>(), "status": schema::<exceptions::Status>()}),
    );
    exception["spec"]["versions"][0]["additionalPrinterColumns"] = json!([
        {"name": "Plugin", "type": "string", "jsonPath": ".spec.plugin"},
        {"name": "Expires", "type": "string", "jsonPath": ".spec.expires"},
        {"name": "Ready", "type": "string", "jsonPath": ready("status")},
        {"name": "Reason", "type": "string", "jsonPath": ready("reason")},
    ]);
    [plugin, review, exception]
}

impl Kind {
    /// Its CustomResourceDefinition.
    pub fn definition(self, scope: &str, description: &str, properties: Value) -> Value {
        let plural = self.resource().plural;
        let schema = json!({
            "type": "object",
            "description": description,
            "required": ["spec"],
            "properties": properties,
        });
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {
                "name": format!("{plural}.{GROUP}"),
                // Deleting a definition deletes its objects.
                "annotations": {
                    "helm.sh/resource-policy": "keep",
                    "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
                    "kustomize.toolkit.fluxcd.io/prune": "disabled",
                },
            },
            "spec": {
                "group": GROUP,
                "scope": scope,
                "names": {"kind": self.0, "plural": plural, "singular": self.0.to_lowercase()},
                "versions": [{
                    "name": VERSION,
                    "served": true,
                    "storage": true,
                    "subresources": {"status": {}},
                    "schema": {"openAPIV3Schema": schema},
                }],
            },
        })
    }
}

/// The schema of a type, as a definition may have it.
pub fn schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|it| it.inline_subschemas = true);
    structural(settings.into_generator().into_root_schema_for::<T>().as_value())
}

/// The same schema in the subset of OpenAPI that a definition may use. The API server drops a null,
/// which is also how the daemon reads one, and defaults are left to the daemon.
fn structural(schema: &Value) -> Value {
    let is_null = |it: &&Value| it.is_null() || *it == "null" || it["type"] == "null";
    let items = |value: &Value| {
        Vec::from_iter(value.as_array().into_iter().flatten().filter(|it| !is_null(it)).cloned())
    };
    let Some(keywords) = schema.as_object() else { return json!({KEEP_UNKNOWN: true}) };
    let mut result = items(&schema["anyOf"]).first().map_or(json!({}), structural);
    for (keyword, value) in keywords {
        match keyword.as_str() {
            "type" => result["type"] = items(value).pop().unwrap_or(value.clone()),
            "enum" => result["enum"] = items(value).into(),
            // An enum whose variants have comments.
            "oneOf" => {
                result["type"] = "string".into();
                result["enum"] = items(value).iter().map(|it| it["const"].clone()).collect();
            }
            "properties" => {
                let each = value.as_object().into_iter().flatten();
                result[keyword] =
                    Map::from_iter(each.map(|(key, it)| (key.clone(), structural(it)))).into();
            }
            // Helm would drop a misspelt key with no error. The daemon names the mistake.
            "additionalProperties" if value.is_boolean() => result[KEEP_UNKNOWN] = true.into(),
            "items" | "additionalProperties" => result[keyword] = structural(value),
            "description" => {
                result[keyword] = value.as_str().map(|it| it.replace('\n', " ")).into()
            }
            "required" | "minimum" | "maximum" | "maxLength" => result[keyword] = value.clone(),
            _ if keyword.starts_with("x-kubernetes-") => result[keyword] = value.clone(),
            _ => {}
        }
    }
    result
}
