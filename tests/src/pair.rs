//! Two replicas behind one address.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::objects::merged;
use crate::{ControlPlane, Daemon, DaemonBuilder, Service, try_eventually};

/// Each has a plugin directory of its own, as pods have.
pub struct Pair {
    /// The replicas. The first one leads at the start.
    pub daemons: [Daemon; 2],
    /// What the webhook entries point at.
    pub service: Service,
}

impl Pair {
    /// `config` is merged into each one's file, and `prepare` gives each its plugins.
    pub async fn start(
        cluster: &ControlPlane,
        config: &Value,
        prepare: impl Fn(DaemonBuilder) -> Result<DaemonBuilder>,
    ) -> Result<Self> {
        Self::behind(Service::new().await?, cluster, config, prepare).await
    }

    /// Like [`start`](Self::start), at an address that is already known.
    pub async fn behind(
        mut service: Service,
        cluster: &ControlPlane,
        config: &Value,
        prepare: impl Fn(DaemonBuilder) -> Result<DaemonBuilder>,
    ) -> Result<Self> {
        let mut start = async || {
            let daemon = prepare(Self::replica(cluster, &service, config))?.start().await?;
            service.add(&daemon);
            anyhow::Ok(daemon)
        };
        let first = start().await?;
        try_eventually("the first replica leads", async || first.leads().await).await?;
        let daemons = [first, start().await?];
        Ok(Self { daemons, service })
    }

    /// One more, which is not yet behind the address.
    pub fn replica(cluster: &ControlPlane, service: &Service, config: &Value) -> DaemonBuilder {
        let shared = json!({"replicas": {"enabled": true}, "webhooks": {"url": format!("https://{}", service.address)}});
        Daemon::on(cluster).config(&merged(shared, config).to_string()).create_webhooks()
    }

    /// Waits until exactly one leads, and returns which.
    pub async fn leader(&self) -> Result<usize> {
        try_eventually("one replica leads", async || {
            let (first, second) = tokio::join!(self.daemons[0].leads(), self.daemons[1].leads());
            ensure!(first != second, "{first} and {second}");
            Ok(Some(usize::from(second)))
        })
        .await
    }

    /// Waits until both find a plugin's entry as it should be.
    pub async fn until_registered(&self, plugin: &str) -> Result<()> {
        for daemon in &self.daemons {
            daemon.until_registered(plugin).await?;
        }
        Ok(())
    }
}
