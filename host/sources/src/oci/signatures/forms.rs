//! cosign's two forms of a signature. Nothing in a payload is believed before its signer is.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use sigstore_verify::types::{DerCertificate, Sha256Hash};

use super::signers::Signers;
use crate::oci::manifest::Descriptor;

/// What cosign 3 writes by default.
pub const BUNDLE: &str = "application/vnd.dev.sigstore.bundle.v0.3+json";
/// What cosign 2 writes by default.
pub const SIMPLE_SIGNING: &str = "application/vnd.dev.cosign.simplesigning.v1+json";

const STATEMENT: &str = "application/vnd.in-toto+json";
const SIGNATURE: &str = "https://sigstore.dev/cosign/sign/v1";
const ELSEWHERE: &str = "a signature is for another artifact";

/// Whether a referrer says that it is a bundle with a signature, and not with an attestation.
pub fn looks_like_a_signature(referrer: &Descriptor) -> bool {
    let said =
        referrer.annotations.as_ref().and_then(|it| it.get("dev.sigstore.bundle.predicateType"));
    said.map_or(referrer.artifact_type.as_deref() == Some(BUNDLE), |it| it == SIGNATURE)
}

/// Checks that a layer is an accepted signer's signature of the manifest `digest`.
pub fn check(layer: &Descriptor, blob: &[u8], digest: &str, signers: &Signers) -> Result<()> {
    match &*layer.media_type {
        BUNDLE => check_bundle(blob, digest, signers),
        _ => check_simple_signing(layer, blob, digest, signers),
    }
}

fn check_bundle(blob: &[u8], digest: &str, signers: &Signers) -> Result<()> {
    let bundle: Value = serde_json::from_slice(blob).context("reading a bundle")?;
    let (envelope, hash) = (&bundle["dsseEnvelope"], digest.trim_start_matches("sha256:"));
    ensure!(envelope["payloadType"] == STATEMENT, "a bundle holds no in-toto statement");
    // The verifier must check the very part that is read here.
    ensure!(bundle["messageSignature"].is_null(), "a bundle holds two kinds of signature");
    let payload = decode(&envelope["payload"])?;
    let head = format!("DSSEv1 {} {STATEMENT} {} ", STATEMENT.len(), payload.len());
    let signature = decode(&envelope["signatures"][0]["sig"])?;
    if !signers.has_key_of(&[head.as_bytes(), &payload].concat(), signature) {
        let is_keyless = bundle["verificationMaterial"]["publicKey"].is_null();
        ensure!(is_keyless, Signers::UNKNOWN_KEY);
        signers.check_keyless(Sha256Hash::from_hex(hash)?, &bundle)?;
    }
    let statement: Value = serde_json::from_slice(&payload).context("reading a statement")?;
    // The same signer may well attest that a scan of the plugin has failed.
    ensure!(statement["predicateType"] == SIGNATURE, "an attestation is no signature");
    let mut subjects = statement["subject"].as_array().into_iter().flatten();
    ensure!(subjects.any(|it| it["digest"]["sha256"] == hash), ELSEWHERE);
    Ok(())
}

fn check_simple_signing(
    layer: &Descriptor,
    payload: &[u8],
    digest: &str,
    signers: &Signers,
) -> Result<()> {
    let annotations = json!(layer.annotations);
    let signature = &annotations["dev.cosignproject.cosign/signature"];
    if !signers.has_key_of(payload, decode(signature)?) {
        let certificate = annotations["dev.sigstore.cosign/certificate"].as_str();
        let certificate = certificate.filter(|it| !it.is_empty()).context(Signers::UNKNOWN_KEY)?;
        let promise = annotations["dev.sigstore.cosign/bundle"].as_str();
        let promise = promise.context("a keyless signature is in no transparency log")?;
        signers.check_keyless(payload, &as_bundle(signature, certificate, promise)?)?;
    }
    let payload: Value =
        serde_json::from_slice(payload).context("reading a signature's payload")?;
    let critical = &payload["critical"];
    ensure!(critical["type"] == "cosign container image signature", "a payload is not cosign's");
    ensure!(critical["image"]["docker-manifest-digest"] == digest, ELSEWHERE);
    Ok(())
}

/// The same facts as a bundle of version 0.1, since the verifier takes only bundles.
fn as_bundle(signature: &Value, certificate: &str, promise: &str) -> Result<Value> {
    let promise: Value = serde_json::from_str(promise).context("reading the log's promise")?;
    let (entry, certificate) = (&promise["Payload"], DerCertificate::from_pem(certificate)?);
    let log = Sha256Hash::from_hex(entry["logID"].as_str().unwrap_or_default())?;
    let entry = json!({
        "logIndex": entry["logIndex"].to_string(),
        "logId": {"keyId": BASE64_STANDARD.encode(log.as_bytes())},
        "kindVersion": {"kind": "hashedrekord", "version": "0.0.1"},
        "integratedTime": entry["integratedTime"].to_string(),
        "inclusionPromise": {"signedEntryTimestamp": promise["SignedEntryTimestamp"]},
        "canonicalizedBody": entry["body"],
    });
    let chain =
        json!({"certificates": [{"rawBytes": BASE64_STANDARD.encode(certificate.as_bytes())}]});
    Ok(json!({
        "mediaType": "application/vnd.dev.sigstore.bundle+json;version=0.1",
        "verificationMaterial": {"x509CertificateChain": chain, "tlogEntries": [entry]},
        "messageSignature": {"signature": signature},
    }))
}

fn decode(text: &Value) -> Result<Vec<u8>> {
    BASE64_STANDARD.decode(text.as_str().unwrap_or_default()).context("decoding a signature")
}
