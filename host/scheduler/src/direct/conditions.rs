//! Writes the `PodScheduled` condition of waiting pods, which is what autoscalers react to.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::Client;
use kube::api::Patch;
use parking_lot::Mutex;
use quarterdeck_cluster::{Key, Model, Pod};
use quarterdeck_control::api::{self, Target};
use quarterdeck_control::events::{Event, Events, Subject};
use quarterdeck_control::leadership::Leadership;
use serde_json::json;
use tokio::sync::Notify;

use super::backlog::Backlog;

const WRITERS: usize = 8;
const PAUSE_AFTER_CONFLICT: Duration = Duration::from_millis(100);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(2);

/// The conditions that have yet to be written. A later one for a pod replaces an earlier one.
pub(super) struct Conditions {
    model: Arc<Model>,
    client: Client,
    events: Option<Events>,
    backlog: Mutex<Backlog<Condition>>,
    added: Notify,
    /// The version that each pod was last written over. While the model shows it, it may be behind.
    overwritten: Mutex<HashMap<Key, Box<str>>>,
}

pub(super) struct Condition {
    pub uid: Box<str>,
    pub reason: &'static str,
    pub message: Arc<str>,
    /// The pod's `status.nominatedNodeName`.
    pub node: Option<Arc<str>>,
}

impl Conditions {
    pub fn start(model: Arc<Model>, leadership: &Leadership, events: Option<Events>) -> Arc<Self> {
        let (client, backlog) = (leadership.client.clone(), Mutex::new(Backlog::new()));
        let (added, overwritten) = Default::default();
        let conditions = Arc::new(Self { model, client, events, backlog, added, overwritten });
        for _ in 0..WRITERS {
            leadership.spawn(conditions.clone().work());
        }
        conditions
    }

    pub fn set(&self, key: Key, condition: Condition) {
        self.backlog.lock().set(key, condition);
        self.added.notify_one();
    }

    async fn work(self: Arc<Self>) {
        loop {
            let Some((key, condition)) = self.backlog.lock().take() else {
                self.added.notified().await;
                continue;
            };
            let written = self.write(&key, &condition).await;
            let pause = written.err().and_then(|error| match api::status_code(&error) {
                Some(404) => None,
                Some(409) => Some(PAUSE_AFTER_CONFLICT),
                _ => {
                    let error = api::cause(&error);
                    tracing::warn!(pod = %key, error, "cannot say why a pod waits");
                    Some(PAUSE_AFTER_ERROR)
                }
            });
            if let Some(pause) = pause {
                tokio::time::sleep(pause).await;
            }
            self.backlog.lock().finish(key, pause.map(|_| condition));
        }
    }

    async fn write(&self, key: &Key, condition: &Condition) -> kube::Result<()> {
        let Condition { uid, reason, message, node } = condition;
        let pod = self.model.snapshot().waiting().get(key).cloned();
        let Some(pod) = pod.filter(|pod| pod.uid == *uid) else { return Ok(()) };
        let Some(pending) = &pod.pending else { return Ok(()) };
        let may_be_behind = self.overwritten.lock().get(key) == Some(&pending.resource_version);
        let is_same_node = *pending.nominated_node == *node.as_deref().unwrap_or_default();
        if pending.condition.as_deref() == Some(message) && is_same_node && !may_be_behind {
            return Ok(());
        }
        self.note_overwritten(key, &pending.resource_version);
        let mut written = json!({"type": "PodScheduled", "status": "False", "reason": reason});
        written["message"] = (**message).into();
        if pending.condition.is_none() {
            written["lastTransitionTime"] = format!("{:.0}", Timestamp::now()).into();
        }
        // The version keeps this from landing on a pod that has been bound since.
        let patch = json!({
            "metadata": {"resourceVersion": pending.resource_version},
            "status": {"conditions": [written], "nominatedNodeName": node},
        });
        Target::pod(key).patch_status(&self.client, &Patch::Strategic(&patch)).await?;
        if let Some(events) = &self.events {
            events.record(note(&pod, "FailedScheduling", message.to_string()));
        }
        Ok(())
    }

    fn note_overwritten(&self, key: &Key, version: &str) {
        let mut overwritten = self.overwritten.lock();
        // Before it grows, it forgets the pods that the model has caught up with.
        if overwritten.len() == overwritten.capacity() {
            let snapshot = self.model.snapshot();
            overwritten.retain(|key, version| {
                let pending = snapshot.waiting().get(key).and_then(|pod| pod.pending.as_ref());
                pending.is_some_and(|it| it.resource_version == *version)
            });
        }
        overwritten.insert(key.clone(), version.into());
    }
}

/// With the reasons that kube-scheduler gives, so that queries for its Events find these too.
pub(super) fn note(pod: &Pod, reason: &'static str, text: String) -> Event {
    let about = Subject::new("v1", "Pod", pod.key.clone(), &pod.uid);
    let is_warning = reason == "FailedScheduling";
    let action = match reason {
        "Scheduled" => "Binding",
        "Preempted" => "Preempting",
        _ => "Scheduling",
    };
    Event { about, is_warning, action, reason, text }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use axum::http::{Request, Response};
    use kube::client::Body;
    use quarterdeck_cluster::{Feed, Model};

    use serde_json::Value;
    use tokio_util::sync::CancellationToken;

    use super::*;

    #[tokio::test]
    async fn a_message_that_comes_back_is_written_though_the_watch_still_shows_it() {
        let (sent, mut patches) = tokio::sync::mpsc::unbounded_channel();
        let server = tower::service_fn(move |request: Request<Body>| {
            let sent = sent.clone();
            async move {
                sent.send(request.into_body().collect_bytes().await.unwrap()).unwrap();
                Ok::<_, Infallible>(Response::new(Body::from(b"{}".to_vec())))
            }
        });
        let (model, key) = (Model::of_manifests(Vec::new()).unwrap(), Key::new(Some("ns"), "a"));
        let pod = json!({
            "metadata": {"uid": "u", "resourceVersion": "1"},
            "status": {"conditions": [{"type": "PodScheduled", "message": "full"}]},
        });
        model.simulate(&Feed::Pods, key.clone(), Some(&pod.to_string())).unwrap();
        let leadership =
            Leadership::until_shutdown(Client::new(server, "ns"), &CancellationToken::new());

        let conditions = Conditions::start(model, &leadership, None);

        for message in ["unknown", "full"] {
            let condition = Condition {
                uid: "u".into(),
                reason: "Unschedulable",
                message: message.into(),
                node: None,
            };
            conditions.set(key.clone(), condition);
            let patch = tokio::time::timeout(Duration::from_secs(30), patches.recv()).await;
            let patch: Value = serde_json::from_slice(&patch.expect(message).unwrap()).unwrap();
            assert_eq!(patch["status"]["conditions"][0]["message"], message);
        }
    }
}
