//! Whose signatures are accepted.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use quarterdeck_formats::config::or_default;
use quarterdeck_formats::file::{self, MIB};
use serde::Deserialize;
use serde_json::{Value, json};
use sigstore_verify::crypto::{SigningScheme, VerificationKey};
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
            verifiers(pem).with_context(|| format!("keys[{index}]"))?;
        }
        for (index, Identity { identity, .. }) in self.keyless.iter().enumerate() {
            // Anything looser could be met by a name that a stranger registers.
            let start = identity.strip_suffix('*').unwrap_or(identity);
            let names_an_owner =
                start.split_once("://").is_some_and(|it| it.1.matches('/').count() >= 2);
            let ends_a_part = start.ends_with(['/', '@']) || start.contains("@refs/");
            ensure!(
                (start == identity || (names_an_owner && ends_a_part)) && !start.contains('*'),
                "keyless[{index}]: `identity` may end in `*` only after https://HOST/OWNER/, and \
                 there only after a `/` or an `@`, or in a git ref"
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
        self.keys
            .iter()
            .flat_map(|it| verifiers(it))
            .flatten()
            .any(|it| it.verify(signed, &signature).is_ok())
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

/// cosign signs a hash with an Ed25519 key, where other signers sign the message.
fn verifiers(pem: &str) -> Result<Vec<VerificationKey>> {
    let der = DerPublicKey::from_pem(pem).ok();
    let der = der.context("it is not a public key; give the text of cosign.pub")?;
    let of_hash = VerificationKey::from_spki_with_scheme(&der, SigningScheme::Ed25519Ph);
    Ok([VerificationKey::from_spki(&der)?].into_iter().chain(of_hash).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_that_a_stranger_could_meet_is_refused() {
        let accepts = |identity: &str| {
            let signers = json!({"keyless": [{"issuer": "a", "identity": identity}]});
            Signers::deserialize(signers).unwrap().prepare().is_ok()
        };
        for identity in ["release@*", "https://*", "https://a.dev/*", "https://a.dev/team*", "*"] {
            assert!(!accepts(identity), "{identity}");
        }
        for identity in ["me@a.dev", "https://a.dev/team/*", "https://a.dev/team/b@refs/tags/v*"] {
            assert!(accepts(identity), "{identity}");
        }
    }
}
