//! Each feature works in a pod with the others off, and so with only its own permissions.

use anyhow::{Result, ensure};
use quarterdeck_testbed::chart::{RELEASE, helm};
use quarterdeck_testbed::objects::{self, merged};
use quarterdeck_testbed::{eventually, may_run_a_real_node};
use quarterdeck_tools::image::Variant;
use quarterdeck_tools::{programs, workspace};
use serde_json::{Value, json};

use crate::images::Image;
use crate::installation::{Installation, quick_to_stop, stock, workload};

fn only(feature: &Value) -> Value {
    let off = json!({"pluginObjects": false, "decisionReviews": false});
    merged(json!({"replicas": 1, "config": off}), feature)
}

#[tokio::test]
async fn each_feature_works_with_the_others_off() -> Result<()> {
    if !may_run_a_real_node()? {
        return Ok(());
    }
    let release =
        &Installation::new(&only(&json!({"config": {"scheduler": {"enabled": true}}}))).await?;
    release.until_running(&objects::pod_asking("direct", "quarterdeck", &json!({}))).await?;
    release.check_permissions().await?;
    scale_down(release).await?;
    audit(release).await?;
    capacity(release).await?;
    pools(release).await?;
    extender(release).await?;
    node(release).await
}

impl Installation {
    async fn until_running(&self, pod: &Value) -> Result<()> {
        let pod = self.admin.create(&quick_to_stop(pod.clone())).await?;
        eventually("the pod runs", async || {
            let (pod, pods) =
                (self.admin.get(&pod).await?, self.admin.list("v1", "Pod", "").await?);
            ensure!(objects::is_ready(&pod), "{}", self.describe(&pods));
            Ok(())
        })
        .await;
        Ok(())
    }

    async fn check_permissions(&self) -> Result<()> {
        let pods = [self.pods("daemon").await?, self.pods("node").await?].concat();
        let logs = self.describe(&pods);
        ensure!(logs.contains("listening") && !logs.contains("forbidden"), "{logs}");
        Ok(())
    }

    async fn apply_file(&self, name: &str) -> Result<()> {
        let file = workspace::root().join("deploy").join(name);
        self.admin.kubectl(&["apply", "-f", file.to_str().unwrap()]).await.map(drop)
    }
}

async fn scale_down(release: &Installation) -> Result<()> {
    let admin = &release.admin;
    release
        .upgrade(&only(&json!({"scaleDown": {"enabled": true}, "plugins": stock("deletion-cost")})))
        .await?;
    admin.create(&workload("web", 3)).await?;
    let pods = release.until_ready("app=web", 3).await?;
    for (pod, load) in pods.iter().zip([0, 7, 0]) {
        release.set_load(pod, load).await?;
    }
    release.until_scale_down_is_guided().await?;
    admin.kubectl(&["scale", "deployment/web", "--replicas=1"]).await?;
    assert_eq!(
        objects::name(&release.until_ready("app=web", 1).await?[0]),
        objects::name(&pods[1])
    );
    eventually("an Event says why", async || {
        anyhow::Ok(
            admin.kubectl(&["events", "--for=deployment/web"]).await?.contains("VictimsPicked"),
        )
    })
    .await;
    release.check_permissions().await
}

async fn audit(release: &Installation) -> Result<()> {
    release.apply_file("policy-report.yaml").await?;
    release
        .upgrade(&only(
            &json!({"config": {"audit": {"enabled": true}}, "plugins": stock("pod-security")}),
        ))
        .await?;
    eventually("the Deployment is audited", async || {
        let reports = release.admin.list("wgpolicyk8s.io/v1alpha2", "PolicyReport", "").await?;
        anyhow::Ok(
            reports.iter().any(|it| it["scope"]["name"] == "web" && it["summary"]["pass"] == 1),
        )
    })
    .await;
    release.check_permissions().await
}

async fn capacity(release: &Installation) -> Result<()> {
    release
        .upgrade(&only(&json!({"config": {"capacity": {"publish": [{"namespace": "default"}]}}})))
        .await?;
    let report = objects::reference("v1", "ConfigMap", "default", "quarterdeck-capacity");
    eventually("the report is published", async || release.admin.get(&report).await).await;
    release.check_permissions().await
}

/// The driver needs the variant of the image that has a shell and git.
async fn pools(release: &Installation) -> Result<()> {
    let command = json!({
        "create": ["sh", "-c", "git init --quiet /tmp/machines/$0", "{name}"],
        "delete": ["sh", "-c", "rm -r /tmp/machines/$0", "{name}"],
        "list": ["sh", "-c", "mkdir -p /tmp/machines && ls /tmp/machines"],
    });
    let template = json!({"resources": {"cpu": 1000, "memory": "64Gi"}});
    let pool = json!({"name": "large", "maximum": 1, "template": template, "driver": {"command": command}});
    release
        .upgrade(&only(&json!({"config": {"pools": [pool]}, "plugins": stock("pool-autoscaler")})))
        .await?;
    let large = release
        .admin
        .create(&objects::pod_asking("large", "default-scheduler", &json!({"cpu": 900})))
        .await?;
    let daemon = release.pods("daemon").await?;
    let uid = daemon[0]["metadata"]["uid"].as_str().unwrap();
    let machines = format!("pods/{uid}/volumes/kubernetes.io~empty-dir/scratch/machines");
    let machines = release.cluster.node.kubelet_dir().join(machines);
    eventually("the driver has made a machine", async || {
        let mut made = machines.read_dir().into_iter().flatten().flatten();
        ensure!(
            made.any(|it| it.path().join(".git/HEAD").exists()),
            "{}",
            release.describe(&daemon)
        );
        Ok(())
    })
    .await;
    release.admin.delete(&large).await?;
    release.check_permissions().await
}

async fn extender(release: &Installation) -> Result<()> {
    let (admin, program) = (&release.admin, programs::kubernetes("kube-scheduler")?);
    let image = Image::of(&program, &[], "kube-scheduler", Variant::Plain)?;
    release.cluster.node.import(&image.archive)?;
    let second = json!({"enabled": true, "replicas": 1, "image": image.name});
    helm(admin, "upgrade", &only(&json!({"kubeScheduler": second}))).await?;
    // In place of the cluster's DNS.
    let service = admin.get(&objects::reference("v1", "Service", RELEASE, RELEASE)).await?;
    let alias =
        json!({"ip": service["spec"]["clusterIP"], "hostnames": ["quarterdeck.quarterdeck.svc"]});
    let spec = json!({"strategy": {"type": "Recreate", "rollingUpdate": null}, "template": {"spec": {"hostAliases": [alias]}}});
    let deployment =
        objects::reference("apps/v1", "Deployment", RELEASE, "quarterdeck-kube-scheduler");
    admin.patch(&deployment, &json!({"spec": spec})).await?;
    release.until_rolled_out().await?;
    release
        .until_running(&objects::pod_asking("extended", "quarterdeck-extended", &json!({})))
        .await?;
    release.check_permissions().await
}

async fn node(release: &Installation) -> Result<()> {
    let (admin, node) = (&release.admin, &release.cluster.node);
    release.apply_file("node-resource-topology.yaml").await?;
    let labels = json!({"kubernetes.io/os": "linux", "liqo.io/type": "virtual-node"});
    let liqo = json!({"metadata": {"labels": labels}, "spec": {"unschedulable": true}});
    admin.create(&merged(objects::node("liqo"), &liqo)).await?;
    let daemon = json!({
        "enabled": true,
        "plugins": stock("numa-policy"),
        "nriDir": node.nri_socket().parent(),
        "kubeletDir": node.kubelet_dir(),
    });
    helm(admin, "upgrade", &only(&json!({"node": daemon}))).await?;
    eventually("the node daemon runs on the real node alone", async || {
        let pods = release.pods("node").await?;
        ensure!(matches!(&pods[..], [it] if objects::is_ready(it)), "{}", release.describe(&pods));
        Ok(())
    })
    .await;
    let whole_cpu = json!({"cpu": 1, "memory": "64Mi"});
    release.until_running(&objects::pod_asking("pinned", "default-scheduler", &whole_cpu)).await?;
    let cpus = node.cpuset("pinned")?;
    assert!(cpus.parse::<u32>().is_ok_and(|it| it > 0), "it is on the CPUs {cpus}");
    let topology =
        objects::reference("topology.node.k8s.io/v1alpha2", "NodeResourceTopology", "", "real");
    eventually("the topology is published", async || admin.get(&topology).await).await;
    release.check_permissions().await
}
