//! When nodes come and go, and the failures that other autoscalers' users have reported.

use anyhow::Result;
use quarterdeck_testbed::{eventually, objects};
use serde_json::json;

use super::{EAGER, PLUGIN, Rig, daemon_set, finish, job, until_event};
use crate::scheduling::{KUBE, pod, until_bound, until_told, with_spec};

#[tokio::test]
async fn a_batch_with_node_affinity_starts_one_node_from_zero_and_others_nodes_are_left_alone()
-> Result<()> {
    let template = json!({"template": {"labels": {"metal": "yes"}, "taints": [{"key": "metal", "effect": "NoSchedule"}]}});
    let rig = Rig::start(
        "batch",
        &template,
        "settings: {batchSize: 3, sequential: true, idleTime: 2s}",
        &[],
    )
    .await?;
    let foreign = objects::merged(
        objects::node("batch-foreign"),
        &json!({"metadata": {"labels": {"quarterdeck.dev/pool": "batch"}}}),
    );
    let foreign = rig.cluster.admin.create(&foreign).await?;
    let wanted = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "metal", "operator": "Exists"}]}]});
    let spec = json!({
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": wanted}},
        "tolerations": [{"key": "metal", "operator": "Exists"}],
    });
    let jobs = ["a", "b", "c"].map(|name| with_spec(job(name), spec.clone()));
    for pod in [&jobs[0], &jobs[1], &job("intolerant")] {
        until_told(&rig.cluster, &rig.cluster.admin.create(pod).await?, "0/1 nodes").await;
    }
    rig.cluster.admin.delete(&job("intolerant")).await?;
    rig.cluster.admin.create(&jobs[2]).await?;
    until_event(&rig.cluster, "NodesAdded", "3 job(s) wait").await;
    for _ in &jobs {
        let running = eventually("a job runs", async || {
            anyhow::Ok(
                rig.cluster
                    .admin
                    .list("v1", "Pod", "")
                    .await?
                    .into_iter()
                    .find(|it| it["status"]["phase"] == "Running"),
            )
        });
        finish(&rig.cluster, &job(objects::name(&running.await))).await?;
    }
    rig.until_phases(&[]).await;
    assert_eq!(
        (rig.cloud.calls("create").len(), rig.cloud.machines().len(), rig.cloud.mishaps()),
        (1, 0, vec![])
    );
    assert_eq!(rig.cluster.admin.get(&foreign).await?, foreign);
    assert!(rig.daemon.metric("quarterdeck_pool_node_seconds_total", &[]).await? > 2.0);
    assert!(rig.daemon.metric("quarterdeck_pool_job_wait_seconds_count", &[]).await? >= 1.0);
    Ok(())
}

#[tokio::test]
async fn a_gpu_that_shows_late_starts_one_node_and_a_smaller_node_than_promised_starts_no_more()
-> Result<()> {
    let template = json!({"template": {"resources": {"cpu": 32, "example.com/gpu": 1}}});
    let rig = Rig::start("gpu", &template, EAGER, &[]).await?;
    let (gpu, admin) =
        (objects::pod_asking("gpu", KUBE, &json!({"example.com/gpu": 1})), &rig.cluster.admin);
    admin.create_all([gpu.clone(), pod("fits-on-paper", KUBE, 20)]).await?;
    until_told(&rig.cluster, &gpu, "Insufficient example.com/gpu").await;
    let node = objects::node(&rig.until_phases(&["booting"]).await[0]);
    admin
        .patch_subresource(
            &node,
            "status",
            &json!({"status": {"allocatable": {"example.com/gpu": 1}}}),
        )
        .await?;
    until_event(&rig.cluster, "TemplateTooLarge", "less cpu").await;
    finish(&rig.cluster, &gpu).await?;
    rig.until_empty().await?;
    assert_eq!(rig.cloud.calls("create").len(), 1);
    Ok(())
}

#[tokio::test]
async fn daemon_sets_take_their_share_and_neither_start_nor_keep_a_node_but_a_claim_does()
-> Result<()> {
    let rig = Rig::start("claims", &json!({}), EAGER, &["daemonset"]).await?;
    let admin = &rig.cluster.admin;
    admin.create(&daemon_set("benchmark", 1)).await?;
    let too_big = admin.create(&job("sixteen")).await?;
    until_told(&rig.cluster, &too_big, "no nodes").await;

    let claim = async |name, length: &str| {
        let data = ["--from-literal=claim=claims", &format!("--from-literal=for={length}")];
        admin
            .kubectl(&[&["-n", "quarterdeck", "create", "configmap", name], &data[..]].concat())
            .await
    };
    admin
        .kubectl(&[
            "-n",
            "quarterdeck",
            "create",
            "configmap",
            "stray",
            "--from-literal=claim=clams",
        ])
        .await?;
    until_event(&rig.cluster, "BadClaim", "There is no pool clams").await;
    claim("typo", "soon").await?;
    until_event(&rig.cluster, "BadClaim", "`for` must be a duration").await;
    // It could be bound to a new node before the DaemonSet's pod is.
    admin.delete(&too_big).await?;
    claim("nightly", "1h").await?;
    let granted = r"--for=jsonpath={.metadata.annotations.quarterdeck\.dev/node}";
    admin
        .kubectl(&["-n", "quarterdeck", "wait", "configmap/nightly", granted, "--timeout=120s"])
        .await?;
    eventually("the benchmark runs", async || {
        anyhow::Ok(admin.list("v1", "Pod", "app=benchmark").await?.iter().any(objects::is_ready))
    })
    .await;

    // A second node comes and goes while the first, idle but for its claim, stays.
    let held = rig.until_phases(&["ready"]).await;
    claim("brief", "6s").await?;
    until_event(&rig.cluster, "NodeRemoved", "").await;
    assert_eq!(rig.until_phases(&["ready"]).await, held);
    admin.kubectl(&["-n", "quarterdeck", "delete", "configmap", "nightly"]).await?;
    rig.until_empty().await?;
    assert_eq!(rig.cloud.calls("create").len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_pod_that_binds_after_the_taint_keeps_its_node() -> Result<()> {
    let rig = Rig::start("late", &json!({"drainWait": "1h"}), EAGER, &[]).await?;
    finish(&rig.cluster, &rig.cluster.admin.create(&job("first")).await?).await?;
    let name = rig.until_phases(&["leaving"]).await.remove(0);
    let is_tainted = async || {
        anyhow::Ok(rig.cluster.admin.get(&objects::node(&name)).await?["spec"]["taints"].is_array())
    };
    eventually("it is tainted", is_tainted).await;
    rig.cluster.admin.create(&with_spec(job("late"), json!({"nodeName": name}))).await?;
    until_event(&rig.cluster, "NodeKept", &name).await;
    rig.until_phases(&["ready"]).await;
    assert_eq!((is_tainted().await?, rig.cloud.calls("delete")), (false, vec![]));
    Ok(())
}

#[tokio::test]
async fn monitor_mode_only_tells_and_the_bounds_and_scale_down_plugins_hold() -> Result<()> {
    let rig =
        Rig::start("bounds", &json!({"minimum": 1, "maximum": 2}), "mode: monitor", &[]).await?;
    let jobs = ["a", "b", "c"].map(job);
    rig.cluster.admin.create_all(jobs.clone()).await?;
    until_event(&rig.cluster, "Monitored", "pool-autoscaler would add 2 node(s)").await;
    assert_eq!(rig.cloud.calls("list"), []);

    rig.daemon.plugins.install_with("chooser", "settings: {spare: quarterdeck.dev/pool}")?;
    rig.daemon.plugins.configure(PLUGIN, EAGER)?;
    rig.until_phases(&["ready", "ready"]).await;
    for pod in &jobs {
        rig.cluster.admin.delete(pod).await?;
    }
    let holds = async || {
        rig.daemon
            .metric("quarterdeck_decisions_total", &[("plugin", "chooser"), ("outcome", "hold")])
            .await
    };
    eventually("the plugin holds the nodes", async || anyhow::Ok(holds().await? > 0.0)).await;
    assert_eq!(rig.cloud.machines().len(), 2);
    rig.daemon.plugins.remove("chooser")?;
    let left = rig.until_phases(&["ready"]).await;
    assert_eq!(
        until_bound(&rig.cluster, &rig.cluster.admin.create(&job("d")).await?).await,
        left[0]
    );
    assert_eq!(rig.cloud.calls("create").len(), 2);
    Ok(())
}
