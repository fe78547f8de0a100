//! Choosing how a daemon starts.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use quarterdeck_formats::config;
use quarterdeck_tools::workspace;
use serde_json::{Value, json};

use super::{Daemon, Launcher};
use crate::objects::merged;
use crate::{
    ControlPlane, PluginDir, Scratch, User, chart, daemon_binary, free_address, retry_taken_ports,
    stock_plugin,
};

/// The settings of a [`Daemon`] that has not started yet.
#[must_use]
#[derive(Default)]
pub struct DaemonBuilder {
    binary: Option<PathBuf>,
    kubeconfig: Option<PathBuf>,
    /// Who installs the chart's roles, and the values beyond those that follow from the files.
    chart: Option<(User, Value)>,
    objects: Vec<Value>,
    config: Option<String>,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    stock: Vec<(String, Option<String>)>,
    plugins: Option<PluginDir>,
    cold_cache: bool,
    cache_dir: Option<PathBuf>,
}

impl Daemon {
    /// A daemon for this cluster, with only the rights that the chart grants for its files.
    pub fn on(cluster: &ControlPlane) -> DaemonBuilder {
        let values = json!({"extender": {"enabled": true}, "scaleDown": {"enabled": true}});
        let builder = DaemonBuilder::default().kubeconfig(cluster.daemon_user.kubeconfig());
        DaemonBuilder { chart: Some((cluster.admin.clone(), values)), ..builder }
    }

    /// A daemon with no cluster, which is given these objects through `--objects`.
    pub fn offline(objects: &[Value]) -> DaemonBuilder {
        DaemonBuilder { objects: objects.to_vec(), ..DaemonBuilder::default() }
    }
}

impl DaemonBuilder {
    /// Runs another binary, if one is given. Where that is `bin/quarterdeck` of a release, stock
    /// plugins come from the release's `plugins`, since it may lack what newer ones import.
    pub fn binary(self, binary: Option<&Path>) -> Self {
        Self { binary: binary.map(Into::into), ..self }
    }

    /// Starts with a stock plugin in the directory.
    pub fn plugin(mut self, name: &str) -> Self {
        self.stock.push((name.to_owned(), None));
        self
    }

    /// Starts with a stock plugin and its YAML in the directory.
    pub fn plugin_with(mut self, name: &str, yaml: &str) -> Self {
        self.stock.push((name.to_owned(), Some(yaml.to_owned())));
        self
    }

    /// Starts with a directory that the caller has filled.
    pub fn plugin_dir(self, plugins: PluginDir) -> Self {
        Self { plugins: Some(plugins), ..self }
    }

    /// Connects as another user than [`ControlPlane::daemon_user`].
    pub fn kubeconfig(self, path: &Path) -> Self {
        Self { kubeconfig: Some(path.to_owned()), chart: None, ..self }
    }

    /// Lets it watch a core resource, for a plugin that comes later.
    pub fn may_watch(mut self, resource: &str) -> Self {
        let rule = json!({"apiGroups": [""], "resources": [resource], "verbs": ["list", "watch"]});
        self.chart
            .iter_mut()
            .for_each(|(_, values)| values["rbac"] = json!({"extraRules": [rule]}));
        self
    }

    /// Keeps compiled code here.
    pub fn cache_dir(self, directory: &Path) -> Self {
        Self { cache_dir: Some(directory.into()), ..self }
    }

    /// Passes `--config` with a file of this YAML.
    pub fn config(self, yaml: &str) -> Self {
        Self { config: Some(yaml.to_owned()), ..self }
    }

    /// Passes `--create-webhooks`.
    pub fn create_webhooks(self) -> Self {
        self.arg("--create-webhooks")
    }

    /// Passes one more argument.
    pub fn arg(mut self, arg: impl Into<OsString>) -> Self {
        self.args.push(arg.into());
        self
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Gives the daemon an empty cache of compiled code. Daemons otherwise share one, which saves
    /// every test from compiling the same plugins.
    pub fn cold_cache(self) -> Self {
        Self { cold_cache: true, ..self }
    }

    /// Starts the daemon and waits until it is ready.
    pub async fn start(self) -> Result<Daemon> {
        let mut daemon = self.spawn().await?;
        daemon.wait_until_ready().await?;
        Ok(daemon)
    }

    /// Starts the daemon and waits only until it listens.
    pub async fn spawn(mut self) -> Result<Daemon> {
        let plugins = self.plugins.take().map_or_else(PluginDir::new, Ok)?;
        for (name, yaml) in &self.stock {
            let released =
                self.binary.as_ref().map(|it| it.with_file_name(format!("../plugins/{name}.wasm")));
            let module =
                released.filter(|it| it.exists()).map_or_else(|| stock_plugin(name), Ok)?;
            yaml.iter().try_for_each(|yaml| plugins.configure(name, yaml))?;
            plugins.install_bytes(name, std::fs::read(module)?)?;
        }
        let binary = self.binary.take().map_or_else(daemon_binary, Ok)?;
        let files = Scratch::new()?;
        let cache_dir = self.cache_dir.take().unwrap_or_else(|| match self.cold_cache {
            true => files.path().join("compiled"),
            false => workspace::target_dir().join("tmp/compiled"),
        });
        self.authorise(&plugins).await?;
        let inputs = self.inputs(&plugins, &files)?;
        let (launcher, process) = retry_taken_ports(async || {
            let launcher = Launcher {
                binary: binary.clone(),
                inputs: inputs.clone(),
                env: self.env.clone(),
                cache_dir: cache_dir.clone(),
                webhook: free_address()?,
                admin: free_address()?,
            };
            let process = launcher.launch(&self.args).await?;
            Ok((launcher, process))
        })
        .await?;
        let args = self.args;
        Ok(Daemon { process, earlier_logs: String::new(), launcher, args, plugins, _files: files })
    }

    async fn authorise(&self, plugins: &PluginDir) -> Result<()> {
        let Some((admin, values)) = &self.chart else { return Ok(()) };
        let config: Value = config::parse(self.config.as_deref().unwrap_or("{}").as_bytes())?;
        let mut derived = json!({"config": {"scheduler": {"enabled": true}}, "plugins": {}});
        for key in [
            "scheduler",
            "audit",
            "pools",
            "poolDrivers",
            "capacity",
            "gatekeeper",
            "policyExceptions",
        ]
        .into_iter()
        .filter(|key| !config[key].is_null())
        {
            json_patch::merge(&mut derived["config"][key], &config[key]);
        }
        for (at, file) in plugins.path().read_dir()?.enumerate() {
            let yaml = config::parse::<Value>(&std::fs::read(file?.path()).unwrap_or_default())
                .unwrap_or_default();
            derived["plugins"][at.to_string()] =
                json!({"grants": yaml["grants"].as_array().unwrap_or(&Vec::new())});
        }
        let mut kinds = Vec::new();
        if config["webhooks"]["create"] == true
            || self.args.iter().any(|it| it == "--create-webhooks")
        {
            kinds.extend(["ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"]);
        }
        if config["replicas"]["enabled"] == true {
            kinds.extend(["Secret", "ConfigMap"]);
        }
        chart::authorise(admin, &merged(derived, values), &kinds).await
    }

    fn inputs(&self, plugins: &PluginDir, files: &Scratch) -> Result<Vec<(&'static str, PathBuf)>> {
        let mut inputs = vec![("--plugins", plugins.path().to_owned())];
        if let Some(kubeconfig) = &self.kubeconfig {
            inputs.push(("--kubeconfig", kubeconfig.clone()));
        } else {
            let list = json!({"apiVersion": "v1", "kind": "List", "items": self.objects});
            inputs.push(("--objects", files.write("objects.json", list.to_string())?));
        }
        if let Some(config) = &self.config {
            inputs.push(("--config", files.write("config.yaml", config)?));
        }
        Ok(inputs)
    }
}
