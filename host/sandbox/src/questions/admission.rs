//! The `admission` interface: should the API server accept a request?

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use quarterdeck_formats::admission::{
    AdmissionRequest, GroupVersionKind, GroupVersionResource, Operation, UserInfo,
};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::{Answer, Question, Subject, accepted, patch};
use crate::wit::{self, admission};
use crate::{Call, Decision, Evaluator, Facts, Failure, Interface, Json, Reservation, quote};

/// The API server passes on 4,096 characters of warnings in all.
const MAX_WARNINGS: usize = 32;
const MAX_VIOLATIONS: usize = 100;

/// A checked answer from an admission plugin.
#[derive(Debug, Clone, PartialEq)]
pub struct Review {
    /// What should become of the request.
    pub verdict: Verdict,
    /// For the client.
    pub warnings: Vec<String>,
    /// What must be reserved before the request is allowed, in the order of the keys.
    pub reservations: Vec<Reservation>,
}

/// What an admission plugin wants done.
#[derive(Debug, Clone, PartialEq)]
pub enum Verdict {
    /// Nothing.
    Allow,
    /// Change the object.
    Patch {
        /// The changes, of which there is at least one.
        patch: json_patch::Patch,
        /// The object once they are made.
        patched: String,
    },
    /// Refuse the request for this reason, which has one line for each violation.
    Deny(String),
}

impl Question for Arc<AdmissionRequest> {
    type Answer = Review;

    const INTERFACE: Interface = Interface::Admission;

    fn ask(&self, evaluator: &dyn Evaluator, call: &mut Call) -> Result<Self::Answer, Failure> {
        let decision = evaluator.review(call, self)?;
        accepted(check(call, self, decision))
    }

    fn subjects(&self, _: Option<&Review>) -> Vec<Subject> {
        let of_workload =
            |(kind, name): &(String, String)| Subject::new(kind, self.namespace.as_deref(), name);
        vec![self.workload.as_deref().map_or_else(|| Subject::of_request(self), of_workload)]
    }

    fn reason(&self, review: &Review, _: &dyn Facts) -> String {
        match &review.verdict {
            Verdict::Allow => review.warnings.join("; "),
            // Only the paths, since the values may be secret.
            Verdict::Patch { patch, .. } => {
                Vec::from_iter(patch.iter().take(10).map(|it| it.path().as_str())).join(", ")
            }
            Verdict::Deny(reason) => reason.clone(),
        }
    }

    fn monitoring_cost(&self) -> usize {
        self.weight()
    }

    fn log_monitored(&self, plugin: &str, review: &Review, _: &dyn Facts) {
        let reason = match &review.verdict {
            Verdict::Deny(reason) => Some(reason),
            Verdict::Allow | Verdict::Patch { .. } => None,
        };
        let (object, user, dry_run) = (self.to_string(), &self.user_info.username, self.dry_run);
        tracing::info!(plugin, object, user, dry_run, reason, "would {}", review.outcome());
    }
}

impl Answer for Review {
    fn outcome(&self) -> &'static str {
        match self.verdict {
            Verdict::Allow => "allow",
            Verdict::Patch { .. } => "patch",
            Verdict::Deny(_) => "deny",
        }
    }

    fn details(&self) -> Value {
        match &self.verdict {
            Verdict::Allow if !self.reservations.is_empty() => {
                let keys = Vec::from_iter(self.reservations.iter().map(|it| &it.key));
                json!({"warnings": self.warnings, "keys": keys})
            }
            Verdict::Allow => json!({"warnings": self.warnings}),
            Verdict::Patch { patch, .. } => json!({"patch": patch, "warnings": self.warnings}),
            Verdict::Deny(reason) => json!({"reason": reason, "warnings": self.warnings}),
        }
    }
}

fn check(call: &mut Call, request: &AdmissionRequest, decision: Decision) -> Result<Review> {
    let (configuration, Decision { denials, patch, warnings }) = (&call.configuration, decision);
    let verdict = match (patch, &configuration.message) {
        (_, Some(message)) if !denials.is_empty() => Verdict::Deny(quote(message)),
        _ if !denials.is_empty() => {
            let more = denials.get(MAX_VIOLATIONS..).filter(|it| !it.is_empty());
            let more = more.map(|it| format!("and {} more", it.len()));
            let lines = denials.iter().take(MAX_VIOLATIONS).map(|it| quote(it)).chain(more);
            Verdict::Deny(Vec::from_iter(lines).join("\n"))
        }
        (Some(patch), _) => patched(configuration.may_patch, request, &patch)?,
        (None, _) => Verdict::Allow,
    };
    let mut reservations = std::mem::take(&mut call.reservations);
    ensure!(reservations.is_empty() || !configuration.may_patch, "a mutator may not reserve keys");
    reservations.sort();
    reservations.dedup_by(|a, b| a.key == b.key);
    let warnings = warnings.iter().take(MAX_WARNINGS).map(|it| quote(it)).collect();
    Ok(Review { verdict, warnings, reservations })
}

/// The API server refuses a request whose patch is wrong even under `failurePolicy: Ignore`, so
/// the patch is tried here first.
fn patched(may_patch: bool, request: &AdmissionRequest, patch: &str) -> Result<Verdict> {
    let patch: json_patch::Patch = serde_json::from_str(patch).context("reading the JSON Patch")?;
    if patch.is_empty() {
        return Ok(Verdict::Allow);
    }
    ensure!(may_patch, "a validator may not patch");
    let object = request.object.as_deref();
    let object =
        object.filter(|_| matches!(request.operation, Operation::Create | Operation::Update));
    let patched =
        patch::apply(object.context("only a create or an update can be patched")?, &patch)?;
    Ok(Verdict::Patch { patch, patched })
}

/// The fields that the WIT's `request` lacks, and that Rego and Kubewarden policies see.
fn other_fields(request: &mut AdmissionRequest) -> [(&'static str, &mut Option<Box<RawValue>>); 6] {
    [
        ("options", &mut request.options),
        ("requestKind", &mut request.request_kind),
        ("requestResource", &mut request.request_resource),
        ("requestSubResource", &mut request.request_sub_resource),
        ("userExtra", &mut request.user_info.extra),
        ("userUid", &mut request.user_info.uid),
    ]
}

/// The stored form holds the fields that the WIT's `request` has, and the others that say more.
impl Json for AdmissionRequest {
    fn write(&self) -> Value {
        let mut written = admission::Request::from(self).write();
        let usual = [json!(self.kind), json!(self.resource), Value::Null];
        for (key, field) in other_fields(&mut self.clone()) {
            let value = serde_json::to_value(field).unwrap_or_default();
            if !usual.contains(&value) {
                written[key] = value;
            }
        }
        written
    }

    fn read(mut value: Value) -> Result<Self> {
        let others =
            other_fields(&mut Self::default()).map(|(key, _)| value.as_object_mut()?.remove(key));
        let mut request = Self::from(admission::Request::read(value)?);
        for ((_, field), value) in other_fields(&mut request).into_iter().zip(others) {
            *field = value.map(|it| to_raw_value(&it)).transpose()?;
        }
        Ok(request)
    }

    fn weight(&self) -> usize {
        [&self.object, &self.old_object].into_iter().fold(1024, |sum, json| sum + json.weight())
    }
}

impl From<&AdmissionRequest> for admission::Request {
    fn from(request: &AdmissionRequest) -> Self {
        let AdmissionRequest { kind, resource, user_info: user, .. } = request;
        Self {
            operation: request.operation.into(),
            kind: wit::Kind { api_version: kind.api_version(), kind: kind.kind.clone() },
            api_group: resource.group.clone(),
            resource: resource.resource.clone(),
            subresource: request.sub_resource.clone(),
            namespace: request.namespace.clone(),
            name: request.name.clone(),
            user: admission::User { name: user.username.clone(), groups: user.groups.clone() },
            dry_run: request.dry_run,
            object: request.object.clone(),
            old_object: request.old_object.clone(),
        }
    }
}

impl From<admission::Request> for AdmissionRequest {
    fn from(request: admission::Request) -> Self {
        let kind = GroupVersionKind::new(&request.kind.api_version, &request.kind.kind);
        let admission::User { name: username, groups } = request.user;
        Self {
            operation: request.operation.into(),
            resource: GroupVersionResource {
                group: request.api_group,
                version: kind.version.clone(),
                resource: request.resource,
            },
            kind,
            sub_resource: request.subresource,
            namespace: request.namespace,
            name: request.name,
            user_info: UserInfo { username, groups, ..UserInfo::default() },
            dry_run: request.dry_run,
            object: request.object,
            old_object: request.old_object,
            ..Self::default()
        }
    }
}

impl From<Operation> for admission::Operation {
    fn from(operation: Operation) -> Self {
        match operation {
            Operation::Create => Self::Create,
            Operation::Update => Self::Update,
            Operation::Delete => Self::Delete,
            Operation::Connect => Self::Connect,
        }
    }
}

impl From<admission::Operation> for Operation {
    fn from(operation: admission::Operation) -> Self {
        match operation {
            admission::Operation::Create => Self::Create,
            admission::Operation::Update => Self::Update,
            admission::Operation::Delete => Self::Delete,
            admission::Operation::Connect => Self::Connect,
        }
    }
}
