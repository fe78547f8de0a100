//! Gives each host to one Ingress, even when several ask for the host at the same moment.

use std::collections::BTreeSet;

use quarterdeck_sdk::admission::{Decision, Operation, Request, Rule, Subscription};
use quarterdeck_sdk::{Duration, Kind, NoSettings, Result, cluster};
use serde::Deserialize;

/// Longer than the API server may take over a request, so the Ingress is listed before its keys expire.
const EXPIRY: Duration = 90_000;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Ingress {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct Metadata {
    namespace: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    rules: Vec<IngressRule>,
}

#[derive(Deserialize)]
struct IngressRule {
    host: Option<String>,
}

impl Ingress {
    fn hosts(&self) -> BTreeSet<&str> {
        self.spec.rules.iter().filter_map(|it| it.host.as_deref()).collect()
    }
}

fn subscribe(_: &NoSettings) -> Subscription {
    let operations = [Operation::Create, Operation::Update];
    Subscription::validate([Rule::new(operations, "networking.k8s.io", "v1", ["ingresses"])])
}

fn review(request: &Request, _: &NoSettings) -> Result<Decision> {
    let ingress: Ingress = request.parse_object()?;
    let earlier: Ingress = request.parse_old_object().unwrap_or_default();
    // An Ingress that is older than this policy must stay editable.
    let added = &ingress.hosts() - &earlier.hosts();
    if added.is_empty() {
        return Ok(Decision::allow());
    }
    let all: Vec<Ingress> = cluster::list(&Kind::new("networking.k8s.io/v1", "Ingress"), None)?;
    let mut others =
        all.iter().filter(|it| it.metadata != ingress.metadata).flat_map(Ingress::hosts);
    // The other Ingress is not named, since it may be another tenant's.
    if let Some(host) = others.find(|it| added.contains(it)) {
        return Ok(Decision::deny(format!("another Ingress has the host {host}")));
    }
    added.iter().for_each(|host| cluster::reserve(host, EXPIRY));
    Ok(Decision::allow())
}

quarterdeck_sdk::plugin! {
    settings: NoSettings,
    reads: [("networking.k8s.io/v1", "Ingress")],
    admission: (subscribe, review),
}
