//! The `status` of each `PolicyException`, which says whether the exception counts.

use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use quarterdeck_cluster::Model;
use quarterdeck_control::LastError;
use quarterdeck_control::events::Events;
use quarterdeck_formats::text::one_line;
use quarterdeck_policy::exception::Config;
use quarterdeck_policy::{NotReady, PluginSet, PluginStore};
use schemars::JsonSchema;
use serde_json::{Value, json};

use crate::conditions::{Condition, Readiness};
use crate::kind::POLICY_EXCEPTION;
use crate::statuses::Statuses;

const RECHECK: Duration = Duration::from_secs(1);

/// Whether the exception counts.
#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
#[expect(dead_code, reason = "only its schema is used")]
pub(crate) struct Status {
    /// The generation of the spec that the conditions are about.
    observed_generation: i64,
    /// `Ready` is true while the plugin is not asked about the selected objects.
    conditions: Vec<Condition>,
}

/// Keeps the status of every exception true, for as long as the future is polled.
pub async fn write_statuses(
    config: Config,
    model: Arc<Model>,
    store: Arc<PluginStore>,
    client: Client,
    events: Events,
) {
    let Some(query) = config.query() else { return };
    let (mut statuses, mut last_error) = (Statuses::new(client, events), LastError::default());
    loop {
        tokio::time::sleep(RECHECK).await;
        let listed = model.snapshot().objects(&query).map(|it| it.list(None)).unwrap_or_default();
        let objects = Vec::from_iter(
            listed.iter().map(|it| serde_json::from_str::<Value>(it).unwrap_or_default()),
        );
        statuses.retain(objects.iter());
        let mut result = Ok(());
        for (json, object) in listed.iter().zip(&objects) {
            let readiness = readiness(&config, &store.current(), json);
            result = result.and(
                statuses.write(&POLICY_EXCEPTION.resource(), object, readiness, json!({})).await,
            );
        }
        if let Some(error) = last_error.if_new(&result) {
            tracing::warn!(error, "cannot write the status of a PolicyException; trying again");
        }
    }
}

/// Whether an exception counts, and why.
pub fn readiness(config: &Config, plugins: &PluginSet, json: &str) -> Readiness {
    let exception = config
        .read(json)
        .map_err(|it| NotReady::new("NotAllowed", one_line(&format!("{it:#}"), 600)))?;
    if exception.has_expired(quarterdeck_formats::now()) {
        return Err(NotReady::new("Expired", "it has expired"));
    }
    match plugins.slots.get(&exception.spec.plugin) {
        Some(_) => {
            Ok(NotReady::new("Active", "the plugin is not asked about the selected objects"))
        }
        None => Err(NotReady::new("NoSuchPlugin", "no plugin has that name")),
    }
}
