//! Deletes the victims of a preemption, as kube-scheduler does.

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::join_all;
use k8s_openapi::jiff::Timestamp;
use kube::api::Patch;
use quarterdeck_cluster::{PREEMPTED, Placement, Pod, Snapshot};
use quarterdeck_control::api::{self, Target};
use quarterdeck_formats::text::one_line;
use serde_json::json;

use super::writes::Writes;
use crate::core::Plan;

impl Writes {
    /// Returns once there is a connection for the first victim.
    pub async fn preempt(
        self: &Arc<Self>,
        Plan { placements, victims, .. }: Plan,
        message: Arc<str>,
    ) {
        drop(self.connection().await);
        let this = self.clone();
        self.tasks.spawn(async move {
            // The Event gives the uid, since the preemptor's name is not for other tenants to read.
            let by =
                placements.first().map(|it| format!(" by pod {}", it.pod.uid)).unwrap_or_default();
            let outcome = this.evict(&victims, &by).await;
            for Placement { pod, node, .. } in placements {
                match &outcome {
                    Ok(()) => this.explain(&pod, "Unschedulable", message.clone(), Some(node)),
                    Err(error) => {
                        let _ = this.failures.send(pod.clone());
                        this.scheduling.model.end_nominations([&pod]);
                        this.explain(
                            &pod,
                            "SchedulerError",
                            format!("Preemption failed: {error}").into(),
                            None,
                        );
                    }
                }
            }
        });
    }

    /// Deletes the gangs that an earlier leader had begun to preempt, which would be of no use in part.
    pub async fn resume_evictions(&self) {
        let model = &self.scheduling.model;
        model.wait_for(Snapshot::is_synced).await;
        let (snapshot, mut gangs) = (model.snapshot(), HashMap::<_, Vec<_>>::new());
        for pod in snapshot.pods().filter(|it| it.preempted && !it.terminating) {
            pod.gang.iter().for_each(|it| gangs.entry(&it.key).or_default().push(pod.clone()));
        }
        for mut victims in gangs.into_values() {
            model.follow_gangs();
            for query in Vec::from_iter(
                victims.iter().take(1).flat_map(|it| &it.gang).flat_map(|it| it.key.kind.queries()),
            ) {
                model.require(&query).await;
            }
            if let Some(gang) =
                model.snapshot().gang_of(&victims[0]).filter(|it| it.surplus() < victims.len())
            {
                victims = gang.placed;
            }
            model.nominate(&[], &[], &victims);
            // A failure has been logged, and the gang's pods go on running.
            let _ = self.evict(&victims, "").await;
        }
    }

    /// Marks every victim before it deletes any, so that the next leader can finish the job.
    async fn evict(&self, victims: &[Arc<Pod>], by: &str) -> Result<(), String> {
        let client = &self.leadership.client;
        let condition = json!({
            "type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler",
            "message": PREEMPTED, "lastTransitionTime": format!("{:.0}", Timestamp::now()),
        });
        let mark = async |pod: &Arc<Pod>| {
            let patch =
                json!({"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}});
            let _connection = self.connection().await;
            unless_gone(
                pod,
                Target::pod(&pod.key).patch_status(client, &Patch::Strategic(&patch)).await,
            )
        };
        let marked = join_all(Vec::from_iter(victims.iter().map(mark))).await;
        let marked = marked.into_iter().collect::<Result<(), _>>();
        let delete = async |pod: &Arc<Pod>| {
            let _connection = self.connection().await;
            let deleted = match &marked {
                Ok(()) => {
                    unless_gone(pod, Target::pod(&pod.key).delete_if_uid(client, &pod.uid).await)
                }
                Err(error) => Err(error.clone()),
            };
            if deleted.is_ok() {
                self.scheduling.victims.inc();
                let node = pod.node.as_ref().map(|it| format!(" on node {it}")).unwrap_or_default();
                self.record(pod, "Preempted", || format!("Preempted{by}{node}"));
            } else {
                self.scheduling.model.spare(pod);
            }
            deleted
        };
        join_all(Vec::from_iter(victims.iter().map(delete))).await.into_iter().collect()
    }
}

/// Another uid is a conflict for a deletion, and invalid in a patch.
fn unless_gone(pod: &Pod, result: kube::Result<()>) -> Result<(), String> {
    let is_replaced = |error: &kube::Error| {
        matches!(api::status_code(error), Some(409 | 422))
            && api::cause(error).to_lowercase().contains("uid")
    };
    match result {
        Err(error) if api::status_code(&error) != Some(404) && !is_replaced(&error) => {
            tracing::warn!(pod = %pod.key, error = %one_line(&api::cause(&error), 500), "cannot preempt");
            // The API server's words name the victim, which may be another tenant's.
            Err(format!(
                "a victim cannot be deleted (status {}); the daemon's log has the cause",
                api::status_code(&error).unwrap_or(0)
            ))
        }
        _ => Ok(()),
    }
}
