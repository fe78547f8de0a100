//! Follows one kind in the API server, across relists, expired watches and restarts.

use std::borrow::Cow;
use std::collections::HashSet;
use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::StreamExt;
use kube::api::{ApiResource, GroupVersionKind, ObjectMeta, WatchParams};
use kube::core::DynamicResourceScope;
use kube::discovery::Scope;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use tokio::sync::oneshot;

use crate::latest::Latest;
use crate::{Feed, Key, Progress};

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LAST_RETRY: Duration = Duration::from_secs(3);

/// An API server that is starting refuses everyone until it has read the roles, so a feed that
/// was working is given up only after this many refusals in a row.
const TOLERATED_REFUSALS: u32 = 5;

const TOLERATED_ERRORS: u32 = 3;

pub(crate) async fn follow(
    client: Client,
    feed: Feed,
    latest: Latest,
    listed: Option<oneshot::Sender<()>>,
) {
    let mut follower =
        Follower { feed, latest, listed, unseen: HashSet::new(), errors: 0, refusals: 0 };
    loop {
        let Err(error) = follower.list_and_watch(&client).await;
        follower.back_off(&error).await;
    }
}

struct Follower {
    feed: Feed,
    latest: Latest,
    /// Told when the first list has ended.
    listed: Option<oneshot::Sender<()>>,
    /// During a list, what the model has that the list has not shown yet.
    unseen: HashSet<Key>,
    errors: u32,
    refusals: u32,
}

impl Follower {
    /// Returns when it is refused, so that the next attempt starts with a list and its success
    /// can be seen. After any other error the watch resumes where it was.
    async fn list_and_watch(&mut self, client: &Client) -> Result<Infallible> {
        let mut config = watcher::Config::default();
        if self.feed == Feed::Pods {
            config = config.fields("status.phase!=Succeeded,status.phase!=Failed");
        } else if self.feed == Feed::SucceededPods {
            config = config.fields("status.phase=Succeeded");
        }
        let api = self.api(client).await?;
        if self.refusals > 0 {
            may_watch(&api).await?;
        }
        let mut events = pin!(watcher::watcher(api, config));
        while let Some(event) = events.next().await {
            match event.map_err(anyhow::Error::from) {
                Ok(event) => self.handle(event),
                Err(error) if is_refusal(&error) => return Err(error),
                Err(error) => self.back_off(&error).await,
            }
        }
        bail!("the watch ended")
    }

    async fn api(&self, client: &Client) -> Result<Api<RawObject>> {
        let query = self.feed.query();
        let (group, version) =
            query.api_version.split_once('/').unwrap_or(("", &query.api_version));
        let kind = GroupVersionKind::gvk(group, version, &query.kind);
        let (resource, capabilities) = kube::discovery::pinned_kind(client, &kind).await?;
        Ok(match (&query.namespace, capabilities.scope) {
            (None, _) => Api::all_with(client.clone(), &resource),
            (Some(only), Scope::Namespaced) => {
                Api::namespaced_with(client.clone(), only, &resource)
            }
            (Some(_), Scope::Cluster) => bail!("this kind has no namespace"),
        })
    }

    fn handle(&mut self, event: Event<RawObject>) {
        match event {
            // It comes before the request, so it says nothing about errors.
            Event::Init => {
                self.set_interrupted(true);
                return self.unseen = self.latest.get().keys(&self.feed).into_iter().collect();
            }
            Event::InitApply(object) | Event::Apply(object) => {
                self.unseen.remove(&object.key);
                self.apply(object.key, Some(object.json.get()));
            }
            Event::Delete(object) => self.apply(object.key, None),
            Event::InitDone => {
                std::mem::take(&mut self.unseen).into_iter().for_each(|key| self.apply(key, None));
                self.latest.edit(|snapshot| snapshot.set_progress(&self.feed, Progress::Synced));
                self.set_interrupted(false);
                self.listed.take().map(|listed| listed.send(()));
                tracing::debug!(kind = %self.feed, "listed");
            }
        }
        (self.errors, self.refusals) = (0, 0);
    }

    fn apply(&self, key: Key, json: Option<&str>) {
        match self.feed.parse(&key, json) {
            Ok(update) => self.latest.edit(|snapshot| snapshot.apply(key, update)),
            Err(error) => tracing::error!(kind = %self.feed, %key, %error, "cannot read an object"),
        }
    }

    fn set_interrupted(&self, is: bool) {
        self.latest.edit(|snapshot| match is {
            true => drop(snapshot.interrupted.insert(self.feed.clone())),
            false => drop(snapshot.interrupted.remove(&self.feed)),
        });
    }

    async fn back_off(&mut self, error: &anyhow::Error) {
        let cause =
            status(error).map_or_else(|| error.root_cause().to_string(), |it| it.message.clone());
        if self.errors == 0 {
            tracing::warn!(kind = %self.feed, error = cause, "watch interrupted; trying again");
        }
        self.refusals = if is_refusal(error) { self.refusals.saturating_add(1) } else { 0 };
        let synced = self.latest.get().progress(&self.feed) == Some(&Progress::Synced);
        // A failed grant fails its plugin's calls, which is too much for one lost connection.
        let may_pass = matches!(self.feed, Feed::Objects(_))
            && self.refusals == 0
            && self.errors < TOLERATED_ERRORS;
        if !(synced || may_pass) || self.refusals > TOLERATED_REFUSALS {
            let failed = Progress::Failed(cause.into());
            self.latest.edit(|snapshot| snapshot.set_progress(&self.feed, failed));
        }
        self.set_interrupted(true);
        tokio::time::sleep(LAST_RETRY.min(FIRST_RETRY * (1 << self.errors.min(8)))).await;
        // A watch that resumes gives no sign of it, so this is taken on trust until the next error.
        self.set_interrupted(false);
        self.errors = self.errors.saturating_add(1);
    }
}

/// With permission to list and none to watch, every attempt would otherwise list everything again.
async fn may_watch(api: &Api<RawObject>) -> Result<()> {
    let nothing = WatchParams::default().labels("quarterdeck.dev/nothing").timeout(1);
    pin!(api.watch(&nothing, "0").await?).next().await.transpose()?;
    Ok(())
}

/// Whether the API server is there and says no: the kind is forbidden, or does not exist.
fn is_refusal(error: &anyhow::Error) -> bool {
    status(error).is_some_and(|status| matches!(status.code, 403 | 404))
        || matches!(error.downcast_ref(), Some(kube::Error::Discovery(_)))
}

fn status(error: &anyhow::Error) -> Option<&kube::core::Status> {
    error.chain().find_map(|cause| match (cause.downcast_ref(), cause.downcast_ref()) {
        (Some(kube::Error::Api(status)), _) | (_, Some(watcher::Error::WatchError(status))) => {
            Some(&**status)
        }
        _ => None,
    })
}

/// An object of any kind, left as text. Each feed then parses only what it keeps, and one object
/// that it cannot read does not end the watch.
#[derive(Debug, Clone)]
struct RawObject {
    key: Key,
    /// Holds only the resource version, which the watcher needs.
    meta: Box<ObjectMeta>,
    json: Box<RawValue>,
}

impl<'de> Deserialize<'de> for RawObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Identity,
        }

        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Identity {
            namespace: Option<String>,
            name: String,
            resource_version: Option<String>,
        }

        let json = Box::<RawValue>::deserialize(deserializer)?;
        let Object { metadata } = serde_json::from_str(json.get()).map_err(D::Error::custom)?;
        let meta = ObjectMeta { resource_version: metadata.resource_version, ..Default::default() };
        Ok(Self {
            key: Key::new(metadata.namespace.as_deref(), &metadata.name),
            meta: meta.into(),
            json,
        })
    }
}

impl Resource for RawObject {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}
