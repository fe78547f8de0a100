//! Acts on a request that shrinks a ReplicaSet: marks its victims, drains them, or holds the request.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use quarterdeck_cluster::{Key, Pod, Snapshot};
use quarterdeck_control::api;
use quarterdeck_formats::now;
use quarterdeck_sandbox::Interface;
use quarterdeck_sandbox::wit::drain::{Schedule, Step};
use quarterdeck_victims::{Workload, abridged};

use crate::controller::ScaleDown;
use crate::decision::{Decision, Verdict};
use crate::holds::Hold;
use crate::pacing::at_step;
use crate::pod_hold::{PodHold, is_drained};
use crate::scale::Shrinking;

const SETTLE_PATIENCE: Duration = Duration::from_secs(1);
const MARK_BUDGET: Duration = Duration::from_secs(4);

impl ScaleDown {
    /// Returns why the request is held, if it is.
    pub(crate) async fn shrink_replica_set(
        &self,
        key: &Key,
        request: &Shrinking,
    ) -> Result<Option<String>> {
        let workload = match Workload::read(&self.client, key).await {
            Ok(it) if request.is_about(&it.set.metadata, it.replicas()) => it,
            Err(error) if api::status_code(&error) != Some(404) => {
                return Err(anyhow!("reading the workload: {}", api::cause(&error)));
            }
            _ => return Ok(None),
        };
        let tell = |reason, text| self.tell(&workload.subject, reason, text);
        // The victims of a scale-down just before this one would otherwise be counted again.
        let has_settled = |it: &Snapshot| workload.pods(it).len() <= workload.replicas() as usize;
        if !self.matching(&workload.opt_in, Interface::ScaleDown).await.plugins.is_empty() {
            let _ = tokio::time::timeout(SETTLE_PATIENCE, self.model.wait_for(has_settled)).await;
        }
        let held_since = Hold::on(&workload).map(|hold| hold.since);
        let mut decision = self.decide(&workload, request.to, held_since).await;
        if let Some(until) = decision.held_until() {
            let mut text = decision.explain();
            if workload.deployment.is_some() {
                text += ". Until the hold ends, a rollout cannot finish";
            }
            match self.hold(&workload, workload.replicas(), request.to, until).await {
                Ok(is_news) => {
                    if is_news {
                        tell("ScaleDownHeld", text.clone());
                    }
                    if let Err(error) = self.advance(&workload, request.to, &decision).await {
                        tell("DrainFailed", format!("Cannot drain the victims: {error:#}"));
                    }
                    return Ok(Some(text));
                }
                Err(error) => {
                    // A hold with no record would have no end, so this one counts as run out.
                    tell(
                        "ScaleDownUnguided",
                        format!("Cannot hold the scale-down: {}", api::cause(&error)),
                    );
                    decision = self.decide(&workload, request.to, Some(0)).await;
                }
            }
        }
        match &decision.verdict {
            Verdict::Abstain | Verdict::Hold { .. } | Verdict::Drain { .. } => {}
            Verdict::Fail(_) => tell("ScaleDownUnguided", decision.explain()),
            Verdict::Remove { victims, .. } => {
                let marking = async {
                    self.restore(decision.needlessly_drained()).await?;
                    self.mark(decision.pods().cloned().collect(), victims, &[]).await
                };
                match tokio::time::timeout(MARK_BUDGET, marking)
                    .await
                    .context("it took too long")
                    .flatten()
                {
                    Ok(()) => tell("VictimsPicked", decision.explain()),
                    Err(error) => {
                        tell("ScaleDownUnguided", format!("Not every victim was marked: {error:#}"))
                    }
                }
            }
        }
        Ok(None)
    }

    /// Takes the steps of a held scale-down. They are taken only during a request, so that no pod
    /// goes for a scale-down that is no longer wanted.
    async fn advance(&self, workload: &Workload, to: u32, decision: &Decision) -> Result<()> {
        self.restore(decision.needlessly_drained()).await?;
        let Verdict::Drain { victims, schedule } = &decision.verdict else { return Ok(()) };
        let (going, draining) = (decision.going_now(), at_step(Step::Drain, victims, schedule));
        let mut drained = victims.clone();
        drained.retain(|pod| !going.contains(pod) && (draining.contains(pod) || is_drained(pod)));
        // If the daemon stops and the webhook fails open, Kubernetes must delete the drained pods first.
        let marking = self.mark(decision.pods().cloned().collect(), &going, &drained);
        tokio::time::timeout(MARK_BUDGET, marking)
            .await
            .context("marking them took too long")??;

        let started = PodHold { since: now(), asked: None, started: Some(now()) };
        let new = draining.into_iter().filter(|pod| !is_drained(pod));
        self.set_pod_holds(new.map(|pod| (pod, Some(started))).collect()).await?;
        self.remove_now(workload, to, decision, &going, schedule).await
    }

    async fn remove_now(
        &self,
        workload: &Workload,
        to: u32,
        decision: &Decision,
        going: &[Arc<Pod>],
        schedule: &Schedule,
    ) -> Result<()> {
        let size = (decision.pods().count() - going.len()) as u32;
        if going.is_empty() || size >= workload.replicas() {
            return Ok(());
        }
        let lowered = async {
            let latest = Workload::read(&self.client, &workload.key).await?;
            let is_same = latest.replicas() == workload.replicas();
            kube::Result::Ok(is_same && self.hold(&latest, size, to, schedule.until).await?)
        };
        match lowered.await {
            Ok(true) => {}
            Err(error) if api::status_code(&error) != Some(409) => {
                return Err(anyhow!("lowering the ReplicaSet: {}", api::cause(&error)));
            }
            // The ReplicaSet has changed, and the next request goes by that.
            _ => return Ok(()),
        }
        let names = abridged(going.iter().map(|it| it.key.name.to_string()));
        let text = format!("Removing {} of {} victims now: {names}", going.len(), decision.count);
        self.tell(&workload.subject, "VictimsPicked", text);
        Ok(())
    }
}
