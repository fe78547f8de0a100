//! Preemption by the watch-driven scheduler.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use quarterdeck_testbed::objects::{self, gang, gpu_node, merged};
use quarterdeck_testbed::{ControlPlane, Daemon, PluginDir, Workload, eventually};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use super::{
    DIRECT, KUBE, pod, together, until_bound, until_count_bound, until_event, until_told, with_spec,
};

const ON: &str = "scheduler: {preemption: true}";

fn ranked(priority: i32, pod: Value) -> Value {
    with_spec(pod, json!({"priorityClassName": format!("p{priority}")}))
}

async fn terminating(cluster: &ControlPlane) -> Result<Vec<String>> {
    let pods = cluster.admin.list("v1", "Pod", "").await?;
    Ok(pods
        .iter()
        .filter(|it| it["metadata"]["deletionTimestamp"].is_string())
        .map(|it| objects::name(it).into())
        .collect())
}

#[tokio::test]
async fn a_victim_ends_gracefully_and_its_resources_are_kept_for_the_preemptor_across_a_restart()
-> Result<()> {
    let mut cluster = ControlPlane::start().await?;
    let on = |node: &str, pod| with_spec(pod, json!({"nodeName": node}));
    cluster
        .admin
        .create_all(
            [1, 2, 9].map(objects::priority_class).into_iter().chain(["a", "b"].map(objects::node)),
        )
        .await?;
    let (victim, other) =
        (on("a", ranked(1, pod("victim", DIRECT, 6))), on("b", ranked(2, pod("other", DIRECT, 8))));
    cluster.admin.create_all([victim.clone(), other]).await?;
    let mut daemon = Daemon::on(&cluster).config(ON).start().await?;

    let urgent = cluster.admin.create(&ranked(9, pod("urgent", DIRECT, 8))).await?;
    until_told(&cluster, &urgent, "It waits for preempted pods to end").await;
    assert_eq!(cluster.admin.get(&urgent).await?["status"]["nominatedNodeName"], "a");
    let going = cluster.admin.get(&victim).await?;
    assert_eq!(going["metadata"]["deletionGracePeriodSeconds"], 30);
    let condition = objects::condition(&going, "DisruptionTarget");
    assert_eq!([&condition["status"], &condition["reason"]], ["True", "PreemptionByScheduler"]);
    until_event(
        &cluster,
        "victim",
        &format!("Preempted by pod {} on node a", urgent["metadata"]["uid"].as_str().unwrap()),
    )
    .await;
    assert_eq!(daemon.metric("quarterdeck_preemption_victims_total", &[]).await?, 1.0);

    daemon.kill();
    let small = cluster.admin.create(&ranked(1, pod("small", DIRECT, 2))).await?;
    daemon.restart().await?;
    until_told(&cluster, &small, "2 Insufficient cpu").await;
    assert_eq!(terminating(&cluster).await?, ["victim"]);
    cluster.start_kubelets().await?;
    assert_eq!(until_bound(&cluster, &urgent).await, "a");
    Ok(())
}

#[tokio::test]
async fn a_new_leader_finishes_the_preemption_of_a_gang() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let members =
        Vec::from_iter(gang("job", 3, 1).map(|it| with_spec(it, json!({"nodeName": "a"}))));
    cluster.admin.create_all(members.iter().cloned().chain([gpu_node("a", 4)])).await?;
    let marked = json!({"type": "DisruptionTarget", "status": "True", "message": quarterdeck_cluster::PREEMPTED});
    cluster
        .admin
        .patch_subresource(&members[1], "status", &json!({"status": {"conditions": [marked]}}))
        .await?;
    let _daemon = Daemon::on(&cluster).config(ON).start().await?;
    eventually("all three are deleted", async || {
        anyhow::Ok(terminating(&cluster).await?.len() == 3)
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn idle_pods_go_before_busy_ones_and_a_plugin_for_scale_down_alone_can_spare() -> Result<()> {
    let mut cluster = ControlPlane::start().await?;
    cluster.admin.create_all([objects::node("a"), objects::priority_class(9)]).await?;
    cluster.start_controllers(&["deployment", "replicaset"]).await?;
    cluster.start_kubelets().await?;
    let daemon = Daemon::on(&cluster)
        .config(ON)
        .plugin("deletion-cost")
        .plugin_with("chooser", "settings: {spare: app}")
        .start()
        .await?;
    let spec = json!({"template": {"spec": pod("", DIRECT, 2)["spec"]}});
    let web = Workload::create(&cluster, "web", 4, &json!({"metadata": {"annotations": {"quarterdeck.dev/load": "annotation:jobs"}}, "spec": spec})).await?;
    for (name, jobs) in web.pods.iter().zip(["0", "7", "0", "3"]) {
        cluster
            .admin
            .patch(&objects::pod(name), &json!({"metadata": {"annotations": {"jobs": jobs}}}))
            .await?;
    }
    cluster.stop_kubelets().await;

    let urgent = cluster.admin.create(&ranked(9, pod("urgent", DIRECT, 6))).await?;
    until_told(&cluster, &urgent, "Nobody is preempted: the plugins").await;
    daemon.plugins.remove("chooser")?;
    until_told(&cluster, &urgent, "It waits for preempted pods").await;
    assert_eq!(terminating(&cluster).await?, [0, 2, 3].map(|at| web.pods[at].clone()));
    Ok(())
}

#[tokio::test]
async fn the_victims_are_those_that_kube_scheduler_chooses() -> Result<()> {
    let seeds = std::env::var("QUARTERDECK_TEST_SEEDS").map_or(Ok(2), |it| it.parse())?;
    for seed in 0..seeds {
        compare(seed).await?;
    }
    Ok(())
}

/// `eval` says what each pod would preempt, and then the real kube-scheduler gets that pod.
async fn compare(seed: u64) -> Result<()> {
    let (mut cluster, mut random) = (ControlPlane::start().await?, ChaCha8Rng::seed_from_u64(seed));
    fill(&cluster, &mut random).await?;
    cluster.start_kubelets().await?;
    cluster.start_scheduler(KUBE, &json!({})).await?;
    let mut counts = BTreeSet::new();
    for (at, name) in (0..16).map(|it| (it, format!("new-{it}"))) {
        let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "c"}}});
        let apart = random.random_bool(0.3).then(|| json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}));
        let new = ranked(
            *[2, 3, 4].choose(&mut random).unwrap(),
            pod(&name, KUBE, random.random_range(3..=8)),
        );
        let new = with_spec(new, json!({"affinity": apart}));
        let mut saved = Vec::new();
        for (api_version, kind) in [
            ("v1", "Pod"),
            ("v1", "Node"),
            ("policy/v1", "PodDisruptionBudget"),
            ("scheduling.k8s.io/v1", "PriorityClass"),
        ] {
            saved.extend(cluster.admin.list(api_version, kind, "").await?);
        }
        let report =
            together::eval(&PluginDir::new()?, &saved, "json", std::slice::from_ref(&new))?
                .lines()
                .remove(0);

        cluster.admin.create(&new).await?;
        if report["node"].is_null() {
            until_told(&cluster, &new, "preemption: 0/").await;
            cluster.admin.delete(&new).await?;
            continue;
        }
        let node = until_bound(&cluster, &new).await;
        let left = eventually("the victims have gone, and the pod has started", async || {
            let pods = cluster.admin.list("v1", "Pod", "").await?;
            ensure!(pods.iter().all(|it| it["metadata"]["deletionTimestamp"].is_null()
                && it["status"]["phase"] == "Running"));
            Ok(Some(BTreeSet::from_iter(pods.iter().map(|it| objects::name(it).to_owned()))))
        });
        let (left, before) =
            (left.await, saved.iter().filter(|it| it["kind"] == "Pod").map(objects::name));
        let victims = BTreeSet::from_iter(
            before.filter(|it| !left.contains(*it)).map(|it| format!("default/{it}")),
        );
        assert_eq!(report["victims"], json!(victims), "seed {seed}: {node} for {}", new["spec"]);
        counts.insert(victims.len());
        // Two pods that start within one second would be a tie.
        let started = json!({"status": {"startTime": format!("2026-01-02T00:00:{at:02}Z")}});
        cluster.admin.patch_subresource(&new, "status", &started).await?;
    }
    assert!(counts.len() > 2, "too easy: {counts:?}");
    Ok(())
}

/// Full nodes whose pods all started at different times, so that no choice is a tie.
async fn fill(cluster: &ControlPlane, random: &mut ChaCha8Rng) -> Result<()> {
    cluster.admin.create_all([-1, 1, 2, 3, 4].map(objects::priority_class)).await?;
    let mut second = 0;
    for node in (0..16).map(|it| format!("n{it}")) {
        cluster.admin.create(&objects::node(&node)).await?;
        let mut free = 8;
        while free > 0 {
            let (cpu, priority, app) = (
                random.random_range(1..=free.min(4)),
                [-1, 1, 1, 2, 3].choose(random).unwrap(),
                ["a", "b", "c", "d"].choose(random),
            );
            (free, second) = (free - cpu, second + 1);
            let resident = ranked(*priority, pod(&format!("old-{second}"), KUBE, cpu));
            let resident = cluster
                .admin
                .create(&merged(
                    resident,
                    &json!({"metadata": {"labels": {"app": app}}, "spec": {"nodeName": node}}),
                ))
                .await?;
            let started = format!(
                "2026-01-01T{:02}:{:02}:{:02}Z",
                random.random_range(0..24),
                second / 60,
                second % 60
            );
            cluster
                .admin
                .patch_subresource(
                    &resident,
                    "status",
                    &json!({"status": {"phase": "Running", "startTime": started}}),
                )
                .await?;
        }
    }
    for (app, allowed) in [("a", 0), ("b", 1)] {
        let budget = objects::reference("policy/v1", "PodDisruptionBudget", "default", app);
        let budget = cluster
            .admin
            .create(&with_spec(
                budget,
                json!({"minAvailable": 1, "selector": {"matchLabels": {"app": app}}}),
            ))
            .await?;
        cluster
            .admin
            .patch_subresource(
                &budget,
                "status",
                &json!({"status": {"disruptionsAllowed": allowed}}),
            )
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_gang_gets_its_nodes_from_another_gang() -> Result<()> {
    let mut cluster = ControlPlane::start().await?;
    cluster
        .admin
        .create_all(
            ["a", "b", "c"]
                .map(|it| gpu_node(it, 4))
                .into_iter()
                .chain([objects::priority_class(9)]),
        )
        .await?;
    cluster.start_kubelets().await?;
    let _daemon = Daemon::on(&cluster).config(ON).start().await?;
    cluster.admin.create_all(gang("batch", 8, 1)).await?;
    until_count_bound(&cluster, "gang=batch", 8).await;
    cluster.admin.create_all(gang("urgent", 3, 2).map(|it| ranked(9, it))).await?;
    until_count_bound(&cluster, "gang=urgent", 3).await;
    until_count_bound(&cluster, "gang=batch", 0).await;
    Ok(())
}
