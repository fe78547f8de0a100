//! Each of Kubewarden's policies becomes a plugin's `.yaml`.

use anyhow::{Context, Result, bail, ensure};
use quarterdeck_formats::is_name;
use quarterdeck_formats::manifest::Manifest;
use quarterdeck_policy::{Artifact, PluginConfig, Source};
use quarterdeck_sources::oci;
use serde_json::{Value, json};

use crate::{Carried, Migration};

pub const GROUP: &str = "policies.kubewarden.io";

/// The keys of a policy that are carried over, or that need not be.
const KNOWN: &str = "backgroundAudit contextAwareResources failurePolicy matchPolicy message mode module
    mutating namespaceSelector objectSelector policyServer rules settings sideEffects timeoutEvalSeconds
    timeoutSeconds";

/// The keys of any of its kinds that have no counterpart, and what to do about each.
const LOST: [(&str, &str); 5] = [
    ("matchConditions", "the plugin is asked about all that its rules and selectors take in"),
    ("verificationConfig", "set `registries.signatures` in the daemon's configuration"),
    ("imagePullSecret", "set `registries.credentialsFile` in the daemon's configuration"),
    ("sourceAuthorities", "set `registries.caFile` in the daemon's configuration"),
    ("insecureSources", "set `registries.plainHttp` in the daemon's configuration"),
];

pub fn carry(object: &Manifest, registries: &oci::Config, migration: &mut Migration) {
    if object.api_version.split('/').next() != Some(GROUP) {
        return;
    }
    let spec = &object.object["spec"];
    for (key, advice) in
        LOST.iter().filter(|it| spec.get(it.0).is_some_and(|it| *it != json!([]) && it != ""))
    {
        migration.leave(object, &format!("`{key}` is not carried over; {advice}"));
    }
    let is_unknown =
        |key: &&String| !KNOWN.split_whitespace().chain(LOST.map(|it| it.0)).any(|it| it == *key);
    let is_policy = object.kind.ends_with("AdmissionPolicy");
    for key in spec
        .as_object()
        .filter(|_| is_policy)
        .into_iter()
        .flat_map(|it| it.keys())
        .filter(is_unknown)
    {
        migration.leave(object, &format!("`{key}` is no key that Quarterdeck knows"));
    }
    if spec["timeoutEvalSeconds"].as_u64() > Some(25) {
        migration.leave(object, "its timeout is cut to 25s");
    }
    if spec["matchPolicy"] == "Exact" {
        migration.leave(object, "`matchPolicy` is always Equivalent");
    }
    match &*object.kind {
        "AdmissionPolicy" | "ClusterAdmissionPolicy" => match plugin(object, registries) {
            Ok(carried) if migration.carried.iter().any(|it| it.file.0 == carried.file.0) => {
                migration.leave(object, "another policy has its name")
            }
            Ok(carried) => migration.carried.push(carried),
            Err(error) => migration.leave(object, &format!("{error:#}")),
        },
        "PolicyServer" => {}
        _ => migration.leave(
            object,
            "Quarterdeck has no policy groups; one plugin has to make the whole decision",
        ),
    }
}

fn plugin(object: &Manifest, registries: &oci::Config) -> Result<Carried> {
    let (spec, own_name) =
        (&object.object["spec"], object.metadata("name").context("it has no name")?);
    let namespace =
        object.namespace().or(Some("default")).filter(|_| object.kind == "AdmissionPolicy");
    let name = namespace.map_or(own_name.into(), |it| format!("{it}.{own_name}"));
    ensure!(is_name(&name), "a plugin's name is at most 63 letters, digits, `-`, `_` and `.`");

    let (mut rules, mut namespaces) = (spec["rules"].clone(), spec["namespaceSelector"].clone());
    if let Some(namespace) = namespace {
        namespaces = json!({"matchLabels": {"kubernetes.io/metadata.name": namespace}});
        // A selector lets through every object that has no namespace.
        let each = rules.as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut);
        each.for_each(|rule| _ = rule.insert("scope".into(), "Namespaced".into()));
    }
    let seconds = spec["timeoutEvalSeconds"].as_u64().unwrap_or(2).min(25);
    let keys = present([
        (
            "source",
            json!(
                source(spec["module"].as_str().context("it has no `module`")?, registries)?
                    .to_string()
            ),
        ),
        ("mode", json!("monitor")),
        ("mutating", json!(spec["mutating"] == true)),
        ("onFailure", json!((spec["failurePolicy"] == "Ignore").then_some("ignore"))),
        ("timeout", json!(format!("{seconds}s"))),
        ("message", spec["message"].clone()),
        ("audit", json!((spec["backgroundAudit"] == false).then_some(false))),
        (
            "match",
            present([
                ("rules", rules),
                ("namespaceSelector", namespaces),
                ("objectSelector", spec["objectSelector"].clone()),
            ]),
        ),
        (
            "grants",
            if namespace.is_none() { spec["contextAwareResources"].clone() } else { Value::Null },
        ),
        ("settings", spec["settings"].clone()),
    ]);
    PluginConfig::of_value(&keys)?;
    let plugin = json!({"apiVersion": "quarterdeck.dev/v1", "kind": "Plugin", "metadata": {"name": name}, "spec": keys});
    Ok(Carried { object: plugin, file: (name, keys) })
}

fn present<const N: usize>(keys: [(&str, Value); N]) -> Value {
    keys.into_iter()
        .filter(|(_, value)| ![Value::Null, json!({}), json!([]), json!("")].contains(value))
        .collect()
}

/// Pinned by digest, so that every replica runs the same module.
fn source(module: &str, registries: &oci::Config) -> Result<Source> {
    let name = match module.split_once("://") {
        Some(("registry", name)) => name,
        None => module,
        Some(_) => bail!(
            "its `module` is in no registry; put the file in the plugin directory, or publish it with `quarterdeck push`"
        ),
    };
    let is_tagged = name.rsplit('/').next().is_some_and(|it| it.contains(':'));
    match Source::try_from(format!("oci://{name}{}", if is_tagged { "" } else { ":latest" }))? {
        Source::Oci(artifact) if artifact.digest().is_none() => {
            let reference = oci::resolve(registries, &artifact)
                .with_context(|| format!("asking for the digest of {name}"))?;
            Ok(Source::Oci(Artifact { reference, ..artifact }))
        }
        pinned => Ok(pinned),
    }
}
