//! Scale-downs that a plugin has put off.
//!
//! A hold is kept on its ReplicaSet, so its clock survives a restart. The Deployment controller soon
//! gives up on a request that is refused, so the host goes on asking the plugins, and when they let
//! go it touches the ReplicaSet, which makes the controller try again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, stream};
use k8s_openapi::api::apps::v1::ReplicaSet;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use quarterdeck_cluster::Snapshot;
use quarterdeck_control::api::{self, Target};
use quarterdeck_formats::now;
use quarterdeck_sandbox::Interface;
use quarterdeck_victims::Workload;
use serde_json::{Value, json};

use crate::controller::{ScaleDown, is_withdrawn};
use crate::decision::Verdict;

/// Holds the format's version, and each field has a label that starts the same. Annotations would
/// not do: `kubectl rollout undo` copies those to the Deployment, which then writes them back for ever.
const LABEL: &str = "quarterdeck.dev/held";
const VERSION: &str = "1";
const FIELDS: [&str; 7] = ["since", "until", "from", "to", "generation", "asked", "ended"];

const DESIRED: &str = "deployment.kubernetes.io/desired-replicas";

const RECHECK: Duration = Duration::from_secs(2);
/// A scale-up must soon get the drained pods back.
const DRAINING_RECHECK: Duration = Duration::from_millis(500);
const SHORTEST_RECHECK: Duration = Duration::from_millis(200);
/// For holds that another replica of the daemon made, and then left.
const IDLE_RECHECK: Duration = Duration::from_secs(60);
/// How long a hold is remembered for a caller that retries by itself, as the HPA does.
const MEMORY: Duration = Duration::from_secs(60);
const CONCURRENCY: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Hold {
    pub since: u64,
    /// What the plugin said. It only matters while the plugin fails.
    until: u64,
    from: u32,
    to: u32,
    /// The Deployment's, so that each change to it that has to wait is told so.
    generation: Option<u64>,
    /// With no Deployment to say what is wanted, when the scale-down was last asked for.
    asked: Option<u64>,
    /// When the plugins let go.
    ended: Option<u64>,
}

impl Hold {
    /// The hold on a workload, unless its size has changed since or it has been forgotten.
    pub fn on(workload: &Workload) -> Option<Self> {
        let hold = Self::read(workload.set.labels())?;
        let is_forgotten = [hold.asked, hold.ended]
            .into_iter()
            .flatten()
            .any(|at| now().abs_diff(at) > MEMORY.as_millis() as u64);
        (hold.from == workload.replicas() && !is_forgotten).then_some(hold)
    }

    fn read(labels: &BTreeMap<String, String>) -> Option<Self> {
        labels.get(LABEL).filter(|version| *version == VERSION)?;
        let [since, until, from, to, generation, asked, ended] =
            FIELDS.map(|field| labels.get(&format!("{LABEL}-{field}"))?.parse::<u64>().ok());
        let (from, to) = (from?.try_into().ok()?, to?.try_into().ok()?);
        Some(Self { since: since?, until: until?, from, to, generation, asked, ended })
    }

    /// With no hold, each is null, which removes it.
    fn labels(hold: Option<Self>) -> Value {
        let values = hold.map_or([None; 7], |it| {
            let (from, to) = (it.from.into(), it.to.into());
            [
                Some(it.since),
                Some(it.until),
                Some(from),
                Some(to),
                it.generation,
                it.asked,
                it.ended,
            ]
        });
        let fields = FIELDS
            .iter()
            .zip(values)
            .map(|(field, it)| (format!("{LABEL}-{field}"), it.map(|it| it.to_string())));
        fields.chain([(LABEL.into(), hold.map(|_| VERSION.into()))]).collect()
    }
}

impl ScaleDown {
    /// Records that a scale-down is held at `from` replicas, and lowers the ReplicaSet to that size if it
    /// has more. Returns whether that is news.
    pub(super) async fn hold(
        &self,
        workload: &Workload,
        from: u32,
        to: u32,
        until: u64,
    ) -> kube::Result<bool> {
        let (earlier, deployment) = (Hold::on(workload), workload.deployment.as_ref());
        let hold = Hold {
            since: earlier.map_or_else(now, |earlier| earlier.since),
            until,
            from,
            to,
            generation: deployment.and_then(|it| it.metadata.generation?.try_into().ok()),
            asked: deployment.is_none().then(now),
            ended: None,
        };
        let is_news = earlier.is_none_or(|it| Hold { until, asked: hold.asked, ..it } != hold);
        // A write makes a Deployment ask again, so one for every request would never end.
        if is_news || deployment.is_none() {
            // A scale-up in the meantime must not be undone.
            let version = workload.set.metadata.resource_version.as_deref();
            self.store(workload, Some(hold), version.filter(|_| from < workload.replicas()))
                .await?;
            self.new_hold.notify_one();
        }
        Ok(is_news)
    }

    pub(super) async fn keep_holds(self: Arc<Self>) {
        self.model.wait_for(Snapshot::is_synced).await;
        let (sets, held) = (Api::all(self.client.clone()), ListParams::default().labels(LABEL));
        loop {
            let pause = match sets.list(&held).await {
                Ok(list) => {
                    let pauses = stream::iter(list).map(|set| self.keep(set));
                    let pauses: Vec<_> = pauses.buffer_unordered(CONCURRENCY).collect().await;
                    pauses.into_iter().min().unwrap_or(IDLE_RECHECK)
                }
                Err(error) => {
                    if !self.invoker.plugins().deciding(Interface::ScaleDown).is_empty() {
                        tracing::warn!(error = api::cause(&error), "cannot list held ReplicaSets");
                    }
                    if api::is_refusal(&error) { IDLE_RECHECK } else { RECHECK }
                }
            };
            tokio::select! {
                () = tokio::time::sleep(pause) => {}
                () = self.new_hold.notified(), if pause >= RECHECK => {}
            }
        }
    }

    /// Returns when to look again.
    async fn keep(&self, set: ReplicaSet) -> Duration {
        let name = set.metadata.name.clone();
        let kept = async { self.review(&Workload::complete(&self.client, set).await?).await };
        kept.await.unwrap_or_else(|error| {
            if !matches!(error.downcast_ref().and_then(api::status_code), Some(404 | 409)) {
                let error = error.downcast_ref().map_or_else(|| format!("{error:#}"), api::cause);
                tracing::warn!(replica_set = name, error, "cannot end a hold");
            }
            RECHECK
        })
    }

    async fn review(&self, workload: &Workload) -> Result<Duration> {
        // A request that was held in the meantime has the last word.
        let version = workload.set.metadata.resource_version.as_deref();
        let Some(hold) = Hold::on(workload).filter(|_| !is_withdrawn(workload)) else {
            self.store(workload, None, version).await?;
            return self.restore_survivors(workload).await.map(|()| RECHECK);
        };
        if hold.ended.is_some() {
            return Ok(RECHECK);
        }
        let decision = self.decide(workload, hold.to, Some(hold.since)).await;
        self.restore(decision.needlessly_drained()).await?;
        let within =
            |wait: u64, longest| Duration::from_millis(wait).clamp(SHORTEST_RECHECK, longest);
        match &decision.verdict {
            Verdict::Hold { until, .. } => Ok(within(until.saturating_sub(now()), RECHECK)),
            Verdict::Drain { schedule, .. } if !decision.has_step_to_take() => {
                Ok(within(schedule.ask_again.unwrap_or(u64::MAX), DRAINING_RECHECK))
            }
            // Waking the controller now would get the pods killed.
            Verdict::Fail(_) if now() < hold.until => Ok(RECHECK),
            verdict => {
                self.store(workload, Some(Hold { ended: Some(now()), ..hold }), version).await?;
                Ok(if matches!(verdict, Verdict::Drain { .. }) {
                    DRAINING_RECHECK
                } else {
                    RECHECK
                })
            }
        }
    }

    async fn store(
        &self,
        workload: &Workload,
        hold: Option<Hold>,
        version: Option<&str>,
    ) -> kube::Result<()> {
        let mut metadata = json!({"uid": workload.uid(), "labels": Hold::labels(hold)});
        if let Some(version) = version {
            metadata["resourceVersion"] = version.into();
        }
        let mut patch = json!({"metadata": metadata});
        if let Some(hold) = hold.filter(|it| it.from < workload.replicas()) {
            patch["spec"] = json!({"replicas": hold.from});
            if awaits_scaling(workload) {
                patch["metadata"]["annotations"] = json!({DESIRED: hold.from.to_string()});
            }
        }
        Target::of::<ReplicaSet>(&workload.key).patch(&self.client, &patch).await
    }
}

/// Whether the Deployment has another size than when it last scaled this ReplicaSet. Until [`DESIRED`] is that
/// size it begins no rollout, and it mends the annotation only on a ReplicaSet whose size it changes.
fn awaits_scaling(workload: &Workload) -> bool {
    let wanted = workload.deployment.as_ref().and_then(|it| it.spec.as_ref()?.replicas);
    let desired = workload.set.annotations().get(DESIRED).and_then(|it| it.parse::<u32>().ok());
    desired == Some(workload.replicas())
        && wanted.is_some_and(|it| it.unsigned_abs() != workload.replicas())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_hold_reads_whole() {
        let stored =
            serde_json::from_str(include_str!("../../../tests/fixtures/stored/hold-1.json"))
                .unwrap();
        assert_eq!(Hold::labels(Hold::read(&stored)), json!(stored));
    }
}
