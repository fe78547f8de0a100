//! `pools` and `poolDrivers` in the daemon's configuration. A pool is also the `spec` of a NodePool.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use quarterdeck_cluster::Taint;
use quarterdeck_formats::config::{duration, or_default};
use quarterdeck_formats::text::one_line;
use quarterdeck_formats::{Labels, Quantity, Selector, is_name, is_subdomain};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

/// Stands for a machine's name in a driver's arguments, its entry, and `nodeName`.
pub(crate) const NAME: &str = "{name}";

/// The state of every machine has to fit one ConfigMap.
const MAX_NODES: u32 = 1000;

/// A set of machines that are all alike.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Pool {
    #[schemars(skip)]
    pub(crate) name: String,
    /// The `pool-sizing` plugin that decides the size of the pool.
    #[serde(default = "stock_plugin")]
    pub(crate) plugin: String,
    /// The smallest number of machines.
    #[serde(default)]
    pub(crate) minimum: u32,
    /// The largest number of machines, at most 1000.
    pub(crate) maximum: u32,
    /// What one machine costs, in a unit that all pools share.
    pub(crate) price: Option<f64>,
    /// Whether pods are evicted from a node that is little used, so that the node can be given back.
    #[serde(default)]
    pub(crate) consolidate: bool,
    /// What a new node will have.
    pub(crate) template: Template,
    /// The name of a driver under `poolDrivers` in the daemon's file.
    #[schemars(with = "String")]
    pub(crate) driver: Drivers,
    /// The name of the Node that a machine registers. `{name}` stands for the machine's name.
    node_name: Option<String>,
    /// How long a machine has to become a ready Node.
    #[serde(default, deserialize_with = "duration")]
    #[schemars(with = "Option<String>")]
    join_timeout: Option<Duration>,
    /// The time between tainting a node and checking that no pod has arrived.
    #[serde(default, deserialize_with = "duration")]
    #[schemars(with = "Option<String>")]
    drain_wait: Option<Duration>,
    /// The pause after a failure. It doubles with each consecutive failure.
    #[serde(default, deserialize_with = "duration")]
    #[schemars(with = "Option<String>")]
    backoff: Option<Duration>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Template {
    /// The node's allocatable resources.
    pub(crate) resources: BTreeMap<Box<str>, Quantity>,
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, String>")]
    pub(crate) labels: Labels,
    #[serde(default, deserialize_with = "or_default")]
    #[schemars(with = "Vec<BTreeMap<String, String>>")]
    pub(crate) taints: Vec<Taint>,
}

/// One way to make and destroy machines.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Drivers {
    tofu: Option<Tofu>,
    command: Option<Commands>,
    cluster_api: Option<ClusterApi>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct ClusterApi {
    pub(crate) namespace: String,
    pub(crate) machine_deployment: String,
    /// For the management cluster, if that is another one.
    pub(crate) kubeconfig: Option<PathBuf>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Tofu {
    pub(crate) directory: PathBuf,
    pub(crate) variable: String,
    /// The value of each machine's entry in that variable.
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) entry: serde_json::Map<String, Value>,
    pub(crate) program: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) env: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Commands {
    pub(crate) create: Vec<String>,
    pub(crate) delete: Vec<String>,
    pub(crate) list: Vec<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) env: BTreeMap<String, String>,
}

pub(crate) enum Driver<'a> {
    Tofu(&'a Tofu),
    Commands(&'a Commands),
    ClusterApi(&'a ClusterApi),
}

fn stock_plugin() -> String {
    "pool-autoscaler".into()
}

/// Checks each pool and each named driver, and that no two pools clash.
pub fn validate(pools: &[Pool], drivers: &BTreeMap<String, Drivers>) -> Result<()> {
    for (at, pool) in pools.iter().enumerate() {
        pool.validate_after(&pools[..at]).with_context(|| format!("pools[{at}]"))?;
    }
    for (name, driver) in drivers {
        driver.validate().with_context(|| format!("poolDrivers.{}", one_line(name, 80)))?;
    }
    Ok(())
}

impl Drivers {
    pub(crate) fn get(&self) -> Result<Driver<'_>> {
        match (&self.tofu, &self.command, &self.cluster_api) {
            (Some(tofu), None, None) => Ok(Driver::Tofu(tofu)),
            (None, Some(commands), None) => Ok(Driver::Commands(commands)),
            (None, None, Some(cluster_api)) => Ok(Driver::ClusterApi(cluster_api)),
            _ => bail!("give `driver.tofu` or `driver.command` or `driver.clusterApi`"),
        }
    }

    /// What two pools cannot share, since each would undo the other.
    fn shared_with(&self, other: &Self) -> Option<&'static str> {
        match (self.get().ok()?, other.get().ok()?) {
            (Driver::Tofu(a), Driver::Tofu(b)) => {
                (a.directory == b.directory).then_some("directory")
            }
            (Driver::ClusterApi(a), Driver::ClusterApi(b)) => {
                let [a, b] =
                    [a, b].map(|it| (&it.namespace, &it.machine_deployment, &it.kubeconfig));
                (a == b).then_some("MachineDeployment")
            }
            _ => None,
        }
    }

    fn validate(&self) -> Result<()> {
        match self.get()? {
            Driver::Tofu(tofu) => {
                let valid = is_name(&tofu.variable) && !tofu.variable.contains('.');
                ensure!(valid, "`driver.tofu.variable` is not the name of a variable");
            }
            Driver::Commands(Commands { create, delete, list, .. }) => {
                let has_name =
                    |command: &[String]| command.iter().skip(1).any(|it| it.contains(NAME));
                ensure!(
                    has_name(create) && has_name(delete),
                    "`create` and `delete` each need an argument with {NAME}"
                );
                ensure!(!list.is_empty(), "`list` needs a program");
            }
            Driver::ClusterApi(ClusterApi { namespace, machine_deployment, .. }) => {
                let valid = is_subdomain(namespace) && is_name(machine_deployment);
                ensure!(
                    valid,
                    "`namespace` and `machineDeployment` must be names of up to 63 characters"
                );
            }
        }
        Ok(())
    }
}

impl Pool {
    /// For a machine. It is random, so that it never meets what an earlier machine left behind.
    pub(crate) fn new_name(&self) -> String {
        format!("{}-{:08x}", self.name, RandomState::new().hash_one(()) as u32)
    }

    /// The name under which a machine joins the cluster.
    pub(crate) fn node_of(&self, machine: &str) -> String {
        self.node_name.as_deref().unwrap_or(NAME).replace(NAME, machine)
    }

    pub(crate) fn join_timeout(&self) -> Duration {
        self.join_timeout.unwrap_or(Duration::from_secs(20 * 60))
    }

    /// Between tainting a node and looking for pods that were already on their way to it.
    pub(crate) fn drain_wait(&self) -> Duration {
        self.drain_wait.unwrap_or(Duration::from_secs(10))
    }

    /// It doubles with each failure in a row, up to 64 times. The count is stored, so there is no
    /// iterator to keep, and `backon` would round the time by multiplying it as an `f32`.
    pub(crate) fn backoff(&self, failures: u32) -> Duration {
        self.backoff.unwrap_or(Duration::from_secs(30)) * (1 << failures.saturating_sub(1).min(6))
    }

    pub(crate) fn validate_after<'a>(
        &self,
        earlier: impl IntoIterator<Item = &'a Self>,
    ) -> Result<()> {
        for other in earlier {
            ensure!(other.name != self.name, "an earlier pool has the same name");
            if let Some(shared) = self.driver.shared_with(&other.driver) {
                bail!("an earlier pool has the same {shared}, and each would undo the other");
            }
        }
        ensure!(self.price.is_none_or(|it| it.is_finite() && it > 0.0), "`price` must be above 0");
        let valid = is_subdomain(&self.name) && !self.name.contains('.') && self.name.len() <= 40;
        ensure!(valid, "`name` must be up to 40 lower-case letters, digits and dashes");
        ensure!(is_name(&self.plugin), "`plugin` is not the name of a plugin");
        ensure!(self.minimum <= self.maximum, "`minimum` is above `maximum`");
        ensure!(self.maximum <= MAX_NODES, "`maximum` must be {MAX_NODES} at most");
        let valid = self.node_name.as_ref().is_none_or(|it| it.contains(NAME))
            && is_subdomain(&self.node_of("a"));
        ensure!(valid, "`nodeName` must be a lower-case DNS name with {NAME} in it");
        let range = Duration::from_millis(100)..=Duration::from_secs(86_400);
        let times = [self.join_timeout(), self.drain_wait(), self.backoff(1)];
        ensure!(
            times.iter().all(|it| range.contains(it)),
            "`joinTimeout`, `drainWait` and `backoff` must be from 100ms to 24h"
        );

        let Template { resources, labels, taints } = &self.template;
        ensure!(
            resources.contains_key("cpu") && resources.contains_key("memory"),
            "`template.resources` needs cpu and memory"
        );
        Selector { match_labels: labels.clone(), ..Selector::default() }
            .validate()
            .context("template.labels")?;
        let valid =
            |it: &Taint| !it.key.is_empty() && (it.forbids() || &*it.effect == "PreferNoSchedule");
        ensure!(
            taints.iter().all(valid),
            "each of `template.taints` needs a `key` and an `effect` such as NoSchedule"
        );
        let names_nodes = matches!(self.driver.get()?, Driver::ClusterApi(_));
        ensure!(
            !names_nodes || self.node_name.is_none(),
            "Cluster API names its Nodes, so leave `nodeName` out"
        );
        self.driver.validate()
    }
}
