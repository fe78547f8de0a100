//! Gangs, with the watch-driven scheduler.

use anyhow::{Result, ensure};
use quarterdeck_testbed::objects::{self, GPU, gang, gpu_node, merged};
use quarterdeck_testbed::{ControlPlane, Daemon, eventually};
use serde_json::{Value, json};

use super::{
    DIRECT, nodes_of, refuse_binding, until_bound, until_count_bound, until_event, until_told,
    with_spec,
};

fn single(name: &str, gpus: u32) -> Value {
    objects::pod_asking(name, DIRECT, &json!({GPU: gpus}))
}

async fn succeed(cluster: &ControlPlane, pod: &Value) -> Result<()> {
    Ok(cluster
        .admin
        .patch_subresource(pod, "status", &json!({"status": {"phase": "Succeeded"}}))
        .await
        .map(drop)?)
}

#[tokio::test]
async fn of_two_jobs_that_do_not_both_fit_one_runs_whole_and_the_other_is_told_why() -> Result<()> {
    let mut cluster = ControlPlane::start().await?;
    cluster.admin.create_all(["a", "b", "c"].map(|it| gpu_node(it, 4))).await?;
    cluster.start_controllers(&["job"]).await?;
    let daemon = Daemon::on(&cluster).plugin("node-score").start().await?;
    let job = |name: &str| {
        let metadata =
            json!({"labels": {"gang": name}, "annotations": {"quarterdeck.dev/min-member": "8"}});
        let template = json!({"metadata": metadata, "spec": merged(single("", 1)["spec"].take(), &json!({"restartPolicy": "Never"}))});
        with_spec(
            objects::reference("batch/v1", "Job", "default", name),
            json!({"parallelism": 8, "completions": 8, "template": template}),
        )
    };
    cluster.admin.create_all(["one", "two"].map(job)).await?;

    until_count_bound(&cluster, "gang", 8).await;
    let (first, second) = if nodes_of(&cluster, "gang=one").await?.is_empty() {
        ("two", "one")
    } else {
        ("one", "two")
    };
    let why = format!(
        "The gang default/{second} needs 8 pods, and only 4 fit. For the next pod: 0/3 nodes are available: 3 Insufficient {GPU}."
    );
    until_event(&cluster, second, &why).await;
    for pod in cluster.admin.list("v1", "Pod", &format!("gang={second}")).await? {
        until_told(&cluster, &pod, &why).await;
        until_event(&cluster, objects::name(&pod), &why).await;
    }
    assert_eq!(daemon.status().await?["waitingGangs"], json!([why]));
    assert_eq!(daemon.metric("quarterdeck_pending_gangs", &[]).await?, 1.0);
    assert_eq!(daemon.metric("quarterdeck_pending_pods", &[]).await?, 8.0);

    for pod in cluster.admin.list("v1", "Pod", &format!("gang={first}")).await? {
        succeed(&cluster, &pod).await?;
    }
    until_count_bound(&cluster, &format!("gang={second}"), 8).await;
    until_event(&cluster, second, "is bound").await;
    Ok(())
}

/// A definition that keeps any field.
async fn serve_pod_groups(
    cluster: &ControlPlane,
    group: &str,
    version: &str,
    subresources: Value,
) -> Result<()> {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = json!({"name": version, "served": true, "storage": true, "schema": schema, "subresources": subresources});
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": "PodGroup", "plural": "podgroups"}, "versions": [version]});
    let definition = objects::reference(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        "",
        &format!("podgroups.{group}"),
    );
    let approval = json!({"annotations": {"api-approved.kubernetes.io": "unapproved, for a test"}});
    Ok(cluster
        .admin
        .create(&merged(definition, &json!({"metadata": approval, "spec": spec})))
        .await
        .map(drop)?)
}

#[tokio::test]
async fn members_may_come_before_their_pod_group_and_after_others_have_finished() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let _daemon = Daemon::on(&cluster).start().await?;
    for (name, group, version, key, subresources, [waiting, placed]) in [
        (
            "x",
            "scheduling.x-k8s.io",
            "v1alpha1",
            ("labels", "scheduling.x-k8s.io/pod-group"),
            json!({"status": {}}),
            ["Pending", "Scheduling"],
        ),
        (
            "y",
            "scheduling.volcano.sh",
            "v1beta1",
            ("annotations", "scheduling.k8s.io/group-name"),
            json!({}),
            ["Pending", "Running"],
        ),
    ] {
        let member = |at: u8| {
            let pod = with_spec(
                single(&format!("{name}-{at}"), 1),
                json!({"nodeSelector": {"kubernetes.io/hostname": name}}),
            );
            merged(
                merged(pod, &json!({"metadata": {"labels": {"gang": name}}})),
                &json!({"metadata": {key.0: {key.1: name}}}),
            )
        };
        cluster.admin.create_all([gpu_node(name, 2), member(0)]).await?;
        until_told(&cluster, &member(0), &format!("cannot read {group}/{version} PodGroup")).await;
        serve_pod_groups(&cluster, group, version, subresources).await?;
        let pod_group = with_spec(
            objects::reference(&format!("{group}/{version}"), "PodGroup", "default", name),
            json!({"minMember": 2}),
        );
        eventually("the kind is served", async || cluster.admin.create(&pod_group).await).await;
        let until_phase = async |phase: &str| {
            eventually(phase, async || {
                let status = cluster.admin.get(&pod_group).await?["status"].take();
                ensure!(status["phase"] == phase, "{status}");
                Ok(status)
            })
            .await
        };
        until_told(&cluster, &member(0), "it has fewer than its minimum of 2 pods").await;
        assert_eq!(
            until_phase(waiting).await.to_string().contains("its minimum of 2"),
            name == "y"
        );

        cluster.admin.create(&member(1)).await?;
        until_count_bound(&cluster, &format!("gang={name}"), 2).await;
        until_phase(placed).await;
        for at in [0, 1] {
            succeed(&cluster, &member(at)).await?;
        }
        until_bound(&cluster, &cluster.admin.create(&member(2)).await?).await;
    }
    Ok(())
}

#[tokio::test]
async fn a_gang_ends_whole_after_a_failed_binding_a_kill_and_a_lost_node() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let members = Vec::from_iter(gang("job", 4, 2));
    // It is older than the gang, and fits only what is kept for the last member.
    let rival = with_spec(single("rival", 2), json!({"schedulingGates": [{"name": "later"}]}));
    cluster.admin.create_all([gpu_node("a", 4), gpu_node("b", 4), rival.clone()]).await?;
    cluster.admin.create_all(members.clone()).await?;
    let refusal = refuse_binding(&cluster, &members[3]).await?;
    let mut daemon = Daemon::on(&cluster).start().await?;

    until_event(&cluster, "job", "only partly bound").await;
    until_count_bound(&cluster, "gang", 3).await;
    cluster.admin.patch(&rival, &json!({"spec": {"schedulingGates": null}})).await?;
    until_told(&cluster, &rival, "2 Insufficient").await;
    daemon.kill();
    cluster.admin.delete(&refusal).await?;
    daemon.restart().await?;
    until_count_bound(&cluster, "gang", 4).await;

    cluster.admin.delete(&objects::node("b")).await?;
    for pod in cluster
        .admin
        .list("v1", "Pod", "gang")
        .await?
        .iter()
        .filter(|it| it["spec"]["nodeName"] == "b")
    {
        cluster.admin.kubectl(&["delete", "pod", objects::name(pod), "--force"]).await?;
        cluster
            .admin
            .create_all(
                members.iter().filter(|it| objects::name(it) == objects::name(pod)).cloned(),
            )
            .await?;
    }
    until_event(&cluster, "job", "only partly bound, with 2 of 4 pods. 0 more fit").await;
    cluster.admin.delete(&rival).await?;
    cluster.admin.create(&gpu_node("c", 4)).await?;
    assert_eq!(until_count_bound(&cluster, "gang", 4).await, ["a", "a", "c", "c"]);
    Ok(())
}

#[tokio::test]
async fn after_its_wait_a_gang_keeps_what_is_freed_from_all_but_pods_of_higher_priority()
-> Result<()> {
    let cluster = ControlPlane::start().await?;
    let running =
        ["old-0", "old-1", "old-2"].map(|it| with_spec(single(it, 1), json!({"nodeName": "a"})));
    cluster
        .admin
        .create_all(
            [gpu_node("a", 4), objects::priority_class(9)].into_iter().chain(running.clone()),
        )
        .await?;
    let _daemon = Daemon::on(&cluster).config("scheduler: {gangWait: 1s}").start().await?;
    // This one is older, and could never fit.
    cluster.admin.create_all(gang("huge", 5, 1)).await?;
    cluster.admin.create_all(gang("job", 4, 1)).await?;
    until_event(&cluster, "job", "Resources are kept for the gang").await;

    let (small, urgent) =
        (single("small", 1), with_spec(single("urgent", 2), json!({"priorityClassName": "p9"})));
    cluster.admin.create_all([small.clone(), urgent.clone()]).await?;
    for pod in [&small, &urgent] {
        until_told(&cluster, pod, "1 Insufficient").await;
    }
    succeed(&cluster, &running[0]).await?;
    until_bound(&cluster, &urgent).await;
    for pod in [&urgent, &running[1], &running[2]] {
        succeed(&cluster, pod).await?;
    }
    until_count_bound(&cluster, "gang=job", 4).await;
    assert!(cluster.admin.get(&small).await?["spec"]["nodeName"].is_null());
    Ok(())
}
