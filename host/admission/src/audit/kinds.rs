//! The kinds of object that the audit covers.

use std::collections::HashSet;

use anyhow::{Context, Result};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::{Api, Client};
use quarterdeck_cluster::Query;
use quarterdeck_control::discovery::{self, Served};
use quarterdeck_control::{api, exempt};
use quarterdeck_formats::admission::{AdmissionRequest, GroupVersionKind, GroupVersionResource};
use quarterdeck_policy::{Rule, facts};
use quarterdeck_sandbox::Grant;

use super::report;

#[derive(Default, PartialEq)]
pub struct Kinds {
    /// Each with the plural of its resource.
    pub audited: Vec<(Query, String)>,
    /// Why some that were asked for by name are left out.
    pub error: Option<String>,
}

/// The kinds that are `listed`, or else those whose creation one of the rules takes in.
pub async fn find(client: &Client, listed: Option<&[Grant]>, rules: &[&Rule]) -> Result<Kinds> {
    let mut served =
        discovery::resources(client, api::TIMEOUT).await.context("listing the cluster's kinds")?;
    served.retain(|it| it.can_be_watched && !report::is_report(&api_version(it), &it.kind));
    let (mut kinds, mut lacking) = (Kinds::default(), Vec::new());
    if let Some(listed) = listed {
        for query in listed
            .iter()
            .filter(|it| !report::is_report(&it.api_version, &it.kind))
            .map(facts::query)
        {
            match served
                .iter()
                .find(|it| it.kind == query.kind && api_version(it) == query.api_version)
            {
                Some(found) => kinds.audited.push((query, found.plural.clone())),
                None => kinds.error = Some(format!("the cluster does not serve {query}")),
            }
        }
        return Ok(kinds);
    }
    let mut seen = HashSet::new();
    for resource in &served {
        let creation = creation(resource);
        let matching = Vec::from_iter(rules.iter().filter(|it| it.matches(&creation)));
        let is_named = matching.iter().any(|it| it.resources.contains(&resource.plural));
        // A wildcard is not meant for Events, which are many and short-lived.
        let is_wanted = is_named || (!matching.is_empty() && resource.kind != "Event");
        if !is_wanted
            || exempt::is_protected(&creation, &[], None)
            || !seen.insert((&resource.group, &resource.plural))
        {
            continue;
        } else if may_watch(client, resource).await? {
            kinds.audited.push((
                Query::all(&api_version(resource), &resource.kind),
                resource.plural.clone(),
            ));
        } else if is_named {
            lacking.push(&*resource.plural);
        }
    }
    kinds.error = (!lacking.is_empty()).then(|| {
        format!("the daemon's role does not let it list and watch {}", lacking.join(", "))
    });
    Ok(kinds)
}

fn api_version(Served { group, version, .. }: &Served) -> String {
    GroupVersionKind { group: group.clone(), version: version.clone(), kind: String::new() }
        .api_version()
}

fn creation(Served { group, version, plural, is_namespaced, .. }: &Served) -> AdmissionRequest {
    AdmissionRequest {
        resource: GroupVersionResource {
            group: group.clone(),
            version: version.clone(),
            resource: plural.clone(),
        },
        namespace: is_namespaced.then(|| "default".into()),
        ..AdmissionRequest::default()
    }
}

async fn may_watch(client: &Client, resource: &Served) -> Result<bool> {
    let attributes = ResourceAttributes {
        group: Some(resource.group.clone()),
        resource: Some(resource.plural.clone()),
        verb: Some("watch".into()),
        ..ResourceAttributes::default()
    };
    let spec =
        SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
    let (reviews, question) =
        (Api::all(client.clone()), SelfSubjectAccessReview { spec, ..Default::default() });
    let answer = api::answered(reviews.create(&api::own_write(), &question)).await;
    Ok(answer.context("asking for the daemon's own rights")?.status.is_some_and(|it| it.allowed))
}
