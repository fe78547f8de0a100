//! Volumes that wait for their first consumer, with the real volume controller.

use anyhow::Result;
use quarterdeck_testbed::objects::{self, merged};
use quarterdeck_testbed::{ControlPlane, Daemon, eventually};
use serde_json::{Value, json};

use super::plugins::start;
use super::{DIRECT, KUBE, nodes_of, pod, until_bound, until_count_bound, until_told, with_spec};

async fn add_class(cluster: &mut ControlPlane, provisioner: &str) -> Result<()> {
    let class = objects::reference("storage.k8s.io/v1", "StorageClass", "", "late");
    let fields = json!({"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"});
    cluster.admin.create(&merged(class, &fields)).await?;
    cluster.start_controllers(&["persistentvolume-binder"]).await
}

fn claim(name: &str) -> Value {
    let spec = json!({
        "storageClassName": "late",
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    });
    with_spec(objects::reference("v1", "PersistentVolumeClaim", "default", name), spec)
}

fn local_volume(name: &str, node: &str) -> Value {
    let on_node = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
    let spec = json!({
        "storageClassName": "late",
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "local": {"path": "/data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
    });
    with_spec(objects::reference("v1", "PersistentVolume", "", name), spec)
}

async fn until_selected(cluster: &ControlPlane, claim: &Value) -> String {
    eventually("the scheduler asks for a volume", async || {
        let annotations = cluster.admin.get(claim).await?["metadata"]["annotations"].take();
        anyhow::Ok(annotations["volume.kubernetes.io/selected-node"].as_str().map(String::from))
    })
    .await
}

/// Does what an external provisioner does.
async fn provision(cluster: &ControlPlane, claim: &Value, node: &str) -> Result<()> {
    let (name, uid) =
        (objects::name(claim), cluster.admin.get(claim).await?["metadata"]["uid"].take());
    let owner = json!({"namespace": "default", "name": name, "uid": uid});
    Ok(cluster
        .admin
        .create(&with_spec(local_volume(name, node), json!({"claimRef": owner, "local": null, "csi": {"driver": "disks.example.com", "volumeHandle": name}})))
        .await
        .map(drop)?)
}

/// It uses the claim of the same name.
fn stateful(name: &str, cpu: u32) -> Value {
    let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": name}});
    with_spec(pod(name, KUBE, cpu), json!({"volumes": [volume]}))
}

#[tokio::test]
async fn pods_that_arrive_together_get_local_volumes_only_where_the_plugins_let_them_run()
-> Result<()> {
    let (nodes, names) = (["a", "b", "c"], ["one", "two", "three"]);
    let (mut cluster, daemon) = start(&nodes, "settings: {maxPods: 1, prefer: a}").await?;
    add_class(&mut cluster, "kubernetes.io/no-provisioner").await?;
    let volumes = nodes.map(|node| names.map(|it| local_volume(&format!("{node}-{it}"), node)));
    cluster.admin.create_all(volumes.concat().into_iter().chain(names.map(claim))).await?;
    eventually("the volumes are available", async || {
        let volumes = cluster.admin.list("v1", "PersistentVolume", "").await?;
        anyhow::Ok(volumes.iter().all(|it| it["status"]["phase"] == "Available"))
    })
    .await;

    let pods = names.map(|name| stateful(name, 1));
    cluster.admin.create_all(pods.clone()).await?;
    let mut used = Vec::new();
    for pod in &pods {
        used.push(until_bound(&cluster, pod).await);
    }
    used.sort();
    assert_eq!(used, nodes);
    assert_eq!(daemon.metric("quarterdeck_binds_total", &[("result", "refused")]).await?, 0.0);
    Ok(())
}

#[tokio::test]
async fn the_node_that_kube_scheduler_chose_is_kept_while_the_volume_is_provisioned() -> Result<()>
{
    let (mut cluster, _daemon) = start(&["a", "b"], "").await?;
    add_class(&mut cluster, "example.com/disks").await?;
    // Only kube-scheduler scores this.
    let on_b = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": ["b"]});
    let preferred = json!([{"weight": 100, "preference": {"matchExpressions": [on_b]}}]);
    let affinity =
        json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}});
    let database = with_spec(stateful("database", 8), json!({"affinity": affinity}));
    let claim = cluster.admin.create(&claim("database")).await?;
    cluster.admin.create(&database).await?;
    assert_eq!(until_selected(&cluster, &claim).await, "b");

    let first = cluster.admin.create(&pod("first", DIRECT, 8)).await?;
    assert_eq!(until_bound(&cluster, &first).await, "a");
    let second = cluster.admin.create(&pod("second", DIRECT, 8)).await?;
    until_told(&cluster, &second, "2 Insufficient cpu").await;

    provision(&cluster, &claim, "b").await?;
    assert_eq!(until_bound(&cluster, &database).await, "b");
    Ok(())
}

fn direct(name: &str, cpu: u32) -> Value {
    with_spec(stateful(name, cpu), json!({"schedulerName": DIRECT}))
}

#[tokio::test]
async fn the_watch_driven_scheduler_gives_each_existing_volume_to_one_pod() -> Result<()> {
    let (mut cluster, names) = (ControlPlane::start().await?, ["one", "two", "three", "four"]);
    add_class(&mut cluster, "kubernetes.io/no-provisioner").await?;
    let volumes =
        [("a1", "a"), ("b1", "b"), ("b2", "b")].map(|(name, node)| local_volume(name, node));
    cluster
        .admin
        .create_all([&volumes[..], &names.map(claim), &["a", "b", "c"].map(objects::node)].concat())
        .await?;
    let daemon = Daemon::on(&cluster).start().await?;
    cluster.admin.create_all(names.map(|it| direct(it, 1))).await?;

    assert_eq!(until_count_bound(&cluster, "", 3).await, ["a", "b", "b"]);
    for pod in cluster.admin.list("v1", "Pod", "").await? {
        let volume =
            cluster.admin.get(&claim(objects::name(&pod))).await?["spec"]["volumeName"].take();
        match pod["spec"]["nodeName"].as_str() {
            Some(node) => assert!(volume.as_str().unwrap().starts_with(node), "{volume} on {node}"),
            None => drop(
                until_told(&cluster, &pod, "3 node(s) didn't find available persistent volumes")
                    .await,
            ),
        }
    }
    cluster.admin.create(&local_volume("c1", "c")).await?;
    until_count_bound(&cluster, "", 4).await;
    assert_eq!(daemon.metric("quarterdeck_binds_total", &[("result", "failed")]).await?, 0.0);
    Ok(())
}

#[tokio::test]
async fn a_gang_is_bound_only_when_all_its_volumes_have_been_provisioned_where_there_is_capacity()
-> Result<()> {
    let (mut cluster, names) = (ControlPlane::start().await?, ["job-0", "job-1"]);
    add_class(&mut cluster, "disks.example.com").await?;
    let storage = |kind, name: &str, fields: Value| {
        merged(objects::reference("storage.k8s.io/v1", kind, "default", name), &fields)
    };
    let capacity = |node: &str, size| {
        let topology = json!({"matchLabels": {"kubernetes.io/hostname": node}});
        storage(
            "CSIStorageCapacity",
            node,
            json!({"storageClassName": "late", "nodeTopology": topology, "capacity": size}),
        )
    };
    let limit = |node: &str| {
        storage(
            "CSINode",
            node,
            json!({"spec": {"drivers": [{"name": "disks.example.com", "nodeID": node, "allocatable": {"count": 1}}]}}),
        )
    };
    let driver =
        storage("CSIDriver", "disks.example.com", json!({"spec": {"storageCapacity": true}}));
    let facts = [
        driver,
        capacity("a", "1Mi"),
        capacity("b", "9Gi"),
        capacity("c", "9Gi"),
        limit("b"),
        limit("c"),
    ];
    cluster
        .admin
        .create_all(
            [&facts[..], &names.map(claim), &["a", "b", "c"].map(|it| objects::gpu_node(it, 8))]
                .concat(),
        )
        .await?;
    let _daemon = Daemon::on(&cluster).start().await?;
    let members = objects::gang("job", 2, 1)
        .zip(names)
        .map(|(pod, name)| with_spec(pod, json!({"volumes": direct(name, 0)["spec"]["volumes"]})));
    cluster.admin.create_all(members).await?;

    let claims = names.map(claim);
    let first = until_selected(&cluster, &claims[0]).await;
    until_selected(&cluster, &claims[1]).await;
    provision(&cluster, &claims[0], &first).await?;
    // This is how a provisioner gives up on a node.
    cluster
        .admin
        .patch(
            &claims[1],
            &json!({"metadata": {"annotations": {"volume.kubernetes.io/selected-node": null}}}),
        )
        .await?;
    until_told(
        &cluster,
        &objects::pod("job-1"),
        "persistentvolumeclaim job-1 got no volume for the node",
    )
    .await;
    let second = until_selected(&cluster, &claims[1]).await;
    assert!(nodes_of(&cluster, "").await?.is_empty());
    provision(&cluster, &claims[1], &second).await?;
    assert_eq!(until_count_bound(&cluster, "", 2).await, ["b", "c"]);
    Ok(())
}
