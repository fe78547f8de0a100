//! Admission for manifests and AdmissionReviews in files.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use json_patch::PatchOperation;
use quarterdeck_cluster::{Model, Query};
use quarterdeck_formats::admission::{AdmissionRequest, Operation, UserInfo};
use quarterdeck_formats::text::one_line;
use quarterdeck_sandbox::Verdict;
use quarterdeck_sandbox::wit::admission::Phase;
use serde::Serialize;

use crate::pipeline::Admission;
use crate::response::Answers;

/// No API server is waiting, so only each plugin's own `timeout` should matter.
const BUDGET: Duration = Duration::from_secs(3600);

/// The arguments that only `eval admission` has.
#[derive(clap::Args)]
#[group(id = "request")]
pub struct Options {
    /// The user who makes each request.
    #[arg(long = "as", value_name = "USER")]
    user: Option<String>,
    /// A group of that user. It may be given several times.
    #[arg(long = "as-group", value_name = "GROUP", requires = "user")]
    groups: Vec<String>,
    /// What each request does. An update changes the object of the same name in --objects, if there is one.
    #[arg(long, value_enum, ignore_case = true)]
    operation: Option<Operation>,
}

impl Options {
    /// The same request by the given user, and with the given operation.
    pub async fn apply(&self, mut request: AdmissionRequest, model: &Model) -> AdmissionRequest {
        if let Some(username) = self.user.clone() {
            // As the API server does for `kubectl --as`.
            let mut groups = self.groups.clone();
            if let (["system", "serviceaccount", namespace, _], true) =
                (&Vec::from_iter(username.split(':'))[..], groups.is_empty())
            {
                groups = vec![
                    "system:serviceaccounts".into(),
                    format!("system:serviceaccounts:{namespace}"),
                ];
            }
            groups.extend(Some("system:authenticated".into()).filter(|it| !groups.contains(it)));
            request.user_info = UserInfo { username, groups, ..UserInfo::default() };
        }
        let Some(operation) = self.operation.filter(|it| *it != request.operation) else {
            return request;
        };
        let (object, query) = (
            request.object.take().or(request.old_object.take()),
            Query::all(&request.kind.api_version(), &request.kind.kind),
        );
        model.require(&query).await;
        let stored = || {
            model
                .snapshot()
                .objects(&query)
                .ok()?
                .get(request.namespace.as_deref(), request.name.as_ref()?)
        };
        let (object, old_object) = match operation {
            Operation::Create | Operation::Connect => (object, None),
            Operation::Update => (object.clone(), stored().map(|it| it.to_string()).or(object)),
            Operation::Delete => (None, object),
        };
        AdmissionRequest { operation, object, old_object, ..request }
    }
}

/// What would become of one object.
#[derive(Serialize)]
pub struct Report {
    source: String,
    kind: String,
    namespace: Option<String>,
    name: Option<String>,
    /// Whether the API server would accept the request.
    pub allowed: bool,
    message: Option<String>,
    warnings: Vec<String>,
    patch: Vec<PatchOperation>,
    /// What plugins in monitor mode would have done.
    monitored: Vec<String>,
    /// The plugins that an exception kept the request from.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    excepted: Vec<String>,
    #[serde(skip)]
    title: String,
}

/// Runs the mutators and then the validators, as the API server would.
pub async fn evaluate(admission: &Admission, source: String, request: AdmissionRequest) -> Report {
    let mut request = Arc::new(request);
    let mut answers = Answers::default();
    for phase in [Phase::Mutate, Phase::Validate] {
        if answers.refusals.is_empty() {
            admission.decide(phase, None, &mut request, BUDGET, &mut answers).await;
        }
    }
    let mut monitored = Vec::new();
    for (plugin, review) in admission.monitor(&answers).await {
        let would = match review.map(|review| review.verdict) {
            Ok(Verdict::Allow) => continue,
            Ok(Verdict::Deny(reason)) => format!("would deny: {}", reason.replace('\n', "; ")),
            Ok(Verdict::Patch { patch, .. }) => format!("would patch: {patch}"),
            Err(failure) => format!("would fail: {failure}"),
        };
        monitored.push(format!("{plugin} {would}"));
    }
    let message = answers.denial();
    let verdict = match (&message, answers.asked + answers.monitored.len() + answers.excepted.len())
    {
        (Some(_), _) => "denied",
        (None, 0) => "allowed, as no plugin applies",
        (None, _) => "allowed",
    };
    Report {
        title: format!("{request} {verdict}"),
        source,
        kind: request.kind.kind.clone(),
        namespace: request.namespace.clone(),
        name: request.name.clone(),
        allowed: message.is_none(),
        patch: if message.is_none() { answers.patch } else { Vec::new() },
        message,
        warnings: answers.warnings.into_iter().chain(answers.ignored).collect(),
        monitored,
        excepted: answers.excepted,
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "{}: {}", self.source, self.title)?;
        let details = (self.message.iter().flat_map(|it| it.lines()).map(String::from))
            .chain(self.warnings.iter().map(|warning| format!("warning: {warning}")))
            .chain(self.patch.iter().map(|operation| format!("patch: {operation}")))
            .chain(self.monitored.iter().map(|line| format!("monitor: {line}")))
            .chain(self.excepted.iter().map(|line| format!("not asked: {line}")));
        details
            .into_iter()
            .try_for_each(|line| writeln!(formatter, "  {}", one_line(&line, 1 << 16)))
    }
}
