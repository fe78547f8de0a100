//! A node whose pods fit elsewhere is emptied through the eviction API, and given back.

use anyhow::Result;
use quarterdeck_testbed::objects::{self, merged};
use quarterdeck_testbed::{Workload, eventually};
use serde_json::{Value, json};

use super::{Rig, until_event};
use crate::scheduling::{KUBE, nodes_of, pod, until_bound};

const SETTINGS: &str = "settings: {idleTime: 1h, consolidateAfter: 1ms, consolidateBelow: 0.9}";
const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

/// A bare pod that keeps its node, and leaves four of its CPUs.
fn anchor(name: &str) -> Value {
    pod(name, KUBE, 12)
}

#[tokio::test]
async fn a_node_is_emptied_only_once_nothing_speaks_against_it_and_its_pods_then_stay() -> Result<()>
{
    let controllers = ["deployment", "replicaset", "disruption"];
    let rig = Rig::start("packing", &json!({"consolidate": true}), SETTINGS, &controllers).await?;
    let (cluster, admin) = (&rig.cluster, &rig.cluster.admin);
    let first = until_bound(cluster, &admin.create(&anchor("one")).await?).await;
    let app =
        json!({"name": "app", "image": "example.com/app:1", "resources": {"requests": {"cpu": 5}}});
    let patch = json!({
        "metadata": {"annotations": {"quarterdeck.dev/load": "http:PORT/load"}},
        "spec": {"template": {"spec": {"containers": [app]}}},
    });
    let mut web = Workload::create(cluster, "web", 1, &patch).await?;
    let second = nodes_of(cluster, "app=web").await?.remove(0);
    let stays = async |node: &str, why: &str| {
        until_event(
            cluster,
            "NotConsolidated",
            &format!("{node} is little used, and stays since {why}"),
        )
        .await
    };
    let moving = objects::reference("v1", "Pod", "default", &web.pods[0]);
    stays(&first, "default/one has no ReplicaSet").await;
    stays(&second, &format!("default/{} fits no other node", web.pods[0])).await;

    // Each reason is there before the last one goes.
    let annotate = async |value: Value| {
        admin.patch(&moving, &json!({"metadata": {"annotations": {DO_NOT_DISRUPT: value}}})).await
    };
    annotate("true".into()).await?;
    admin.create(&merged(pod("small", KUBE, 1), &json!({"spec": {"nodeName": first}}))).await?;
    admin.delete(&anchor("one")).await?;
    stays(&second, &format!("default/{} has the annotation {DO_NOT_DISRUPT}", web.pods[0])).await;
    let budget = admin.create(&objects::budget("web", 1)).await?;
    web.leave_idle(&[]);
    annotate(Value::Null).await?;
    stays(&second, "a disruption budget").await;
    admin.delete(&budget).await?;
    stays(&second, "a pod is busy").await;

    let evicted = web.leave_idle(&[0]);
    assert_eq!(rig.until_phases(&["ready"]).await, [first.as_str()]);
    assert_eq!(
        (web.settle(1).await?, nodes_of(cluster, "app=web").await?),
        (evicted, vec![first.clone()])
    );

    // The node of the pod that was moved is the emptier one now, and yet the other goes.
    let other = merged(
        objects::deployment("other", 1),
        &json!({"spec": {"template": {"spec": pod("", KUBE, 11)["spec"]}}}),
    );
    admin.create(&other).await?;
    eventually("it has a node of its own", async || {
        anyhow::Ok(nodes_of(cluster, "app=other").await?.len() == 1)
    })
    .await;
    admin.delete(&pod("small", KUBE, 1)).await?;
    assert_eq!(rig.until_phases(&["ready"]).await, [first]);
    assert_eq!((web.settle(1).await?.len(), rig.cloud.mishaps()), (0, vec![]));
    Ok(())
}

#[tokio::test]
async fn a_job_that_arrives_on_a_chosen_node_keeps_it_and_nothing_is_evicted() -> Result<()> {
    let pool = json!({"consolidate": true, "drainWait": "5s", "backoff": "1s"});
    let rig = Rig::start("arriving", &pool, SETTINGS, &["deployment", "replicaset"]).await?;
    let (cluster, admin) = (&rig.cluster, &rig.cluster.admin);
    let mut web = Workload::create(cluster, "web", 1, &json!({})).await?;
    let node = nodes_of(cluster, "app=web").await?.remove(0);
    // It is older than the choice.
    let job = admin.create(&pod("job", "nobody", 1)).await?;
    admin.create(&objects::node("spare")).await?;
    until_event(cluster, "Consolidating", &node).await;
    let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": "job"}, "target": {"name": node}});
    admin.create_subresource(&job, "binding", &binding).await?;
    until_event(cluster, "NodeKept", "default/job has no ReplicaSet").await;
    rig.until_phases(&["ready"]).await;
    assert_eq!((web.settle(1).await?.len(), admin.get(&job).await.is_ok()), (0, true));
    Ok(())
}
