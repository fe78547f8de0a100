//! Kubewarden's two ways of calling a policy that is written in Rego.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use quarterdeck_formats::admission::AdmissionRequest;
use serde::Deserialize;
use serde_json::Value;

use crate::opa::{Data, Input, Rego, inventory};
use crate::{Call, Decision, Failure, quote};

pub(super) const NO_REASON: &str = "it gave no reason";

#[derive(Deserialize)]
struct Response {
    allowed: bool,
    #[serde(default)]
    status: Value,
    patch: Option<String>,
    warnings: Option<Vec<String>>,
}

/// The policy gets the settings as `parameters`, and returns a set of violations.
pub(super) fn as_gatekeeper(
    code: &Rego,
    call: &mut Call,
    request: &AdmissionRequest,
) -> Result<Decision, Failure> {
    let (json, settings) = (request.to_json(), &call.configuration.settings);
    let input = format!(r#"{{"review":{json},"parameters":{settings}}}"#);
    let data = Data { parts: inventory::granted_objects(call)?, write: &inventory::as_gatekeeper };
    let violations = code.evaluate(call, Input { json: &input, ..Input::default() }, data)?;
    let violations = violations.as_array().map_or(&[][..], Vec::as_slice);
    let reasons =
        Vec::from_iter(violations.iter().map(|it| it["msg"].as_str().unwrap_or(NO_REASON)));
    let denial = (!reasons.is_empty()).then(|| reasons.join(", "));
    Ok(Decision { denials: denial.into_iter().collect(), ..Decision::default() })
}

/// The policy gets the settings as `data`, and returns a whole AdmissionReview.
pub(super) fn as_opa(
    code: &Rego,
    call: &mut Call,
    request: &AdmissionRequest,
) -> Result<Decision, Failure> {
    let settings: Arc<str> = call.configuration.settings.as_str().into();
    let write = |parts: &[Arc<str>]| match parts {
        [settings, objects @ ..] if !objects.is_empty() => {
            let keys = settings.strip_suffix('}').unwrap_or("{");
            let comma = if keys == "{" { "" } else { "," };
            format!(r#"{keys}{comma}"kubernetes":{}}}"#, inventory::by_plural(objects))
        }
        _ => parts.concat(),
    };
    let data =
        Data { parts: [vec![settings], inventory::granted_objects(call)?].concat(), write: &write };
    let json = &format!(r#"{{"request":{}}}"#, request.to_json());
    let review = code.evaluate(call, Input { json, ..Input::default() }, data)?;
    decision(&review)
        .map_err(|error| Failure::BadAnswer(quote(&format!("reading its response: {error}"))))
}

fn decision(review: &Value) -> anyhow::Result<Decision> {
    let Response { allowed, status, patch, warnings } = Response::deserialize(&review["response"])?;
    let denial = (!allowed).then(|| status["message"].as_str().unwrap_or(NO_REASON).into());
    let decode = |patch: String| anyhow::Ok(String::from_utf8(BASE64_STANDARD.decode(patch)?)?);
    Ok(Decision {
        denials: denial.into_iter().collect(),
        patch: patch.map(decode).transpose()?,
        warnings: warnings.unwrap_or_default(),
    })
}
