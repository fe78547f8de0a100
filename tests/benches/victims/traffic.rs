//! Scale-downs while requests keep arriving, so that a pod can get busy after it was probed.

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{ListParams, WatchEvent, WatchParams};
use quarterdeck_testbed::{ControlPlane, Workload};
use rand::Rng;

use super::{PODS, STEP};

/// Seconds that a request takes. At one a second, a pod is idle 61% of the time.
const REQUEST: f64 = 0.5;

/// A pod counts as killed busy if it has a request when its deletion shows on a watch.
pub async fn busy_killed(
    cluster: &ControlPlane,
    workload: &mut Workload,
    rounds: usize,
    rng: &mut impl Rng,
) -> Result<usize> {
    let (pods, mut killed) = (Api::<Pod>::namespaced(cluster.admin.client(), "default"), 0);
    for _ in 0..rounds {
        let arrivals: HashMap<_, _> =
            workload.pods.iter().map(|pod| (pod.clone(), poisson(rng))).collect();
        let version =
            pods.list_metadata(&ListParams::default().limit(1)).await?.metadata.resource_version;
        let mut events =
            pin!(pods.watch_metadata(&WatchParams::default(), &version.unwrap_or_default()).await?);
        let started = Instant::now();
        let load = |pod: &str| {
            let now = started.elapsed().as_secs_f64();
            arrivals
                .get(pod)
                .into_iter()
                .flatten()
                .filter(|&&at| at <= now && now < at + REQUEST)
                .count()
        };
        let (mut ticks, mut gone) =
            (tokio::time::interval(Duration::from_millis(2)), HashSet::new());
        let follow = async {
            while gone.len() < STEP {
                tokio::select! {
                    _ = ticks.tick() => for pod in &workload.pods {
                        workload.servers.set_load(pod, Some(load(pod) as f64));
                    },
                    event = events.try_next() => {
                        if let WatchEvent::Modified(pod) = event?.context("the watch ended")?
                            && let Some(name) = pod.metadata.deletion_timestamp.and(pod.metadata.name)
                            && gone.insert(name.clone())
                        {
                            killed += usize::from(load(&name) > 0);
                        }
                    }
                }
            }
            anyhow::Ok(())
        };
        tokio::try_join!(follow, workload.scale(PODS - STEP))?;
        workload.settle(PODS - STEP).await?;
        workload.scale(PODS).await?;
        workload.settle(PODS).await?;
    }
    Ok(killed)
}

/// Times of arrival at one a second, from before the start until well after the end.
fn poisson(rng: &mut impl Rng) -> Vec<f64> {
    let next = |at: &f64| Some(at - rng.random::<f64>().ln()).filter(|&at| at < 60.0);
    std::iter::successors(Some(-10.0), next).collect()
}
