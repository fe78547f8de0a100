use super::*;

#[track_caller]
fn assert_refused(settings: Value, reason: &str) {
    let error = load(&settings).expect_err(&settings.to_string()).to_string();
    assert!(error.contains(reason), "{settings}: {error}");
}

#[test]
fn unknown_keys_are_refused_at_every_depth() {
    let selecting = |selector| json!({"scheduler": {"name": "fast", "selector": selector}});
    for settings in [
        json!({"label": {}}),
        json!({"tolerations": [{"key": "a", "efect": "NoSchedule"}]}),
        json!({"scheduler": {"name": "fast", "selecter": {}}}),
        selecting(json!({"tier": "batch"})),
        selecting(json!({"matchExpressions": [{"key": "a", "operator": "In", "value": ["b"]}]})),
    ] {
        assert_refused(settings, "unknown field");
    }
}

#[test]
fn quantities_follow_the_kubernetes_grammar() {
    let good = json!(["0", "+1", "250m", "1.5Gi", ".5", "5.", "1E", "1e3", "12E-3", 1, 0.25, 1e21]);
    for quantity in good.as_array().unwrap() {
        load(&json!({"requests": {"memory": quantity}})).unwrap();
    }
    let bad = json!(["", ".", "Mi", "64MB", "1K", "1 Gi", "1.2.3", "-1", "1e", "1e999", -1, null]);
    for quantity in bad.as_array().unwrap() {
        assert_refused(json!({"requests": {"memory": quantity}}), "requests.memory: ");
    }
}

#[test]
fn only_resources_that_need_no_limit_can_have_a_default_request() {
    for resource in ["cpus", "example.com/gpu", "hugepages-2Mi"] {
        assert_refused(json!({"requests": {resource: 1}}), "is not one of cpu, memory");
    }
}

#[test]
fn labels_must_be_valid() {
    let (longest, too_long) = ("a".repeat(63), "a".repeat(64));
    load(&json!({"labels": {"example.com/A_b.c-1": "", &longest: longest}})).unwrap();
    for key in ["", "a b", "-a", "a/", "/a", "a/b/c", "Example.com/a", "a..b/c", "a~b", &too_long] {
        assert_refused(json!({"labels": {key: "web"}}), "is not a key");
    }
    for value in ["a b", "a/b", "a-", "é", &too_long] {
        assert_refused(json!({"labels": {"team": value}}), "is not a value");
    }
}

#[test]
fn annotations_must_suit_every_pod() {
    let annotated = |key: &str, value: &str| json!({"annotations": {key: value}});
    let cost = "controller.kubernetes.io/pod-deletion-cost";
    load(&annotated("Example.com/note", "any text / at all")).unwrap();
    load(&annotated(cost, "-5")).unwrap();

    assert_refused(annotated("a b", ""), "is not a key");
    assert_refused(annotated(cost, "007"), "32-bit integer");
    assert_refused(annotated("kubernetes.io/config.mirror", ""), "some pods invalid");
    assert_refused(annotated("note", &"a".repeat(256 * 1024)), "over the limit");
}

#[test]
fn tolerations_must_be_valid() {
    for (toleration, reason) in [
        (json!({"key": "a", "operator": "exists"}), "one of Equal, Exists"),
        (json!({"key": "a", "effect": "Never"}), "one of NoSchedule"),
        (json!({"key": "a b"}), "is not a key"),
        (json!({"key": "a", "value": "b c"}), "is not a value"),
        (json!({"value": "b"}), "tolerations[0]: with no key"),
        (json!({"key": "a", "operator": "Exists", "value": "b"}), "takes no value"),
        (json!({"key": "a", "tolerationSeconds": 5}), "needs the effect NoExecute"),
    ] {
        assert_refused(json!({"tolerations": [toleration]}), reason);
    }
}

#[test]
fn the_scheduler_needs_a_name_of_its_own_and_a_valid_selector() {
    for name in ["", "My Scheduler", "default-scheduler"] {
        assert_refused(json!({"scheduler": {"name": name}}), "scheduler.name: ");
    }
    for (term, reason) in [
        (json!({"key": "a", "operator": "Is"}), "unknown variant"),
        (json!({"key": "a b", "operator": "Exists"}), "is not a key"),
        (json!({"key": "a", "operator": "In"}), "needs values"),
        (json!({"key": "a", "operator": "In", "values": ["b c"]}), "is not a value"),
        (json!({"key": "a", "operator": "Exists", "values": ["b"]}), "takes no values"),
    ] {
        let selector = json!({"matchExpressions": [term]});
        assert_refused(json!({"scheduler": {"name": "fast", "selector": selector}}), reason);
    }
}
