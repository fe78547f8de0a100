//! The certificate that the daemon serves: its own, or one from files that may be rotated.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::RwLock;
use quarterdeck_formats::file::{self, MIB};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::sync::watch;

use crate::config::{Service, TlsFiles, Webhooks};

const POLL: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub struct Certificate {
    serving: RwLock<Identity>,
    /// What the API server should trust, as PEM.
    pub ca_bundle: watch::Sender<String>,
}

#[derive(Debug, Clone)]
struct Identity {
    key: Arc<CertifiedKey>,
    authority: String,
}

impl Certificate {
    /// A certificate for every name by which the daemon may be called, from an authority whose
    /// key is thrown away. It lasts as long as the process.
    pub fn generate(webhooks: &Webhooks, listen: SocketAddr) -> Result<Arc<Self>> {
        let mut names = BTreeSet::from(["localhost", "127.0.0.1", "::1"].map(String::from));
        names.extend(Some(listen.ip()).filter(|ip| !ip.is_unspecified()).map(|ip| ip.to_string()));
        if let Some(Service { namespace, name, .. }) = &webhooks.service {
            names.insert(format!("{name}.{namespace}.svc"));
        }
        if let Some(url) = &webhooks.url {
            let url: axum::http::Uri = url.parse().context("reading `webhooks.url`")?;
            names.extend(url.host().map(|host| host.trim_matches(['[', ']']).to_owned()));
        }
        Ok(Self::new(Identity::generate(names).context("making a certificate")?))
    }

    pub fn from_files(files: &TlsFiles) -> Result<Arc<Self>> {
        Ok(Self::new(Identity::read(files)?))
    }

    fn new(identity: Identity) -> Arc<Self> {
        Arc::new(Self {
            ca_bundle: watch::Sender::new(identity.authority.clone()),
            serving: identity.into(),
        })
    }

    /// Takes up new files, and keeps what it has while they are half written or do not match.
    pub async fn follow(self: Arc<Self>, files: TlsFiles) {
        let mut last_error = None;
        loop {
            tokio::time::sleep(POLL).await;
            let error =
                Identity::read(&files).map(|it| self.rotate(it)).err().map(|it| format!("{it:#}"));
            if error.is_some() && error != last_error {
                tracing::warn!(error, "keeping the current certificate");
            }
            last_error = error;
        }
    }

    /// A new authority is trusted for one poll before its certificate is served.
    fn rotate(&self, next: Identity) {
        let current = self.serving.read().clone();
        if !self.ca_bundle.borrow().contains(&next.authority) {
            self.ca_bundle.send_replace(format!("{}\n{}", next.authority, current.authority));
        } else if next.key.cert != current.key.cert {
            *self.serving.write() = next;
            tracing::info!("certificate reloaded");
        }
    }
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.serving.read().key.clone())
    }
}

impl Identity {
    fn generate(names: BTreeSet<String>) -> Result<Self> {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![rcgen::KeyUsagePurpose::KeyCertSign];
        authority.distinguished_name.push(DnType::CommonName, "Quarterdeck CA");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let mut leaf = CertificateParams::new(Vec::from_iter(names))?;
        leaf.distinguished_name.push(DnType::CommonName, "Quarterdeck");
        leaf.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let chain = vec![leaf.signed_by(&key, &authority)?.der().clone()];
        Self::new(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into()), authority.pem())
    }

    fn read(files: &TlsFiles) -> Result<Self> {
        let (_, chain) = read_pem(&files.cert_file, certificates)?;
        let (_, key) = read_pem(&files.key_file, |pem| Ok(PrivateKeyDer::from_pem_slice(pem)?))?;
        // The API server accepts a certificate as its own authority.
        let (authority, _) =
            read_pem(files.ca_file.as_ref().unwrap_or(&files.cert_file), certificates)?;
        Self::new(chain, key, only_certificates(&authority)).with_context(|| {
            format!("pairing {} with {}", files.cert_file.display(), files.key_file.display())
        })
    }

    fn new(
        chain: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'static>,
        authority: String,
    ) -> Result<Self> {
        #[expect(deprecated, reason = "as in the server, which uses the same provider")]
        let key = CertifiedKey::from_der(chain, key, &rustls::crypto::ring::default_provider())?;
        Ok(Self { key: key.into(), authority })
    }
}

fn read_pem<T>(path: &Path, parse: fn(&[u8]) -> Result<T>) -> Result<(String, T)> {
    let read = || -> Result<_> {
        let pem = file::read(path, MIB)?;
        Ok((String::from_utf8_lossy(&pem).into_owned(), parse(&pem)?))
    };
    read().with_context(|| path.display().to_string())
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let certificates = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>()?;
    ensure!(!certificates.is_empty(), "it holds no certificate");
    Ok(certificates)
}

/// The bundle is published, and the same file may hold the private key.
fn only_certificates(pem: &str) -> String {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    let bodies = pem.split(BEGIN).skip(1).filter_map(|rest| Some(rest.split_once(END)?.0));
    bodies.map(|body| format!("{BEGIN}{body}{END}\n")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_in_the_certificates_file_is_not_published() {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, made.signing_key.serialize_pem() + &made.cert.pem()).unwrap();
        let files =
            TlsFiles { cert_file: file.path().into(), key_file: file.path().into(), ca_file: None };

        assert_eq!(*Certificate::from_files(&files).unwrap().ca_bundle.borrow(), made.cert.pem());
    }
}
