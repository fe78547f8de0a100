//! Refuses privileged containers, for `cargo xtask bench admission --kubewarden`.

use k8s_openapi::api::core::v1::{Pod, SecurityContext};
use kubewarden_policy_sdk::request::ValidationRequest;
use kubewarden_policy_sdk::settings::Validatable;
use kubewarden_policy_sdk::wapc_guest::{CallResult, register_function};
use kubewarden_policy_sdk::{
    accept_request, protocol_version_guest, reject_request, validate_settings,
};
use serde::Deserialize;

#[derive(Default, Deserialize)]
struct Settings {}

impl Validatable for Settings {
    fn validate(&self) -> Result<(), String> {
        Ok(())
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn wapc_init() {
    register_function("validate", validate);
    register_function("validate_settings", validate_settings::<Settings>);
    register_function("protocol_version", protocol_version_guest);
}

fn validate(payload: &[u8]) -> CallResult {
    let request = ValidationRequest::<Settings>::new(payload)?.request;
    let spec = serde_json::from_value::<Pod>(request.object)?.spec.unwrap_or_default();
    let containers = spec.containers.iter().chain(spec.init_containers.iter().flatten());
    let is_privileged = |context: &SecurityContext| context.privileged == Some(true);
    if containers.flat_map(|it| &it.security_context).any(is_privileged) {
        return reject_request(Some("a container is privileged".into()), None, None, None);
    }
    accept_request()
}
