//! Installing it, running it as two replicas, watching it, and getting out of trouble.

mod certificates;
mod chart;
mod connections;
mod leadership;
mod managed_clusters;
mod monitoring;
mod not_in_force;
mod plugin_objects;
mod proxies;
mod registries;
mod reloads;
mod runbook;
mod signatures;
mod sources;
mod tenants;

use std::path::Path;

use anyhow::Result;
use quarterdeck_testbed::{ControlPlane, Scratch, User, objects};
use serde_json::Value;

use crate::commands::{Ran, quarterdeck};
use crate::probe::entries;

fn validating() -> Value {
    objects::reference(
        "admissionregistration.k8s.io/v1",
        "ValidatingWebhookConfiguration",
        "",
        "quarterdeck",
    )
}

async fn current_entries(cluster: &ControlPlane) -> Result<Vec<String>> {
    Ok(entries(&cluster.admin.get(&validating()).await?))
}

/// Installs what `quarterdeck crds` prints.
pub async fn install_definitions(admin: &User) -> Result<()> {
    let files = Scratch::new()?;
    let file = files.write("crds.yaml", quarterdeck(files.path(), &["crds"], "")?.stdout)?;
    let applied = admin.kubectl_output(&["apply", "-f", file.to_str().unwrap()]).await?;
    assert_eq!(String::from_utf8(applied.stderr)?, "");
    admin.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]).await.map(drop)
}

/// Runs a command that is given nothing but a kubeconfig. The stand-in Service goes on meanwhile.
async fn as_user(user: &User, args: &'static [&'static str]) -> Result<Ran> {
    let kubeconfig = format!("--kubeconfig={}", user.kubeconfig().display());
    tokio::task::spawn_blocking(move || {
        quarterdeck(Path::new("/"), &[args, &[&kubeconfig]].concat(), "")
    })
    .await?
}
