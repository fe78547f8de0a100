//! Reads the policies of a cluster.

use std::collections::HashSet;

use anyhow::{Context, Result};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client};
use quarterdeck_control::{api, discovery};
use quarterdeck_formats::manifest::{self, Manifest};
use serde_json::json;

use crate::kubewarden;

/// Every object of Gatekeeper's and Kubewarden's, but those in which they keep their own state.
pub async fn read(client: &Client) -> Result<Vec<Manifest>> {
    let (mut objects, mut seen) = (Vec::new(), HashSet::new());
    for served in
        discovery::resources(client, api::TIMEOUT).await.context("listing the cluster's kinds")?
    {
        let is_policy = served.group == kubewarden::GROUP
            || (served.group.ends_with(".gatekeeper.sh") && served.group != "status.gatekeeper.sh");
        if !is_policy || !seen.insert((served.group.clone(), served.kind.clone())) {
            continue;
        }
        let kind = GroupVersionKind::gvk(&served.group, &served.version, &served.kind);
        let all = Api::<DynamicObject>::all_with(
            client.clone(),
            &ApiResource::from_gvk_with_plural(&kind, &served.plural),
        );
        let listed = api::answered(all.list(&ListParams::default())).await;
        for object in
            listed.with_context(|| format!("listing {}.{}", served.plural, served.group))?
        {
            objects.extend(manifest::of_value("the cluster".into(), json!(object))?);
        }
    }
    Ok(objects)
}
