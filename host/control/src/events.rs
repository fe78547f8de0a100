//! Kubernetes Events. They are written in the background, give way to work that matters more, and
//! are dropped rather than let pile up.
//!
//! kube's `Recorder` is not used. It folds Events that differ only in their note into the first one,
//! so a pod would keep an outdated reason. It also scans its whole cache for every Event, and sets
//! no field manager, by which the daemon's own writes are exempt from its webhooks.

use std::borrow::Cow;
use std::sync::atomic::{AtomicI64, Ordering};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use prometheus_client::registry::Registry;
use quarterdeck_cluster::Key;
use quarterdeck_formats::text::one_line;
use quarterdeck_policy::Counters;
use tokio::sync::{mpsc, watch};

use crate::api::{self, Target};

const MAX_QUEUED: usize = 10_000;
const WRITERS: usize = 16;
/// Events wait while more urgent writes than this are under way.
const QUIET: usize = 8;
/// The API server refuses a note of more than 1,024 bytes.
const MAX_NOTE: usize = 1000;

/// Something that happened to an object.
pub struct Event {
    /// The object.
    pub about: Subject,
    /// Whether the type is `Warning`, and not `Normal`.
    pub is_warning: bool,
    /// What the daemon was doing.
    pub action: &'static str,
    /// Why, in one CamelCase word.
    pub reason: &'static str,
    /// The note, for people.
    pub text: String,
}

/// The object that an Event is about.
#[derive(Clone)]
pub struct Subject {
    /// The object's `apiVersion`.
    pub api_version: Cow<'static, str>,
    /// The object's kind.
    pub kind: Cow<'static, str>,
    /// The object's namespace and name.
    pub key: Key,
    /// The object's uid, by which `kubectl describe` finds the Event.
    pub uid: Box<str>,
}

impl Subject {
    /// An object of a kind that is known beforehand.
    pub fn new(api_version: &'static str, kind: &'static str, key: Key, uid: &str) -> Self {
        Self { api_version: api_version.into(), kind: kind.into(), key, uid: uid.into() }
    }

    /// Stands for the installation. Unlike the daemon's namespace, it need not exist for Events
    /// about it to be written.
    pub fn webhook_configuration(name: &str) -> Self {
        let (api_version, kind) =
            ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration");
        Self::new(api_version, kind, Key::new(None, name), "")
    }

    /// kubectl finds a node's Events by its name in place of a uid, as kubelets write them.
    pub fn node(name: &str) -> Self {
        Self::new("v1", "Node", Key::new(None, name), name)
    }
}

/// A handle on the queues of Events.
#[derive(Clone)]
pub struct Events {
    counts: Counters<1>,
    queue: Queue,
    /// For those that come by the thousand, so that they cannot crowd out the rest.
    yielding: Queue,
    urgent: watch::Sender<usize>,
}

type Queue = mpsc::Sender<(Event, Timestamp)>;

/// Holds Events back until it is dropped.
pub struct Precedence(watch::Sender<usize>);

fn start_writers(counts: Counters<1>, client: Client, urgent: watch::Receiver<usize>) -> Queue {
    let (queue, mut queued) = mpsc::channel::<(Event, Timestamp)>(MAX_QUEUED);
    let notes = stream::poll_fn(move |context| queued.poll_recv(context));
    tokio::spawn(notes.for_each_concurrent(WRITERS, move |(note, at)| {
        let (counts, client, mut urgent) = (counts.clone(), client.clone(), urgent.clone());
        async move {
            let _ = urgent.wait_for(|&writes| writes <= QUIET).await;
            // Events about nodes are kept in `default`.
            let namespace = Some(&*note.about.key.namespace).filter(|it| !it.is_empty());
            let target = Target::of::<v1::Event>(&Key::new(namespace.or(Some("default")), ""));
            let written = target.create(&client, &event(note, at)).await;
            count(&counts, if written.is_ok() { "written" } else { "failed" });
            if let Err(error) = written {
                tracing::debug!(error = api::cause(&error), "cannot write an Event");
            }
        }
    }));
    queue
}

fn count(counts: &Counters<1>, result: &'static str) {
    counts.get_or_create(&[("result", result.into())]).inc();
}

impl Events {
    /// Starts the writers.
    pub fn start(client: Client) -> Self {
        let counts = Counters::default();
        let urgent = watch::Sender::new(0);
        let [queue, yielding] = [watch::channel(0).1, urgent.subscribe()]
            .map(|urgent| start_writers(counts.clone(), client.clone(), urgent));
        Self { counts, queue, yielding, urgent }
    }

    /// Adds the count of Events that were written, failed or were dropped.
    pub fn register_metrics(&self, registry: &mut Registry) {
        registry.register("events", "Kubernetes Events, by result", self.counts.clone());
    }

    /// Events about pods give way to bindings.
    pub fn record(&self, note: Event) {
        let queue = if note.about.kind == "Pod" { &self.yielding } else { &self.queue };
        if queue.try_send((note, Timestamp::now())).is_err() {
            count(&self.counts, "dropped");
        }
    }

    /// Notes that a more urgent write is under way.
    pub fn take_precedence(&self) -> Precedence {
        // Only crossing `QUIET` is worth waking the writers for.
        self.urgent.send_if_modified(|writes| {
            *writes += 1;
            false
        });
        Precedence(self.urgent.clone())
    }
}

impl Drop for Precedence {
    fn drop(&mut self) {
        self.0.send_if_modified(|writes| {
            *writes -= 1;
            *writes == QUIET
        });
    }
}

fn event(note: Event, at: Timestamp) -> v1::Event {
    let Subject { api_version, kind, key, uid } = note.about;
    let mut text = one_line(&note.text, MAX_NOTE).into_owned();
    text.truncate(text.floor_char_boundary(MAX_NOTE + 24));
    v1::Event {
        metadata: ObjectMeta { name: Some(unique_name(&key.name, at)), ..ObjectMeta::default() },
        regarding: Some(ObjectReference {
            api_version: Some(api_version.into()),
            kind: Some(kind.into()),
            namespace: Some(key.namespace.to_string()),
            name: Some(key.name.to_string()),
            uid: Some(uid.into()),
            ..ObjectReference::default()
        }),
        event_time: Some(MicroTime(at)),
        type_: Some(if note.is_warning { "Warning" } else { "Normal" }.into()),
        action: Some(note.action.into()),
        reason: Some(note.reason.into()),
        note: Some(text),
        reporting_controller: Some(api::FIELD_MANAGER.into()),
        reporting_instance: Some(api::FIELD_MANAGER.into()),
        ..v1::Event::default()
    }
}

fn unique_name(object: &str, at: Timestamp) -> String {
    static COUNT: AtomicI64 = AtomicI64::new(0);
    let stamp = at.as_microsecond() * 1000 + COUNT.fetch_add(1, Ordering::Relaxed) % 1000;
    let stem = object[..object.floor_char_boundary(230)].trim_end_matches(['.', '-']);
    format!("{stem}.{stamp:x}")
}
