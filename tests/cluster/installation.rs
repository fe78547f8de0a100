//! A release of the chart on a real cluster.

use std::path::Path;

use anyhow::{Result, ensure};
use quarterdeck_testbed::chart::{RELEASE, helm};
use quarterdeck_testbed::{RealCluster, User, objects, try_eventually};
use quarterdeck_tools::image::Variant;
use serde_json::{Value, json};

use crate::images;

pub fn stock(name: &str) -> Value {
    json!({name: {"source": format!("stock:{name}")}})
}

/// The image's only program ignores SIGTERM.
pub fn quick_to_stop(pod: Value) -> Value {
    objects::merged(pod, &json!({"spec": {"terminationGracePeriodSeconds": 0}}))
}

/// A Deployment whose pods get their load from [`Installation::set_load`].
pub fn workload(name: &str, replicas: usize) -> Value {
    let mut deployment = objects::deployment(name, replicas);
    deployment["metadata"]["annotations"] = json!({"quarterdeck.dev/load": "annotation:load"});
    deployment["spec"]["template"] = quick_to_stop(deployment["spec"]["template"].take());
    deployment
}

pub struct Installation {
    pub cluster: RealCluster,
    pub admin: User,
}

impl Installation {
    pub async fn new(values: &Value) -> Result<Self> {
        let this = Self::not_yet_made(&[]).await?;
        helm(&this.admin, "install", values).await?;
        this.until_rolled_out().await?;
        Ok(this)
    }

    /// A cluster that has Quarterdeck's images and some more.
    pub async fn not_yet_made(more_images: &[&Path]) -> Result<Self> {
        let archives = Variant::ALL.map(images::archive);
        let cluster = RealCluster::start().await?;
        archives.iter().chain(more_images).try_for_each(|it| cluster.node.import(it))?;
        Ok(Self { admin: cluster.control_plane.admin.clone(), cluster })
    }

    /// Waits until a selector finds just so many pods that are not being deleted, and all are ready.
    pub async fn until_ready(&self, selector: &str, count: usize) -> Result<Vec<Value>> {
        try_eventually(&format!("{count} pods with {selector} are ready"), async || {
            let mut pods = self.admin.list("v1", "Pod", selector).await?;
            pods.retain(|it| it["metadata"]["deletionTimestamp"].is_null());
            let are_ready = pods.len() == count && pods.iter().all(objects::is_ready);
            ensure!(are_ready, "there are {}: {}", pods.len(), self.describe(&pods));
            Ok(Some(pods))
        })
        .await
    }

    pub async fn until_scale_down_is_guided(&self) -> Result<()> {
        let get = ["get", "validatingwebhookconfiguration", RELEASE, "-o=json"];
        try_eventually("the webhook is registered", async || {
            anyhow::Ok(self.admin.kubectl(&get).await?.contains("scale-down.quarterdeck.dev"))
        })
        .await
    }

    pub async fn set_load(&self, pod: &Value, load: u32) -> Result<()> {
        let patch = json!({"metadata": {"annotations": {"load": load.to_string()}}});
        Ok(self.admin.patch(pod, &patch).await.map(drop)?)
    }

    pub async fn upgrade(&self, values: &Value) -> Result<()> {
        helm(&self.admin, "upgrade", values).await?;
        self.until_rolled_out().await
    }

    /// Waits until the daemon has just the pods that its Deployment asks for, and all are ready.
    pub async fn until_rolled_out(&self) -> Result<()> {
        let deployment = objects::reference("apps/v1", "Deployment", RELEASE, RELEASE);
        try_eventually("the daemon is rolled out", async || {
            let (it, pods) = (self.admin.get(&deployment).await?, self.pods("daemon").await?);
            let (wanted, status) = (&it["spec"]["replicas"], &it["status"]);
            let is_up = |pod: &Value| {
                objects::is_ready(pod) && pod["metadata"]["deletionTimestamp"].is_null()
            };
            ensure!(
                status["observedGeneration"] == it["metadata"]["generation"]
                    && status["updatedReplicas"] == *wanted
                    && *wanted == pods.len()
                    && pods.iter().all(is_up),
                "{status}\n{}",
                self.describe(&pods)
            );
            Ok(())
        })
        .await
    }

    pub async fn pods(&self, component: &str) -> Result<Vec<Value>> {
        Ok(self
            .admin
            .list("v1", "Pod", &format!("app.kubernetes.io/component={component}"))
            .await?)
    }

    /// The state and the log of each pod.
    pub fn describe(&self, pods: &[Value]) -> String {
        let describe = |pod| format!("{}\n{}", json!(pod)["status"], self.cluster.node.log_of(pod));
        Vec::from_iter(pods.iter().map(describe)).join("\n")
    }

    /// Creates or changes a `Plugin`, and waits for it as a user would.
    pub async fn apply_plugin(&self, name: &str, spec: &Value) -> Result<()> {
        let plugin = objects::plugin(name, spec);
        self.admin.apply_spec(&plugin).await?;
        let wait = ["wait", "--for=condition=Ready", "--timeout=120s", "plugin", name];
        let waited = self.admin.kubectl(&wait).await;
        ensure!(waited.is_ok(), "{}", self.admin.get(&plugin).await?["status"]);
        Ok(())
    }
}
