//! `Plugin` objects: every replica loads them, and the leader writes their status.

mod readiness;
mod status;
mod stored;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use kube::Client;
use parking_lot::Mutex;
use quarterdeck_cluster::{Key, Model, Objects};
use quarterdeck_control::events::{Event, Events, Subject};
use quarterdeck_control::replicas::Replicas;
use quarterdeck_control::webhooks::Registration;
use quarterdeck_control::{LastError, api};
use quarterdeck_policy::{NotReady, PluginStore};
use quarterdeck_sources::objects::Inbox;
use serde_json::json;
use tokio::time::sleep;

pub(crate) use self::readiness::Installation;
pub(crate) use self::status::Status;
use self::stored::Stored;
use crate::kind::{API_VERSION, PLUGIN};

/// The model changes with every pod, so it is not looked at more often than this.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_secs(3);
/// How soon the status shows what the other replicas and the webhook configurations do.
const RECHECK: Duration = Duration::from_millis(250);

/// The controller of `Plugin` objects.
pub struct PluginObjects {
    model: Arc<Model>,
    store: Arc<PluginStore>,
    registration: Arc<Registration>,
    replicas: Option<Arc<Replicas>>,
    objects: Mutex<Arc<BTreeMap<String, Stored>>>,
    read_error: Mutex<Option<String>>,
    write_error: Mutex<Option<String>>,
}

impl PluginObjects {
    /// Starts to put the cluster's objects in the inbox of the loader that fills `store`.
    pub fn start(
        client: Client,
        model: Arc<Model>,
        (inbox, store): (Arc<Inbox>, Arc<PluginStore>),
        registration: Arc<Registration>,
        replicas: Option<Arc<Replicas>>,
    ) -> Arc<Self> {
        model.keep(&PLUGIN.query());
        let (objects, read_error, write_error) = Default::default();
        let this = Arc::new(Self {
            model,
            store,
            registration,
            replicas,
            objects,
            read_error,
            write_error,
        });
        tokio::spawn(this.clone().follow(client, inbox));
        this
    }

    /// Returns once the objects have been listed, and each has loaded, failed or begun its pull.
    pub async fn loaded(&self) {
        let _ = self.store.subscribe().wait_for(|set| set.objects.is_some()).await;
    }

    /// Why the objects cannot be read, or their status cannot be written.
    pub fn error(&self) -> Option<String> {
        self.read_error.lock().clone().or(self.write_error.lock().clone())
    }

    /// For when this replica no longer leads.
    pub fn step_down(&self) {
        *self.write_error.lock() = None;
    }

    async fn follow(self: Arc<Self>, client: Client, inbox: Arc<Inbox>) {
        let (mut snapshots, query) = (self.model.subscribe(), PLUGIN.query());
        let mut earlier = None::<Objects>;
        loop {
            let snapshot = snapshots.borrow_and_update().clone();
            let listed = snapshot.objects(&query).cloned();
            let error = listed.as_ref().err().filter(|_| !snapshot.is_listing(&query)).cloned();
            drop(snapshot);
            if let Ok(listed) = listed
                && !earlier.as_ref().is_some_and(|it| listed.is_same_as(it))
            {
                let all =
                    BTreeMap::from_iter(listed.list(None).iter().flat_map(|it| Stored::read(it)));
                inbox.replace(
                    all.iter().map(|(name, it)| (name.clone(), it.object.clone())).collect(),
                );
                (*self.objects.lock(), earlier) = (all.into(), Some(listed));
            }
            self.read_error.lock().clone_from(&error);
            let Some(error) = error else {
                sleep(SHORTEST_PAUSE).await;
                let _ = snapshots.changed().await;
                continue;
            };
            // Without the kind there are no objects. After any other error there may be some.
            if matches!(api::serves(&client, API_VERSION, PLUGIN.0).await, Ok(false)) {
                inbox.replace(BTreeMap::new());
                (*self.objects.lock(), earlier) = (Arc::default(), None);
                *self.read_error.lock() =
                    Some(format!("{error}; run `quarterdeck crds | kubectl apply -f -`"));
            }
            let _ =
                tokio::time::timeout(RETRY, self.model.wait_for(|it| it.objects(&query).is_ok()))
                    .await;
        }
    }

    /// Keeps the status of every object true, for as long as the future is polled.
    pub async fn write_statuses(self: Arc<Self>, client: Client, events: Events) {
        let mut last_error = LastError::default();
        loop {
            let (objects, mut result) = (self.objects.lock().clone(), Ok(()));
            for (name, status) in self.changed_statuses(&objects) {
                result = result.and(write(&client, &events, name, &objects[name], &status).await);
            }
            if let Some(error) = last_error.if_new(&result) {
                tracing::warn!(error, "cannot write the status of a Plugin; trying again");
            }
            let pause = if result.is_ok() { RECHECK } else { RETRY };
            *self.write_error.lock() = result.err().map(|error| format!("{error:#}"));
            sleep(pause).await;
        }
    }

    fn changed_statuses<'a>(
        &self,
        objects: &'a BTreeMap<String, Stored>,
    ) -> Vec<(&'a str, Status)> {
        let Some(peers) = self.replicas.as_ref().map_or(Some(Vec::new()), |it| it.peers()) else {
            return Vec::new();
        };
        let (set, snapshot) = (self.store.current(), self.model.snapshot());
        let registered = self.registration.registered();
        let installation =
            Installation { set: &set, snapshot: &snapshot, registered: &registered, peers: &peers };
        let changed = |(name, stored): (&'a String, &Stored)| {
            Some((&**name, installation.status_of(name, stored).filter(|it| *it != stored.status)?))
        };
        objects.iter().filter_map(changed).collect()
    }
}

async fn write(
    client: &Client,
    events: &Events,
    name: &str,
    stored: &Stored,
    status: &Status,
) -> Result<()> {
    let key = Key::new(None, name);
    match PLUGIN.target(&key).replace_status(client, &stored.resource_version, &json!(status)).await
    {
        // The watch will show what has become of the object.
        Err(error) if matches!(api::status_code(&error), Some(404 | 409)) => return Ok(()),
        written => written
            .map_err(|error| anyhow::Error::msg(api::cause(&error)))
            .with_context(|| format!("writing the status of the Plugin {name}"))?,
    }
    let failure = status.failure().filter(|it| it.reason != NotReady::PROGRESSING);
    if let Some(failure) = failure.filter(|it| Some(it) != stored.status.failure().as_ref()) {
        events.record(Event {
            about: Subject::new(API_VERSION, PLUGIN.0, key, &stored.object.uid),
            is_warning: true,
            action: "LoadPlugins",
            reason: "PluginNotReady",
            text: format!("{}: {}", failure.reason, failure.message),
        });
    }
    Ok(())
}
