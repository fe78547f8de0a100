//! The manifest of an artifact, as far as a plugin needs it.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub const MEDIA_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
pub const CONFIG_TYPE: &str = "application/vnd.wasm.config.v0+json";
pub const LAYER_TYPE: &str = "application/wasm";
pub const KUBEWARDEN_LAYER_TYPE: &str = "application/vnd.wasm.content.layer.v1+wasm";

/// What the distribution specification says that clients should accept.
pub const MAX_SIZE: u64 = 4 << 20;

/// The order of the fields is part of every pushed plugin's digest.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub schema_version: u8,
    pub media_type: Option<String>,
    pub config: Descriptor,
    pub layers: Vec<Descriptor>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    pub media_type: String,
    pub digest: String,
    pub size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub annotations: Option<BTreeMap<String, String>>,
    #[serde(skip_serializing)]
    pub artifact_type: Option<String>,
}

impl Descriptor {
    /// The digest, once it is known to be safe in a URL.
    pub fn checked_digest(&self) -> Result<&str> {
        let hash = self.digest.strip_prefix("sha256:");
        let is_valid = hash.is_some_and(|it| it.bytes().all(|it| it.is_ascii_hexdigit()));
        ensure!(is_valid, "its digest is not SHA-256");
        Ok(&self.digest)
    }

    pub fn of(media_type: &str, blob: &[u8]) -> Self {
        let (media_type, size) = (media_type.into(), blob.len() as u64);
        Self { media_type, digest: digest_of(blob), size, annotations: None, artifact_type: None }
    }
}

pub fn digest_of(bytes: &[u8]) -> String {
    format!("sha256:{:x}", Sha256::digest(bytes))
}
