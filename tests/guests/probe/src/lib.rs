//! A plugin that does whatever its settings say, for testing the host.

use quarterdeck_sdk::admission::{Decision, Operation, Request, Rule, Subscription, Verdict};
use quarterdeck_sdk::host::{self, Level};
use quarterdeck_sdk::{Kind, Result, cluster};
use serde::Deserialize;
use serde_json::{Value, json};

/// The keys act in this order, and with none the request is allowed.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Settings {
    mutates: bool,
    log: Option<String>,
    /// Turns of a loop, to take some time.
    work: u64,
    spin: bool,
    /// Spins only for the object of this name.
    spin_for: Option<String>,
    panic: Option<String>,
    error: Option<String>,
    /// Denies with the whole request as the reason.
    echo: bool,
    /// Denies with what it finds in the cluster as the reason.
    read: Option<Read>,
    deny: Option<String>,
    patch: Option<Value>,
    warn: Vec<String>,
}

/// One object if there is a name, or else how many there are.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Read {
    api_version: String,
    kind: String,
    namespace: Option<String>,
    name: Option<String>,
}

/// Tests that want other requests set `match.rules`.
fn subscribe(settings: &Settings) -> Subscription {
    let rules = [Rule::new([Operation::Create], "", "v1", ["pods"])];
    if settings.mutates { Subscription::mutate(rules) } else { Subscription::validate(rules) }
}

fn review(request: &Request, settings: &Settings) -> Result<Decision> {
    misbehave(request, settings)?;
    let verdict = if settings.echo {
        Verdict::Deny(echo(request).to_string())
    } else if let Some(read) = &settings.read {
        Verdict::Deny(look_up(read)?.to_string())
    } else if let Some(reason) = &settings.deny {
        Verdict::Deny(reason.clone())
    } else {
        settings.patch.as_ref().map_or(Verdict::Allow, |patch| Verdict::Patch(patch.to_string()))
    };
    Ok(Decision { verdict, warnings: settings.warn.clone() })
}

fn misbehave(request: &Request, settings: &Settings) -> Result<()> {
    if let Some(line) = &settings.log {
        host::log(Level::Info, line);
    }
    (0..settings.work).for_each(|turn| _ = std::hint::black_box(turn));
    let spins = settings.spin || (settings.spin_for.is_some() && settings.spin_for == request.name);
    while std::hint::black_box(spins) {}
    if let Some(message) = &settings.panic {
        panic!("{message}");
    }
    settings.error.as_deref().map_or(Ok(()), |error| Err(error.into()))
}

fn echo(request: &Request) -> Value {
    json!({
        "operation": format!("{:?}", request.operation).trim_start_matches("Operation::"),
        "kind": [request.kind.api_version, request.kind.kind],
        "resource": [request.api_group, request.resource, request.subresource],
        "namespace": request.namespace,
        "name": request.name,
        "user": request.user.name,
        "dryRun": request.dry_run,
        "labels": request.parse_object::<Value>().ok().map(|it| it["metadata"]["labels"].clone()),
        "hasOldObject": request.old_object.is_some(),
    })
}

fn look_up(read: &Read) -> Result<Value> {
    let (kind, namespace) = (Kind::new(&read.api_version, &read.kind), read.namespace.as_deref());
    Ok(match &read.name {
        Some(name) => cluster::get(&kind, namespace, name)?.unwrap_or_default(),
        None => cluster::list::<serde::de::IgnoredAny>(&kind, namespace)?.len().into(),
    })
}

quarterdeck_sdk::plugin! {
    settings: Settings,
    admission: (subscribe, review),
}
