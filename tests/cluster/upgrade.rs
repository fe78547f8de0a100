//! An installation of the first release becomes one of this release, in the middle of its work.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use quarterdeck_testbed::chart::helm_with;
use quarterdeck_testbed::objects::{self, merged};
use quarterdeck_testbed::{Cloud, User, eventually};
use quarterdeck_tools::image::Variant;
use quarterdeck_tools::{released, run, workspace};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::images::Image;
use crate::installation::{Installation, workload};
use crate::traffic::Traffic;

const COST: &str = "controller.kubernetes.io/pod-deletion-cost";
const MARK: &str = "quarterdeck.dev/mark";

#[tokio::test]
#[ignore = "`cargo xtask compat` runs it"]
async fn holds_marks_and_machines_of_the_first_release_are_carried_on() -> Result<()> {
    let names = ["pod-security", "deletion-cost", "pool-autoscaler"].map(String::from);
    let old = released::build(released::FIRST, &names)?;
    let plugins = Vec::from_iter(names.into_iter().zip(old.plugins));
    let image = Image::of(&old.binary, &plugins, "first/quarterdeck", Variant::Shell)?;
    let release = &Installation::not_yet_made(&[&image.archive]).await?;
    let admin = &release.admin;
    let cloud = Cloud::start(admin, &json!({"cpu": 16, "memory": "64Gi"}))?;
    let values = values(&cloud)?;
    let (repository, tag) = image.name.split_once(':').unwrap();
    let with_image =
        merged(values.clone(), &json!({"image": {"repository": repository, "tag": tag}}));
    helm_with(admin, &["install"], &old.chart, &with_image).await?;
    release.until_rolled_out().await?;
    release.until_scale_down_is_guided().await?;
    eventually("the policy is in force", async || {
        let refusal = admin.dry_run(&objects::privileged_pod("bad")).await.err();
        refusal.is_some_and(|it| it.message.contains("strict"))
    })
    .await;

    let (held_pods, held_since) = begin_hold(release).await?;
    let (marked, mut retries) = begin_marking(release).await?;
    let jobs = begin_buying(admin, &cloud).await?;
    let traffic = Traffic::start(admin).await?;

    // With this flag, the new chart gets none of its own new defaults.
    let chart = workspace::root().join("deploy/chart");
    helm_with(admin, &["upgrade", "--reuse-values", "--dry-run=server"], &chart, &json!({}))
        .await?;
    release.upgrade(&values).await?;
    eventually("the validators share a webhook", async || {
        let args = [
            "get",
            "validatingwebhookconfiguration/quarterdeck",
            "-o",
            "jsonpath={.webhooks[*].name}",
        ];
        anyhow::Ok(admin.kubectl(&args).await?.contains("group."))
    })
    .await;
    traffic.forgive_closed_connections();
    traffic.check("the upgrade").await;
    release
        .apply_plugin("new", &json!({"source": "stock:pod-security", "mode": "monitor"}))
        .await?;

    assert_eq!(start_of_hold(admin).await?, Some(held_since));
    release.until_ready("app=held", 2).await?;
    release.set_load(&held_pods[0], 0).await?;
    let left = release.until_ready("app=held", 1).await?;
    assert_eq!(objects::name(&left[0]), objects::name(&held_pods[1]));

    assert!(admin.get(&marked).await?["metadata"]["annotations"][MARK].is_string());
    retries.shutdown().await;
    eventually("the user's own cost is back", async || {
        let annotations = admin.get(&marked).await?["metadata"]["annotations"].take();
        ensure!(annotations[COST] == "5" && annotations[MARK].is_null(), "{annotations}");
        Ok(())
    })
    .await;

    cloud.set("no-join", false)?;
    for job in &jobs {
        until_bound(admin, job).await;
    }
    for job in &jobs {
        admin.patch_subresource(job, "status", &json!({"status": {"phase": "Succeeded"}})).await?;
    }
    eventually("the machines are given back", async || cloud.machines().is_empty()).await;
    assert_eq!((cloud.calls("create").len(), cloud.mishaps()), (2, Vec::new()));
    traffic.check("the rest").await;
    Ok(())
}

/// Nothing runs on the pool's nodes, so other pods must stay off them.
fn on_the_real_node() -> Value {
    json!({"nodeSelector": {"kubernetes.io/hostname": "real"}})
}

fn values(cloud: &Cloud) -> Result<Value> {
    // The daemon's user owns none of it.
    cloud.set("calls", true)?;
    run(Command::new("chmod").args(["-R", "a+rwX"]).arg(cloud.folder()))?;
    let values = json!({
        "plugins": {
            "strict": {"source": "stock:pod-security"},
            "strict-too": {"source": "stock:pod-security"},
            "deletion-cost": {"source": "stock:deletion-cost", "settings": {"protect": {"maxHold": "1h"}}},
            "pool-autoscaler": {"source": "stock:pool-autoscaler", "settings": {"idleTime": "10s"}},
        },
        "scaleDown": {"enabled": true},
        "config": {"pools": [cloud.pool("large", &json!({}))]},
        "extraVolumes": [{"name": "cloud", "hostPath": {"path": cloud.folder()}}],
        "extraVolumeMounts": [{"name": "cloud", "mountPath": cloud.folder()}],
    });
    Ok(merged(values, &on_the_real_node()))
}

/// Scales down a Deployment whose two pods are busy.
async fn begin_hold(release: &Installation) -> Result<(Vec<Value>, Value)> {
    let admin = &release.admin;
    admin.create(&workload("held", 2)).await?;
    let pods = release.until_ready("app=held", 2).await?;
    for pod in &pods {
        release.set_load(pod, 3).await?;
    }
    admin.kubectl(&["scale", "deployment/held", "--replicas=1"]).await?;
    Ok((pods, eventually("the scale-down is held", async || start_of_hold(admin).await).await))
}

async fn start_of_hold(admin: &User) -> Result<Option<Value>> {
    let held = admin.list("apps/v1", "ReplicaSet", "app=held,quarterdeck.dev/held").await?;
    Ok(held.first().map(|it| it["metadata"]["labels"]["quarterdeck.dev/held-since"].clone()))
}

/// Keeps asking for a scale-down that another webhook refuses, so that the victim stays marked.
async fn begin_marking(release: &Installation) -> Result<(Value, JoinSet<()>)> {
    let admin = release.admin.clone();
    let set = merged(
        workload("marked", 2),
        &json!({"kind": "ReplicaSet", "metadata": {"labels": {"refused": "true"}}}),
    );
    admin.create(&set).await?;
    let pods = release.until_ready("app=marked", 2).await?;
    admin.patch(&pods[0], &json!({"metadata": {"annotations": {COST: "5", "load": "0"}}})).await?;
    release.set_load(&pods[1], 3).await?;
    let rule = json!({"apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["replicasets"], "operations": ["UPDATE"]});
    let webhook = json!({
        "name": "refuses.example.com",
        "rules": [rule],
        "objectSelector": {"matchLabels": {"refused": "true"}},
        "clientConfig": {"service": {"namespace": "default", "name": "missing"}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    });
    let kind = "ValidatingWebhookConfiguration";
    let configuration = objects::reference("admissionregistration.k8s.io/v1", kind, "", "refuses");
    admin.create(&merged(configuration, &json!({"webhooks": [webhook]}))).await?;
    let touch = json!({"metadata": {"annotations": {"a": "b"}}});
    eventually("the other webhook refuses", async || admin.patch(&set, &touch).await.is_err())
        .await;

    let retries = JoinSet::from_iter([async move {
        while admin.patch(&set, &json!({"spec": {"replicas": 1}})).await.is_err() {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }]);
    eventually("the idle pod is marked", async || {
        anyhow::Ok(release.admin.get(&pods[0]).await?["metadata"]["annotations"][MARK].is_string())
    })
    .await;
    Ok((pods[0].clone(), retries))
}

/// Leaves one machine with a job, and one that has not joined yet.
async fn begin_buying(admin: &User, cloud: &Cloud) -> Result<[Value; 2]> {
    let jobs =
        ["one", "two"].map(|it| objects::pod_asking(it, "default-scheduler", &json!({"cpu": 16})));
    admin.create(&jobs[0]).await?;
    until_bound(admin, &jobs[0]).await;
    cloud.set("no-join", true)?;
    admin.create(&jobs[1]).await?;
    eventually("a second machine is bought", async || cloud.machines().len() == 2).await;
    Ok(jobs)
}

async fn until_bound(admin: &User, job: &Value) {
    eventually("the job has a node", async || {
        anyhow::Ok(admin.get(job).await?["spec"]["nodeName"].is_string())
    })
    .await;
}
