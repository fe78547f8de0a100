//! Makes a ReplicaSet delete the chosen pods, by giving them the lowest deletion cost.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use futures::{StreamExt, stream};
use quarterdeck_cluster::{Key, Pod, Snapshot};
use quarterdeck_control::api::{self, Target};
use quarterdeck_victims::Workload;
use serde_json::json;

use crate::controller::ScaleDown;
use crate::mark::{Goal, own_cost};
use crate::pod_hold::is_drained;

const SWEEP_INTERVAL: Duration = Duration::from_secs(3);
const WRITERS: usize = 32;
const ATTEMPTS: usize = 3;

impl ScaleDown {
    /// Returns once the daemon's own watch shows the marks, and the controller's should too. The pods in
    /// `next` are marked to go after the victims, and before all others.
    pub(super) async fn mark(
        &self,
        pods: Vec<Arc<Pod>>,
        victims: &[Arc<Pod>],
        next: &[Arc<Pod>],
    ) -> Result<()> {
        let [chosen, later] =
            [victims, next].map(|it| it.iter().map(|pod| &pod.key).collect::<HashSet<_>>());
        let survivors =
            pods.iter().filter(|pod| !chosen.contains(&pod.key) && !later.contains(&pod.key));
        let costs = survivors.filter_map(|pod| pod.replica.as_deref()).map(own_cost);
        // With no survivor there is no order. A pod that arrives in the meantime costs 0.
        let costs = costs.map(|cost| cost.unwrap_or_default().min(0));
        let Some(lowest) = costs.chain(next.first().map(|_| 0)).min() else { return Ok(()) };
        let of_next = next.iter().filter_map(|pod| pod.replica.as_ref()?.cost);
        let first =
            of_next.chain(next.first().map(|_| lowest.saturating_sub(1))).min().unwrap_or(lowest);
        let goal = |pod: &Pod| match (chosen.contains(&pod.key), later.contains(&pod.key)) {
            (true, _) => Goal::Below(first),
            (_, true) => Goal::Below(lowest),
            _ => Goal::Own,
        };
        let goals = Vec::from_iter(pods.iter().map(|pod| (pod.clone(), goal(pod))));
        let written = self.amend_all(goals).await?;
        if written.is_empty() && victims.is_empty() {
            return Ok(());
        }
        for (pod, goal) in written {
            let shows = |snapshot: &Snapshot| {
                let current = snapshot.pod(&pod.key).filter(|it| it.uid == pod.uid);
                current.and_then(|it| it.replica.as_ref()).is_none_or(|it| goal.is_shown(it))
            };
            self.model.wait_for(shows).await;
        }
        tokio::time::sleep(self.config.settle_time()).await;
        Ok(())
    }

    /// Undoes the marks on pods that outlived their scale-down, whichever process made them.
    pub(super) async fn undo_stale_marks(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            let mut by_owner = HashMap::<_, Vec<_>>::new();
            for pod in self.model.snapshot().pods().filter(|pod| !pod.terminating) {
                if let Some(replica) = &pod.replica
                    && Goal::OwnIfStale.change(replica).is_some()
                    && !is_drained(pod)
                {
                    let owner = Key::new(Some(&pod.key.namespace), &replica.owner);
                    by_owner.entry(owner).or_default().push((pod.clone(), Goal::OwnIfStale));
                }
            }
            for (owner, pods) in by_owner {
                if !self.is_shrinking(&owner).await
                    && let Err(error) = self.amend_all(pods).await
                {
                    tracing::warn!(%owner, error = format!("{error:#}"), "cannot undo a mark");
                }
            }
        }
    }

    /// Whether the controller has yet to act on the marks, as far as can be told.
    async fn is_shrinking(&self, set: &Key) -> bool {
        match Workload::read(&self.client, set).await {
            Ok(it) => it.pods(&self.model.snapshot()).len() > it.replicas() as usize,
            Err(error) => !api::is_refusal(&error),
        }
    }

    /// Returns the pods that needed a change. One failure does not stop the others.
    async fn amend_all(&self, mut goals: Vec<(Arc<Pod>, Goal)>) -> Result<Vec<(Arc<Pod>, Goal)>> {
        goals
            .retain(|(pod, goal)| pod.replica.as_ref().is_some_and(|it| goal.change(it).is_some()));
        let writes = stream::iter(goals.clone()).map(|(pod, goal)| self.amend(pod, goal));
        let results: Vec<_> = writes.buffer_unordered(WRITERS).collect().await;
        results.into_iter().collect::<Result<()>>().map(|()| goals)
    }

    async fn amend(&self, mut pod: Arc<Pod>, goal: Goal) -> Result<()> {
        let (target, uid) = (Target::pod(&pod.key), pod.uid.clone());
        for _ in 0..ATTEMPTS {
            let Some(replica) = pod.replica.as_ref().filter(|_| pod.uid == uid) else {
                return Ok(());
            };
            let Some(annotations) = goal.change(replica) else { return Ok(()) };
            // The version keeps a cost that someone has only just set from being lost.
            let metadata =
                json!({"resourceVersion": replica.resource_version, "annotations": annotations});
            let error = match target.patch(&self.client, &json!({"metadata": metadata})).await {
                Ok(()) => return Ok(()),
                Err(error) if api::status_code(&error) != Some(409) => error,
                Err(_) => match target.get(&self.client).await {
                    Ok(latest) => {
                        pod = Arc::new(Pod::parse(pod.key.clone(), &latest.to_string())?);
                        continue;
                    }
                    Err(error) => error,
                },
            };
            return match api::status_code(&error) {
                Some(404) => Ok(()),
                _ => Err(anyhow!("annotating {}: {}", pod.key.name, api::cause(&error))),
            };
        }
        bail!("annotating {}: it keeps changing", pod.key.name)
    }
}
