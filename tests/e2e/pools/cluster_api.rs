//! The real Cluster API controllers, which manage the cluster that they run in. The provider is a stand-in.

use std::collections::HashSet;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use quarterdeck_testbed::objects::{self, merged};
use quarterdeck_testbed::{
    ControlPlane, Daemon, Neighbour, Network, Process, Scratch, User, eventually,
};
use quarterdeck_tools::programs;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::{EAGER, PLUGIN, control_plane, finish, job, until_event, until_phases};
use crate::scheduling::{until_bound, with_spec};

const API: &str = "cluster.x-k8s.io/v1beta2";
const PROVIDER: &str = "infrastructure.cluster.x-k8s.io";

#[tokio::test]
#[ignore = "`cargo xtask compat` runs it"]
async fn a_pool_scales_a_machine_deployment_and_removes_the_machines_that_are_idle() -> Result<()> {
    let (program, manifests) = programs::cluster_api()?;
    programs::kubernetes("kube-apiserver")?;
    programs::helm()?;
    // Its webhooks listen on every address.
    let _network = Network::enter().await?;
    let cluster = control_plane(&[]).await?;
    let (admin, _controllers) =
        (&cluster.admin, start_cluster_api(&cluster, &program, &manifests).await?);
    let mut provider = JoinSet::new();
    provider.spawn(provide(admin.clone()));
    let deployment = create_cluster(&cluster).await?;
    let old = until_bound(&cluster, &admin.create(&job("old")).await?).await;

    let pool = json!({
        "name": "capi", "maximum": 4, "drainWait": "300ms", "backoff": "1s",
        "template": {"resources": {"cpu": 16, "memory": "64Gi"}},
        "driver": {"clusterApi": {"namespace": "default", "machineDeployment": "workers"}},
    });
    let config = json!({"pools": [pool]}).to_string();
    let mut daemon =
        Daemon::on(&cluster).config(&config).plugin_with(PLUGIN, EAGER).start().await?;
    until_event(&cluster, "NodeAdopted", "").await;
    assert_eq!(until_phases(&cluster, "capi", &["ready"]).await, [old.as_str()]);
    let until_machines = async |nodes: &[&String]| {
        let wanted = HashSet::<_>::from_iter(nodes.iter().map(|it| it.as_str()));
        eventually(&format!("the Machines are {nodes:?}"), async || {
            let machines = admin.list(API, "Machine", "").await?;
            let names = HashSet::from_iter(machines.iter().map(objects::name));
            ensure!(
                names == wanted && admin.get(&deployment).await?["spec"]["replicas"] == nodes.len(),
                "{names:?}"
            );
            Ok(true)
        })
        .await;
    };

    let (mut nodes, jobs) = (Vec::new(), ["a", "b", "c"].map(job));
    admin.create_all(jobs.clone()).await?;
    for job in &jobs {
        nodes.push(until_bound(&cluster, job).await);
    }
    finish(&cluster, &jobs[1]).await?;
    until_machines(&[&old, &nodes[0], &nodes[2]]).await;
    finish(&cluster, &jobs[0]).await?;
    until_event(&cluster, "NodesLeaving", &nodes[0]).await;
    daemon.kill();
    daemon.restart().await?;
    until_machines(&[&old, &nodes[2]]).await;

    // As a MachineHealthCheck would. The pool takes over the replacement, and finds it idle.
    admin.delete(&jobs[2]).await?;
    admin.delete(&objects::reference(API, "Machine", "default", &nodes[2])).await?;
    until_machines(&[&old]).await;
    finish(&cluster, &job("old")).await?;
    until_machines(&[]).await;
    until_phases(&cluster, "capi", &[]).await;
    Ok(())
}

async fn start_cluster_api(
    cluster: &ControlPlane,
    program: &Path,
    manifests: &Path,
) -> Result<(Process, Scratch)> {
    for kind in ["StandInCluster", "StandInMachine", "StandInMachineTemplate"] {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let versions = [json!({"name": "v1", "served": true, "storage": true, "schema": schema})];
        let definition = objects::reference(
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            "",
            &format!("{plural}.{PROVIDER}"),
        );
        let spec = json!({"group": PROVIDER, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions});
        cluster
            .admin
            .create(&merged(
                definition,
                &json!({"metadata": {"labels": {API: "v1"}}, "spec": spec}),
            ))
            .await?;
    }
    let Neighbour { files, address } =
        Neighbour::install(&cluster.admin, manifests, &["cluster.x-k8s.io"]).await?;
    let mut command = Command::new(program);
    command.env_clear().env("KUBECONFIG", cluster.operator.kubeconfig());
    command
        .arg(format!("--webhook-port={}", address.port()))
        .arg("--webhook-cert-dir")
        .arg(files.path());
    command.args(["--diagnostics-address=0", "--health-addr=0"]);
    let mut controllers = Process::spawn("cluster-api", &mut command)?;
    controllers.wait_for_log("Serving webhook server").await?;
    Ok((controllers, files))
}

/// Returns its MachineDeployment, which has one Machine.
async fn create_cluster(cluster: &ControlPlane) -> Result<Value> {
    let (admin, named) =
        (&cluster.admin, json!({"metadata": {"labels": {"cluster.x-k8s.io/cluster-name": "own"}}}));
    let kubeconfig = cluster.operator.kubectl(&["config", "view", "--flatten"]).await?;
    let secret = merged(objects::reference("v1", "Secret", "default", "own-kubeconfig"), &named);
    admin.create(&merged(secret, &json!({"stringData": {"value": kubeconfig}}))).await?;
    let template = objects::reference(
        &format!("{PROVIDER}/v1"),
        "StandInMachineTemplate",
        "default",
        "workers",
    );
    admin.create(&with_spec(template, json!({"template": {"spec": {"size": "large"}}}))).await?;
    let provisioned = json!({"status": {"initialization": {"provisioned": true}}});
    admin
        .create(&merged(
            objects::reference(&format!("{PROVIDER}/v1"), "StandInCluster", "default", "own"),
            &provisioned,
        ))
        .await?;
    let infrastructure = json!({"apiGroup": PROVIDER, "kind": "StandInCluster", "name": "own"});
    let own = with_spec(
        objects::reference(API, "Cluster", "default", "own"),
        json!({"infrastructureRef": infrastructure}),
    );
    eventually("Cluster API accepts the Cluster", async || admin.create(&own).await).await;
    let infrastructure =
        json!({"apiGroup": PROVIDER, "kind": "StandInMachineTemplate", "name": "workers"});
    let machine = json!({"clusterName": "own", "bootstrap": {"dataSecretName": "none"}, "infrastructureRef": infrastructure});
    let spec = json!({"clusterName": "own", "replicas": 1, "selector": {"matchLabels": {"pool": "workers"}}, "template": {"metadata": {"labels": {"pool": "workers"}}, "spec": machine}});
    Ok(admin
        .create(&with_spec(
            objects::reference(API, "MachineDeployment", "default", "workers"),
            spec,
        ))
        .await?)
}

/// Keeps a Node for each machine, and no other.
async fn provide(admin: User) {
    loop {
        let machines = admin.list(&format!("{PROVIDER}/v1"), "StandInMachine", "").await.unwrap();
        for machine in machines.iter().filter(|it| it["status"].is_null()) {
            let id =
                json!({"spec": {"providerID": format!("stand-in://{}", objects::name(machine))}});
            let node =
                objects::node_with(objects::name(machine), &json!({"cpu": 16, "memory": "64Gi"}));
            let _ = admin.create(&merged(node, &id)).await;
            let _ = admin
                .patch(
                    machine,
                    &merged(id, &json!({"status": {"initialization": {"provisioned": true}}})),
                )
                .await;
        }
        for node in admin.list("v1", "Node", "").await.unwrap() {
            if machines.iter().all(|it| objects::name(it) != objects::name(&node)) {
                let _ = admin.delete(&node).await;
            }
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
