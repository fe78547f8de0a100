use super::*;

fn baseline_denial(spec: Value) -> String {
    denial(Level::Baseline, &Request::create("pods", &pod(spec))).unwrap()
}

#[test]
fn a_denial_names_the_level_the_checks_the_culprits_and_the_remedies() {
    let mut spec = privileged_spec();
    spec["initContainers"] = json!([{"name": "setup", "securityContext": {"privileged": true}}]);
    spec["volumes"] = json!([{"name": "logs", "hostPath": {"path": "/var/log"}}]);

    assert_eq!(
        baseline_denial(spec),
        "the pod violates the baseline Pod Security Standard: \
         [privileged] container \"setup\" is privileged, container \"app\" is privileged: \
         set securityContext.privileged to false; \
         [hostPathVolumes] volume \"logs\" has type \"hostPath\": use another type of volume"
    );
}

#[test]
fn a_denial_stays_short_however_much_is_wrong() {
    let added = vec!["é".repeat(1000); 500];
    let container = json!({"name": "app", "securityContext": {"capabilities": {"add": added}}});

    let denial = baseline_denial(json!({"containers": [container]}));

    assert!(denial.contains("é\"... and 490 more"), "{denial}");
    assert!(denial.len() < 4096);
}

#[test]
fn text_from_the_pod_is_escaped() {
    let denial = baseline_denial(json!({"volumes": [{"name": "a\"\nb", "hostPath": {}}]}));
    assert!(denial.contains(r#"volume "a\"\nb""#), "{denial}");
}
