//! Writes the `PodScheduled` condition of waiting pods, which is what autoscalers react to.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::Client;
use parking_lot::Mutex;
use quarterdeck_cluster::{Key, Pod};
use serde_json::json;
use tokio::sync::Notify;

use crate::Host;
use crate::api::{self, Target};
use crate::events::{Events, Note, Subject};
use crate::term::Term;

const WRITERS: usize = 8;
const PAUSE_AFTER_CONFLICT: Duration = Duration::from_millis(100);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(2);

/// The conditions that have yet to be written. A later one for a pod replaces an earlier one.
pub(super) struct Conditions {
    host: Arc<Host>,
    client: Client,
    events: Option<Events>,
    backlog: Mutex<(VecDeque<Key>, HashMap<Key, Condition>)>,
    added: Notify,
}

pub(super) struct Condition {
    pub uid: Box<str>,
    pub reason: &'static str,
    pub message: Arc<str>,
}

impl Conditions {
    pub fn start(host: Arc<Host>, term: &Term, events: Option<Events>) -> Arc<Self> {
        let (backlog, added) = Default::default();
        let conditions =
            Arc::new(Self { host, client: term.client.clone(), events, backlog, added });
        for _ in 0..WRITERS {
            term.spawn(conditions.clone().work());
        }
        conditions
    }

    pub fn set(&self, key: Key, condition: Condition) {
        let (order, latest) = &mut *self.backlog.lock();
        if latest.insert(key.clone(), condition).is_none() {
            order.push_back(key);
            self.added.notify_one();
        }
    }

    fn take(&self) -> Option<(Key, Condition)> {
        let (order, latest) = &mut *self.backlog.lock();
        latest.remove_entry(&order.pop_front()?)
    }

    async fn work(self: Arc<Self>) {
        loop {
            let Some((key, condition)) = self.take() else {
                self.added.notified().await;
                continue;
            };
            let Err(error) = self.write(&key, &condition).await else { continue };
            let pause = match api::status_code(&error) {
                Some(404) => continue,
                Some(409) => PAUSE_AFTER_CONFLICT,
                _ => {
                    let error = api::cause(&error);
                    tracing::warn!(pod = %key, error, "cannot say why a pod waits");
                    PAUSE_AFTER_ERROR
                }
            };
            tokio::time::sleep(pause).await;
            if !self.backlog.lock().1.contains_key(&key) {
                self.set(key, condition);
            }
        }
    }

    async fn write(&self, key: &Key, condition: &Condition) -> kube::Result<()> {
        let Condition { uid, reason, message } = condition;
        let pod = self.host.model.snapshot().waiting().get(key).cloned();
        let Some(pod) = pod.filter(|pod| pod.uid == *uid) else { return Ok(()) };
        let Some(pending) = &pod.pending else { return Ok(()) };
        if pending.condition.as_deref() == Some(message) {
            return Ok(());
        }
        let mut written = json!({"type": "PodScheduled", "status": "False", "reason": reason});
        written["message"] = (**message).into();
        if pending.condition.is_none() {
            written["lastTransitionTime"] = format!("{:.0}", Timestamp::now()).into();
        }
        // The version keeps this from landing on a pod that has been bound since.
        let patch = json!({
            "metadata": {"resourceVersion": pending.resource_version},
            "status": {"conditions": [written]},
        });
        Target::pod(key).patch_status(&self.client, &patch).await?;
        if let Some(events) = &self.events {
            events.record(note(&pod, "FailedScheduling", message.to_string()));
        }
        Ok(())
    }
}

/// With the reasons that kube-scheduler gives, so that queries for its Events find these too.
pub(super) fn note(pod: &Pod, reason: &'static str, text: String) -> Note {
    let about =
        Subject { api_version: "v1", kind: "Pod", key: pod.key.clone(), uid: pod.uid.clone() };
    let is_warning = reason != "Scheduled";
    let action = if is_warning { "Scheduling" } else { "Binding" };
    Note { about, is_warning, action, reason, text }
}
