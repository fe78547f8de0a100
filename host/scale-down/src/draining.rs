//! Takes pods out of their Services, and puts back those that are not removed after all.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::{StreamExt, stream};
use quarterdeck_cluster::{Key, Pod, Snapshot};
use quarterdeck_control::LastError;
use quarterdeck_control::api::{self, Target};
use quarterdeck_formats::now;
use quarterdeck_victims::Workload;
use serde_json::json;

use crate::controller::ScaleDown;
use crate::holds::Hold;
use crate::pod_hold::PodHold;

/// How long a pod's hold outlasts the last request for its removal. The HPA asks every 15 s.
pub(crate) const MEMORY_MS: u64 = 30_000;
const SWEEP_INTERVAL: Duration = Duration::from_secs(2);
const WRITERS: usize = 32;
/// For the daemon's own watch to show what was written.
const WATCH_PATIENCE: Duration = Duration::from_secs(1);

impl ScaleDown {
    /// Gives each pod its hold, or none. One failure does not stop the others.
    pub(crate) async fn set_pod_holds(
        &self,
        mut holds: Vec<(Arc<Pod>, Option<PodHold>)>,
    ) -> Result<()> {
        holds.retain(|(pod, hold)| PodHold::on(pod) != *hold);
        let writes = stream::iter(holds.clone()).map(|(pod, hold)| self.set_pod_hold(pod, hold));
        let results: Vec<_> = writes.buffer_unordered(WRITERS).collect().await;
        results.into_iter().collect::<Result<()>>()?;
        let shows = |snapshot: &Snapshot| {
            holds
                .iter()
                .all(|(pod, hold)| snapshot.pod(&pod.key).is_none_or(|it| PodHold::on(it) == *hold))
        };
        let _ = tokio::time::timeout(WATCH_PATIENCE, self.model.wait_for(shows)).await;
        Ok(())
    }

    async fn set_pod_hold(&self, pod: Arc<Pod>, hold: Option<PodHold>) -> Result<()> {
        let patch = json!({"metadata": {"uid": pod.uid, "labels": PodHold::labels(hold, &pod)}});
        match Target::pod(&pod.key).patch(&self.client, &patch).await {
            Err(error) if api::status_code(&error) != Some(404) => {
                Err(anyhow!("labelling {}: {}", pod.key.name, api::cause(&error)))
            }
            _ => Ok(()),
        }
    }

    pub(crate) async fn restore(&self, pods: Vec<Arc<Pod>>) -> Result<()> {
        self.set_pod_holds(pods.into_iter().map(|pod| (pod, None)).collect()).await
    }

    /// Puts back the pods that were drained for a ReplicaSet, unless its controller is about to delete them.
    pub(crate) async fn restore_survivors(&self, workload: &Workload) -> Result<()> {
        let mut pods = workload.pods(&self.model.snapshot());
        if pods.len() > workload.replicas() as usize {
            return Ok(());
        }
        pods.retain(|pod| PodHold::on(pod).is_some_and(|it| it.asked.is_none()));
        self.restore(pods).await
    }

    /// Ends the holds of pods whose removal nobody wants any more, whichever process began them.
    pub(crate) async fn undo_stale_drains(self: Arc<Self>) {
        let mut last_error = LastError::default();
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            let (mut stale, mut by_owner) = (Vec::new(), HashMap::<_, Vec<_>>::new());
            for pod in self.model.snapshot().pods().filter(|pod| !pod.terminating) {
                match (PodHold::on(pod).map(|it| it.asked), &pod.replica) {
                    (None, _) => {}
                    (Some(Some(asked)), _) if now().abs_diff(asked) < MEMORY_MS => {}
                    (Some(None), Some(replica)) => {
                        let owner = Key::new(Some(&pod.key.namespace), &replica.owner);
                        by_owner.entry(owner).or_default().push(pod.clone());
                    }
                    _ => stale.push(pod.clone()),
                }
            }
            let mut result = Ok(());
            for (owner, pods) in by_owner {
                match Workload::read(&self.client, &owner).await {
                    Ok(workload) if Hold::on(&workload).is_some() => {}
                    Ok(workload) => result = result.and(self.restore_survivors(&workload).await),
                    Err(error) if api::is_refusal(&error) => stale.extend(pods),
                    Err(error) => result = Err(anyhow!("reading {owner}: {}", api::cause(&error))),
                }
            }
            if let Some(error) = last_error.if_new(&result.and(self.restore(stale).await)) {
                tracing::warn!(error, "cannot put a drained pod back into its Services");
            }
        }
    }
}
