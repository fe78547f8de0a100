use super::*;

#[test]
fn null_means_unset() {
    let handler = json!({"httpGet": {"host": null}, "tcpSocket": null});
    let context = json!({
        "privileged": null, "procMount": null, "runAsUser": null, "runAsNonRoot": null,
        "allowPrivilegeEscalation": null, "seccompProfile": null, "appArmorProfile": null,
        "capabilities": {"add": null, "drop": null}, "sysctls": null, "windowsOptions": null,
        "seLinuxOptions": {"type": null, "user": null, "role": null},
    });
    let mut pod = pod(json!({
        "hostNetwork": null, "os": null, "volumes": null, "securityContext": context,
        "initContainers": null,
        "containers": [
            {"name": "a", "securityContext": null, "ports": null, "lifecycle": null},
            {"name": "b", "securityContext": context, "ports": [null], "startupProbe": handler},
        ],
    }));
    pod["metadata"]["annotations"] = Value::Null;

    assert_eq!(failed_checks(Level::Baseline, &pod), [""; 0]);
    assert_eq!(
        failed_checks(Level::Restricted, &pod),
        [
            "allowPrivilegeEscalation",
            "capabilities_restricted",
            "runAsNonRoot",
            "seccompProfile_restricted"
        ]
    );
}

#[test]
fn under_host_network_a_container_port_is_a_host_port() {
    let failed = |host_network| {
        let containers = json!([{"name": "app", "ports": [{"containerPort": 80}]}]);
        let spec = json!({"hostNetwork": host_network, "containers": containers});
        failed_checks(Level::Baseline, &pod(spec))
    };
    assert_eq!(failed(true), ["hostNamespaces", "hostPorts"]);
    assert_eq!(failed(false), [""; 0]);
}

fn failed_checks_of_volume(volume: Value) -> Vec<String> {
    let mut spec = hardened_spec();
    spec["volumes"] = json!([volume]);
    failed_checks(Level::Restricted, &pod(spec))
}

#[test]
fn a_volume_with_no_source_is_an_empty_dir() {
    assert_eq!(failed_checks_of_volume(json!({"name": "data"})), [""; 0]);
    assert_eq!(failed_checks_of_volume(json!({"name": "data", "hostPath": null})), [""; 0]);
}

#[test]
fn restricted_allows_image_volumes_but_no_type_that_it_does_not_know() {
    assert_eq!(failed_checks_of_volume(json!({"name": "data", "image": {}})), [""; 0]);
    assert_eq!(failed_checks_of_volume(json!({"name": "data", "tape": {}})), ["restrictedVolumes"]);
}

#[test]
fn an_allowed_source_does_not_hide_a_forbidden_one() {
    let volume = json!({"name": "data", "emptyDir": {}, "hostPath": {"path": "/"}});
    assert_eq!(failed_checks_of_volume(volume), ["restrictedVolumes"]);
}

#[test]
fn escapes_in_keys_hide_nothing() {
    let mut request = Request::create("pods", &pod(json!({})));
    request.object = Some(
        r#"{"metadata": {"annotations":
               {"container.apparmor.security.beta.kubernetes.io\/app": "unconfined"}},
            "spec": {"host\u0050ID": true, "volumes": [{"name": "a", "host\u0050ath": {}}]}}"#
            .into(),
    );

    let denial = denial(Level::Baseline, &request).unwrap();

    for check in ["[appArmorProfile]", "[hostNamespaces]", "[hostPathVolumes]"] {
        assert!(denial.contains(check), "{denial}");
    }
}

#[test]
fn a_field_of_the_wrong_type_is_an_error_and_not_an_admission() {
    let request = Request::create("pods", &pod(json!({"hostPID": "true"})));
    let error = review(&request, &Settings::default()).unwrap_err().to_string();
    assert!(error.starts_with("reading the object: invalid type"), "{error}");
}
