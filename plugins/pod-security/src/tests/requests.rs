use quarterdeck_sdk::admission::Operation;

use super::*;

fn is_denied(request: &Request) -> bool {
    denial(Level::Baseline, request).is_some()
}

/// One workload of every kind, after its resource.
fn workloads(spec: Value) -> [(&'static str, Value); 8] {
    let holder = json!({"template": {"spec": spec}});
    let workload = |api_version| json!({"apiVersion": api_version, "spec": holder});
    [
        ("podtemplates", json!({"apiVersion": "v1", "template": {"spec": spec}})),
        ("replicationcontrollers", workload("v1")),
        ("daemonsets", workload("apps/v1")),
        ("deployments", workload("apps/v1")),
        ("replicasets", workload("apps/v1")),
        ("statefulsets", workload("apps/v1")),
        ("jobs", workload("batch/v1")),
        ("cronjobs", json!({"apiVersion": "batch/v1", "spec": {"jobTemplate": {"spec": holder}}})),
    ]
}

#[test]
fn a_new_workload_is_judged_by_its_template() {
    for (spec, denied) in [(privileged_spec(), true), (hardened_spec(), false)] {
        for (resource, workload) in workloads(spec) {
            assert_eq!(is_denied(&Request::create(resource, &workload)), denied, "{resource}");
        }
    }
}

#[test]
fn an_old_workload_may_change_anything_but_its_template() {
    let mut changed_spec = privileged_spec();
    changed_spec["containers"][0]["args"] = json!(["--verbose"]);

    for ((resource, old), (_, changed)) in
        workloads(privileged_spec()).into_iter().zip(workloads(changed_spec))
    {
        let mut scaled = old.clone();
        scaled["spec"]["replicas"] = json!(0);
        scaled["metadata"]["labels"] = json!({"team": "web"});
        assert!(!is_denied(&Request::update(resource, &old, &scaled)), "{resource}");
        assert!(is_denied(&Request::update(resource, &old, &changed)), "{resource}");
    }
}

#[test]
fn a_template_that_is_only_written_differently_has_not_changed() {
    let [(resource, workload), ..] = workloads(privileged_spec());
    let mut request = Request::update(resource, &workload, &workload);
    request.object = Some(format!("{workload:#}"));
    assert!(!is_denied(&request));
}

#[test]
fn a_workload_with_no_template_is_allowed() {
    let workload = json!({"apiVersion": "v1", "spec": {"template": null}});
    assert!(!is_denied(&Request::create("replicationcontrollers", &workload)));
}

#[test]
fn an_old_pod_is_judged_only_when_it_would_run_something_new() {
    let old = pod(privileged_spec());
    let is_change_denied = |resource, change: fn(&mut Value)| {
        let mut new = old.clone();
        change(&mut new);
        is_denied(&Request::update(resource, &old, &new))
    };

    assert!(!is_change_denied("pods", |pod| pod["metadata"]["labels"] = json!({"team": "web"})));
    assert!(!is_change_denied("pods", |pod| pod["spec"]["activeDeadlineSeconds"] = json!(1)));
    assert!(is_change_denied("pods", |pod| pod["spec"]["containers"][0]["image"] = json!("app:2")));
    assert!(is_change_denied("pods/ephemeralcontainers", |pod| {
        pod["spec"]["ephemeralContainers"] = json!([{"name": "debug", "image": "shell"}]);
    }));
}

#[test]
fn requests_that_wider_match_rules_send_are_allowed() {
    let pod = pod(privileged_spec());
    let delete = Request {
        operation: Operation::Delete,
        object: None,
        ..Request::update("pods", &pod, &pod)
    };
    let custom_job = json!({"apiVersion": "example.com/v1", "spec": {"template": pod}});

    assert!(!is_denied(&delete));
    assert!(!is_denied(&Request::create("pods/binding", &pod)));
    assert!(!is_denied(&Request::create("jobs", &custom_job)));
}
