//! A node with the label is kept for pods with the same value. The emptiest node is best.

use quarterdeck_sdk::scheduling::{MAX_SCORE, Node, Nodes, Placement};
use quarterdeck_sdk::{Pod, Result};

use crate::Settings;

pub fn place(pod: &Pod, nodes: &Nodes, settings: &Settings) -> Result<Placement> {
    let ours = pod.label(&settings.label);
    let kept =
        nodes.iter().map(|node| node.label(&settings.label).is_some_and(|it| Some(&*it) != ours));
    let room = |node: Node| {
        i64::from(MAX_SCORE) * node.free("cpu").max(0) / node.allocatable("cpu").max(1)
    };
    let scores = nodes.iter().map(|node| room(node) as u16).collect();
    Ok(Placement { scores, ..Placement::pass().reject("it is kept for other pods", kept) })
}

#[test]
fn a_labelled_node_is_kept() {
    use quarterdeck_sdk::testing::{self, Node};

    let nodes = testing::offer([Node::new("a"), Node::new("b").label("team", "lab")]);
    let placement = place(&testing::pod("web", &[]), &nodes, &Settings::default()).unwrap();
    assert_eq!(placement.rejections[0].nodes, [1]);
}
