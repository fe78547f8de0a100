//! A replica's side of a review.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use kube::Client;
use kube::api::Patch;
use quarterdeck_cluster::{Key, Model, Objects};
use quarterdeck_control::replicas::Replicas;
use quarterdeck_control::{Explainer, LastError, api};
use serde::Deserialize;
use serde_json::json;

use super::Spec;
use crate::kind::DECISION_REVIEW;

/// Between two answers of one replica, so that no tenant can make the daemon flood the API server.
const PAUSE: Duration = Duration::from_millis(100);
/// A review that its asker has left behind is deleted after this.
const ABANDONED: Duration = Duration::from_secs(60);
/// The answers of all replicas have to fit in one object.
const MAX_DECISIONS: usize = 50;

#[derive(Deserialize)]
struct Review {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Deserialize)]
struct Metadata {
    namespace: String,
    name: String,
    uid: String,
}

struct Open {
    review: Review,
    since: Instant,
    is_answered: bool,
}

/// Answers reviews for as long as the daemon runs. Namespaces take turns.
pub async fn answer(
    client: Client,
    model: Arc<Model>,
    explainer: Explainer,
    replicas: Option<Arc<Replicas>>,
) {
    let (query, mut last_error) = (DECISION_REVIEW.query(), LastError::default());
    model.keep(&query);
    let (mut open, mut earlier) = (HashMap::<String, Open>::new(), None::<Objects>);
    loop {
        tokio::time::sleep(PAUSE).await;
        if open.is_empty() {
            model.wait_for(|it| it.objects(&query).is_ok_and(|it| !it.is_empty())).await;
        }
        let Ok(listed) = model.snapshot().objects(&query).cloned() else { continue };
        let changed = listed.changed_since(earlier.as_ref());
        for review in changed.iter().flat_map(|it| serde_json::from_str::<Review>(it)) {
            let uid = review.metadata.uid.clone();
            open.entry(uid).or_insert(Open { review, since: Instant::now(), is_answered: false });
        }
        open.retain(|_, Open { review: Review { metadata, .. }, .. }| {
            listed.get(Some(&metadata.namespace), &metadata.name).is_some()
        });
        earlier = Some(listed);

        let due = open.iter().filter(|(_, it)| !it.is_answered || it.since.elapsed() >= ABANDONED);
        let turn = due.map(|(uid, it)| (it.review.metadata.namespace.clone(), uid.clone()));
        for uid in BTreeMap::from_iter(turn).into_values() {
            let Some(mut it) = open.remove(&uid) else { continue };
            let result = match it.since.elapsed() >= ABANDONED {
                true => unless_gone(target(&it.review).delete(&client).await),
                false => {
                    let result = write(&client, &it.review, &explainer, replicas.as_deref()).await;
                    it.is_answered = true;
                    open.insert(uid, it);
                    result
                }
            };
            if let Some(error) = last_error.if_new(&result) {
                tracing::warn!(error, "cannot answer or delete a DecisionReview");
            }
            tokio::time::sleep(PAUSE).await;
        }
    }
}

async fn write(
    client: &Client,
    review: &Review,
    explainer: &Explainer,
    replicas: Option<&Replicas>,
) -> Result<()> {
    let (namespace, Spec { kind, name }) = (&review.metadata.namespace, &review.spec);
    let found = explainer.about(&[kind, namespace, name].map(String::clone)).await;
    let found = Vec::from_iter(found.into_iter().filter_map(|it| it.within(namespace)));
    let newest = &found[found.len().saturating_sub(MAX_DECISIONS)..];

    let own = replicas.map_or("daemon", |it| &it.id);
    let peers = replicas.and_then(Replicas::peers).unwrap_or_default();
    let all = Vec::from_iter(peers.iter().map(|it| &*it.id).chain([own]));
    let patch = json!({"status": {"replicas": all, "decisions": {own: newest}}});
    let written = target(review).patch_status(client, &Patch::Merge(&patch)).await;
    unless_gone(written).context("writing the answer")
}

fn target(Review { metadata, .. }: &Review) -> api::Target {
    DECISION_REVIEW.target(&Key::new(Some(&metadata.namespace), &metadata.name))
}

fn unless_gone(result: kube::Result<()>) -> Result<()> {
    match result {
        Err(error) if api::status_code(&error) != Some(404) => {
            Err(anyhow::Error::msg(api::cause(&error)))
        }
        _ => Ok(()),
    }
}
