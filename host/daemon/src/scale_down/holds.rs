//! Scale-downs that a plugin has put off.
//!
//! A hold is kept on its ReplicaSet, so its clock survives a restart. The Deployment controller soon
//! gives up on a request that is refused, so the host goes on asking the plugins, and when they let
//! go it touches the ReplicaSet, which makes the controller try again.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::apps::v1::ReplicaSet;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use quarterdeck_cluster::Snapshot;
use quarterdeck_runtime::Interface;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::ScaleDown;
use super::decision::Verdict;
use super::workload::Workload;
use crate::api::{self, Target};
use crate::now;

/// The label finds the ReplicaSets, and the annotation holds the record.
const LABEL: &str = "quarterdeck.dev/held";
const ANNOTATION: &str = "quarterdeck.dev/hold";

const REVISION: &str = "deployment.kubernetes.io/revision";

const RECHECK: Duration = Duration::from_secs(2);
const SHORTEST_RECHECK: Duration = Duration::from_millis(200);
/// For holds that another replica of the daemon made, and then left.
const IDLE_RECHECK: Duration = Duration::from_secs(60);
/// How long an ended hold is remembered for a caller that retries by itself, as the HPA does.
const MEMORY: Duration = Duration::from_secs(60);
const CONCURRENCY: usize = 8;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Hold {
    /// The format's version.
    v: u8,
    pub since: u64,
    from: u32,
    to: u32,
    /// The Deployment's, so that each change to it that has to wait is told so.
    generation: Option<i64>,
    /// When the plugins let go.
    ended: Option<u64>,
}

impl Hold {
    /// The hold on a workload, unless its size has changed since.
    pub fn on(workload: &Workload) -> Option<Self> {
        let text = workload.set.metadata.annotations.as_ref()?.get(ANNOTATION)?;
        serde_json::from_str(text)
            .ok()
            .filter(|it: &Self| it.v == 1 && it.from == workload.replicas())
    }
}

/// Whether the Deployment has been acted on as it now is, and wants this ReplicaSet no smaller.
fn is_withdrawn(workload: &Workload) -> bool {
    workload.deployment.as_ref().is_some_and(|it| {
        let observed = it.status.as_ref().and_then(|status| status.observed_generation);
        let wanted = it.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(1);
        observed == it.metadata.generation
            && it.annotations().get(REVISION) == workload.set.annotations().get(REVISION)
            && i64::from(wanted) >= workload.replicas().into()
    })
}

impl ScaleDown {
    /// Records that a scale-down is held. Returns whether that is news.
    pub(super) async fn hold(&self, workload: &Workload, to: u32) -> kube::Result<bool> {
        let earlier = Hold::on(workload);
        let hold = Hold {
            v: 1,
            since: earlier.as_ref().map_or_else(now, |earlier| earlier.since),
            from: workload.replicas(),
            to,
            generation: workload.deployment.as_ref().and_then(|it| it.metadata.generation),
            ended: None,
        };
        let is_news = earlier.as_ref() != Some(&hold);
        if is_news {
            self.store(workload, Some(&hold), None).await?;
            self.new_hold.notify_one();
        }
        Ok(is_news)
    }

    pub(super) async fn keep_holds(self: Arc<Self>) {
        self.host.model.wait_for(Snapshot::is_synced).await;
        let (sets, held) = (Api::all(self.client.clone()), ListParams::default().labels(LABEL));
        loop {
            let pause = match sets.list(&held).await {
                Ok(list) => {
                    let pauses = stream::iter(list).map(|set| self.keep(set));
                    let pauses: Vec<_> = pauses.buffer_unordered(CONCURRENCY).collect().await;
                    pauses.into_iter().min().unwrap_or(IDLE_RECHECK)
                }
                Err(error) => {
                    if !self.host.plugins().deciding(Interface::ScaleDown).is_empty() {
                        tracing::warn!(error = api::cause(&error), "cannot list held ReplicaSets");
                    }
                    if api::is_refusal(&error) { IDLE_RECHECK } else { RECHECK }
                }
            };
            tokio::select! {
                () = tokio::time::sleep(pause) => {}
                () = self.new_hold.notified(), if pause > RECHECK => {}
            }
        }
    }

    /// Returns when to look again.
    async fn keep(&self, set: ReplicaSet) -> Duration {
        let name = set.metadata.name.clone();
        let kept = async { self.review(&Workload::complete(&self.client, set).await?).await };
        kept.await.unwrap_or_else(|error| {
            if !matches!(api::status_code(&error), Some(404 | 409)) {
                tracing::warn!(replica_set = name, error = api::cause(&error), "cannot end a hold");
            }
            RECHECK
        })
    }

    async fn review(&self, workload: &Workload) -> kube::Result<Duration> {
        let is_forgotten = |ended: u64| now().abs_diff(ended) > MEMORY.as_millis() as u64;
        let hold = Hold::on(workload)
            .filter(|hold| !is_withdrawn(workload) && !hold.ended.is_some_and(is_forgotten));
        let update = match hold {
            None => None,
            Some(Hold { ended: Some(_), .. }) => return Ok(RECHECK),
            Some(hold) => match self.decide(workload, hold.to, Some(hold.since)).await.verdict {
                Verdict::Hold { until, .. } => {
                    let left = Duration::from_millis(until.saturating_sub(now()));
                    return Ok(left.clamp(SHORTEST_RECHECK, RECHECK));
                }
                _ => Some(Hold { ended: Some(now()), ..hold }),
            },
        };
        // A request that was held in the meantime has the last word.
        let version = workload.set.metadata.resource_version.as_deref();
        self.store(workload, update.as_ref(), version).await.map(|()| RECHECK)
    }

    async fn store(
        &self,
        workload: &Workload,
        hold: Option<&Hold>,
        version: Option<&str>,
    ) -> kube::Result<()> {
        let mut metadata = json!({
            "uid": workload.uid(),
            "labels": {LABEL: hold.map(|_| "true")},
            "annotations": {ANNOTATION: hold.map(|hold| json!(hold).to_string())},
        });
        if let Some(version) = version {
            metadata["resourceVersion"] = version.into();
        }
        Target::replica_set(&workload.key).patch(&self.client, &json!({"metadata": metadata})).await
    }
}
