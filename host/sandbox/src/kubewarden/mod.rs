//! The ABIs of Kubewarden's policies: waPC, a WASI command, and two ways of calling Rego.

mod exchange;
mod host_calls;
mod metadata;
mod preview1;
mod program;
mod rego;

use std::sync::Arc;

use anyhow::Result;
use quarterdeck_formats::admission::AdmissionRequest;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::metadata::ExecutionMode;
pub(crate) use self::metadata::Metadata;
use self::program::Program;
use crate::opa::Rego;
use crate::wit::admission::Subscription;
use crate::wit::plugin::Description;
use crate::{Call, Decision, Evaluator, Failure, Interface, Sandbox, quote};

pub(crate) struct KubewardenEvaluator {
    metadata: Metadata,
    code: Code,
}

enum Code {
    Program(Program),
    Rego(Rego),
}

#[derive(Deserialize)]
struct SettingsResponse {
    valid: bool,
    message: Option<String>,
}

#[derive(Deserialize)]
struct Response {
    accepted: bool,
    message: Option<String>,
    /// The whole object.
    mutated_object: Option<Value>,
    warnings: Option<Vec<String>>,
}

impl KubewardenEvaluator {
    pub fn compile(
        sandbox: &Sandbox,
        digest: &str,
        wasm: &[u8],
        metadata: Metadata,
    ) -> Result<Self> {
        let code = match metadata.execution_mode {
            ExecutionMode::Gatekeeper | ExecutionMode::Opa => {
                Code::Rego(Rego::compile(sandbox, wasm)?)
            }
            ExecutionMode::Wasi => Code::Program(Program::command(sandbox, digest, wasm)?),
            _ => Code::Program(Program::wapc(sandbox, digest, wasm)?),
        };
        Ok(Self { metadata, code })
    }
}

impl Evaluator for KubewardenEvaluator {
    fn interfaces(&self) -> Vec<Interface> {
        vec![Interface::Admission]
    }

    fn imports_and_exports(&self) -> (Vec<String>, Vec<String>) {
        Default::default()
    }

    fn chooses_its_rules(&self) -> bool {
        false
    }

    fn describe(&self, _: &mut Call) -> Result<Description, Failure> {
        // A program is told of a missing grant when it reads. Rego would just find nothing.
        Ok(self.metadata.description(matches!(self.code, Code::Rego(_))))
    }

    fn validate_settings(&self, call: &mut Call) -> Result<Result<(), String>, Failure> {
        let Code::Program(program) = &self.code else { return Ok(Ok(())) };
        let settings = call.configuration.settings.clone();
        let SettingsResponse { valid, message } =
            parse(&program.run(call, "validate_settings", settings)?)?;
        Ok(if valid { Ok(()) } else { Err(message.unwrap_or_default()) })
    }

    fn subscribe(&self, _: &mut Call) -> Result<Subscription, Failure> {
        Ok(self.metadata.subscription())
    }

    fn review(
        &self,
        call: &mut Call,
        request: &Arc<AdmissionRequest>,
    ) -> Result<Decision, Failure> {
        let program = match (&self.code, self.metadata.execution_mode) {
            (Code::Program(program), _) => program,
            (Code::Rego(code), ExecutionMode::Opa) => return rego::as_opa(code, call, request),
            (Code::Rego(code), _) => return rego::as_gatekeeper(code, call, request),
        };
        let (json, settings) = (request.to_json(), &call.configuration.settings);
        let payload = format!(r#"{{"request":{json},"settings":{settings}}}"#);
        let response: Response = parse(&program.run(call, "validate", payload)?)?;
        let denial =
            (!response.accepted).then(|| response.message.unwrap_or(rego::NO_REASON.into()));
        let mutated = response.mutated_object.filter(|_| response.accepted);
        Ok(Decision {
            denials: denial.into_iter().collect(),
            patch: mutated.map(|it| patch_to(&it, request)).transpose()?,
            warnings: response.warnings.unwrap_or_default(),
        })
    }
}

fn patch_to(mutated: &Value, request: &AdmissionRequest) -> Result<String, Failure> {
    let object: Value = parse(request.object.as_deref().unwrap_or("null").as_bytes())?;
    Ok(json_patch::diff(&object, mutated).to_string())
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(json).map_err(|error| Failure::BadAnswer(quote(&error.to_string())))
}
