//! A waPC policy, built with Kubewarden's Rust SDK. It does what its settings say.

use k8s_openapi::api::core::v1::ConfigMap;
use kubewarden_policy_sdk::host_capabilities::{kubernetes, net};
use kubewarden_policy_sdk::request::ValidationRequest;
use kubewarden_policy_sdk::settings::Validatable;
use kubewarden_policy_sdk::wapc_guest::{CallResult, register_function};
use kubewarden_policy_sdk::{accept_request, mutate_request, reject_request, validate_settings};
use serde::Deserialize;
use serde_json::{Value, from_value, json};

#[derive(Default, Deserialize)]
struct Settings {
    action: String,
}

impl Validatable for Settings {
    fn validate(&self) -> Result<(), String> {
        if self.action.is_empty() { Err("the action is empty".into()) } else { Ok(()) }
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn wapc_init() {
    register_function("validate", validate);
    register_function("validate_settings", validate_settings::<Settings>);
}

fn validate(payload: &[u8]) -> CallResult {
    let ValidationRequest { settings, mut request } = ValidationRequest::<Settings>::new(payload)?;
    let query = json!({
        "api_version": "v1", "kind": "ConfigMap", "namespace": request.namespace,
        "name": "red", "label_selector": "colour in (red)", "disable_cache": false,
    });
    let names = |all: Vec<ConfigMap>| Value::from_iter(all.into_iter().map(|it| it.metadata.name));
    let found = match &*settings.action {
        "label" => {
            request.object["metadata"]["labels"] = json!({"by": request.user_info.username});
            return mutate_request(request.object);
        }
        "get" => names(vec![kubernetes::get_resource(&from_value(query)?)?]),
        "list" => names(kubernetes::list_resources_by_namespace(&from_value(query)?)?.items),
        "all" => names(kubernetes::list_all_resources(&from_value(query)?)?.items),
        "dns" => json!(net::lookup_host("localhost")?.ips),
        "spin" => loop {
            std::hint::spin_loop();
        },
        _ => return accept_request(),
    };
    reject_request(Some(found.to_string()), None, None, Some(vec!["careful".into()]))
}
