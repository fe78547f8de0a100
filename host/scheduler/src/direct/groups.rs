//! Tells the object that defines a gang whether the gang has been placed, in that API's own form.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::Client;
use kube::api::{ApiResource, GroupVersionKind, Patch};
use quarterdeck_cluster::{GangKey, GangKind, Group};
use quarterdeck_control::api::{self, Target};
use quarterdeck_control::events::{Event, Events, Subject};
use quarterdeck_control::leadership::Leadership;
use serde_json::{Value, json};
use tokio::sync::mpsc;

/// The last part is why the gang waits, or `None` once it is bound.
type Report = (GangKey, Group, Option<Arc<str>>);

pub(super) struct Groups {
    /// One writer takes these in turn, so the last report on a gang is the last to land.
    reports: mpsc::UnboundedSender<Report>,
    events: Option<Events>,
}

impl Groups {
    pub fn start(leadership: &Leadership, events: Option<Events>) -> Self {
        let ((reports, mut queued), client) =
            (mpsc::unbounded_channel::<Report>(), leadership.client.clone());
        leadership.spawn(async move {
            while let Some(report) = queued.recv().await {
                if let Err(error) = write(&client, &report).await
                    && api::status_code(&error) != Some(404)
                {
                    tracing::warn!(gang = %report.0, error = api::cause(&error), "cannot write a PodGroup's status");
                }
            }
        });
        Self { reports, events }
    }

    pub fn report(&self, key: GangKey, group: Group, why: Option<Arc<str>>) {
        if let Some(events) = &self.events {
            let Group { api_version, kind, uid, .. } = group.clone();
            events.record(Event {
                about: Subject {
                    api_version: api_version.into(),
                    kind: kind.into(),
                    key: key.object.clone(),
                    uid: uid.into(),
                },
                is_warning: why.is_some(),
                action: "Scheduling",
                reason: if why.is_some() { "FailedScheduling" } else { "Scheduled" },
                text: why
                    .as_ref()
                    .map_or_else(|| format!("The gang {key} is bound."), |it| it.to_string()),
            });
        }
        let _ = self.reports.send((key, group, why));
    }
}

async fn write(client: &Client, (key, group, why): &Report) -> kube::Result<()> {
    if matches!(key.kind, GangKind::Workload | GangKind::Controller) {
        return Ok(());
    }
    let (api_group, version) = group.api_version.split_once('/').unwrap_or_default();
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(api_group, version, &group.kind));
    let target = Target::of_kind(&kind, &key.object);
    let Some(status) =
        status(key.kind, version, &target.get(client).await?["status"], why.as_deref())
    else {
        return Ok(());
    };
    let patch = json!({"metadata": {"uid": group.uid}, "status": status});
    match target.patch_status(client, &Patch::Merge(&patch)).await {
        // Volcano's PodGroup has no status subresource in most releases.
        Err(error) if api::status_code(&error) == Some(404) => target.patch(client, &patch).await,
        written => written,
    }
}

/// What to merge into a status, if anything.
fn status(kind: GangKind, version: &str, old: &Value, why: Option<&str>) -> Option<Value> {
    let condition = |kind: &str, status: bool, reason: &str| {
        json!({
            "type": kind, "status": if status { "True" } else { "False" }, "reason": reason,
            "message": why.unwrap_or_default(), "lastTransitionTime": format!("{:.0}", Timestamp::now()),
        })
    };
    match (kind, why) {
        // Its status has no place for a reason, and its own controller sets the later phases.
        (GangKind::SchedulerPlugins, _) => ["", "Pending"]
            .contains(&old["phase"].as_str().unwrap_or_default())
            .then(|| json!({"phase": if why.is_some() { "Pending" } else { "Scheduling" }})),
        (GangKind::Volcano, None) => Some(
            json!({"phase": "Running", "conditions": [condition("Scheduled", true, "Scheduled")]}),
        ),
        (GangKind::Volcano, Some(_)) => {
            let phase = old["phase"].as_str().filter(|it| !it.is_empty()).unwrap_or("Pending");
            Some(
                json!({"phase": phase, "conditions": [condition("Unschedulable", true, "NotEnoughResources")]}),
            )
        }
        _ => {
            let name = if version == "v1alpha2" {
                "PodGroupScheduled"
            } else {
                "PodGroupInitiallyScheduled"
            };
            let (own, mut all): (Vec<_>, Vec<_>) = old["conditions"]
                .as_array()
                .into_iter()
                .flatten()
                .cloned()
                .partition(|it| it["type"] == name);
            all.push(condition(
                name,
                why.is_none(),
                if why.is_some() { "Unschedulable" } else { "Scheduled" },
            ));
            // Once true, it stays true.
            own.iter().all(|it| it["status"] != "True").then(|| json!({"conditions": all}))
        }
    }
}
