//! Plugins in OCI registries, in the CNCF's layout for Wasm: one layer, and a config that describes it.

mod pull;
pub mod push;

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, anyhow, bail};
use docker_credential::{CredentialRetrievalError, DockerCredential};
use oci_client::Client;
use oci_client::client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol};
use oci_client::errors::OciDistributionError;
use oci_client::secrets::RegistryAuth;
use quarterdeck_formats::config::or_default;
use quarterdeck_formats::file::{self, MIB};
use serde::Deserialize;

pub use self::pull::Puller;
use crate::server::certificate::read_bundle;

const CONFIG_TYPE: &str = "application/vnd.wasm.config.v0+json";
const LAYER_TYPE: &str = "application/wasm";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, Default, Clone, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// As Docker's `config.json`. It is read for each use.
    credentials_file: Option<PathBuf>,
    /// Trusted besides the system's authorities.
    ca_file: Option<PathBuf>,
    /// Registries that speak no TLS, besides those on loopback.
    #[serde(deserialize_with = "or_default")]
    plain_http: Vec<String>,
}

impl Config {
    /// A client keeps its credentials and tokens, so each use gets a new one.
    fn client(&self, registry: &str, read_timeout: Duration) -> Result<(Client, RegistryAuth)> {
        let is_local = is_loopback(registry);
        let is_plain = is_local || self.plain_http.iter().any(|it| it == registry);
        let authority = self.ca_file.as_deref().map(read_bundle).transpose()?;
        let certificates = authority.iter().flat_map(|bundle| bundle.certificates());
        let config = ClientConfig {
            protocol: ClientProtocol::HttpsExcept(Vec::from_iter(
                is_plain.then(|| registry.into()),
            )),
            extra_root_certificates: certificates
                .map(|pem| Certificate { encoding: CertificateEncoding::Pem, data: pem.into() })
                .collect(),
            use_monolithic_push: true,
            connect_timeout: Some(CONNECT_TIMEOUT),
            read_timeout: Some(read_timeout),
            user_agent: concat!("quarterdeck/", env!("CARGO_PKG_VERSION")),
            ..ClientConfig::default()
        };
        // The HTTP client takes only the process's provider. It is an error if that is set already.
        #[expect(deprecated, reason = "as in the server, which uses the same provider")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        Ok((Client::try_from(config)?, self.credentials(registry)?))
    }

    fn credentials(&self, registry: &str) -> Result<RegistryAuth> {
        let of_docker = || {
            let folder = env::var_os("DOCKER_CONFIG").map(PathBuf::from);
            Some(folder.or_else(|| Some(env::home_dir()?.join(".docker")))?.join("config.json"))
        };
        match self.credentials_file.clone().or_else(|| of_docker().filter(|it| it.exists())) {
            Some(path) => {
                read_credentials(&path, registry).with_context(|| path.display().to_string())
            }
            None => Ok(RegistryAuth::Anonymous),
        }
    }
}

fn read_credentials(path: &Path, registry: &str) -> Result<RegistryAuth> {
    let json = file::decode(&file::read(path, MIB)?)?;
    let server = if registry == "docker.io" { "https://index.docker.io/v1/" } else { registry };
    match docker_credential::get_credential_from_reader(json.as_bytes(), server) {
        Ok(DockerCredential::UsernamePassword(user, password)) => {
            Ok(RegistryAuth::Basic(user, password))
        }
        Ok(DockerCredential::IdentityToken(_)) => {
            bail!("identity tokens are not supported; log in with a password or an access token")
        }
        // A helper fails for a registry that it has nothing for, which may well be public.
        Err(
            CredentialRetrievalError::NoCredentialConfigured
            | CredentialRetrievalError::HelperFailure { .. },
        ) => Ok(RegistryAuth::Anonymous),
        Err(CredentialRetrievalError::ConfigReadError) => {
            bail!("it is not JSON as in Docker's config.json")
        }
        Err(error) => bail!("reading the credentials for {registry}: {error}"),
    }
}

fn is_loopback(registry: &str) -> bool {
    let host = registry
        .rsplit_once(':')
        .filter(|(_, port)| !port.ends_with(']'))
        .map_or(registry, |it| it.0);
    host == "localhost"
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// What went wrong, without the client's layers around it.
fn cause(error: OciDistributionError) -> anyhow::Error {
    match error {
        OciDistributionError::UnauthorizedError { .. }
        | OciDistributionError::ServerError { code: 401 | 403, .. } => {
            anyhow!("the registry refuses these credentials, or wants some")
        }
        OciDistributionError::RegistryError { envelope, .. } => {
            anyhow!("the registry says: {envelope}")
        }
        OciDistributionError::RequestError(error) => {
            anyhow!("cannot reach the registry: {}", anyhow::Error::from(error).root_cause())
        }
        other => other.into(),
    }
}

/// Callers may be on a thread of the async runtime, or on one that has none.
fn block_on<T: Send>(work: impl Future<Output = Result<T>> + Send) -> Result<T> {
    let run = || tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work);
    thread::scope(|scope| {
        thread::Builder::new()
            .spawn_scoped(scope, run)?
            .join()
            .map_err(|_| anyhow!("the registry's answer could not be handled"))?
    })
}
