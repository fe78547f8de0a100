//! Finds the cosign signatures of a manifest, in both of the places where cosign puts them.

mod forms;
mod signers;

use anyhow::{Context, Result, anyhow, ensure};
use quarterdeck_formats::text::one_line;
use serde::Deserialize;

pub use self::signers::Signers;
use super::client::Repository;
use super::manifest::{self, Descriptor, Manifest};

const INDEX_TYPE: &str = "application/vnd.oci.image.index.v1+json";
const MANIFEST_TYPES: &str = "application/vnd.oci.image.manifest.v1+json, application/vnd.docker.distribution.manifest.v2+json";
/// For each of the two places.
const MAX_SIGNATURES: usize = 64;
const MAX_SIGNATURE_SIZE: u64 = 256 << 10;

#[derive(Deserialize)]
struct Index {
    manifests: Option<Vec<Descriptor>>,
}

/// One good signature is enough, whatever lies beside it.
pub async fn require(repository: &mut Repository, digest: &str, signers: &Signers) -> Result<()> {
    let tag = digest.replace(':', "-");
    let mut search = Search { repository, digest, signers, failure: None };
    let referrers = search.referrers(&tag).await.context("listing its referrers");
    let referrers = search.unless_failed(referrers).unwrap_or_default();
    for reference in referrers.into_iter().chain([format!("{tag}.sig")]) {
        let is_good = search.has_good_layer(&reference).await;
        if search.unless_failed(is_good) == Some(true) {
            return Ok(());
        }
    }
    Err(match search.failure {
        Some(cause) => {
            anyhow!("{digest} has no signature that `registries.signatures` accepts: {cause}")
        }
        None => anyhow!("{digest} is not signed, and `registries.signatures` requires that"),
    })
}

struct Search<'a> {
    repository: &'a mut Repository,
    digest: &'a str,
    signers: &'a Signers,
    /// The first one.
    failure: Option<String>,
}

impl Search<'_> {
    /// The digests of the manifests that refer to the plugin's. cosign 3 puts its bundles there.
    async fn referrers(&mut self, tag: &str) -> Result<Vec<String>> {
        for path in [format!("referrers/{}", self.digest), format!("manifests/{tag}")] {
            if let Some(index) = self.repository.find(&path, INDEX_TYPE, manifest::MAX_SIZE).await?
            {
                let index: Index = serde_json::from_slice(&index)?;
                let mut manifests = index.manifests.unwrap_or_default();
                // Scans and SBOMs pile up, and must not crowd out a signature. Not every registry
                // says which is which. A new signature comes last.
                manifests.reverse();
                manifests.sort_by_key(|it| !forms::looks_like_a_signature(it));
                let digests = manifests.iter().flat_map(Descriptor::checked_digest);
                return Ok(digests.take(MAX_SIGNATURES).map(String::from).collect());
            }
        }
        Ok(Vec::new())
    }

    async fn has_good_layer(&mut self, reference: &str) -> Result<bool> {
        let path = format!("manifests/{reference}");
        let found = self.repository.find(&path, MANIFEST_TYPES, manifest::MAX_SIZE).await?;
        let manifest = found.and_then(|it| serde_json::from_slice::<Manifest>(&it).ok());
        // A bundle has a manifest of its own. Under the tag, one manifest has every signature.
        let most = if reference.ends_with(".sig") { MAX_SIGNATURES } else { 1 };
        for layer in manifest.into_iter().flat_map(|it| it.layers).take(most) {
            if [forms::BUNDLE, forms::SIMPLE_SIGNING].contains(&&*layer.media_type) {
                let checked = self.check(&layer).await;
                if self.unless_failed(checked).is_some() {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    async fn check(&mut self, layer: &Descriptor) -> Result<()> {
        ensure!(layer.size <= MAX_SIGNATURE_SIZE, "a signature is larger than 256 KiB");
        let blob = self.repository.blob(layer).await.context("downloading a signature")?;
        forms::check(layer, &blob, self.digest, self.signers)
    }

    fn unless_failed<T>(&mut self, result: Result<T>) -> Option<T> {
        if let (Err(error), None) = (&result, &self.failure) {
            self.failure = Some(one_line(&format!("{error:#}"), 300).into());
        }
        result.ok()
    }
}
