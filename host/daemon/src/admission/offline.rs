//! Admission for manifests and AdmissionReviews in files.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use json_patch::PatchOperation;
use kube::api::{ApiResource, GroupVersionKind};
use quarterdeck_formats::manifest::{Manifest, without_position};
use quarterdeck_formats::text::one_line;
use quarterdeck_runtime::Verdict;
use quarterdeck_runtime::wit::Kind;
use quarterdeck_runtime::wit::admission::{Operation, Phase, Request, User};
use serde::Serialize;

use super::call::Call;
use super::outcome::Outcome;
use super::{Admission, wire};

/// No API server is waiting, so only each plugin's own `timeout` should matter.
const BUDGET: Duration = Duration::from_secs(3600);

/// What would become of one object.
#[derive(Serialize)]
pub struct Report {
    source: String,
    kind: String,
    namespace: Option<String>,
    name: Option<String>,
    pub allowed: bool,
    message: Option<String>,
    warnings: Vec<String>,
    patch: Vec<PatchOperation>,
    /// What plugins in monitor mode would have done.
    monitored: Vec<String>,
    #[serde(skip)]
    title: String,
}

/// Runs the mutators and then the validators, as the API server would.
pub async fn evaluate(admission: &Admission, manifest: Manifest) -> Result<Report> {
    let source = manifest.source.clone();
    let mut call = call_for(manifest).context(source.clone())?;
    let mut outcome = Outcome::default();
    for phase in [Phase::Mutate, Phase::Validate] {
        if outcome.refusals.is_empty() {
            admission.decide(phase, None, &mut call, BUDGET, &mut outcome).await;
        }
    }
    let mut monitored = Vec::new();
    for trial in &outcome.trials {
        let would = match admission.run_trial(trial).await.map(|review| review.verdict) {
            Ok(Verdict::Allow) => continue,
            Ok(Verdict::Deny(reason)) => format!("would deny: {reason}"),
            Ok(Verdict::Patch { patch, .. }) => format!("would patch: {patch}"),
            Err(failure) => format!("would fail: {failure}"),
        };
        monitored.push(format!("{} {would}", trial.plugin.name()));
    }
    let message = outcome.denial();
    let verdict = match (&message, outcome.asked + outcome.trials.len()) {
        (Some(_), _) => "denied",
        (None, 0) => "allowed, as no plugin applies",
        (None, _) => "allowed",
    };
    Ok(Report {
        title: format!("{call} {verdict}"),
        source,
        kind: call.request.kind.kind.clone(),
        namespace: call.request.namespace.clone(),
        name: call.request.name.clone(),
        allowed: message.is_none(),
        patch: if message.is_none() { outcome.patch } else { Vec::new() },
        message,
        warnings: outcome.warnings.into_iter().chain(outcome.ignored).collect(),
        monitored,
    })
}

/// A review is taken as it is. Anything else is a request to create that object.
pub(crate) fn call_for(manifest: Manifest) -> Result<Call> {
    let json = manifest.object.to_string();
    ensure!(json.len() <= wire::MAX_SIZE, "the object is larger than the limit of 7 MiB");
    if manifest.kind == "AdmissionReview" {
        let parsed = wire::parse(json.as_bytes()).map_err(without_position);
        return Ok(parsed.context("reading the AdmissionReview")?.1);
    }
    Ok(creation(manifest, "quarterdeck-eval", false))
}

pub(super) fn creation(mut manifest: Manifest, user: &str, is_cluster_scoped: bool) -> Call {
    let namespace = manifest.namespace().filter(|_| !is_cluster_scoped).map(String::from);
    // The API server sends `metadata` even if the manifest has none.
    let metadata = &mut manifest.object["metadata"];
    if metadata.is_null() {
        *metadata = serde_json::Map::new().into();
    }
    if let (Some(namespace), Some(metadata)) = (&namespace, metadata.as_object_mut()) {
        metadata.insert("namespace".into(), namespace.as_str().into());
    }
    let (group, version) =
        manifest.api_version.split_once('/').unwrap_or(("", &manifest.api_version));
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, &manifest.kind));
    let request = Request {
        operation: Operation::Create,
        name: manifest.metadata("name").map(String::from),
        kind: Kind { api_version: manifest.api_version, kind: manifest.kind },
        api_group: resource.group,
        resource: resource.plural,
        subresource: None,
        namespace,
        user: User { name: user.into(), groups: vec!["system:authenticated".into()] },
        dry_run: false,
        object: Some(manifest.object.to_string()),
        old_object: None,
    };
    Call { request: request.into(), version: resource.version, field_manager: None }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "{}: {}", self.source, self.title)?;
        let details = (self.message.iter().cloned())
            .chain(self.warnings.iter().map(|warning| format!("warning: {warning}")))
            .chain(self.patch.iter().map(|operation| format!("patch: {operation}")))
            .chain(self.monitored.iter().map(|line| format!("monitor: {line}")));
        details
            .into_iter()
            .try_for_each(|line| writeln!(formatter, "  {}", one_line(&line, 1 << 16)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_manifest_without_metadata_gets_what_the_api_server_would_send() {
        for (kind, metadata) in [("Pod", json!({"namespace": "default"})), ("Node", json!({}))] {
            let object = json!({"apiVersion": "v1", "kind": kind});
            let manifest = Manifest {
                source: String::new(),
                api_version: "v1".into(),
                kind: kind.into(),
                object,
            };
            let call = call_for(manifest).unwrap();
            let sent: Value = serde_json::from_str(call.request.object.as_ref().unwrap()).unwrap();
            assert_eq!(sent["metadata"], metadata);
        }
    }
}
