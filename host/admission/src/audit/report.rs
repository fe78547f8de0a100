//! One report for each audited object, which owns it.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use anyhow::{Result, bail};
use kube::Client;
use kube::api::{ApiResource, GroupVersionKind};
use quarterdeck_cluster::{Key, Query, Snapshot};
use quarterdeck_control::api::{self, Target};
use quarterdeck_formats::text::one_line;
use quarterdeck_policy::Plugin;
use quarterdeck_policy::exception::Exception;
use quarterdeck_sandbox::{Failure, Review, Verdict};
use serde_json::{Value, json};

use crate::response::objection;

/// Each API has a kind for objects in a namespace, and a kind for the others. A cluster that has
/// both APIs gets the older one, so that installing the newer one moves no report.
const APIS: [Api; 2] = [
    Api {
        group: "wgpolicyk8s.io",
        version: "v1alpha2",
        kinds: ["PolicyReport", "ClusterPolicyReport"],
    },
    Api { group: "openreports.io", version: "v1alpha1", kinds: ["Report", "ClusterReport"] },
];

#[derive(Clone, Copy)]
pub struct Api {
    group: &'static str,
    version: &'static str,
    kinds: [&'static str; 2],
}

pub struct Reports {
    client: Client,
    /// Hashes of the latest results, by the report's name. The watch may not show them yet.
    written: HashMap<String, u64>,
    hasher: RandomState,
}

impl Api {
    /// The one that the cluster serves.
    pub async fn discover(client: &Client) -> Result<Self> {
        for candidate in APIS {
            let [query, _] = candidate.queries();
            if api::serves(client, &query.api_version, &query.kind).await? {
                return Ok(candidate);
            }
        }
        bail!("the cluster has no kind for reports; is deploy/policy-report.yaml applied?")
    }

    pub fn queries(self) -> [Query; 2] {
        let api_version = format!("{}/{}", self.group, self.version);
        self.kinds.map(|kind| Query {
            api_version: api_version.clone(),
            kind: kind.into(),
            namespace: None,
        })
    }
}

/// Whether objects of a kind are themselves reports.
pub fn is_report(api_version: &str, kind: &str) -> bool {
    let group = api_version.split('/').next();
    APIS.iter().any(|it| group == Some(it.group) && it.kinds.contains(&kind))
}

pub fn result(plugin: &Plugin, review: Result<Review, Failure>) -> Value {
    let (result, message) = match review {
        Ok(Review { verdict: Verdict::Deny(reason), .. }) => ("fail", reason.replace('\n', "; ")),
        Ok(Review { verdict: verdict @ Verdict::Patch { .. }, .. }) => {
            ("warn", objection(verdict).unwrap_or_default())
        }
        Ok(Review { warnings, .. }) if warnings.is_empty() => ("pass", "it is allowed".into()),
        Ok(Review { warnings, .. }) => ("warn", warnings.join("; ")),
        Err(failure) => ("error", failure.to_string()),
    };
    entry(plugin, result, &message)
}

pub fn skipped(plugin: &Plugin, exception: &Exception) -> Value {
    entry(plugin, "skip", &exception.to_string())
}

fn entry(plugin: &Plugin, result: &str, message: &str) -> Value {
    json!({
        "source": "quarterdeck",
        "policy": plugin.name(),
        "result": result,
        "message": one_line(message, 4096),
        "properties": {"mode": plugin.config().mode},
    })
}

impl Reports {
    pub fn new(client: Client) -> Self {
        Self { client, written: HashMap::new(), hasher: RandomState::new() }
    }

    pub fn forget_writes(&mut self) {
        self.written = HashMap::new();
    }

    /// Deletes the daemon's reports on objects of all other kinds.
    pub async fn remove_unless_about(
        &mut self,
        api: Api,
        snapshot: &Snapshot,
        kinds: &[(Query, String)],
    ) -> kube::Result<()> {
        for json in
            api.queries().iter().flat_map(|it| snapshot.objects(it)).flat_map(|it| it.list(None))
        {
            let report: Value = serde_json::from_str(&json).unwrap_or_default();
            let (scope, metadata) = (&report["scope"], &report["metadata"]);
            let is_audited = kinds
                .iter()
                .any(|(it, _)| scope["apiVersion"] == it.api_version && scope["kind"] == it.kind);
            if !is_audited && metadata["labels"]["app.kubernetes.io/managed-by"] == "quarterdeck" {
                let object =
                    json!({"metadata": {"uid": scope["uid"], "namespace": metadata["namespace"]}});
                self.publish(api, snapshot, &object, Vec::new()).await?;
            }
        }
        Ok(())
    }

    /// Writes nothing if the report already has these results. With no results there is no report.
    pub async fn publish(
        &mut self,
        api: Api,
        snapshot: &Snapshot,
        object: &Value,
        results: Vec<Value>,
    ) -> kube::Result<()> {
        let metadata = &object["metadata"];
        let name = format!("quarterdeck-{}", metadata["uid"].as_str().unwrap_or_default());
        let namespace = metadata["namespace"].as_str();
        let query = &api.queries()[usize::from(namespace.is_none())];
        let stored = || {
            let json = snapshot.objects(query).ok()?.get(namespace, &name)?;
            serde_json::from_str::<Value>(&json).ok()?["results"].as_array().cloned()
        };
        let hash = self.hasher.hash_one(&results);
        if self
            .written
            .get(&name)
            .map_or_else(|| stored().unwrap_or_default() == results, |&it| it == hash)
        {
            return Ok(());
        }

        let resource =
            ApiResource::from_gvk(&GroupVersionKind::gvk(api.group, api.version, &query.kind));
        let target = Target::of_kind(&resource, &Key::new(namespace, &name));
        if results.is_empty() {
            match target.delete(&self.client).await {
                Err(error) if api::status_code(&error) != Some(404) => return Err(error),
                _ => {}
            }
        } else {
            let owner = json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "name": metadata["name"], "uid": metadata["uid"]});
            let mut scope = owner.clone();
            scope["namespace"] = namespace.unwrap_or_default().into();
            let count = |word| (word, results.iter().filter(|it| it["result"] == word).count());
            let report = json!({
                "apiVersion": query.api_version,
                "kind": query.kind,
                "metadata": {"name": name, "labels": {"app.kubernetes.io/managed-by": "quarterdeck"}, "ownerReferences": [owner]},
                "scope": scope,
                "summary": Value::from_iter(["pass", "fail", "warn", "error", "skip"].map(count)),
                "results": results,
            });
            target.apply(&self.client, &report).await?;
        }
        self.written.insert(name, hash);
        Ok(())
    }
}
