use quarterdeck_sdk::gang::Progress;
use quarterdeck_sdk::testing::{self, Node, pod};
use serde_json::json;

use super::*;

/// The nodes of each set that it names, or its refusal. Rack x has a and b, rack y has c, and both
/// are in one block. Rack z has d, in another block. The nodes hold 2, 2, 3 and 1 pods.
fn choices(pods: usize, needed: u32, required: Option<&str>) -> String {
    let node = |(name, rack, block, gpus)| {
        Node::new(name)
            .label("rack", rack)
            .label("block", block)
            .allocatable("gpu", gpus)
            .allocatable("pods", 9)
    };
    let nodes = testing::offer(
        [("a", "x", "1", 4), ("b", "x", "1", 5), ("c", "y", "1", 6), ("d", "z", "2", 2)].map(node),
    );
    let settings = Settings {
        levels: vec!["rack".into(), "block".into()],
        required: required.map(Into::into),
    };
    match confine(&Members { pods: vec![pod("p", &[("gpu", 2)]); pods], needed }, &nodes, &settings)
        .unwrap()
    {
        Scope::Within(sets) => {
            let names = sets
                .iter()
                .map(|set| String::from_iter(set.iter().map(|&it| nodes.name(it as usize))));
            Vec::from_iter(names).join(" ")
        }
        Scope::Refuse(reason) => reason,
        Scope::Anywhere => "anywhere".into(),
    }
}

#[test]
fn the_tightest_domain_of_the_smallest_level_comes_first() {
    assert_eq!(choices(3, 3, None), "c ab abc abcd");
    assert_eq!(choices(5, 5, None), "abc abcd");
    assert_eq!(choices(5, 4, None), "abc ab abcd");
    assert_eq!(choices(8, 8, None), "anywhere");
}

#[test]
fn a_required_level_is_never_left() {
    assert_eq!(choices(4, 4, Some("block")), "ab abc");
    assert_eq!(choices(5, 5, Some("rack")), "no rack holds 5 of its pods");
    testing::set_pod_object(&json!({"metadata": {"annotations": {REQUIRED: "rack"}}}));
    assert_eq!(choices(4, 4, None), "ab");
    testing::set_pod_object(&json!({"metadata": {"annotations": {REQUIRED: "row"}}}));
    assert!(choices(4, 4, None).ends_with("must be one of rack, block"));
}

#[test]
fn a_late_member_joins_the_others() {
    testing::set_gang(Some(Progress {
        name: "default/g".into(),
        minimum: 2,
        waiting: 1,
        nodes: vec!["a".into()],
    }));
    assert_eq!(choices(1, 1, Some("rack")), "ab");
}
