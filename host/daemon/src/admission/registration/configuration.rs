//! One webhook configuration in the cluster.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use futures::StreamExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use quarterdeck_runtime::wit::admission::Phase;
use serde_json::Value;
use tokio::sync::Notify;

use crate::api;
use crate::config::Webhooks;

/// Two daemons that share a configuration would otherwise undo each other as fast as they can.
const UNDO_PAUSE: Duration = Duration::from_secs(5);

/// RBAC does not let the daemon do this, so waiting will not help.
#[derive(Debug)]
pub struct Forbidden(pub String);

pub struct Configuration {
    pub phase: Phase,
    api: Api<DynamicObject>,
    resource: ApiResource,
    name: String,
    /// True until the configuration has been seen once, so that one deleted later stays deleted.
    should_create: bool,
    object: Option<DynamicObject>,
    /// The entries last sent and what the API server made of them. Comparing with these, and not
    /// the one with the other, keeps a default that it adds from causing endless writes.
    last_write: Option<(Vec<Value>, Vec<Value>)>,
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
            last_write: None,
            last_undo: None,
        }
    }

    pub fn entries(&self) -> &[Value] {
        self.object
            .as_ref()
            .and_then(|it| it.data["webhooks"].as_array())
            .map_or(&[], Vec::as_slice)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.object.as_ref()?.annotations().get(key).map(String::as_str)
    }

    pub async fn read(&mut self) -> Result<()> {
        let object = self.api.get_opt(&self.name).await;
        self.object = object.map_err(explain).with_context(|| format!("reading {self}"))?;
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
    pub async fn write(&mut self, entries: Vec<Value>) -> Result<()> {
        let current = self.entries();
        let unchanged = current == entries
            || self
                .last_write
                .as_ref()
                .is_some_and(|(sent, stored)| *sent == entries && stored == current);
        let Some(mut object) = self.object.clone().filter(|_| !unchanged) else { return Ok(()) };
        if self.last_write.as_ref().is_some_and(|(sent, _)| *sent == entries) {
            ensure!(
                self.last_undo.is_none_or(|undo| undo.elapsed() >= UNDO_PAUSE),
                "something keeps rewriting {self}; is a second daemon using the same name?"
            );
            self.last_undo = Some(Instant::now());
        }
        object.data["webhooks"] = entries.clone().into();
        let replaced = self.api.replace(&self.name, &api::own_write(), &object).await;
        self.object = Some(replaced.map_err(explain).with_context(|| format!("updating {self}"))?);
        tracing::info!(configuration = %self, entries = entries.len(), "webhook entries updated");
        self.last_write = Some((entries, self.entries().to_vec()));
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
