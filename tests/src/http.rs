//! A lean HTTP/1.1 client for the servers that the testbed starts, and certificates for them.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST};
use http::{HeaderValue, Method, Request};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::Scratch;

/// A server's address, and how to trust it.
#[derive(Clone)]
pub struct Endpoint {
    address: SocketAddr,
    tls: Option<TlsConnector>,
}

impl Endpoint {
    /// A server that speaks plain HTTP.
    pub fn plain(address: SocketAddr) -> Self {
        Self { address, tls: None }
    }

    /// A server whose certificate must come from this authority.
    pub fn tls(address: SocketAddr, authority_pem: &str) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        for certificate in CertificateDer::pem_slice_iter(authority_pem.as_bytes()) {
            roots.add(certificate.context("reading a certificate")?)?;
        }
        #[expect(deprecated, reason = "ring is the one provider that the workspace builds")]
        let config = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
        Ok(Self { address, tls: Some(Arc::new(config).into()) })
    }

    /// Opens a connection to use for many requests.
    pub async fn connect(&self) -> Result<Connection> {
        let connecting = async {
            let tcp = TcpStream::connect(self.address).await?;
            tcp.set_nodelay(true)?;
            match &self.tls {
                Some(tls) => handshake(tls.connect(self.address.ip().into(), tcp).await?).await,
                None => handshake(tcp).await,
            }
        };
        let sender = connecting.await.with_context(|| format!("connecting to {}", self.address))?;
        Ok(Connection { sender, host: self.address.to_string().try_into()? })
    }

    /// Gets a path over a connection of its own.
    pub async fn get(&self, path: &str) -> Result<Response> {
        self.connect().await?.send(Method::GET, path, Bytes::new()).await
    }

    /// Posts JSON over a connection of its own.
    pub async fn post(&self, path: &str, body: &Value) -> Result<Response> {
        self.connect().await?.send(Method::POST, path, body.to_string().into()).await
    }
}

async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> Result<SendRequest<Full<Bytes>>> {
    let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

/// One open connection. It never reconnects or retries, so no failure is hidden.
pub struct Connection {
    sender: SendRequest<Full<Bytes>>,
    host: HeaderValue,
}

impl Connection {
    /// Whether the server has ended it.
    pub fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }

    /// Sends any bytes, labelled as JSON, and reads the whole answer.
    pub async fn send(&mut self, method: Method, path: &str, body: Bytes) -> Result<Response> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(HOST, &self.host)
            .header(CONTENT_TYPE, HeaderValue::from_static("application/json"))
            .body(Full::new(body))?;
        self.sender.ready().await?;
        let (head, body) = self.sender.send_request(request).await?.into_parts();
        let is_last = head.headers.get(http::header::CONNECTION).is_some_and(|it| it == "close");
        Ok(Response {
            status: head.status.as_u16(),
            is_last,
            body: body.collect().await?.to_bytes(),
        })
    }
}

/// A server's answer.
#[derive(Debug)]
pub struct Response {
    /// The HTTP status.
    pub status: u16,
    /// Whether the server says that it will close the connection.
    pub is_last: bool,
    /// The whole body.
    pub body: Bytes,
}

impl Response {
    /// The body, or an error unless the status is 200.
    pub fn text(&self) -> Result<String> {
        let text = String::from_utf8_lossy(&self.body).into_owned();
        ensure!(self.status == 200, "HTTP {}: {text}", self.status);
        Ok(text)
    }

    /// The parsed body, or an error unless the status is 200.
    pub fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.text()?).context("parsing the answer")
    }
}

/// A self-signed certificate for loopback and the `kubernetes` Service, in files that a server can read.
pub struct Certificate {
    /// The certificate, which is also its own authority.
    pub pem: String,
    /// The file that holds the certificate.
    pub file: PathBuf,
    /// The file that holds its private key.
    pub key_file: PathBuf,
}

impl Certificate {
    /// Makes one in a folder, as `tls.crt` and `tls.key`.
    pub fn generate(dir: &Scratch) -> Result<Self> {
        let made = rcgen::generate_simple_self_signed(
            ["127.0.0.1", "localhost", "10.96.0.1"].map(String::from),
        )?;
        let pem = made.cert.pem();
        let file = dir.write("tls.crt", &pem)?;
        Ok(Self { pem, file, key_file: dir.write("tls.key", made.signing_key.serialize_pem())? })
    }
}
