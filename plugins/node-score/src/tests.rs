use quarterdeck_sdk::testing::{self, Node, pod};
use serde_json::{Value, json};

use super::*;

const GPU: &str = "nvidia.com/gpu";

fn node(name: &str, used: &[(&str, i64)]) -> Node {
    Node::new(name).allocatable("cpu", 100).allocatable("memory", 100).pod(pod("old", used))
}

fn scores(settings: Value, requests: &[(&str, i64)], nodes: &[Node]) -> Vec<u16> {
    let settings = serde_json::from_value(settings).unwrap();
    place(&pod("new", requests), &testing::offer(nodes.to_vec()), &settings).unwrap().scores
}

fn best(settings: Value, requests: &[(&str, i64)], nodes: &[Node]) -> usize {
    let scores = scores(settings, requests, nodes);
    (0..nodes.len()).max_by_key(|&node| scores[node]).unwrap()
}

#[test]
fn spread_and_pack_are_opposites_and_follow_the_weights() {
    let nodes =
        [node("a", &[("cpu", 70)]), node("b", &[("memory", 40)]), node("c", &[("memory", 900)])];
    let cpu = [("cpu", 10)];
    assert_eq!(scores(json!({}), &cpu, &nodes), [6000, 7500, 4500]);
    assert_eq!(scores(json!({"strategy": "pack"}), &cpu, &nodes), [4000, 2500, 5500]);
    assert_eq!(
        scores(json!({"resources": {"cpu": 1, "memory": 9}}), &cpu, &nodes),
        [9200, 6300, 900]
    );
}

#[test]
fn an_extended_resource_counts_only_for_pods_that_ask_for_it() {
    let nodes = [node("plain", &[]), node("gpu", &[]).allocatable(GPU, 8)];
    assert_eq!(scores(json!({"resources": {"cpu": 1, GPU: 9}}), &[], &nodes), [10_000, 10_000]);
}

#[test]
fn the_gpu_strategy_keeps_other_pods_off_fills_nodes_in_turn_and_strands_nothing() {
    let gpu = || json!({"strategy": "gpu"});
    let with_gpus = |used: &[_]| node("gpu", used).allocatable(GPU, 8);
    let (half, starved) =
        (with_gpus(&[(GPU, 4), ("cpu", 50)]), with_gpus(&[(GPU, 5), ("cpu", 88)]));
    assert_eq!(best(gpu(), &[("cpu", 10)], &[half.clone(), node("plain", &[]), with_gpus(&[])]), 1);
    assert_eq!(best(gpu(), &[(GPU, 1), ("cpu", 12)], &[with_gpus(&[]), half, starved]), 1);
}

#[test]
fn preferences_count_by_their_weight_under_every_operator() {
    let nodes =
        [node("a", &[]).label("zone", "x").label("rank", "5"), node("b", &[]).label("rank", "z")];
    let label = |key, operator, values: &[&str]| json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
    for (term, expected) in [
        (label("zone", "In", &["x", "y"]), [true, false]),
        (label("zone", "NotIn", &["x"]), [false, true]),
        (label("rank", "Exists", &[]), [true, true]),
        (label("zone", "DoesNotExist", &[]), [false, true]),
        (label("rank", "Gt", &["4"]), [true, false]),
        (label("rank", "Lt", &["5"]), [false, false]),
        (
            json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["b"]}]}),
            [false, true],
        ),
    ] {
        let preferred =
            json!([{"weight": 30, "preference": term}, {"weight": 10, "preference": {}}]);
        let affinity =
            json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}});
        testing::set_pod_object(&json!({"spec": {"affinity": affinity}}));
        assert_eq!(
            scores(json!({}), &[], &nodes),
            expected.map(|met| if met { 8333 } else { 3333 }),
            "{term}"
        );
    }
}

#[test]
fn local_nodes_come_first_unless_the_settings_or_the_pod_say_otherwise() {
    let remote = |used| {
        node("virtual", &[("cpu", used), ("memory", used)])
            .label("site", "far")
            .remote(Err(String::new()))
    };
    let local = |used| node("local", &[("cpu", used), ("memory", used)]);
    for strategy in ["spread", "pack", "gpu"] {
        let scores = scores(
            json!({"strategy": strategy}),
            &[],
            &[remote(0), remote(100), local(0), local(100)],
        );
        assert!(scores[..2].iter().max() < scores[2..].iter().min(), "{strategy}: {scores:?}");
    }
    assert_eq!(best(json!({}), &[], &[remote(10), remote(20)]), 0);
    assert_eq!(best(json!({"preferLocal": false}), &[], &[remote(0), local(50)]), 0);

    let far = json!({"weight": 1, "preference": {"matchExpressions": [{"key": "site", "operator": "Exists"}]}});
    let affinity =
        json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [far]}});
    testing::set_pod_object(&json!({"spec": {"affinity": affinity}}));
    assert_eq!(best(json!({}), &[], &[remote(50), local(0)]), 0);
}

#[test]
fn weights_that_are_all_zero_or_for_no_resource_are_refused() {
    for resources in [json!({"cpu": 0}), json!({"CPU": 1})] {
        assert!(
            validate(&serde_json::from_value(json!({"resources": resources})).unwrap()).is_err()
        );
    }
}

fn web(name: &str) -> Pod {
    Pod {
        labels: vec![quarterdeck_sdk::Label { key: "app".into(), value: "web".into() }],
        ..pod(name, &[])
    }
}

/// The nodes from best to worst. Only `a` has a web pod, and is otherwise the best. `b` is in its zone.
fn ranked(settings: Value, object: &Value, change: impl Fn(Node) -> Node) -> String {
    let at = |name, zone, used| {
        node(name, &[("cpu", used)]).label("kubernetes.io/hostname", name).label(ZONE, zone)
    };
    let nodes =
        testing::offer([change(at("a", "x", 0).pod(web("old"))), at("b", "x", 1), at("c", "y", 2)]);
    testing::set_pod_object(object);
    let scores =
        place(&web("new"), &nodes, &serde_json::from_value(settings).unwrap()).unwrap().scores;
    let mut order = [0, 1, 2];
    order.sort_by_key(|&it| std::cmp::Reverse(scores[it]));
    order.map(|it| nodes.name(it)).concat()
}

const ZONE: &str = "topology.kubernetes.io/zone";

#[test]
fn each_soft_constraint_outweighs_a_small_difference_in_free_resources() {
    let rule = json!({"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "web"}}});
    let preferring = |kind: &str| {
        let preferred = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "podAffinityTerm": rule}]});
        json!({"spec": {"affinity": {kind: preferred}}})
    };
    let spreading = |when: &str| {
        let mut rule = rule.clone();
        rule["whenUnsatisfiable"] = when.into();
        json!({"spec": {"topologySpreadConstraints": [rule]}})
    };
    let replica = json!({"metadata": {"ownerReferences": [{"kind": "ReplicaSet"}]}});
    for (settings, object, expected) in [
        (json!({}), json!({}), "abc"),
        (json!({}), preferring("podAntiAffinity"), "cab"),
        (json!({"strategy": "pack"}), preferring("podAffinity"), "bac"),
        (json!({}), spreading("ScheduleAnyway"), "cab"),
        (json!({}), spreading("DoNotSchedule"), "abc"),
        (json!({}), replica.clone(), "cba"),
        (json!({"spreadReplicas": false}), replica, "abc"),
    ] {
        assert_eq!(ranked(settings, &object, |it| it), expected, "{object}");
    }
    assert_eq!(ranked(json!({}), &json!({}), Node::untolerated_taint), "bca");
}
