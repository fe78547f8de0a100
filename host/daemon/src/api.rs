//! Talking to the API server.

use std::path::Path;

use anyhow::{Context, Result};
use kube::Client;
use kube::api::PostParams;
use kube::config::{KubeConfigOptions, Kubeconfig};

/// Marks the daemon's own writes.
pub const FIELD_MANAGER: &str = "quarterdeck";

/// Connects as a kubeconfig says or, without one, as kubectl or a pod would.
pub async fn connect(kubeconfig: Option<&Path>) -> Result<Client> {
    let config = match kubeconfig {
        Some(path) => {
            let read = async {
                let file = Kubeconfig::read_from(path)?;
                kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await
            };
            read.await.with_context(|| format!("reading the kubeconfig {}", path.display()))?
        }
        None => kube::Config::infer()
            .await
            .context("finding a cluster (give --kubeconfig, or --objects to run without one)")?,
    };
    Client::try_from(config).context("making the Kubernetes client")
}

/// For every create and replace.
pub fn own_write() -> PostParams {
    PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() }
}

/// What went wrong, without the client's layers around it.
pub fn cause(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    }
}
