//! A cluster and Deployments of many kinds, from a fixed seed.

use std::collections::VecDeque;
use std::iter;

use quarterdeck_testbed::objects::{self, merged};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use super::jobs::Job;

const HOST: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";
/// How many Deployments create their pods at the same time.
const AT_ONCE: usize = 32;

/// What keeps a Deployment's pods apart: anti-affinity on the host, and spread over zones.
#[derive(Clone, Copy, PartialEq)]
pub enum Rules {
    /// The scheduler's default spread applies.
    None,
    Preferred,
    Required,
    /// Required anti-affinity, and preferred spread.
    Mixed,
}

impl Rules {
    pub const ALL: &[Self] = &[Self::None, Self::Preferred, Self::Required, Self::Mixed];
}

/// One of three sizes, in one of five zones and one of two pools.
pub fn node(at: usize) -> Value {
    let pool = ["red", "blue"][ChaCha8Rng::seed_from_u64(at as u64).random_range(0..2)];
    let cpu = [16, 32, 64][at % 3];
    let labels = json!({
        "pool": pool,
        "worker-node-pool": "true",
        "kubernetes.io/os": "linux",
        "node.kubernetes.io/instance-type": format!("standard-{cpu}"),
        ZONE: format!("zone-{}", at % 5),
    });
    let resources = json!({"cpu": cpu, "memory": format!("{}Gi", cpu * 4)});
    merged(
        objects::node_with(&format!("node-{at}"), &resources),
        &json!({"metadata": {"labels": labels}}),
    )
}

/// The pods of Deployments of 3 to 40 replicas, mixed as they would arrive and named in that order.
/// Each Deployment has a size of its own and the next of `rules`, and two in three select a pool.
pub fn pods(scheduler: &str, rules: &[Rules]) -> impl Iterator<Item = Value> {
    let (mut random, mut creating) = (ChaCha8Rng::seed_from_u64(1), VecDeque::new());
    let mut apps = rules.iter().cycle().enumerate();
    let templates = iter::from_fn(move || {
        while creating.len() < AT_ONCE {
            let (app, &rules) = apps.next()?;
            creating.push_back((
                template(app, rules, scheduler, &mut random),
                random.random_range(3..=40),
            ));
        }
        let (template, left) = creating.remove(random.random_range(0..AT_ONCE))?;
        creating.extend((left > 1).then(|| (template.clone(), left - 1)));
        Some(template)
    });
    templates
        .enumerate()
        .map(|(at, pod)| merged(pod, &json!({"metadata": {"name": format!("pod-{at:06}")}})))
}

fn template(app: usize, rules: Rules, scheduler: &str, random: &mut ChaCha8Rng) -> Value {
    let (app, hash) = (format!("app-{app}"), format!("{:010x}", random.random::<u32>()));
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{app}-{hash}"), "uid": hash, "controller": true});
    let requests = json!({
        "cpu": format!("{}m", 100 * random.random_range(1..30)),
        "memory": format!("{}Mi", 128 * random.random_range(1..32)),
    });
    let mut pod = Job::Training.pod_without_port("", scheduler, &requests);
    pod["metadata"]["labels"] = json!({"app": app, "pod-template-hash": hash});
    pod["metadata"]["ownerReferences"] = json!([owner]);
    if let Some(pool) = ["red", "blue"].get(random.random_range(0..3)) {
        pod["spec"]["nodeSelector"] = json!({"pool": pool});
    }
    let selector = json!({"matchLabels": {"app": app}});
    let term = json!({"topologyKey": HOST, "labelSelector": selector});
    let apart = match rules {
        Rules::None => return pod,
        Rules::Preferred => {
            json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": term}]})
        }
        Rules::Required | Rules::Mixed => {
            json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]})
        }
    };
    let when = if rules == Rules::Required { "DoNotSchedule" } else { "ScheduleAnyway" };
    let spread = json!([{"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": when, "labelSelector": selector}]);
    merged(
        pod,
        &json!({"spec": {"affinity": {"podAntiAffinity": apart}, "topologySpreadConstraints": spread}}),
    )
}
