//! Two real control planes, one of which shows the other as a virtual node.

use anyhow::Result;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::objects::{merged, node_with};
use crate::{ControlPlane, Daemon, DaemonBuilder, virtual_kubelet};

/// A provider with its own kube-scheduler, kubelets and publishing daemon, and a consumer.
pub struct Peering {
    /// It has only the node `virtual`, and no scheduler.
    pub consumer: ControlPlane,
    /// The remote cluster. Its `unprivileged` user may read the report, and nothing else.
    pub provider: ControlPlane,
    /// The daemon that publishes the report.
    pub publisher: Daemon,
    _virtual_kubelet: JoinSet<()>,
}

impl Peering {
    /// The virtual node offers `total`. `publish` is merged into the provider's entry of that name.
    pub async fn start(nodes: Vec<Value>, total: &Value, publish: &Value) -> Result<Self> {
        let (consumer, mut provider) =
            tokio::try_join!(ControlPlane::start(), ControlPlane::start())?;
        provider.admin.create_all(nodes).await?;
        provider.start_scheduler("default-scheduler", &json!({})).await?;
        provider.start_kubelets().await?;
        let only_the_report = json!({
            "apiGroups": [""], "resources": ["configmaps"], "resourceNames": ["quarterdeck-capacity"], "verbs": ["get", "watch"],
        });
        provider.grant(&json!([only_the_report])).await?;
        let config =
            json!({"capacity": {"publish": [merged(json!({"namespace": "default"}), publish)]}});
        let publisher = Daemon::on(&provider).config(&config.to_string()).start().await?;

        let labels =
            json!({"liqo.io/type": "virtual-node", "liqo.io/remote-cluster-id": "provider"});
        let node = node_with("virtual", &merged(json!({"pods": "100000"}), total));
        consumer.admin.create(&merged(node, &json!({"metadata": {"labels": labels}}))).await?;
        let mut mirror = JoinSet::new();
        mirror.spawn(virtual_kubelet::run(
            "virtual".into(),
            consumer.admin.clone(),
            provider.admin.clone(),
        ));
        Ok(Self { consumer, provider, publisher, _virtual_kubelet: mirror })
    }

    /// A daemon for the consumer that follows the report. `remote` is merged into its entry.
    pub fn follower(&self, remote: &Value) -> DaemonBuilder {
        let entry = json!({"clusterId": "provider", "namespace": "default", "kubeconfig": self.provider.unprivileged.kubeconfig()});
        Daemon::on(&self.consumer)
            .config(&json!({"capacity": {"remotes": [merged(entry, remote)]}}).to_string())
    }
}
