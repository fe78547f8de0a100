//! A Deployment on a real control plane, whose pods tell their load over HTTP.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{ControlPlane, PodServers, User, objects, try_eventually};

/// The cluster needs the `deployment` and `replicaset` controllers, kubelets, and a daemon, which
/// schedules the pods.
pub struct Workload {
    /// The Deployment, as it was created.
    pub deployment: Value,
    /// Its pods' servers.
    pub servers: PodServers,
    /// The names of its pods when it last [settled](Self::settle), in order.
    pub pods: Vec<String>,
    admin: User,
}

impl Workload {
    /// Creates it with a merge patch applied, in which `PORT` stands for the servers' port, and
    /// waits until it has settled.
    pub async fn create(
        cluster: &ControlPlane,
        name: &str,
        replicas: usize,
        patch: &Value,
    ) -> Result<Self> {
        let (servers, admin) = (PodServers::new()?, cluster.admin.clone());
        let patch =
            serde_json::from_str(&patch.to_string().replace("PORT", &servers.port.to_string()))?;
        let mut deployment = objects::merged(objects::deployment(name, replicas), &patch);
        deployment["spec"]["template"]["spec"]["schedulerName"] = "quarterdeck".into();
        admin.create(&deployment).await?;
        let mut workload = Self { deployment, servers, pods: Vec::new(), admin };
        workload.settle(replicas).await?;
        Ok(workload)
    }

    /// Its pods, with any that are being deleted.
    pub async fn list(&self) -> Result<Vec<Value>> {
        Ok(self.admin.list("v1", "Pod", &self.selector()).await?)
    }

    /// Its ReplicaSets.
    pub async fn sets(&self) -> Result<Vec<Value>> {
        Ok(self.admin.list("apps/v1", "ReplicaSet", &self.selector()).await?)
    }

    /// Patches the Deployment's replicas.
    pub async fn scale(&self, replicas: usize) -> Result<()> {
        Ok(self
            .admin
            .patch(&self.deployment, &json!({"spec": {"replicas": replicas}}))
            .await
            .map(drop)?)
    }

    /// Waits until it has exactly this many pods, all ready, and serves them. New ones are idle.
    /// Returns the names of those that have gone since the last time.
    pub async fn settle(&mut self, replicas: usize) -> Result<BTreeSet<String>> {
        let pods = try_eventually(&format!("there are {replicas} ready pods"), async || {
            // Cheaper to ask for than a thousand pods.
            // A hold keeps the Deployment's own status from being written.
            let ready: u64 = self
                .sets()
                .await?
                .iter()
                .filter_map(|it| it["status"]["readyReplicas"].as_u64())
                .sum();
            ensure!(ready == replicas as u64, "{ready} are");
            let pods = self.list().await?;
            let is_up = |pod: &Value| {
                objects::is_ready(pod) && pod["metadata"]["deletionTimestamp"].is_null()
            };
            Ok((pods.len() == replicas && pods.iter().all(is_up)).then_some(pods))
        })
        .await?;
        self.servers.serve(&pods).await?;
        let mut gone = BTreeSet::from_iter(std::mem::take(&mut self.pods));
        self.pods = pods.iter().map(|pod| objects::name(pod).to_owned()).collect();
        for pod in self.pods.iter().filter(|pod| !gone.remove(*pod)) {
            self.servers.set_load(pod, Some(0.0));
        }
        Ok(gone)
    }

    /// Makes the pods at these positions idle and all others busy. Returns the names of the former.
    pub fn leave_idle(&self, positions: &[usize]) -> BTreeSet<String> {
        for (at, pod) in self.pods.iter().enumerate() {
            self.servers.set_load(pod, Some(if positions.contains(&at) { 0.0 } else { 2.0 }));
        }
        positions.iter().map(|&at| self.pods[at].clone()).collect()
    }

    fn selector(&self) -> String {
        format!("app={}", objects::name(&self.deployment))
    }
}
