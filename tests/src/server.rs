//! Small HTTP servers inside a test or a benchmark.

use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use crate::http::Certificate;

/// Serves over TLS, with the protocols that the daemon offers, until the result is dropped.
pub fn https(
    listener: TcpListener,
    certificate: &Certificate,
    routes: Router,
) -> Result<JoinSet<()>> {
    let chain = vec![CertificateDer::from_pem_file(&certificate.file)?];
    let key = PrivateKeyDer::from_pem_file(&certificate.key_file)?;
    #[expect(deprecated, reason = "ring is the one provider that the workspace builds")]
    let mut config = ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key)?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let service = TowerToHyperService::new(routes.with_state(()));
    let mut server = JoinSet::new();
    server.spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((stream, _)) = listener.accept().await {
            let (acceptor, service) = (acceptor.clone(), service.clone());
            connections.spawn(async move {
                stream.set_nodelay(true)?;
                let stream = TokioIo::new(acceptor.accept(stream).await?);
                auto::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await
            });
        }
    });
    Ok(server)
}
