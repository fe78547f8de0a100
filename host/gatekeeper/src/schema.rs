//! Does to a Constraint's parameters what the API server would: fills in defaults, and validates.

use anyhow::{Context, Result, bail, ensure};
use quarterdeck_formats::text::unknown;
use quarterdeck_sandbox::quote;
use serde_json::Value;

const KEEP_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";

/// What `legacySchema` means: any object may have keys that its schema does not name.
pub fn keep_unknown(schema: &mut Value) {
    let Value::Object(keywords) = schema else { return };
    if keywords.get("type").is_none_or(|it| it == "object") {
        keywords.insert(KEEP_UNKNOWN.into(), true.into());
    }
    for (keyword, value) in keywords {
        match (&**keyword, value) {
            ("properties", Value::Object(each)) => each.values_mut().for_each(keep_unknown),
            ("items" | "additionalProperties", inner) => keep_unknown(inner),
            _ => {}
        }
    }
}

/// `path` names the value in an error.
pub fn apply(schema: &Value, value: &mut Value, path: &str) -> Result<()> {
    check(schema, value).with_context(|| quote(path))?;
    match value {
        Value::Object(fields) => {
            for (key, property) in schema["properties"].as_object().into_iter().flatten() {
                if let Some(default) = property.get("default") {
                    fields.entry(key).or_insert_with(|| default.clone());
                }
            }
            for key in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str)
            {
                ensure!(
                    fields.contains_key(key),
                    "{} is required",
                    quote(&format!("{path}.{key}"))
                );
            }
            // The API server would drop a misspelt key, and kubectl refuses one.
            let is_closed =
                schema[KEEP_UNKNOWN] != true && schema.get("additionalProperties").is_none();
            if let Some(known) = schema["properties"].as_object().filter(|_| is_closed)
                && let Some(key) = fields.keys().find(|key| !known.contains_key(*key))
            {
                bail!(
                    "{}: {}",
                    quote(path),
                    unknown("key", key, &Vec::from_iter(known.keys().map(String::as_str)))
                );
            }
            fields.iter_mut().try_for_each(|(key, field)| {
                apply(
                    schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]),
                    field,
                    &format!("{path}.{key}"),
                )
            })
        }
        Value::Array(items) => items
            .iter_mut()
            .enumerate()
            .try_for_each(|(at, item)| apply(&schema["items"], item, &format!("{path}[{at}]"))),
        _ => Ok(()),
    }
}

fn check(schema: &Value, value: &Value) -> Result<()> {
    let wanted = schema["type"].as_str().unwrap_or_default();
    let fits = match wanted {
        "array" => value.is_array(),
        "boolean" => value.is_boolean(),
        "integer" => value.is_i64() || value.is_u64(),
        "number" => value.is_number(),
        "object" => value.is_object(),
        "string" => value.is_string(),
        _ => true,
    };
    ensure!(fits, "it must be of type {wanted}");
    if let Some(choices) = schema["enum"].as_array() {
        ensure!(
            choices.contains(value),
            "it must be one of {}",
            quote(&schema["enum"].to_string())
        );
    }
    if let Some((pattern, text)) = schema["pattern"].as_str().zip(value.as_str()) {
        let regex =
            regex::Regex::new(pattern).ok().context("its pattern is not a regular expression")?;
        ensure!(regex.is_match(text), "it must match {}", quote(pattern));
    }
    let (least, most, size) = match value {
        Value::Array(items) => ("minItems", "maxItems", items.len() as f64),
        Value::Number(number) => ("minimum", "maximum", number.as_f64().unwrap_or_default()),
        Value::Object(fields) => ("minProperties", "maxProperties", fields.len() as f64),
        Value::String(text) => ("minLength", "maxLength", text.chars().count() as f64),
        Value::Bool(_) | Value::Null => return Ok(()),
    };
    for (key, exclusive, sign) in
        [(least, "exclusiveMinimum", 1.0), (most, "exclusiveMaximum", -1.0)]
    {
        if let Some(limit) = schema[key].as_f64() {
            let is_within =
                (size - limit) * sign > 0.0 || (size == limit && schema[exclusive] != true);
            ensure!(is_within, "it is beyond its `{key}` of {limit}");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn defaults_go_only_into_objects_that_exist_and_errors_name_the_key() {
        let limit = json!({"type": "object", "properties": {"cpu": {"type": "integer", "default": 2, "minimum": 1}}});
        let schema = json!({"properties": {
            "own": limit, "each": {"type": "array", "items": limit}, "mode": {"default": "a", "enum": ["a", "b"]},
        }});
        let applied = |mut value| {
            apply(&schema, &mut value, "p").map(|()| value).map_err(|it| format!("{it:#}"))
        };
        assert_eq!(applied(json!({"each": [{}]})), Ok(json!({"each": [{"cpu": 2}], "mode": "a"})));
        assert_eq!(
            applied(json!({"each": [{"cpu": "1"}]})).unwrap_err(),
            "p.each[0].cpu: it must be of type integer"
        );
        assert_eq!(
            applied(json!({"own": {"cpu": 0}})).unwrap_err(),
            "p.own.cpu: it is beyond its `minimum` of 1"
        );
        assert!(applied(json!({"own": {"cpus": 1}})).unwrap_err().contains("did you mean `cpu`"));
        let mut legacy = schema.clone();
        keep_unknown(&mut legacy);
        apply(&legacy, &mut json!({"each": [{"cpus": 1}], "x": 1}), "p").unwrap();
        assert_eq!(
            applied(json!({"mode": "c"})).unwrap_err(),
            r#"p.mode: it must be one of ["a","b"]"#
        );
    }
}
