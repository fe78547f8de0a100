//! One webhook configuration in the cluster.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use futures::StreamExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use quarterdeck_sandbox::wit::admission::Phase;
use serde_json::Value;
use tokio::sync::Notify;

use super::config::Webhooks;
use super::groups::{self, Stored};
use crate::api;

/// Two daemons that share a configuration would otherwise undo each other as fast as they can.
const UNDO_PAUSE: Duration = Duration::from_secs(5);

/// RBAC does not let the daemon do this, so waiting will not help.
#[derive(Debug)]
pub struct Forbidden(pub String);

pub struct Configuration {
    pub phase: Phase,
    /// Whether every replica can answer an entry that stands for several plugins.
    pub may_group: bool,
    api: Api<DynamicObject>,
    resource: ApiResource,
    name: String,
    /// True until the configuration has been seen once, so that one deleted later stays deleted.
    should_create: bool,
    object: Option<DynamicObject>,
    entries: Vec<Value>,
    last_write: Option<Stored>,
    /// When someone else's edit was last undone.
    last_undo: Option<Instant>,
}

impl Configuration {
    pub fn new(client: &Client, phase: Phase, webhooks: &Webhooks) -> Self {
        let kind = match phase {
            Phase::Mutate => "MutatingWebhookConfiguration",
            Phase::Validate => "ValidatingWebhookConfiguration",
        };
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(
            "admissionregistration.k8s.io",
            "v1",
            kind,
        ));
        Self {
            phase,
            api: Api::all_with(client.clone(), &resource),
            resource,
            name: webhooks.name.clone(),
            should_create: webhooks.create,
            object: None,
            entries: Vec::new(),
            may_group: false,
            last_write: None,
            last_undo: None,
        }
    }

    /// An entry for each plugin, whatever groups they are stored in.
    pub fn entries(&self) -> &[Value] {
        &self.entries
    }

    pub fn stored(&self) -> Stored {
        let entries = self.object.as_ref().and_then(|it| it.data["webhooks"].as_array());
        let annotation = self.annotation(groups::ANNOTATION).map(String::from);
        Stored { entries: entries.cloned().unwrap_or_default(), annotation }
    }

    fn to_store(&self, entries: &[Value]) -> Stored {
        match self.may_group {
            true => Stored::grouped(self.phase, entries),
            false => Stored { entries: entries.into(), annotation: None },
        }
    }

    fn take_in(&mut self, object: Option<DynamicObject>) {
        self.object = object;
        self.entries = self.stored().ungrouped();
    }

    pub fn exists(&self) -> bool {
        self.object.is_some()
    }

    /// Whether it has these entries, or does not exist.
    pub fn has(&self, entries: &[Value]) -> bool {
        let (wanted, stored) = (self.to_store(entries), self.stored());
        !self.exists()
            || (wanted.annotation == stored.annotation
                && is_stored_as(&wanted.entries.into(), &stored.entries.into()))
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.object.as_ref()?.annotations().get(key).map(String::as_str)
    }

    pub async fn read(&mut self) -> Result<()> {
        let object = self.api.get_opt(&self.name).await;
        self.take_in(object.map_err(explain).with_context(|| format!("reading {self}"))?);
        if self.object.is_none() && self.should_create {
            let empty = DynamicObject::new(&self.name, &self.resource);
            let created = self.api.create(&api::own_write(), &empty).await;
            self.object =
                Some(created.map_err(explain).with_context(|| format!("creating {self}"))?);
        }
        self.should_create = false;
        Ok(())
    }

    /// Does nothing if the configuration does not exist, or already has these entries.
    pub async fn write(&mut self, client: &Client, entries: Vec<Value>) -> Result<()> {
        let Some(mut object) = self.object.clone().filter(|_| !self.has(&entries)) else {
            return Ok(());
        };
        let stored = self.to_store(&entries);
        if self.last_write.as_ref() == Some(&stored) {
            ensure!(
                self.last_undo.is_none_or(|undo| undo.elapsed() >= UNDO_PAUSE),
                "something keeps rewriting {self}; is a second daemon using the same name?"
            );
            self.last_undo = Some(Instant::now());
        }
        object.data["webhooks"] = stored.entries.clone().into();
        object.annotations_mut().remove(groups::ANNOTATION);
        object
            .annotations_mut()
            .extend(stored.annotation.clone().map(|it| (groups::ANNOTATION.into(), it)));
        let api = Api::all_with(client.clone(), &self.resource);
        let replaced = api.replace(&self.name, &api::own_write(), &object).await;
        self.take_in(Some(replaced.map_err(explain).with_context(|| format!("updating {self}"))?));
        tracing::info!(configuration = %self, entries = stored.entries.len(), "webhooks updated");
        self.last_write = Some(stored);
        Ok(())
    }

    /// Signals whenever the configuration may have changed.
    pub fn watch(&self, changed: Arc<Notify>) -> impl Future<Output = ()> + use<> {
        let only_this = watcher::Config::default().fields(&format!("metadata.name={}", self.name));
        watcher(self.api.clone(), only_this).for_each(move |event| {
            let changed = changed.clone();
            async move {
                match event {
                    Ok(_) => changed.notify_one(),
                    // Reading fails in the same way, and reports it.
                    Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
                }
            }
        })
    }
}

/// The API server leaves out what is empty. A field that only it knows is no difference, or its
/// default would cause endless writes; a selector's keys are no fields.
fn is_stored_as(sent: &Value, stored: &Value) -> bool {
    match (sent, stored) {
        (Value::Array(sent), Value::Array(stored)) => {
            sent.len() == stored.len() && sent.iter().zip(stored).all(|(a, b)| is_stored_as(a, b))
        }
        (Value::Array(sent), Value::Null) => sent.is_empty(),
        (Value::Object(fields), Value::Object(_) | Value::Null) => {
            let narrowing = ["matchConditions", "matchExpressions", "values"];
            fields.iter().all(|(key, it)| is_stored_as(it, &stored[key]))
                && narrowing.iter().all(|key| fields.contains_key(*key) || stored[key].is_null())
                && size(&sent["matchLabels"]) == size(&stored["matchLabels"])
        }
        _ => sent == stored,
    }
}

fn size(object: &Value) -> usize {
    object.as_object().map_or(0, |it| it.len())
}

fn explain(error: kube::Error) -> anyhow::Error {
    match &error {
        kube::Error::Api(status) if status.code == 403 => {
            anyhow::Error::msg(Forbidden(api::cause(&error)))
        }
        _ => anyhow!(api::cause(&error)),
    }
}

impl fmt::Display for Forbidden {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl fmt::Display for Configuration {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.resource.kind, self.name)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn defaults_are_no_difference_and_whatever_narrows_an_entry_is() {
        let sent =
            json!({"objectSelector": {"matchLabels": {}}, "rules": [], "timeoutSeconds": 10});
        let is_same = |change| {
            let mut stored = json!({"objectSelector": {}, "timeoutSeconds": 10});
            json_patch::merge(&mut stored, &change);
            is_stored_as(&sent, &stored)
        };
        assert!(is_same(json!({"reinvocationPolicy": "Never"})));
        for change in [
            json!({"timeoutSeconds": 1}),
            json!({"rules": [{}]}),
            json!({"matchConditions": [{"expression": "false"}]}),
            json!({"objectSelector": {"matchLabels": {"a": "b"}}}),
            json!({"objectSelector": {"matchExpressions": [{"key": "a"}]}}),
        ] {
            assert!(!is_same(change.clone()), "{change}");
        }
    }
}
