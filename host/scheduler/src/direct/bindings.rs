//! Carries out a plan whose pods have reservations: first all its volumes, and then its bindings.

use std::sync::Arc;

use futures::future::join_all;
use quarterdeck_cluster::Placement;

use super::volumes;
use super::writes::Writes;
use crate::core::Plan;

impl Writes {
    /// Returns once each binding has a connection, or the plan has to wait for volumes.
    pub async fn bind(self: &Arc<Self>, plan: Plan) {
        if plan.placements.iter().all(|it| it.volumes.is_empty()) {
            return self.bind_pods(plan).await;
        }
        let this = self.clone();
        self.tasks.spawn(async move {
            let bound = volumes::bind(&this, &plan.placements);
            match this.leadership.ending.run_until_cancelled(bound).await {
                Some(Ok(())) => this.bind_pods(plan).await,
                Some(Err(error)) => {
                    let message = Arc::<str>::from(format!("Binding volumes failed: {error}"));
                    plan.placements.iter().for_each(|it| this.fail(it, message.clone(), false));
                    plan.gang.into_iter().for_each(|(key, group)| {
                        this.groups.report(key, group, Some(message.clone()))
                    });
                }
                None => {
                    plan.placements.iter().for_each(|it| this.scheduling.model.release(&it.pod))
                }
            }
        });
    }

    async fn bind_pods(self: &Arc<Self>, Plan { placements, gang, .. }: Plan) {
        let (mut bindings, is_gang) = (Vec::new(), gang.is_some());
        for placement in placements {
            let (this, connection) = (self.clone(), self.connection().await);
            bindings.push(self.tasks.spawn(async move {
                (this.bind_pod(&placement, is_gang).await, drop(connection)).0
            }));
        }
        if let Some((key, group)) = gang {
            let this = self.clone();
            self.tasks.spawn(async move {
                if join_all(bindings).await.into_iter().all(|it| it.unwrap_or(false)) {
                    this.groups.report(key, group, None);
                }
            });
        }
    }

    async fn bind_pod(&self, placement: &Placement, is_gang: bool) -> bool {
        let Placement { pod, node, .. } = placement;
        let bound = self.binder.bind("direct", pod, node).await;
        match &bound {
            Ok(()) => self.record(pod, "Scheduled", || {
                format!("Successfully assigned {} to {node}", pod.key)
            }),
            // The other members cannot be unbound, so a gang keeps the resources for another try.
            Err(error) => self.fail(placement, format!("Binding failed: {error}").into(), is_gang),
        }
        bound.is_ok()
    }

    fn fail(&self, placement: &Placement, message: Arc<str>, keeps_resources: bool) {
        // The failure is sent first, as the scheduler sees the pod again once it is released.
        let _ = self.failures.send(placement.pod.clone());
        match keeps_resources && !self.leadership.ending.is_cancelled() {
            true => self.scheduling.model.release_to_nomination(placement),
            false => self.scheduling.model.release(&placement.pod),
        }
        self.explain(&placement.pod, "SchedulerError", message, None);
    }
}
