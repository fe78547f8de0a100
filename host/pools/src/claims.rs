//! Requests for a node that are not pods: ConfigMaps with `claim: POOL` and `for: DURATION`.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Client, ResourceExt};
use quarterdeck_cluster::{Key, Query, Snapshot};
use quarterdeck_control::api::{Target, answered};
use quarterdeck_control::events::Subject;
use serde_json::json;

/// Names the node while the claim holds one.
const NODE: &str = "quarterdeck.dev/node";

#[derive(Clone)]
pub(super) struct Claim {
    pub subject: Subject,
    pub pool: String,
    pub created: u64,
    /// Or why that cannot be told, and the claim does not count.
    pub expires: Result<u64, String>,
    /// The node that its annotation names.
    pub told: Option<String>,
}

pub(super) fn query(namespace: &str) -> Query {
    Query { api_version: "v1".into(), kind: "ConfigMap".into(), namespace: Some(namespace.into()) }
}

/// Oldest first, expired ones included.
pub(super) fn all(snapshot: &Snapshot, namespace: &str) -> Result<Vec<Claim>, String> {
    let all = snapshot.objects(&query(namespace))?.list(None);
    let likely = all.iter().filter(|json| json.contains(r#""claim":"#));
    let objects = likely.filter_map(|json| serde_json::from_str::<ConfigMap>(json).ok());
    let mut claims =
        Vec::from_iter(objects.filter_map(|it| Some(Claim::of(&it, value(&it, "claim")?))));
    claims.sort_by_key(|claim| claim.created);
    Ok(claims)
}

fn value<'a>(object: &'a ConfigMap, key: &str) -> Option<&'a str> {
    Some(object.data.as_ref()?.get(key)?.trim())
}

impl Claim {
    fn of(object: &ConfigMap, pool: &str) -> Self {
        let created =
            object.creation_timestamp().map_or(0, |time| time.0.as_millisecond().max(0) as u64);
        let length = value(object, "for").and_then(|text| humantime::parse_duration(text).ok());
        let length = length.and_then(|it| u64::try_from(it.as_millis()).ok());
        let key = Key::new(object.metadata.namespace.as_deref(), &object.name_any());
        Self {
            subject: Subject {
                api_version: "v1".into(),
                kind: "ConfigMap".into(),
                key,
                uid: object.uid().unwrap_or_default().into(),
            },
            pool: pool.into(),
            created,
            expires: length
                .map(|it| created.saturating_add(it))
                .ok_or("`for` must be a duration such as 2h".into()),
            told: object.annotations().get(NODE).cloned(),
        }
    }

    pub fn is_live(&self, now: u64) -> bool {
        self.expires.as_ref().is_ok_and(|&expires| now < expires)
    }

    pub async fn tell(&self, client: &Client, node: Option<&str>) -> Result<()> {
        let Subject { key, uid, .. } = &self.subject;
        let patch = json!({"metadata": {"uid": uid, "annotations": {NODE: node}}});
        answered(Target::config_map(key).patch(client, &patch))
            .await
            .with_context(|| format!("annotating {key}"))
    }
}
