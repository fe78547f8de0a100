//! Ties claims to the volumes or the nodes that a plan has chosen, and waits for the volume controller.

use std::time::Duration;

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::Client;
use quarterdeck_cluster::{Placement, SELECTED_NODE, Snapshot, VolumeChoice};
use quarterdeck_control::api::{self, Target};
use quarterdeck_formats::text::one_line;
use serde_json::json;

use super::writes::Writes;

/// As in kube-scheduler.
const TIMEOUT: Duration = Duration::from_secs(600);

/// Returns once every claim is bound to a volume that its pod's node can reach.
pub(super) async fn bind(writes: &Writes, placements: &[Placement]) -> Result<(), String> {
    let choices = Vec::from_iter(
        placements.iter().flat_map(|it| it.volumes.iter().map(move |choice| (it, choice))),
    );
    let written = choices.iter().map(async |(placement, choice)| {
        let _connection = writes.connection().await;
        let written = write(&writes.leadership.client, choice, &placement.node).await;
        written.map_err(|it| {
            format!(
                "persistentvolumeclaim {}: {}",
                choice.claim.name,
                one_line(&api::cause(&it), 500)
            )
        })
    });
    try_join_all(Vec::from_iter(written)).await?;

    let are_bound = |snapshot: &Snapshot| -> Result<bool, String> {
        placements.iter().try_fold(true, |all, Placement { pod, node, volumes }| {
            let is_there =
                snapshot.pod(&pod.key).is_some_and(|it| it.uid == pod.uid && !it.terminating);
            is_there
                .then_some(())
                .ok_or_else(|| format!("the pod {} was deleted", pod.key.name))?;
            volumes.iter().try_fold(all, |all, it| Ok(it.is_bound(snapshot, node)? && all))
        })
    };
    let model = &writes.scheduling.model;
    let _ = tokio::time::timeout(TIMEOUT, model.wait_for(|it| are_bound(it) != Ok(false))).await;
    let late = || format!("the claims were not bound within {} s", TIMEOUT.as_secs());
    are_bound(&model.snapshot())?.then_some(()).ok_or_else(late)
}

/// Neither write is ever undone. The version keeps it from landing on an object that has been taken since.
async fn write(client: &Client, choice: &VolumeChoice, node: &str) -> kube::Result<()> {
    let VolumeChoice { claim, uid, volume, resource_version: Some(version) } = choice else {
        return Ok(());
    };
    let Some(volume) = volume else {
        let patch =
            json!({"metadata": {"resourceVersion": version, "annotations": {SELECTED_NODE: node}}});
        return Target::of::<PersistentVolumeClaim>(claim).patch(client, &patch).await;
    };
    let reference = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": claim.namespace, "name": claim.name, "uid": uid});
    let metadata = json!({"resourceVersion": version, "annotations": {"pv.kubernetes.io/bound-by-controller": "yes"}});
    Target::of::<PersistentVolume>(volume)
        .patch(client, &json!({"metadata": metadata, "spec": {"claimRef": reference}}))
        .await
}
