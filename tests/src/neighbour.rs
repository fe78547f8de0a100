//! Installs another project's definitions and webhooks, for its controller that runs outside the cluster.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::http::Certificate;
use crate::{Scratch, User, free_address};

/// A controller that kubebuilder has laid out.
pub struct Neighbour {
    /// Has `tls.crt` and `tls.key` for its webhooks.
    pub files: Scratch,
    /// Where its webhooks must listen.
    pub address: SocketAddr,
}

impl Neighbour {
    /// Installs the stored version of each definition, and the webhooks for some API groups.
    pub async fn install(admin: &User, manifests: &Path, groups: &[&str]) -> Result<Self> {
        let (files, address) = (Scratch::new()?, free_address()?);
        let authority = BASE64_STANDARD.encode(Certificate::generate(&files)?.pem);
        let read = async |path: &str| -> Result<Vec<Value>> {
            let path = manifests.join(path).display().to_string();
            let json =
                admin.kubectl(&["create", "--dry-run=client", "-o=json", "-f", &path]).await?;
            Ok(serde_json::Deserializer::from_str(&json).into_iter().collect::<Result<_, _>>()?)
        };
        for mut definition in read("crd/bases").await? {
            // Kueue starts only once it has put its CA there. With one version, nothing is converted.
            let webhook = json!({"clientConfig": {"url": format!("https://{address}/convert")}, "conversionReviewVersions": ["v1"]});
            definition["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
            definition["spec"]["versions"]
                .as_array_mut()
                .context("no versions")?
                .retain(|it| it["storage"] == true);
            admin.create(&definition).await?;
        }
        admin.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]).await?;
        for mut configuration in read("webhook/manifests.yaml").await? {
            let webhooks = configuration["webhooks"].as_array_mut().context("no webhooks")?;
            webhooks
                .retain(|it| groups.iter().any(|group| it["rules"][0]["apiGroups"][0] == *group));
            for client in webhooks.iter_mut().map(|it| &mut it["clientConfig"]) {
                let path = client["service"]["path"].as_str().context("a webhook has no path")?;
                *client = json!({"url": format!("https://{address}{path}"), "caBundle": authority});
            }
            admin.create(&configuration).await?;
        }
        Ok(Self { files, address })
    }
}
