//! The real Kueue admits Jobs and assigns their pods to racks, and the watch-driven scheduler binds them.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use quarterdeck_testbed::objects::{self, GPU, gpu_node, merged};
use quarterdeck_testbed::{
    ControlPlane, Daemon, Neighbour, Process, Scratch, eventually, free_address,
};
use quarterdeck_tools::programs;
use serde_json::{Value, json};

use super::{DIRECT, nodes_of, until_count_bound, with_spec};

const HOST: &str = "kubernetes.io/hostname";
const SYSTEM: &str = "kueue-system";

#[tokio::test]
#[ignore = "`cargo xtask compat` runs it"]
async fn gangs_that_kueue_admits_are_bound_where_it_assigns_them() -> Result<()> {
    let (program, manifests) = programs::kueue()?;
    let mut cluster = ControlPlane::start().await?;
    let node = |(name, rack): (&str, &str)| {
        merged(gpu_node(name, 4), &json!({"metadata": {"labels": {"rack": rack, "gpu": "yes"}}}))
    };
    cluster.admin.create_all([("a", "x"), ("b", "y"), ("c", "x"), ("d", "y")].map(node)).await?;
    cluster.start_controllers(&["job"]).await?;
    let _kueue = start_kueue(&cluster, &program, &manifests).await?;
    for object in queues() {
        eventually("Kueue accepts its object", async || cluster.admin.create(&object).await).await;
    }
    let _daemon = Daemon::on(&cluster).plugin("node-score").start().await?;

    let mut racks = Vec::new();
    for name in ["one", "two"] {
        cluster.admin.create(&job(name)).await?;
        racks.push(until_count_bound(&cluster, &format!("gang={name}"), 8).await.concat());
    }
    let freed = racks[0].clone();
    racks.sort();
    assert_eq!(racks, ["aaaacccc", "bbbbdddd"]);

    assert_eq!(cluster.admin.create(&job("three")).await?["spec"]["suspend"], true);
    assert!(nodes_of(&cluster, "gang=three").await?.is_empty());
    for pod in cluster.admin.list("v1", "Pod", "gang=one").await? {
        let succeeded = json!({"status": {"phase": "Succeeded"}});
        cluster.admin.patch_subresource(&pod, "status", &succeeded).await?;
    }
    assert_eq!(until_count_bound(&cluster, "gang=three", 8).await.concat(), freed);

    // Kueue creates each pod with a gate, and writes the selector as it lifts the gate.
    let template = &cluster.admin.get(&job("three")).await?["spec"]["template"];
    assert_eq!(template["spec"]["schedulingGates"], json!([{"name": "kueue.x-k8s.io/topology"}]));
    for pod in cluster.admin.list("v1", "Pod", "gang").await? {
        assert_eq!(pod["spec"]["nodeName"], pod["spec"]["nodeSelector"][HOST]);
    }
    Ok(())
}

fn job(name: &str) -> Value {
    let annotations = json!({"quarterdeck.dev/min-member": "8", "kueue.x-k8s.io/podset-required-topology": "rack"});
    let mut pod = objects::pod_asking("", DIRECT, &json!({GPU: 1}));
    pod["spec"]["restartPolicy"] = "Never".into();
    let template = json!({"metadata": {"labels": {"gang": name}, "annotations": annotations}, "spec": pod["spec"]});
    let mut job = objects::reference("batch/v1", "Job", "default", name);
    job["metadata"]["labels"] = json!({"kueue.x-k8s.io/queue-name": "gpu"});
    with_spec(job, json!({"parallelism": 8, "completions": 8, "template": template}))
}

fn queues() -> [Value; 4] {
    let object = |kind, namespace, spec| {
        with_spec(objects::reference("kueue.x-k8s.io/v1beta2", kind, namespace, "gpu"), spec)
    };
    let flavor = json!({"name": "gpu", "resources": [{"name": GPU, "nominalQuota": 16}]});
    let groups = json!([{"coveredResources": [GPU], "flavors": [flavor]}]);
    [
        object("Topology", "", json!({"levels": [{"nodeLabel": "rack"}, {"nodeLabel": HOST}]})),
        object("ResourceFlavor", "", json!({"nodeLabels": {"gpu": "yes"}, "topologyName": "gpu"})),
        object("ClusterQueue", "", json!({"namespaceSelector": {}, "resourceGroups": groups})),
        object("LocalQueue", "default", json!({"clusterQueue": "gpu"})),
    ]
}

/// Kueue with its own definitions, and its webhooks on loopback.
async fn start_kueue(
    cluster: &ControlPlane,
    program: &Path,
    manifests: &Path,
) -> Result<(Process, Scratch)> {
    let admin = &cluster.admin;
    let Neighbour { files, address } =
        Neighbour::install(admin, manifests, &["batch", "kueue.x-k8s.io"]).await?;
    admin.create(&objects::namespace(SYSTEM)).await?;
    admin.create(&objects::reference("v1", "Secret", SYSTEM, "kueue-webhook-server-cert")).await?;
    let config = json!({
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "namespace": SYSTEM,
        "webhook": {"host": address.ip(), "port": address.port(), "certDir": files.path()},
        "health": {"healthProbeBindAddress": free_address()?},
        "metrics": {"bindAddress": "0"},
        "leaderElection": {"leaderElect": false},
        "featureGates": {"VisibilityOnDemand": false},
    });
    let mut command = Command::new(program);
    command.env_clear().env("KUBECONFIG", cluster.operator.kubeconfig());
    command.arg("--config").arg(files.write("config.json", config.to_string())?);
    let mut kueue = Process::spawn("kueue", &mut command)?;
    kueue.wait_for_log("Serving webhook server").await?;
    Ok((kueue, files))
}
