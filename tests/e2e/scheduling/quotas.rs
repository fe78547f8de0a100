//! `team-quota`, under a burst and across a failover.

use anyhow::Result;
use quarterdeck_testbed::objects::{self, GPU, gpu_node, merged};
use quarterdeck_testbed::{ControlPlane, Pair};
use serde_json::json;

use super::{DIRECT, nodes_of, until_bound, until_count_bound, until_told};

#[tokio::test]
async fn the_ceiling_holds_for_a_thousand_pods_and_a_new_leader_takes_the_loan_back() -> Result<()>
{
    let mut cluster = ControlPlane::start().await?;
    let namespaces = ["x1", "x2", "y"].map(objects::namespace);
    cluster
        .admin
        .create_all(["a", "b", "c"].map(|it| gpu_node(it, 4)).into_iter().chain(namespaces))
        .await?;
    cluster.start_kubelets().await?;
    let teams = json!({
        "x": {"namespaces": ["x1", "x2"], "guarantee": {GPU: 4}, "ceiling": {GPU: 8}},
        "y": {"namespaces": ["y"], "guarantee": {GPU: 8}},
    });
    let (yaml, config) = (
        json!({"settings": {"teams": teams}}).to_string(),
        json!({"scheduler": {"preemption": true, "events": false}}),
    );
    let mut pair =
        Pair::start(&cluster, &config, |it| Ok(it.plugin_with("team-quota", &yaml))).await?;
    // The label claims the other team, and must not matter.
    let pod = |namespace: &str, at: usize, gpus: u32| {
        let metadata =
            json!({"namespace": namespace, "labels": {"team": "y", "of": &namespace[..1]}});
        merged(
            objects::pod_asking(&format!("p{at}"), DIRECT, &json!({GPU: gpus})),
            &json!({"metadata": metadata}),
        )
    };

    cluster.admin.create_all((0..1000).map(|at| pod(["x1", "x2"][at % 2], at, 1))).await?;
    until_count_bound(&cluster, "of=x", 8).await;
    pair.daemons[0].kill();
    let last = cluster.admin.create(&pod("x2", 1001, 1)).await?;
    until_told(
        &cluster,
        &last,
        "team-quota: the team x would exceed its ceiling of nvidia.com/gpu",
    )
    .await;
    assert_eq!(nodes_of(&cluster, "of=x").await?.len(), 8);

    cluster.admin.create_all((0..8).map(|at| pod("y", at, 1))).await?;
    until_count_bound(&cluster, "of=y", 8).await;
    until_bound(&cluster, &cluster.admin.create(&pod("x1", 1002, 0)).await?).await;
    assert_eq!(nodes_of(&cluster, "of=x").await?.len(), 5);
    Ok(())
}
