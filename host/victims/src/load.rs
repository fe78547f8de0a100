//! The load of a workload's pods. What could not be read in time is unknown, never idle.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::ListParams;
use kube::{Api, Client};
use prometheus_client::registry::Registry;
use quarterdeck_cluster::Pod;
use quarterdeck_control::api;
use quarterdeck_formats::load::{self, LoadSource, Probe};
use quarterdeck_policy::Plugin;

use crate::opt_in::OptIn;
use crate::probe::Prober;

/// The loads that could be read, by the name of the pod.
#[derive(Default)]
pub struct Loads {
    by_name: HashMap<Arc<str>, f64>,
    /// The first reason why a load is unknown.
    pub problem: Option<String>,
}

impl Loads {
    /// A pod's load, if it is known.
    pub fn of(&self, pod: &Pod) -> Option<f64> {
        self.by_name.get(&pod.key.name).copied()
    }

    /// Notes a pod's load, or why it is unknown.
    pub fn add(&mut self, name: Arc<str>, load: Result<f64>) {
        match load {
            Ok(load) => drop(self.by_name.insert(name, load)),
            Err(error) => self.fail(error.context(name)),
        }
    }

    /// Notes the load in a pod's annotation.
    pub fn add_annotated(&mut self, pod: &ObjectMeta, key: &str) {
        let text = pod.annotations.as_ref().and_then(|annotations| annotations.get(key));
        let load = text.with_context(|| format!("it has no {key}")).and_then(|it| load::amount(it));
        self.add(pod.name.as_deref().unwrap_or_default().into(), load);
    }

    /// Notes why some loads are unknown.
    pub fn fail(&mut self, error: anyhow::Error) {
        self.problem.get_or_insert_with(|| format!("{error:#}"));
    }
}

/// Reads loads in a cluster, from the pods themselves or from their annotations.
pub struct LoadReader {
    pub(crate) client: Client,
    prober: Prober,
    budget: Duration,
}

impl LoadReader {
    /// A reader that has `budget` for all the pods of one workload.
    pub fn new(client: Client, budget: Duration) -> Arc<Self> {
        Arc::new(Self { client, prober: Prober::new(), budget })
    }

    /// Adds the count of probes.
    pub fn register_metrics(&self, registry: &mut Registry) {
        registry.register("probes", "Requests to pods for their load", self.prober.probes.clone());
    }

    /// The loads of some of a workload's pods, from the source that it or its plugins name.
    pub async fn read(
        &self,
        workload: &OptIn,
        plugins: &[Arc<Plugin>],
        pods: &[Arc<Pod>],
    ) -> Loads {
        let (mut loads, budget) = (Loads::default(), self.budget);
        let read = async {
            match workload.load_source(plugins)? {
                LoadSource::Annotation(key) => self.list(workload, &key, &mut loads).await,
                LoadSource::Probe(probe) => self.probe(workload, probe, pods, &mut loads).await,
            }
        };
        match tokio::time::timeout(budget, read).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => loads.fail(error),
            Err(_) => {
                loads.fail(anyhow!("no answer within {}", humantime::format_duration(budget)))
            }
        }
        loads
    }

    async fn probe(
        &self,
        workload: &OptIn,
        probe: Probe,
        pods: &[Arc<Pod>],
        loads: &mut Loads,
    ) -> Result<()> {
        let (port, probe) = (workload.port(&probe.port)?, &probe);
        let mut readings = FuturesUnordered::from_iter(pods.iter().map(|pod| async move {
            let load = match pod.address {
                Some(ip) => self.prober.read(SocketAddr::new(ip, port), probe, &pod.key.name).await,
                None => Err(anyhow!("it has no address yet")),
            };
            (pod.key.name.clone(), load)
        }));
        while let Some((name, load)) = readings.next().await {
            loads.add(name, load);
        }
        Ok(())
    }

    /// The model keeps no annotations, and these must be fresh anyway.
    async fn list(&self, workload: &OptIn, key: &str, loads: &mut Loads) -> Result<()> {
        let selector = workload.template_selector();
        let api = Api::<k8s_openapi::api::core::v1::Pod>::namespaced(
            self.client.clone(),
            &workload.namespace,
        );
        let listed = api.list_metadata(&ListParams::default().labels(&selector)).await;
        for pod in listed.map_err(|error| anyhow!("listing the pods: {}", api::cause(&error)))? {
            loads.add_annotated(&pod.metadata, key);
        }
        Ok(())
    }
}
