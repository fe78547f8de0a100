//! The resources that a cluster serves.

use std::time::Duration;

use anyhow::Result;
use kube::Client;

use crate::api;

/// One version of one resource.
#[allow(missing_docs, reason = "Kubernetes' own words")]
pub struct Served {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub plural: String,
    /// The singular and the short names.
    pub other_names: Vec<String>,
    pub is_namespaced: bool,
    pub can_be_watched: bool,
}

/// In the order of the API server's preference.
pub async fn resources(client: &Client, timeout: Duration) -> Result<Vec<Served>> {
    let lists = futures::future::try_join(
        client.list_core_api_versions_aggregated(),
        client.list_api_groups_aggregated(),
    );
    let (core, others) = api::answered_within(timeout, lists).await?;
    let mut served = Vec::new();
    for group in core.items.into_iter().chain(others.items) {
        let name = group.metadata.and_then(|it| it.name).unwrap_or_default();
        for version in group.versions {
            served.extend(version.resources.into_iter().filter_map(|it| {
                Some(Served {
                    group: name.clone(),
                    version: version.version.clone()?,
                    kind: it.response_kind?.kind?,
                    plural: it.resource?,
                    other_names: it.singular_resource.into_iter().chain(it.short_names).collect(),
                    is_namespaced: it.scope.as_deref() == Some("Namespaced"),
                    can_be_watched: it.verbs.iter().any(|verb| verb == "watch"),
                })
            }));
        }
    }
    Ok(served)
}
