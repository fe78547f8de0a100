//! The messages of kube-scheduler's extender protocol.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use quarterdeck_cluster::{Key, Pod};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// Enough for the largest pod, and 65,000 names of the greatest length.
pub const MAX_SIZE: usize = 24 << 20;

const NEEDS_NAMES: &str = "set `nodeCacheCapable: true` on Quarterdeck's entry under `extenders` \
                           in kube-scheduler's configuration";

/// The request of both filter and prioritize. Its parts are parsed only when they are needed, since
/// kube-scheduler does nothing else while it waits.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Offer<'a> {
    #[serde(borrow)]
    pub pod: &'a RawValue,
    nodes: Option<IgnoredAny>,
    #[serde(borrow)]
    pub node_names: Option<&'a RawValue>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Filtered {
    pub node_names: Option<Box<RawValue>>,
    /// A node in `FailedNodes` would stay a candidate for preemption, which would evict pods from
    /// it without asking the filter again.
    pub failed_and_unresolvable_nodes: BTreeMap<String, String>,
    pub error: String,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Priority {
    pub host: Arc<str>,
    pub score: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Preempting<'a> {
    #[serde(borrow)]
    pod: &'a RawValue,
    node_name_to_victims: Option<BTreeMap<String, IgnoredAny>>,
    node_name_to_meta_victims: Option<BTreeMap<String, Victims>>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Preemptible {
    pub node_name_to_meta_victims: BTreeMap<String, Victims>,
}

#[derive(Deserialize, Serialize)]
pub struct Victims {
    #[serde(rename = "Pods")]
    pub pods: Option<Vec<Victim>>,
    #[serde(rename = "NumPDBViolations", default)]
    budget_violations: i64,
}

#[derive(Deserialize, Serialize)]
pub struct Victim {
    #[serde(rename = "UID")]
    pub uid: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Binding {
    pub pod_name: String,
    pub pod_namespace: String,
    #[serde(rename = "PodUID")]
    pub pod_uid: String,
    pub node: String,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Bound {
    pub error: String,
}

impl<'a> Offer<'a> {
    pub fn read(body: &'a [u8]) -> Result<Self> {
        let offer: Self = serde_json::from_slice(body).context("reading the request")?;
        if offer.node_names.is_none() && offer.nodes.is_some() {
            bail!(NEEDS_NAMES);
        }
        Ok(offer)
    }

    /// No node's name has a character that JSON escapes.
    pub fn parse(&self) -> Result<(Pod, Vec<&'a str>)> {
        let names = serde_json::from_str(self.node_names.map_or("[]", RawValue::get));
        Ok((pod(self.pod)?, names.context("reading the names of the nodes")?))
    }
}

pub fn preempting(body: &[u8]) -> Result<(Pod, BTreeMap<String, Victims>)> {
    let request: Preempting = serde_json::from_slice(body).context("reading the request")?;
    if request.node_name_to_victims.is_some_and(|whole_pods| !whole_pods.is_empty()) {
        bail!(NEEDS_NAMES);
    }
    Ok((pod(request.pod)?, request.node_name_to_meta_victims.unwrap_or_default()))
}

fn pod(json: &RawValue) -> Result<Pod> {
    #[derive(Deserialize)]
    struct Object {
        metadata: Metadata,
    }

    #[derive(Deserialize)]
    struct Metadata {
        namespace: Option<String>,
        name: String,
    }

    let read = || {
        let Metadata { namespace, name } = serde_json::from_str::<Object>(json.get())?.metadata;
        Pod::parse(Key::new(namespace.as_deref().or(Some("default")), &name), json.get())
    };
    read().context("reading the pod")
}
