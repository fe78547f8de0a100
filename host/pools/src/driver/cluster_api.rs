//! Scales a Cluster API MachineDeployment, and removes the very Machines that the pool has chosen.
//!
//! Cluster API names its Machines itself, so each gets the pool's name for it as a label.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client, ResourceExt};
use quarterdeck_cluster::Key;
use quarterdeck_control::api::{self, Target, answered};
use serde_json::{Value, json};

use super::{Order, Outcome};
use crate::config::{ClusterApi, Pool};

/// Cluster API copies the labels of this domain to the Node, and no kubelet may set them.
pub(crate) const MACHINE: &str = "quarterdeck.node-restriction.kubernetes.io/machine";

const GROUP: &str = "cluster.x-k8s.io";
const DEPLOYMENT: &str = "cluster.x-k8s.io/deployment-name";
const SET: &str = "cluster.x-k8s.io/set-name";
/// A MachineSet that shrinks deletes these first.
const DELETE: &str = "cluster.x-k8s.io/delete-machine";

/// It is also the time that Cluster API has to see an annotation before its MachineSet shrinks.
const POLL: Duration = Duration::from_secs(1);
/// How long Cluster API may take to create a Machine object.
const PATIENCE: Duration = Duration::from_secs(60);

struct Deployment<'a> {
    config: &'a ClusterApi,
    client: Client,
    version: &'static str,
}

pub(super) async fn run(
    pool: &Pool,
    own: &Client,
    config: &ClusterApi,
    order: &Order,
    outcome: &mut Outcome,
) -> Result<()> {
    let (deployment, mut last_change) = (Deployment::find(own, config).await?, Instant::now());
    loop {
        let (object, mut machines) = deployment.read().await?;
        let is_deleting = machines.iter().any(|it| it.metadata.deletion_timestamp.is_some());
        let left = BTreeSet::from_iter(machines.iter().filter_map(name_of).cloned());
        machines.retain(|it| it.metadata.deletion_timestamp.is_none());
        let is_marked = deployment.mark(pool, &mut machines, order, &mut outcome.found).await?;
        let live = BTreeSet::from_iter(machines.iter().filter_map(name_of).cloned());
        outcome.nodes = machines.iter().filter_map(node_of).collect();
        outcome.done = &(&order.make & &live) | &(&order.destroy - &left);
        if !order.has_work() {
            // As after a rollout's surge. Nothing will take their place.
            let is_settled = !is_deleting && object["spec"]["replicas"] == machines.len();
            outcome.done.extend(order.keep.difference(&live).filter(|_| is_settled).cloned());
            return Ok(());
        }
        // A rollout chooses by itself which MachineSet shrinks.
        let sets = BTreeSet::from_iter(machines.iter().map(|it| it.labels().get(SET)));
        ensure!(sets.len() <= 1, "the MachineDeployment is rolling out");
        // Growing and shrinking at once would leave the count as it is, and the chosen Machine in place.
        let replicas = match order.destroy.intersection(&live).count() {
            0 => order.keep.len() + order.make.len() + outcome.found.len(),
            doomed => machines.len() - doomed,
        };
        let is_scaled = object["spec"]["replicas"] == replicas;
        if is_scaled && outcome.done.len() == order.make.len() + order.destroy.len() {
            return Ok(());
        }
        if is_marked && !is_scaled {
            let version = &object["metadata"]["resourceVersion"];
            let patch =
                json!({"metadata": {"resourceVersion": version}, "spec": {"replicas": replicas}});
            deployment.patch("MachineDeployment", &config.machine_deployment, &patch).await?;
        }
        if is_deleting {
            last_change = Instant::now();
        }
        ensure!(
            last_change.elapsed() < PATIENCE,
            "the MachineDeployment does not come to have {replicas} Machine(s)"
        );
        tokio::time::sleep(POLL).await;
    }
}

fn name_of(machine: &DynamicObject) -> Option<&String> {
    machine.labels().get(MACHINE)
}

fn node_of(machine: &DynamicObject) -> Option<(String, String)> {
    Some((name_of(machine)?.clone(), machine.data["status"]["nodeRef"]["name"].as_str()?.into()))
}

impl<'a> Deployment<'a> {
    async fn find(own: &Client, config: &'a ClusterApi) -> Result<Self> {
        let client = match &config.kubeconfig {
            Some(path) => api::connect(Some(path)).await?,
            None => own.clone(),
        };
        for version in ["v1beta2", "v1beta1"] {
            if api::serves(&client, &format!("{GROUP}/{version}"), "MachineDeployment").await? {
                return Ok(Self { config, client, version });
            }
        }
        bail!("the cluster serves no MachineDeployment in {GROUP}")
    }

    fn kind(&self, kind: &str) -> ApiResource {
        ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, self.version, kind))
    }

    fn target(&self, kind: &str, name: &str) -> Target {
        Target::of_kind(&self.kind(kind), &Key::new(Some(&self.config.namespace), name))
    }

    async fn read(&self) -> Result<(Value, Vec<DynamicObject>)> {
        let ClusterApi { namespace, machine_deployment: name, .. } = self.config;
        let read = async {
            let object = self.target("MachineDeployment", name).get(&self.client).await?;
            let machines =
                Api::namespaced_with(self.client.clone(), namespace, &self.kind("Machine"));
            Ok((
                object,
                machines
                    .list(&ListParams::default().labels(&format!("{DEPLOYMENT}={name}")))
                    .await?
                    .items,
            ))
        };
        answered(read)
            .await
            .with_context(|| format!("reading the MachineDeployment {namespace}/{name}"))
    }

    /// Gives each Machine a name, and annotates exactly those that are to go. Returns whether they were so already.
    async fn mark(
        &self,
        pool: &Pool,
        machines: &mut [DynamicObject],
        order: &Order,
        found: &mut BTreeSet<String>,
    ) -> Result<bool> {
        let named = BTreeSet::from_iter(machines.iter().filter_map(name_of).cloned());
        // A machine that is kept has no Machine after Cluster API has replaced that.
        let mut free = order.keep.difference(&named).chain(order.make.difference(&named)).cloned();
        let mut was_marked = true;
        for machine in machines {
            let name = name_of(machine)
                .cloned()
                .or_else(|| free.next())
                .unwrap_or_else(|| pool.new_name());
            let is_doomed = order.destroy.contains(&name);
            if name_of(machine).is_none() || machine.annotations().contains_key(DELETE) != is_doomed
            {
                let annotations = json!({DELETE: is_doomed.then_some("quarterdeck")});
                let patch =
                    json!({"metadata": {"labels": {MACHINE: name}, "annotations": annotations}});
                self.patch("Machine", &machine.name_any(), &patch).await?;
                machine.labels_mut().insert(MACHINE.into(), name.clone());
                was_marked = false;
            }
            found.extend(
                Some(name).filter(|it| {
                    !is_doomed && !order.keep.contains(it) && !order.make.contains(it)
                }),
            );
        }
        Ok(was_marked)
    }

    /// The next look shows what came of a conflict.
    async fn patch(&self, kind: &str, name: &str, patch: &Value) -> Result<()> {
        let patched = answered(api::ignoring(
            &[404, 409],
            self.target(kind, name).patch(&self.client, patch),
        ))
        .await;
        patched.with_context(|| format!("patching the {kind} {}/{name}", self.config.namespace))
    }
}
