//! The answers of several plugins, put together.

use std::sync::Arc;

use json_patch::PatchOperation;
use quarterdeck_runtime::{Failure, Interface, Plugin, Review, Verdict};

use super::call::Call;

/// Why a request is refused.
pub(crate) enum Refusal {
    Denied(String),
    /// A plugin that fails closed gave no answer.
    Failed(String),
    /// The review itself made no sense.
    Malformed(String),
}

/// What the plugins of one phase, or of both, made of a request.
#[derive(Default)]
pub(crate) struct Outcome {
    pub refusals: Vec<Refusal>,
    pub warnings: Vec<String>,
    pub patch: Vec<PatchOperation>,
    /// Failures that `onFailure: ignore` let pass.
    pub ignored: Vec<String>,
    /// How many enforcing plugins were asked.
    pub asked: usize,
    /// Calls to plugins in monitor mode, which are not yet made so that they cannot delay the reply.
    pub trials: Vec<Trial>,
}

pub(crate) struct Trial {
    pub plugin: Arc<Plugin>,
    pub call: Call,
}

impl Outcome {
    /// Adds an enforcing plugin's answer. After a patch, `call` holds the patched object.
    pub fn take(&mut self, plugin: &Plugin, answer: Result<Review, Failure>, call: &mut Call) {
        let name = plugin.name();
        self.asked += 1;
        match answer {
            Ok(Review { verdict, warnings }) => {
                self.warnings.extend(warnings.iter().map(|warning| format!("{name}: {warning}")));
                match verdict {
                    Verdict::Allow => {}
                    Verdict::Deny(reason) => {
                        self.refusals.push(Refusal::Denied(format!("{name}: {reason}")))
                    }
                    Verdict::Patch { patch, patched } => {
                        self.patch.extend(patch.0);
                        Arc::make_mut(&mut call.request).object = Some(patched);
                    }
                }
            }
            Err(failure) if plugin.config().fails_closed(Interface::Admission) => {
                self.refusals.push(Refusal::Failed(format!("{name}: failed closed: {failure}")));
            }
            Err(failure) => self.ignored.push(format!("{name}: failed and was ignored: {failure}")),
        }
    }

    /// Every reason for refusing the request, if there is any.
    pub fn denial(&self) -> Option<String> {
        let reasons = self.refusals.iter().map(|refusal| match refusal {
            Refusal::Denied(text) | Refusal::Failed(text) | Refusal::Malformed(text) => {
                text.as_str()
            }
        });
        Some(reasons.collect::<Vec<_>>().join("; ")).filter(|text| !text.is_empty())
    }

    /// The HTTP status for a refused client. Only failures alone are worth its trying again.
    pub fn status_code(&self) -> u16 {
        let codes = self.refusals.iter().map(|refusal| match refusal {
            Refusal::Malformed(_) => 400,
            Refusal::Denied(_) => 403,
            Refusal::Failed(_) => 500,
        });
        codes.min().unwrap_or(200)
    }
}
