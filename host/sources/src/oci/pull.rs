//! Fetches the module that a `.yaml`'s `source` names.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use quarterdeck_policy::Artifact;
use quarterdeck_sandbox::Module;

use super::client::Repository;
use super::manifest::{self, KUBEWARDEN_LAYER_TYPE, LAYER_TYPE, Manifest, digest_of};
use super::{Config, block_on, signatures};

const READ_TIMEOUT: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(120);

/// The module, and the digest of its manifest. It blocks.
pub fn pull(config: &Config, source: &Artifact) -> Result<(Vec<u8>, String)> {
    let download = async { tokio::time::timeout(TIMEOUT, download(config, source)).await };
    block_on(async { download.await.context("the registry is too slow")? })
}

/// The digest that a tag stands for now, on the registry's word. It blocks.
pub fn resolve(
    config: &Config,
    Artifact { registry, repository, reference }: &Artifact,
) -> Result<String> {
    block_on(async {
        let mut repository =
            Repository::open(config, (registry, repository), "pull", READ_TIMEOUT)?;
        let path = format!("manifests/{reference}");
        let get = repository.get(&path, manifest::MEDIA_TYPE, manifest::MAX_SIZE);
        Ok(digest_of(
            &tokio::time::timeout(TIMEOUT, get).await.context("the registry is too slow")??,
        ))
    })
}

/// Nothing is taken on the registry's word: the source or a signature pins the manifest, and that
/// pins the layer.
async fn download(config: &Config, source: &Artifact) -> Result<(Vec<u8>, String)> {
    let Artifact { registry, repository, reference } = source;
    ensure!(source.digest().is_some() || config.signatures.is_some(), Artifact::UNPINNED);
    let mut repository = Repository::open(config, (registry, repository), "pull", READ_TIMEOUT)?;
    let manifest = repository
        .get(&format!("manifests/{reference}"), manifest::MEDIA_TYPE, manifest::MAX_SIZE)
        .await?;
    let digest = digest_of(&manifest);
    ensure!(source.digest().is_none_or(|it| it == digest), "the registry sent another manifest");
    if let Some(signers) = &config.signatures {
        signatures::require(&mut repository, &digest, signers).await?;
    }
    let manifest: Manifest =
        serde_json::from_slice(&manifest).context("it is not a single artifact")?;
    let [layer] = &manifest.layers[..] else {
        bail!("it has {} layers, and a plugin has one", manifest.layers.len())
    };
    ensure!(
        [LAYER_TYPE, KUBEWARDEN_LAYER_TYPE].contains(&&*layer.media_type),
        "its layer is not {LAYER_TYPE}"
    );
    ensure!(layer.size <= Module::MAX_SIZE, "it is larger than 128 MiB");
    Ok((repository.blob(layer).await.context("downloading its layer")?.into(), digest))
}
