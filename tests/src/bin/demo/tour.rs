//! The four decisions that follow admission.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::{Result, ensure};
use quarterdeck_testbed::{
    Cloud, ControlPlane, Daemon, PluginDir, Scratch, Workload, daemon_binary, objects,
    try_eventually,
};
use serde_json::{Value, json};

const SCHEDULER: &str = "quarterdeck";

pub async fn scheduling(cluster: &mut ControlPlane, daemon: &Daemon) -> Result<()> {
    println!("\nScheduling: four pods on two empty nodes");
    cluster.admin.create_all(["left", "right"].map(objects::node)).await?;
    cluster.start_kubelets().await?;
    for strategy in ["spread", "pack"] {
        drop_in(daemon, "node-score", &format!("settings: {{strategy: {strategy}}}")).await?;
        let pods = Vec::from_iter((0..4).map(|at| {
            objects::pod_asking(&format!("{strategy}-{at}"), SCHEDULER, &json!({"cpu": 1}))
        }));
        cluster.admin.create_all(pods.clone()).await?;
        let mut counts = BTreeMap::<_, u32>::new();
        for pod in &pods {
            *counts.entry(node_of(cluster, pod).await?).or_default() += 1;
        }
        let counts =
            Vec::from_iter(counts.iter().map(|(node, count)| format!("{count} on {node}")));
        println!("   {}", counts.join(", "));
        for pod in &pods {
            cluster.admin.delete(pod).await?;
            try_eventually("the pod is gone", async || cluster.admin.get(pod).await.is_err())
                .await?;
        }
    }
    Ok(())
}

pub async fn scale_down(cluster: &mut ControlPlane, daemon: &Daemon) -> Result<()> {
    println!("\nScale-down: the real controllers take a Deployment from six pods to four");
    drop_in(daemon, "deletion-cost", "").await?;
    cluster.start_controllers(&["deployment", "replicaset"]).await?;
    let load = json!({"metadata": {"annotations": {"quarterdeck.dev/load": "http:PORT/load"}}});
    let mut workload = Workload::create(cluster, "web", 6, &load).await?;
    println!("   idle:    {}", Vec::from_iter(workload.leave_idle(&[1, 4])).join(", "));
    workload.scale(4).await?;
    println!("   removed: {}", Vec::from_iter(workload.settle(4).await?).join(", "));
    Ok(())
}

pub async fn pool(cluster: &ControlPlane, daemon: &Daemon, cloud: &Cloud) -> Result<()> {
    println!("\nNode pools: a job wants 16 CPUs, which no node has (the machines here are files)");
    drop_in(daemon, "pool-autoscaler", "settings: {idleTime: 1s}").await?;
    let job =
        cluster.admin.create(&objects::pod_asking("job", SCHEDULER, &json!({"cpu": 16}))).await?;
    println!("   it runs on the new node {}", node_of(cluster, &job).await?);
    cluster.admin.delete(&job).await?;
    try_eventually("the machine is given back", async || cloud.machines().is_empty()).await?;
    println!("   the job has ended, and the machine is given back");
    Ok(())
}

/// Offline, since pinning takes root, a container runtime and a machine with several NUMA nodes.
pub fn topology(daemon: &Daemon) -> Result<()> {
    println!("\nNUMA placement: 12 CPUs on a machine of 32 NUMA nodes, where a kubelet stops at 8");
    println!("   `quarterdeck eval topology` with numa-policy.wasm");
    let (plugins, files) = (PluginDir::new()?, Scratch::new()?);
    plugins.install("numa-policy")?;
    let free = Vec::from_iter((0..32).map(|node| if node % 11 == 9 { 7 } else { 2 }));
    let cpu = json!({"request": 12, "total": vec![8; 32], "free": free});
    let case =
        json!([{"id": "database", "numa_nodes": Vec::from_iter(0..32), "resources": {"cpu": cpu}}]);
    let mut eval = Command::new(daemon_binary()?);
    eval.args(["eval", "topology", "--plugins"])
        .arg(plugins.path())
        .arg(files.write("case.json", case.to_string())?);
    println!(
        "   {}",
        quarterdeck_tools::output(eval.env("QUARTERDECK_CACHE_DIR", daemon.cache_dir()))?
    );
    Ok(())
}

async fn drop_in(daemon: &Daemon, plugin: &str, yaml: &str) -> Result<()> {
    println!(
        "   dropping in {plugin}.wasm{}",
        if yaml.is_empty() { String::new() } else { format!(", with `{yaml}`") }
    );
    let before = daemon.status().await?["generation"].take();
    daemon.plugins.install_with(plugin, yaml)?;
    try_eventually("it is loaded", async || {
        ensure!(daemon.status().await?["generation"] != before);
        daemon.wait_for_plugin(plugin, "serving").await.map(drop)
    })
    .await
}

async fn node_of(cluster: &ControlPlane, pod: &Value) -> Result<String> {
    try_eventually("the pod is bound", async || {
        anyhow::Ok(cluster.admin.get(pod).await?["spec"]["nodeName"].as_str().map(String::from))
    })
    .await
}
