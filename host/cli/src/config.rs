//! The daemon's configuration file.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use quarterdeck_admission::audit;
use quarterdeck_capacity as capacity;
use quarterdeck_control::replicas;
use quarterdeck_control::tls::TlsFiles;
use quarterdeck_control::webhooks::Webhooks;
use quarterdeck_formats::config::{self, or_default};
use quarterdeck_formats::text::one_line;
use quarterdeck_formats::{file, is_subdomain};
use quarterdeck_gatekeeper as gatekeeper;
use quarterdeck_policy::{Mode, Namespaces, exception, log};
use quarterdeck_pools as pools;
use quarterdeck_sandbox::Sandbox;
use quarterdeck_scale_down as scale_down;
use quarterdeck_scheduler::direct;
use quarterdeck_sources::{Fetcher, Loader, objects, oci};
use serde::Deserialize;

pub const USUAL_NAMESPACE: &str = "quarterdeck";
const POD_NAMESPACE_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    namespace: Option<String>,
    #[serde(deserialize_with = "or_default")]
    protected_namespaces: Vec<String>,
    unconfigured_plugins: Mode,
    pub plugin_objects: bool,
    #[serde(deserialize_with = "or_default")]
    pub plugin_object_limits: objects::Limits,
    #[serde(deserialize_with = "or_default")]
    pub gatekeeper: gatekeeper::Config,
    #[serde(deserialize_with = "or_default")]
    pub policy_exceptions: exception::Config,
    pub decision_reviews: bool,
    cache_dir: Option<PathBuf>,
    #[serde(deserialize_with = "or_default")]
    pub webhooks: Webhooks,
    pub tls: Option<TlsFiles>,
    pub client_ca_file: Option<PathBuf>,
    #[serde(deserialize_with = "or_default")]
    pub replicas: replicas::Config,
    #[serde(deserialize_with = "or_default")]
    pub registries: oci::Config,
    #[serde(deserialize_with = "or_default")]
    pub scheduler: direct::Config,
    #[serde(deserialize_with = "or_default")]
    pub scale_down: scale_down::Config,
    #[serde(deserialize_with = "or_default")]
    pub capacity: capacity::Config,
    #[serde(deserialize_with = "or_default")]
    pub pools: Vec<pools::Pool>,
    #[serde(deserialize_with = "or_default")]
    pub pool_drivers: std::collections::BTreeMap<String, pools::Drivers>,
    #[serde(deserialize_with = "or_default")]
    pub audit: audit::Config,
    pub decision_log: Option<log::Config>,
}

impl Config {
    /// The defaults when there is no file.
    pub fn read(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        file::read(path, config::MAX_SIZE)
            .and_then(|bytes| Self::parse(&bytes))
            .with_context(|| path.display().to_string())
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let mut config: Self = config::parse(bytes)?;
        config.registries.prepare().context("registries")?;
        config.webhooks.validate()?;
        for name in config.namespace.iter().chain(&config.protected_namespaces) {
            ensure!(
                is_subdomain(name) && name.len() <= 63,
                "`{}` is not the name of a namespace",
                one_line(name, 80)
            );
        }
        let has_tilde = config.cache_dir.as_ref().is_some_and(|it| it.starts_with("~"));
        ensure!(!has_tilde, "`cacheDir` must be written out, since only a shell knows `~`");
        config.plugin_object_limits.validate().context("pluginObjectLimits")?;
        config.gatekeeper.validate().context("gatekeeper")?;
        config.scheduler.validate()?;
        config.scale_down.validate()?;
        config.replicas.validate().context("replicas")?;
        if config.replicas.enabled {
            ensure!(
                config.webhooks.server_name().is_some(),
                "`replicas` needs `webhooks.service` or `webhooks.url`, which leads to them all"
            );
            ensure!(
                config.webhooks.name.len() <= 63,
                "with `replicas`, `webhooks.name` is 63 characters at most"
            );
        }
        config.capacity.validate().context("capacity")?;
        pools::validate(&config.pools, &config.pool_drivers)?;
        config.audit.validate().context("audit")?;
        config.decision_log.iter().try_for_each(log::Config::validate).context("decisionLog")?;
        Ok(config)
    }

    pub fn namespaces(&self) -> Namespaces {
        let of_pod = || Some(std::fs::read_to_string(POD_NAMESPACE_FILE).ok()?.trim().to_owned());
        let own = self.namespace.clone().or_else(of_pod).unwrap_or_else(|| USUAL_NAMESPACE.into());
        Namespaces { own, others: self.protected_namespaces.clone() }
    }

    pub fn sandbox(&self) -> Result<std::sync::Arc<Sandbox>> {
        Sandbox::new(self.cache_dir().as_deref())
    }

    pub fn loader(&self) -> Result<Loader> {
        Ok(self.loader_for(self.sandbox()?))
    }

    pub fn loader_for(&self, sandbox: std::sync::Arc<Sandbox>) -> Loader {
        Loader::new(sandbox, self.unconfigured_plugins)
            .with_gatekeeper(self.gatekeeper.clone())
            .fetching(Fetcher(self.registries.clone()))
    }

    fn cache_dir(&self) -> Option<PathBuf> {
        let variable = |name| env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
        let user_cache =
            || variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        self.cache_dir
            .clone()
            .or_else(|| variable("QUARTERDECK_CACHE_DIR"))
            .or_else(|| Some(user_cache()?.join("quarterdeck/compiled")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mistakes_are_named() {
        let cases = [
            ("webhook: {}", "line 1: unknown key `webhook`; did you mean `webhooks`?"),
            ("webhooks: {url: 'http://a'}", "`webhooks.url` must be a plain https:// URL"),
            ("webhooks: {url: 'https://a', service: {namespace: a, name: b}}", "not both"),
            ("tls: {certFile: a}", "keyFile"),
            ("registries:\n  signatures:\n", "signatures: give `keys` or `keyless`"),
            ("registries: {signatures: {keys: [cosign.pub]}}", "keys[0]: it is not a public key"),
            ("registries: {signatures: {keyless: [{identity: a}]}}", "issuer"),
            ("pluginObjectLimits: {registries: ['oci://a.io']}", "like registry.example.com"),
        ];
        for (yaml, expected) in cases {
            let error = format!("{:#}", Config::parse(yaml.as_bytes()).unwrap_err());
            assert!(error.contains(expected), "{yaml}: {error}");
        }
    }
}
