//! The bind verb: checks the node against every pod that is on its way there, which the filter
//! could not, and then reserves and binds.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use quarterdeck_cluster::{Key, Pod, Snapshot, insufficient_resource};

use super::{BUDGET, Cluster, Extender, UNSEEN, WATCH_PATIENCE, wire};
use crate::attempt::Attempt;
use crate::core::{Plan, UNDECIDED, Verdict};
use crate::cycle::{self, Pace};

/// How long a bind waits for the permit to be slow before it tries to be quick again.
const PERMIT_PATIENCE: Duration = Duration::from_millis(500);

/// An answer that comes at the deadline has this long to begin its cycle.
const LOCK_PATIENCE: Duration = Duration::from_millis(500);

impl Extender {
    pub(super) async fn bind(&self, binding: wire::Binding) -> Result<()> {
        let (scheduling, node) = (&self.scheduling, binding.node.as_str());
        let reserved = self.reserve(&binding).await;
        let pod = reserved.inspect_err(|_| scheduling.count_bind("extender", "refused"))?;
        let (Some(pod), Some(Cluster { binder, .. })) = (pod, &self.cluster) else { return Ok(()) };
        let bound = binder.bind("extender", &pod, node).await;
        bound.inspect_err(|_| scheduling.model.release(&pod)).map_err(|error| anyhow!(error))
    }

    /// Gives `None` if the pod is bound there already.
    async fn reserve(&self, binding: &wire::Binding) -> Result<Option<Arc<Pod>>> {
        let wire::Binding { pod_name, pod_namespace, pod_uid, node } = binding;
        let (scheduling, key) = (&self.scheduling, Key::new(Some(pod_namespace), pod_name));
        let (cycles, deadline) = (&self.scheduling.cycles, Instant::now() + BUDGET);
        let find = |it: &Snapshot| it.pod(&key).filter(|pod| *pod.uid == **pod_uid).cloned();
        let is_known = |it: &Snapshot| find(it).is_some() && it.nodes().find(node).is_some();
        self.catch_up(WATCH_PATIENCE, |it| it.is_synced() && is_known(it)).await;

        let plugins = self.scheduling.ready_plugins().await;
        let mut answered = self.reusable.lock().take_if(|(then, _)| {
            then.pod.key == key
                && then.plugins.generation == plugins.generation
                && Instant::now() < then.deadline
        });
        let (mut permit, mut is_first_try) = (None, true);
        loop {
            let cycle = cycles.begin_by(deadline + LOCK_PATIENCE).await;
            let cycle = cycle.context("too many bindings are waiting")?;
            let mut snapshot = scheduling.model.snapshot();
            let pod = find(&snapshot).filter(|_| snapshot.is_synced());
            let pod = pod.with_context(|| format!("the pod {key} has not been seen yet"))?;
            let hold = self.holds.of(&pod);
            if hold.is_some() {
                snapshot = Arc::new(snapshot.without_reservation(&pod));
            }
            match (snapshot.node_of(&key), &pod.node) {
                (_, Some(bound)) if **bound == **node => return Ok(None),
                (Some(other), _) => bail!("the pod has been given to {other}"),
                (None, _) => {}
            }
            let attempt = Attempt {
                is_simulated: false,
                invoker: scheduling.invoker.clone(),
                plugins: plugins.clone(),
                snapshot,
                pod,
                deadline,
            };
            let refusal = |why: &str| anyhow!("{node} no longer suits the pod: {why}");
            let Some(index) = attempt.snapshot.nodes().find(node) else {
                ensure!(!attempt.is_guarded(), refusal(UNSEEN));
                return self.commit(attempt, node);
            };
            if let Some(lack) = insufficient_resource(&attempt.snapshot, &attempt.pod, index) {
                return Err(refusal(&lack));
            }
            // Every pod that has come since was judged with this one on the node.
            if hold.is_some_and(|it| *it.node == **node && it.pod.asks_the_same_as(&attempt.pod)) {
                return self.commit(attempt, node);
            }

            let earlier =
                answered.take().filter(|(then, _)| then.pod.asks_the_same_as(&attempt.pod));
            let earlier = earlier
                .map(|(then, it)| it.carried_over(&then.snapshot, &attempt.snapshot, &[index]))
                .filter(|it| !it.is_incomplete);
            let pace = match earlier {
                Some(verdict) => Pace::Quick(verdict),
                None => {
                    ensure!(Instant::now() < deadline, UNDECIDED);
                    let permit = permit.take().or_else(|| cycles.try_slow_permit());
                    cycles
                        .run_within(&attempt, Arc::new(vec![index]), cycle::PATIENCE, permit)
                        .await
                }
            };
            // A later try has less time, and running out of it must not pass under `onFailure: ignore`.
            let counts = |verdict: &Verdict| is_first_try || !verdict.is_incomplete;
            match pace {
                Pace::Quick(verdict) => {
                    ensure!(counts(&verdict), UNDECIDED);
                    return match verdict.rejected.first() {
                        Some((reason, _)) => Err(refusal(reason)),
                        None => self.commit(attempt, node),
                    };
                }
                Pace::Slow(rest) => {
                    drop(cycle);
                    answered = Some((attempt, rest.await)).filter(|(_, verdict)| counts(verdict));
                }
                Pace::Stopped { .. } => {
                    drop((cycle, attempt));
                    let waited = tokio::time::timeout(PERMIT_PATIENCE, cycles.slow_permit()).await;
                    permit = waited.ok().flatten();
                }
            }
            is_first_try = false;
        }
    }

    /// The caller is within a cycle.
    fn commit(
        &self,
        Attempt { pod, snapshot, .. }: Attempt,
        node: &str,
    ) -> Result<Option<Arc<Pod>>> {
        // With no snapshot held, the model is changed in place.
        drop(snapshot);
        self.holds.release(&pod);
        ensure!(
            Plan::single(pod.clone(), node.into()).reserve(&self.scheduling.model),
            "the pod is no longer waiting"
        );
        Ok(Some(pod))
    }
}
