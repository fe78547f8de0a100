//! The certificate that the daemon serves, and how it is replaced without a failed request.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::RwLock;
use quarterdeck_formats::file::{self, MIB};
use rustls::client::verify_server_name;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::sync::watch;

use super::authority::Mint;
use super::bundle::Bundle;
use crate::Complaints;
use crate::admission::Registered;
use crate::config::TlsFiles;

pub const POLL: Duration = Duration::from_secs(2);

pub enum Origin {
    /// With the name that the API server will call, if that is known.
    Files(TlsFiles, Option<String>),
    Mint(Box<Mint>),
}

#[derive(Debug, Default)]
pub struct Certificate {
    serving: RwLock<Option<Identity>>,
    /// What clients should trust: the authority of what is served, and of what is about to be.
    pub bundle: watch::Sender<Bundle>,
}

#[derive(Debug, Clone)]
pub struct Identity {
    key: Arc<CertifiedKey>,
    authority: Bundle,
}

impl Origin {
    pub async fn identity(&mut self) -> Result<Identity> {
        match self {
            Self::Files(files, name) => Identity::read(files, name.as_deref()),
            Self::Mint(mint) => mint.identity().await,
        }
    }
}

impl Certificate {
    pub fn serve(&self, identity: Identity) {
        self.bundle.send_modify(|bundle| *bundle = bundle.with(&identity.authority));
        *self.serving.write() = Some(identity);
    }

    /// Takes up each new certificate, and keeps what it has while that is half written or cannot
    /// be read. It is served once the webhook entries have trusted it for a whole poll.
    pub async fn follow(
        self: Arc<Self>,
        mut origin: Origin,
        registered: watch::Receiver<Registered>,
    ) {
        let (mut complaints, mut trusted) = (Complaints::default(), None);
        loop {
            tokio::time::sleep(POLL).await;
            let next = origin.identity().await;
            if let Some(error) = complaints.news(&next) {
                tracing::warn!(error, "keeping the current certificate");
            }
            let (Ok(next), Some(current)) = (next, self.serving.read().clone()) else { continue };
            let bundle = current.authority.with(&next.authority);
            self.bundle.send_if_modified(|old| std::mem::replace(old, bundle.clone()) != bundle);
            if next != current && trusted.as_ref() == Some(&next.authority) {
                self.serve(next.clone());
                tracing::info!("certificate reloaded");
            }
            trusted = registered.borrow().trusts(&next.authority).then_some(next.authority);
        }
    }
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.serving.read().as_ref()?.key.clone())
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.key.cert == other.key.cert && self.authority == other.authority
    }
}

impl Identity {
    pub fn new(
        chain: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'static>,
        authority: Bundle,
    ) -> Result<Self> {
        #[expect(deprecated, reason = "as in the server, which uses the same provider")]
        let key = CertifiedKey::from_der(chain, key, &rustls::crypto::ring::default_provider())?;
        Ok(Self { key: key.into(), authority })
    }

    fn read(files: &TlsFiles, name: Option<&str>) -> Result<Self> {
        let chain = read_pem(&files.cert_file, certificates)?;
        if let Some((leaf, name)) = chain.first().zip(name) {
            // Otherwise a rollout would replace good replicas with ones that nobody can call.
            let checked =
                verify_server_name(&ParsedCertificate::try_from(leaf)?, &name.try_into()?);
            checked.with_context(|| format!("{} is not for {name}", files.cert_file.display()))?;
        }
        let key = read_pem(&files.key_file, |pem| Ok(PrivateKeyDer::from_pem_slice(pem)?))?;
        // The API server accepts a certificate as its own authority.
        let authority = read_bundle(files.ca_file.as_ref().unwrap_or(&files.cert_file))?;
        Self::new(chain, key, authority).with_context(|| {
            format!("pairing {} with {}", files.cert_file.display(), files.key_file.display())
        })
    }
}

pub fn read_bundle(path: &Path) -> Result<Bundle> {
    read_pem(path, |pem| certificates(pem).map(|_| Bundle::read(&String::from_utf8_lossy(pem))))
}

fn read_pem<T>(path: &Path, parse: fn(&[u8]) -> Result<T>) -> Result<T> {
    file::read(path, MIB).and_then(|pem| parse(&pem)).with_context(|| path.display().to_string())
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let certificates = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>()?;
    ensure!(!certificates.is_empty(), "it holds no certificate");
    Ok(certificates)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_in_the_file_is_not_published_and_a_certificate_for_another_name_is_refused() {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, made.signing_key.serialize_pem() + &made.cert.pem()).unwrap();
        let files =
            TlsFiles { cert_file: file.path().into(), key_file: file.path().into(), ca_file: None };

        assert_eq!(
            Identity::read(&files, Some("localhost")).unwrap().authority.to_string(),
            made.cert.pem()
        );
        let error = Identity::read(&files, Some("a.b.svc")).unwrap_err().to_string();
        assert!(error.ends_with("is not for a.b.svc"), "{error}");
    }
}
