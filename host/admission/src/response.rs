//! The answers of several plugins, put together.

use std::sync::Arc;

use json_patch::PatchOperation;
use quarterdeck_formats::admission::{AdmissionRequest, Response, Status};
use quarterdeck_formats::text::one_line;
use quarterdeck_policy::{Outcome, Plugin};
use quarterdeck_sandbox::{Reservation, Review, Verdict};

/// Why a request is refused.
pub(crate) enum Refusal {
    Denied(String),
    /// A Constraint's denial. As from Gatekeeper, each stands on a line of its own.
    Violated(String),
    /// A plugin that fails closed gave no answer.
    Failed(String),
    /// The review itself made no sense.
    Malformed(String),
}

/// What the plugins of one phase, or of both, made of a request.
#[derive(Default)]
pub(crate) struct Answers {
    pub refusals: Vec<Refusal>,
    pub warnings: Vec<String>,
    pub patch: Vec<PatchOperation>,
    /// Failures that `onFailure: ignore` let pass.
    pub ignored: Vec<String>,
    /// The plugins that an exception kept the request from.
    pub excepted: Vec<String>,
    /// What has to be reserved if no plugin refuses.
    pub reservations: Vec<(Arc<Plugin>, Reservation)>,
    /// How many plugins were asked, and waited for.
    pub asked: usize,
    /// Calls to plugins in monitor mode, which are not yet made so that they cannot delay the reply.
    pub monitored: Vec<(Arc<Plugin>, Arc<AdmissionRequest>)>,
}

impl Answers {
    /// Adds a plugin's answer. After a patch, `request` holds the patched object.
    pub fn take(
        &mut self,
        plugin: &Arc<Plugin>,
        outcome: Outcome<Review>,
        request: &mut Arc<AdmissionRequest>,
    ) {
        let name = plugin.name();
        self.asked += 1;
        match outcome {
            Outcome::Answered(Review { verdict, warnings, reservations }) => {
                warnings.iter().for_each(|it| self.warn(plugin, request, it));
                if !request.dry_run {
                    self.reservations
                        .extend(reservations.into_iter().map(|it| (plugin.clone(), it)));
                }
                match verdict {
                    Verdict::Allow => {}
                    Verdict::Deny(reason) => {
                        log_denial(plugin, request, &reason);
                        self.deny(plugin, request, &reason);
                    }
                    Verdict::Patch { patch, patched } => {
                        self.patch.extend(patch.0);
                        Arc::make_mut(request).object = Some(patched);
                    }
                }
            }
            Outcome::FailedClosed(failure) => {
                self.refusals.push(Refusal::Failed(format!("{name}: failed closed: {failure}")));
            }
            Outcome::Ignored(failure) => {
                self.ignored.push(format!("{name}: failed and was ignored: {failure}"))
            }
            Outcome::Monitored(Some(Ok(Review { verdict, warnings, .. }))) => {
                warnings
                    .iter()
                    .chain(&objection(verdict))
                    .for_each(|it| self.warn(plugin, request, it));
            }
            Outcome::Monitored(Some(Err(failure))) => {
                self.warn(plugin, request, &format!("failed: {failure}"))
            }
            Outcome::Monitored(None) => {}
        }
    }

    /// Adds a refusal for each line of a plugin's reason.
    pub fn deny(&mut self, plugin: &Plugin, request: &AdmissionRequest, reason: &str) {
        let refusal =
            if plugin.constraint().is_some() { Refusal::Violated } else { Refusal::Denied };
        self.refusals.extend(attributed(plugin, request, reason).map(refusal));
    }

    fn warn(&mut self, plugin: &Plugin, request: &AdmissionRequest, warning: &str) {
        for line in attributed(plugin, request, warning) {
            // A mutator may be asked twice.
            if !self.warnings.contains(&line) {
                self.warnings.push(line);
            }
        }
    }

    /// Every reason for refusing the request, if there is any.
    pub fn denial(&self) -> Option<String> {
        let has_lines = self.refusals.iter().any(|it| matches!(it, Refusal::Violated(_)));
        let reasons = self.refusals.iter().map(|refusal| match refusal {
            Refusal::Denied(text)
            | Refusal::Violated(text)
            | Refusal::Failed(text)
            | Refusal::Malformed(text) => text.as_str(),
        });
        Some(reasons.collect::<Vec<_>>().join(if has_lines { "\n" } else { "; " }))
            .filter(|text| !text.is_empty())
    }

    /// What the API server is told.
    pub fn response(&self) -> serde_json::Result<Response<'_>> {
        let denial = self.denial().map(|message| Status { code: self.status_code(), message });
        let patch =
            (!self.patch.is_empty()).then(|| serde_json::to_vec(&self.patch)).transpose()?;
        Ok(Response { denial, warnings: &self.warnings, patch })
    }

    /// The HTTP status for a refused client. Only failures alone are worth its trying again.
    fn status_code(&self) -> u16 {
        let codes = self.refusals.iter().map(|refusal| match refusal {
            Refusal::Malformed(_) => 400,
            Refusal::Denied(_) | Refusal::Violated(_) => 403,
            Refusal::Failed(_) => 500,
        });
        codes.min().unwrap_or(200)
    }
}

/// What a plugin has against an object as it is.
pub(crate) fn objection(verdict: Verdict) -> Option<String> {
    match verdict {
        Verdict::Allow => None,
        Verdict::Deny(reason) => Some(reason),
        // Only the paths, since the values may be secret.
        Verdict::Patch { patch, .. } => {
            let paths = Vec::from_iter(patch.iter().map(|it| it.path().as_str())).join(", ");
            Some(one_line(&format!("it would change {paths}"), 4096).into_owned())
        }
    }
}

/// Each line of a text, after the name of the plugin that said it.
fn attributed(
    plugin: &Plugin,
    request: &AdmissionRequest,
    text: &str,
) -> impl Iterator<Item = String> {
    let place = if request.workload.is_some() { "in the pod template, " } else { "" };
    text.split('\n').map(move |line| match plugin.constraint() {
        Some(constraint) => format!("[{constraint}] {place}{line}"),
        None => format!("{}: {place}{line}", plugin.name()),
    })
}

fn log_denial(plugin: &Plugin, request: &AdmissionRequest, reason: &str) {
    if plugin.may_log() {
        let (object, user, dry_run) =
            (request.to_string(), &request.user_info.username, request.dry_run);
        tracing::info!(plugin = plugin.name(), object, user, dry_run, reason, "denied");
    }
}
