//! Whose signatures are accepted.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use quarterdeck_formats::config::or_default;
use quarterdeck_formats::file::{self, MIB};
use serde::Deserialize;
use serde_json::{Value, json};
use sigstore_verify::crypto::VerificationKey;
use sigstore_verify::trust_root::{SIGSTORE_PRODUCTION_TRUSTED_ROOT, TrustedRoot};
use sigstore_verify::types::{Artifact, Bundle, DerPublicKey, SignatureBytes};
use sigstore_verify::{VerificationPolicy, Verifier};

/// The `registries.signatures` key of the daemon's configuration.
#[derive(Debug, Default, Clone, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Signers {
    /// Each is the text of a `cosign.pub`.
    #[serde(deserialize_with = "or_default")]
    keys: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    keyless: Vec<Identity>,
    trusted_root_file: Option<PathBuf>,
    /// The text of that file, or else of the public Sigstore's.
    #[serde(skip)]
    trusted_root: String,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Identity {
    issuer: String,
    /// A `*` at the end stands for any rest, such as a workflow's git tag.
    identity: String,
}

impl Signers {
    pub(super) const UNKNOWN_KEY: &str = "a signature is not by one of the `keys`";

    pub fn prepare(&mut self) -> Result<()> {
        ensure!(!self.keys.is_empty() || !self.keyless.is_empty(), "give `keys` or `keyless`");
        for (index, pem) in self.keys.iter().enumerate() {
            key(pem).with_context(|| format!("keys[{index}]"))?;
        }
        for (index, Identity { identity, .. }) in self.keyless.iter().enumerate() {
            // Anything looser could be met by a name that a stranger registers.
            let start = identity.strip_suffix('*').unwrap_or(identity);
            let is_safe =
                start == identity || start.ends_with(['/', '@']) || start.contains("@refs/");
            ensure!(
                is_safe && !start.contains('*'),
                "keyless[{index}]: `identity` may have one `*`, at its end, after `/` or in a git ref"
            );
        }
        self.trusted_root = SIGSTORE_PRODUCTION_TRUSTED_ROOT.into();
        if let Some(path) = self.trusted_root_file.clone() {
            let mut read = || {
                self.trusted_root = file::decode(&file::read(&path, MIB)?)?;
                anyhow::Ok(Verifier::new(&TrustedRoot::from_json(&self.trusted_root)?)?)
            };
            read().with_context(|| path.display().to_string())?;
        }
        Ok(())
    }

    /// A text that differs whenever another signature could be accepted.
    pub fn fingerprint(&self) -> String {
        let keyless = Vec::from_iter(self.keyless.iter().map(|it| [&it.issuer, &it.identity]));
        json!([self.keys, keyless, self.trusted_root]).to_string()
    }

    /// Whether one of the keys made a signature. A transparency log adds nothing to a known key.
    pub(super) fn has_key_of(&self, signed: &[u8], signature: Vec<u8>) -> bool {
        let signature = SignatureBytes::new(signature);
        self.keys.iter().flat_map(|it| key(it)).any(|it| it.verify(signed, &signature).is_ok())
    }

    /// Checks the certificate at the time that the log gives, the log's entry, and who signed.
    pub(super) fn check_keyless<'a>(
        &self,
        signed: impl Into<Artifact<'a>>,
        bundle: &Value,
    ) -> Result<()> {
        ensure!(!self.keyless.is_empty(), Self::UNKNOWN_KEY);
        let root = TrustedRoot::from_json(&self.trusted_root)?;
        let mut policy = VerificationPolicy::any_identity();
        // A private Sigstore need not log its certificates.
        if root.ctlogs.is_empty() {
            policy = policy.skip_sct();
        }
        let bundle = Bundle::from_json(&bundle.to_string()).context("reading a bundle")?;
        let verified = Verifier::new(&root)?.verify(signed, &bundle, &policy)?;
        let issuer = verified.issuer().unwrap_or_default();
        let identity = verified.identity().map(|it| it.as_str()).unwrap_or_default();
        let is_meant = |it: &Identity| match it.identity.strip_suffix('*') {
            Some(start) => identity.starts_with(start),
            None => identity == it.identity,
        };
        ensure!(
            self.keyless.iter().any(|it| it.issuer == issuer && is_meant(it)),
            "a signature is by {identity}, of the issuer {issuer}"
        );
        Ok(())
    }
}

fn key(pem: &str) -> Result<VerificationKey> {
    let read = || anyhow::Ok(VerificationKey::from_spki(&DerPublicKey::from_pem(pem)?)?);
    read().context("it is not a public key; give the text of cosign.pub")
}
