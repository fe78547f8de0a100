//! Writes the `status` of objects whose kind is not known until the daemon runs.

use std::collections::HashMap;

use anyhow::{Result, anyhow};
use kube::Client;
use kube::api::ApiResource;
use quarterdeck_cluster::Key;
use quarterdeck_control::api::{self, Target};
use quarterdeck_control::events::{Event, Events, Subject};
use quarterdeck_policy::NotReady;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::conditions::{self, Condition, Readiness};

/// Writes each status once, and an Event when an object stops being ready.
pub struct Statuses {
    action: &'static str,
    client: Client,
    events: Events,
    /// By uid. A definition that Gatekeeper left behind drops some keys, so the object cannot tell.
    written: HashMap<String, Value>,
}

impl Statuses {
    /// For objects that have to do with plugins.
    pub fn new(client: Client, events: Events) -> Self {
        Self { action: "LoadPlugins", client, events, written: HashMap::new() }
    }

    /// With another `action` in the Events.
    pub fn for_action(self, action: &'static str) -> Self {
        Self { action, ..self }
    }

    /// Forgets all other objects.
    pub fn retain<'a>(&mut self, objects: impl Iterator<Item = &'a Value>) {
        let uids = objects.filter_map(|it| it["metadata"]["uid"].as_str());
        self.written = uids.filter_map(|uid| self.written.remove_entry(uid)).collect();
    }

    /// Writes `status` with conditions added, unless the object has just that.
    pub async fn write(
        &mut self,
        resource: &ApiResource,
        object: &Value,
        readiness: Readiness,
        mut status: Value,
    ) -> Result<()> {
        let text = |field: &str| object["metadata"][field].as_str();
        let [uid, name, version] =
            ["uid", "name", "resourceVersion"].map(|it| text(it).unwrap_or_default());
        let (earlier, generation) =
            (self.written.get(uid).unwrap_or(&object["status"]), &object["metadata"]["generation"]);
        let had = Vec::<Condition>::deserialize(&earlier["conditions"]).unwrap_or_default();
        status["conditions"] =
            json!(conditions::of(&readiness, generation.as_i64().unwrap_or_default(), &had));
        status["observedGeneration"] = generation.clone();
        if status == *earlier {
            return Ok(());
        }
        let key = Key::new(text("namespace"), name);
        match Target::of_kind(resource, &key).replace_status(&self.client, version, &status).await {
            // The watch will show what has become of the object.
            Err(error) if matches!(api::status_code(&error), Some(404 | 409)) => return Ok(()),
            written => written.map_err(|error| {
                anyhow!(
                    "writing the status of the {} {name}: {}",
                    resource.kind,
                    api::cause(&error)
                )
            })?,
        }
        self.written.insert(uid.into(), status);
        let is_news = |it: &NotReady| {
            ![NotReady::PROGRESSING, NotReady::DELETING].contains(&&*it.reason)
                && conditions::failure(&had).as_ref() != Some(it)
        };
        if let Some(NotReady { reason, message }) = readiness.err().filter(is_news) {
            let (api_version, kind) =
                (resource.api_version.clone().into(), resource.kind.clone().into());
            self.events.record(Event {
                about: Subject { api_version, kind, key, uid: uid.into() },
                is_warning: true,
                action: self.action,
                reason: "NotInForce",
                text: format!("{reason}: {message}"),
            });
        }
        Ok(())
    }
}
