use quarterdeck_sdk::preemption::{Contest, PotentialVictim};
use quarterdeck_sdk::testing::{self, Node};
use serde_json::{Value, json};

use super::*;

const GPU: &str = "nvidia.com/gpu";

fn settings() -> Settings {
    let quota = |namespaces: &[&str], guarantee| json!({"namespaces": namespaces, "guarantee": {GPU: guarantee}, "ceiling": {GPU: "8"}});
    serde_json::from_value(json!({"teams": {"a": quota(&["a", "a2"], 4), "b": quota(&["b"], 2)}}))
        .unwrap()
}

fn pod(namespace: &str, gpus: i64) -> Pod {
    Pod { namespace: namespace.into(), ..testing::pod("p", &[(GPU, gpus)]) }
}

fn running(pods: &[Pod]) -> Nodes {
    testing::offer([pods.iter().cloned().fold(Node::new("n"), Node::pod)])
}

#[test]
fn the_ceiling_covers_all_of_a_teams_namespaces_and_only_what_a_pod_asks_for() {
    let nodes = running(&[pod("a", 3), pod("a2", 4), pod("b", 9)]);
    let passes = |namespace, gpus| {
        place(&pod(namespace, gpus), &nodes, &settings()).unwrap().rejections.is_empty()
    };
    assert_eq!(
        [passes("a", 1), passes("a2", 2), passes("b", 0), passes("other", 99)],
        [true, false, true, true]
    );
    let gang = |needed| {
        confine(&Members { pods: vec![pod("a", 1); 3], needed }, &nodes, &settings()).unwrap()
    };
    let refusal = Scope::Refuse("the team a would exceed its ceiling of nvidia.com/gpu".into());
    assert_eq!([gang(1), gang(2)], [Scope::Anywhere, refusal]);
}

#[test]
fn the_team_with_the_least_of_its_guarantee_goes_first_and_no_team_last() {
    let waiting = [pod("other", 1), pod("b", 1), pod("a", 1)];
    for (a, b, expected) in [(0, 0, 1), (3, 2, 2), (3, 1, 1)] {
        running(&[pod("a", a), pod("b", b)]);
        assert_eq!(next(&waiting, &settings()).unwrap(), expected);
    }
}

/// Team b runs five pods of one GPU, of which the last is the newest. Gives `r` for each that is
/// reclaimable, and `s` for each that is spared.
fn ranked(preemptor: Pod, gang: Option<&str>) -> String {
    let pods = Vec::from_iter((0..5).map(|created| Pod { created, ..pod("b", 1) }));
    running(&[&pods[..], &[pod("a", 1)]].concat());
    let victim = |pod| PotentialVictim {
        pod,
        node: "n".into(),
        nominated: false,
        gang: gang.map(Into::into),
        load: None,
    };
    let contest =
        Contest { preemptors: vec![preemptor], victims: pods.into_iter().map(victim).collect() };
    let ranking = loans::rank(&contest, &settings()).unwrap();
    let letter = |at| {
        [(&ranking.reclaimable, 'r'), (&ranking.spared, 's')]
            .iter()
            .find(|it| it.0.contains(&at))
            .map_or('-', |it| it.1)
    };
    (0..5).map(letter).collect()
}

#[test]
fn only_a_loan_is_taken_back_and_only_for_a_pod_within_its_guarantee() {
    assert_eq!(ranked(pod("a", 3), None), "ssrrr");
    assert_eq!(ranked(pod("a", 4), None), "ss---");
    assert_eq!(ranked(pod("other", 1), None), "ss---");
    assert_eq!(ranked(pod("b", 1), None), "-----");
    assert_eq!(ranked(pod("a", 1), Some("b/job")), "rrrrr");
}

#[test]
fn each_node_may_give_up_the_whole_loan_to_one_pod() {
    let pods = [pod("b", 1), pod("b", 1), pod("b", 2)];
    running(&pods);
    let victim = |(pod, node): (Pod, &str)| PotentialVictim {
        pod,
        node: node.into(),
        nominated: false,
        gang: None,
        load: None,
    };
    let victims = pods.into_iter().zip(["m", "m", "n"]).map(victim).collect();
    let ranking = loans::rank(&Contest { preemptors: vec![pod("a", 2)], victims }, &settings());
    assert_eq!(ranking.unwrap().reclaimable.len(), 3);
}

#[test]
fn teams_that_are_guaranteed_different_resources_leave_each_other_alone() {
    let teams = json!({"a": {"namespaces": ["a"], "guarantee": {GPU: 4}}, "b": {"namespaces": ["b"], "guarantee": {"cpu": 4}}});
    let settings = serde_json::from_value(json!({"teams": teams})).unwrap();
    let both = |namespace: &str| Pod {
        namespace: namespace.into(),
        ..testing::pod("p", &[(GPU, 1), ("cpu", 1)])
    };
    running(&[both("b")]);
    let victim = PotentialVictim {
        pod: both("b"),
        node: "n".into(),
        nominated: false,
        gang: None,
        load: None,
    };
    let ranking =
        loans::rank(&Contest { preemptors: vec![both("a")], victims: vec![victim] }, &settings)
            .unwrap();
    assert_eq!((ranking.spared, ranking.reclaimable), (vec![0], vec![]));
}

#[test]
fn mistakes_are_named() {
    let check = |quota: Value| {
        let teams = json!({"teams": {"a": {"namespaces": ["a"]}, "b": quota}});
        serde_json::from_value::<Settings>(teams)
            .map_err(Into::into)
            .and_then(|it| it.validate())
            .map_err(|it| it.to_string())
    };
    assert_eq!(
        check(
            json!({"namespaces": ["b"], "guarantee": {"cpu": "1500m", "memory": "1Gi"}, "ceiling": {"cpu": 1.5, "memory": "2G"}})
        ),
        Ok(())
    );
    for (quota, expected) in [
        (json!({"namespaces": ["a"]}), "listed for a already"),
        (json!({"namespaces": ["b-*"]}), "not the name of a namespace"),
        (json!({"namespaces": ["b"], "ceiling": {"gpu": 1}}), "`gpu` is not a resource"),
        (json!({"namespaces": ["b"], "ceiling": {"memory": "1GB"}}), "memory: write a quantity"),
        (
            json!({"namespaces": ["b"], "guarantee": {"memory": "1Gi"}, "ceiling": {"memory": "1G"}}),
            "above its ceiling",
        ),
    ] {
        assert!(check(quota).unwrap_err().contains(expected), "{expected}");
    }
}
