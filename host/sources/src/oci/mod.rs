//! Plugins in OCI registries, in the CNCF's layout for Wasm: one layer, and a config that describes it.

mod client;
mod manifest;
mod pull;
mod push;
mod signatures;

use std::path::{Path, PathBuf};
use std::{env, thread};

use anyhow::{Context, Result, anyhow, bail};
use docker_credential::{CredentialRetrievalError, DockerCredential};
use quarterdeck_formats::config::{or_default, present};
use quarterdeck_formats::file::{self, MIB};
use serde::Deserialize;

pub(crate) use self::pull::pull;
pub use self::pull::resolve;
pub use self::push::{Push, push};
use self::signatures::Signers;

/// A user's name and password.
type Credentials = (String, String);

/// The `registries` key of the daemon's configuration.
#[derive(Debug, Default, Clone, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// As Docker's `config.json`. It is read for each use.
    credentials_file: Option<PathBuf>,
    /// Trusted besides the system's CAs.
    ca_file: Option<PathBuf>,
    /// Registries that speak no TLS, besides those on loopback.
    #[serde(deserialize_with = "or_default")]
    plain_http: Vec<String>,
    /// With this key, a plugin from a registry must be signed. It is an error for it to be empty.
    #[serde(deserialize_with = "present")]
    signatures: Option<Signers>,
}

impl Config {
    /// Checks `signatures`, and reads the files that it names.
    pub fn prepare(&mut self) -> Result<()> {
        self.signatures.iter_mut().try_for_each(Signers::prepare).context("signatures")
    }

    /// What a module with this manifest is cached under. Other signers make it another key.
    pub(crate) fn cache_key(&self, digest: &str) -> String {
        let with_signers =
            |it: &Signers| manifest::digest_of((it.fingerprint() + digest).as_bytes());
        self.signatures.as_ref().map_or_else(|| digest.into(), with_signers)
    }

    fn credentials(&self, registry: &str) -> Result<Option<Credentials>> {
        let of_docker = || {
            let folder = env::var_os("DOCKER_CONFIG").map(PathBuf::from);
            Some(folder.or_else(|| Some(env::home_dir()?.join(".docker")))?.join("config.json"))
        };
        match self.credentials_file.clone().or_else(|| of_docker().filter(|it| it.exists())) {
            Some(path) => {
                read_credentials(&path, registry).with_context(|| path.display().to_string())
            }
            None => Ok(None),
        }
    }
}

fn read_credentials(path: &Path, registry: &str) -> Result<Option<Credentials>> {
    let json = file::decode(&file::read(path, MIB)?)?;
    let server = if registry == "docker.io" { "https://index.docker.io/v1/" } else { registry };
    match docker_credential::get_credential_from_reader(json.as_bytes(), server) {
        Ok(DockerCredential::UsernamePassword(user, password)) => Ok(Some((user, password))),
        Ok(DockerCredential::IdentityToken(_)) => {
            bail!("identity tokens are not supported; log in with a password or an access token")
        }
        // A helper fails for a registry that it has nothing for, which may well be public.
        Err(
            CredentialRetrievalError::NoCredentialConfigured
            | CredentialRetrievalError::HelperFailure { .. },
        ) => Ok(None),
        Err(CredentialRetrievalError::ConfigReadError) => {
            bail!("it is not JSON as in Docker's config.json")
        }
        Err(error) => bail!("reading the credentials for {registry}: {error}"),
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
