//! The host calls that are offered: the log, and the three reads of the cluster.

use std::sync::Arc;

use quarterdeck_formats::text::one_line;
use quarterdeck_formats::{FieldSelector, Labels, Selector};
use serde::Deserialize;
use serde_json::{Value, json};

use super::exchange::{Frame, Guest};
use crate::Failure;
use crate::wit::Kind;
use crate::wit::generated::quarterdeck::policy::host::Level;

/// Of a payload, which is a few names and selectors or one line for the log.
const MAX_PAYLOAD: usize = 64 << 10;

const LOG: &str = "kubewarden/tracing/log";

/// What the guest is told: JSON, or an error.
type Reply = Result<String, String>;

#[derive(Deserialize)]
struct Read {
    api_version: String,
    kind: String,
    namespace: Option<String>,
    name: Option<String>,
    label_selector: Option<String>,
    field_selector: Option<String>,
}

/// The arguments are the binding, the namespace, the operation and the payload.
///
/// A call that is not offered ends the guest, which might otherwise take the error for a "no" and
/// admit what it could not check.
pub(super) fn call(frame: &mut Frame, guest: &mut Guest) -> wasmtime::Result<Reply> {
    let mut text = |at, limit: usize| -> wasmtime::Result<String> {
        let bytes = frame.slice(at)?;
        Ok(String::from_utf8_lossy(&bytes[..bytes.len().min(limit)]).into())
    };
    let name = [text(0, 100)?, text(2, 100)?, text(4, 100)?].join("/");
    let payload = text(6, MAX_PAYLOAD)?;
    let read = || serde_json::from_str::<Read>(&payload).map_err(|error| error.to_string());
    guest.abi.has_read_facts |= name != LOG;
    Ok(match &*name {
        LOG => log(guest, &payload),
        "kubewarden/kubernetes/get_resource" => read().and_then(|it| get(guest, it)),
        "kubewarden/kubernetes/list_resources_all"
        | "kubewarden/kubernetes/list_resources_by_namespace" => match read() {
            Ok(read) => list(guest, read)?,
            Err(error) => Err(error),
        },
        _ => {
            let name = one_line(&name, 400);
            let cause = format!("it makes the host call {name}, which Quarterdeck does not offer");
            return Err(Failure::Error(cause).into());
        }
    })
}

fn log(guest: &mut Guest, payload: &str) -> Reply {
    let level = match serde_json::from_str::<Value>(payload).unwrap_or_default()["level"].as_str() {
        Some("error" | "critical") => Level::Error,
        Some("warn" | "warning") => Level::Warn,
        Some("debug" | "trace") => Level::Debug,
        _ => Level::Info,
    };
    guest.output.line(level, payload);
    Ok(String::new())
}

fn get(guest: &Guest, Read { api_version, kind, namespace, name, .. }: Read) -> Reply {
    let (kind, name) = (Kind { api_version, kind }, name.unwrap_or_default());
    let within = namespace.as_deref().filter(|it| !it.is_empty());
    let object = guest.context.facts.object(guest.grant(&kind, within)?, within, &name)?;
    // Policies tell a missing object from other errors by Kubewarden's first words.
    let missing = || format!("Cannot find {}/{} named '{name}'", kind.api_version, kind.kind);
    object.as_deref().map(String::from).ok_or_else(missing)
}

fn list(guest: &Guest, read: Read) -> Result<Reply, Failure> {
    let kind = Kind { api_version: read.api_version.clone(), kind: read.kind.clone() };
    let within = read.namespace.as_deref().filter(|it| !it.is_empty());
    let objects = guest.grant(&kind, within).and_then(|it| guest.context.facts.objects(it, within));
    let objects = match objects.and_then(|it| select(it, &read).map_err(|it| it.to_string())) {
        Ok(objects) => objects,
        Err(error) => return Ok(Err(error)),
    };
    guest.could_hold(&objects)?;
    let (api_version, kind) = (json!(kind.api_version), json!(kind.kind + "List"));
    let items = objects.join(",");
    Ok(Ok(format!(
        r#"{{"apiVersion":{api_version},"kind":{kind},"metadata":{{}},"items":[{items}]}}"#
    )))
}

fn select(mut objects: Vec<Arc<str>>, read: &Read) -> anyhow::Result<Vec<Arc<str>>> {
    let labels: Selector = read.label_selector.as_deref().unwrap_or_default().parse()?;
    let fields: FieldSelector = read.field_selector.as_deref().unwrap_or_default().parse()?;
    if !labels.is_empty() || !fields.is_empty() {
        objects.retain(|json| {
            let object: Value = serde_json::from_str(json).unwrap_or_default();
            let own = Labels::deserialize(&object["metadata"]["labels"]).unwrap_or_default();
            labels.matches(&own) && fields.matches(&object)
        });
    }
    Ok(objects)
}
