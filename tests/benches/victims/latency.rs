//! What the webhook adds to the request that shrinks a large ReplicaSet.

use std::time::Instant;

use anyhow::Result;
use quarterdeck_testbed::figures::{Report, milliseconds, percentile};
use quarterdeck_testbed::{ControlPlane, Workload, objects};
use rand::Rng;
use rand::seq::index::sample;
use serde_json::json;

use super::{Options, STEP, opted_in};

pub async fn measure(
    cluster: &ControlPlane,
    options: &Options,
    rng: &mut impl Rng,
    report: &mut Report,
) -> Result<()> {
    let pods = options.large as usize;
    eprintln!("Timing a ReplicaSet of {pods} pods");
    let bare = json!({"kind": "ReplicaSet", "metadata": {"labels": {"app": "large"}}});
    let bare = objects::merged(opted_in(), &bare);
    let mut set = Workload::create(cluster, "large", pods, &bare).await?;
    let (mut down, mut up, mut killed) = (Vec::new(), Vec::new(), 0);
    for _ in 0..options.rounds {
        let idle = set.leave_idle(&sample(rng, pods, STEP).into_vec());
        // The webhook is not called for the way back up, which so is the baseline.
        for (replicas, times) in [(pods - STEP, &mut down), (pods, &mut up)] {
            let started = Instant::now();
            set.scale(replicas).await?;
            times.push(milliseconds(started.elapsed()));
            killed += set.settle(replicas).await?.difference(&idle).count();
        }
        set.servers.take_hits();
    }
    let added = |percent| percentile(&down, percent) - percentile(&up, 50.0);
    report.add(
        "added_p50_ms",
        &format!("Added to {pods} pods losing {STEP}: p50, ms"),
        added(50.0),
    );
    report.add("added_p99_ms", "  p99, ms", added(99.0)).at_most(500.0);
    report.add("busy_killed_of_large", "  busy pods killed, with only ten idle", killed as f64);
    Ok(())
}
