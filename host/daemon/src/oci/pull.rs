//! Fetches the module that a `.yaml`'s `source` names.

use std::collections::HashMap;
use std::pin::pin;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::TryStreamExt;
use oci_client::Reference;
use oci_client::manifest::{OCI_IMAGE_MEDIA_TYPE, OciImageManifest};
use parking_lot::Mutex;
use quarterdeck_runtime::{Artifact, Module};
use sha2::{Digest, Sha256};

use super::{Config, LAYER_TYPE, block_on, cause};

const READ_TIMEOUT: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_secs(4);
/// A source that has not been asked for in this long is no longer wanted.
const FORGOTTEN: Duration = Duration::from_secs(600);

pub struct Puller {
    config: Config,
    failed: Mutex<HashMap<Artifact, Failed>>,
}

struct Failed {
    error: String,
    at: Instant,
    retry: Option<JoinHandle<Result<Vec<u8>>>>,
}

impl Puller {
    pub fn new(config: Config) -> Self {
        Self { config, failed: Mutex::default() }
    }

    /// The first try blocks, so that files which arrive together take effect together. Later ones
    /// run in the background, or a dead registry would hold up every other reload.
    pub fn pull(&self, source: &Artifact) -> Result<Vec<u8>> {
        let mut failed = self.failed.lock();
        failed.retain(|_, it| it.at.elapsed() < FORGOTTEN);
        let result = match failed.get_mut(source) {
            None => pull(&self.config, source),
            Some(earlier) => match earlier.retry.take_if(|it| it.is_finished()) {
                Some(retry) => {
                    retry.join().unwrap_or_else(|_| Err(anyhow!("the pull was cut short")))
                }
                None => {
                    if earlier.retry.is_none() && earlier.at.elapsed() >= PAUSE {
                        let (config, source) = (self.config.clone(), source.clone());
                        earlier.retry =
                            thread::Builder::new().spawn(move || pull(&config, &source)).ok();
                    }
                    bail!("{}", earlier.error);
                }
            },
        };
        match &result {
            Ok(_) => failed.remove(source),
            Err(error) => failed.insert(
                source.clone(),
                Failed { error: format!("{error:#}"), at: Instant::now(), retry: None },
            ),
        };
        result
    }
}

fn pull(config: &Config, source: &Artifact) -> Result<Vec<u8>> {
    let download = async { tokio::time::timeout(TIMEOUT, download(config, source)).await };
    block_on(async { download.await.context("the registry is too slow")? })
}

/// Nothing is taken on the registry's word: the source pins the manifest, and that pins the layer.
async fn download(config: &Config, source: &Artifact) -> Result<Vec<u8>> {
    let Artifact { registry, repository, digest } = source.clone();
    let (client, credentials) = config.client(&registry, READ_TIMEOUT)?;
    let image = Reference::with_digest(registry, repository, digest);
    let (manifest, _) = client
        .pull_manifest_raw(&image, &credentials, &[OCI_IMAGE_MEDIA_TYPE])
        .await
        .map_err(cause)?;
    ensure!(digest_of(&manifest) == source.digest, "the registry sent another manifest");
    let manifest: OciImageManifest =
        serde_json::from_slice(&manifest).context("it is not a single artifact")?;
    let [layer] = &manifest.layers[..] else {
        bail!("it has {} layers, and a plugin has one", manifest.layers.len())
    };
    ensure!(layer.media_type == LAYER_TYPE, "its layer is not {LAYER_TYPE}");
    ensure!((0..=Module::MAX_SIZE as i64).contains(&layer.size), "it is larger than 128 MiB");

    // By its digest alone, since a manifest may also list other places to fetch it from.
    let mut pieces =
        pin!(client.pull_blob_stream(&image, layer.digest.as_str()).await.map_err(cause)?);
    let mut wasm = Vec::new();
    while let Some(piece) = pieces.try_next().await.context("downloading its layer")? {
        wasm.extend_from_slice(&piece);
        ensure!(wasm.len() as i64 <= layer.size, "its layer is larger than its manifest says");
    }
    ensure!(digest_of(&wasm) == layer.digest, "the registry sent another layer");
    Ok(wasm)
}

pub(super) fn digest_of(bytes: &[u8]) -> String {
    format!("sha256:{:x}", Sha256::digest(bytes))
}
