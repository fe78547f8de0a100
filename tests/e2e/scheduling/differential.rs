//! The hard constraints, against the real kube-scheduler.
//!
//! With `percentageOfNodesToScore: 100` it hands an extender exactly the nodes that it finds
//! feasible. This one notes them and refuses them all, so the cluster never changes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::routing::post;
use axum::{Json, Router};
use quarterdeck_testbed::{ControlPlane, PluginDir, extender, objects};
use serde_json::{Value, json};

use super::generator::Generator;
use super::{KUBE, offline, until_settled};

const PODS: usize = 200;

type Feasible = BTreeMap<String, BTreeSet<String>>;

#[tokio::test]
async fn the_feasible_nodes_are_those_that_kube_scheduler_finds() -> Result<()> {
    let seeds = std::env::var("QUARTERDECK_TEST_SEEDS").map_or(Ok(3), |it| it.parse())?;
    for seed in 0..seeds {
        compare(seed).await?;
    }
    Ok(())
}

async fn compare(seed: u64) -> Result<()> {
    let (mut cluster, mut generator) = (ControlPlane::start().await?, Generator::new(seed));
    cluster.admin.create_all(generator.surroundings()).await?;
    let residents = generator.residents();
    cluster.admin.create_all(residents.clone()).await?;
    for pod in &residents[..6] {
        cluster.admin.delete(pod).await?;
    }
    for pod in &residents[6..10] {
        cluster
            .admin
            .patch_subresource(pod, "status", &json!({"status": {"phase": "Succeeded"}}))
            .await?;
    }
    cluster.admin.create_all((0..PODS).map(|at| generator.pending(at))).await?;

    let theirs = feasible_for_kube_scheduler(&mut cluster).await?;
    let mut saved = Vec::new();
    let core = ["Node", "Namespace", "Pod", "PersistentVolume", "PersistentVolumeClaim"]
        .map(|it| ("v1", it));
    for (api_version, kind) in core.into_iter().chain([("storage.k8s.io/v1", "CSINode")]) {
        let typed = json!({"apiVersion": api_version, "kind": kind});
        saved.extend(
            cluster
                .admin
                .list(api_version, kind, "")
                .await?
                .into_iter()
                .map(|it| objects::merged(it, &typed)),
        );
    }
    let pending =
        Vec::from_iter(saved.iter().filter(|it| objects::name(it).starts_with("new-")).cloned());
    let ran = offline::eval(&PluginDir::new()?, &saved, "json", &pending)?;
    assert_eq!(ran.lines().len(), PODS, "{}", ran.stderr);
    for (pod, report) in pending.iter().zip(ran.lines()) {
        let ours = report["feasible"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["node"].as_str().unwrap().to_owned());
        assert_eq!(
            ours.collect::<BTreeSet<_>>(),
            theirs.get(objects::name(pod)).cloned().unwrap_or_default(),
            "seed {seed}\n{}\n{}\n{}\n{report}",
            pod["metadata"]["labels"],
            pod["spec"],
            pod["status"],
        );
    }
    let sizes: BTreeSet<_> = theirs.values().map(BTreeSet::len).collect();
    assert!(
        theirs.len() > PODS / 2 && theirs.len() < PODS && sizes.len() > 10,
        "too easy: {} {sizes:?}",
        theirs.len()
    );
    Ok(())
}

async fn feasible_for_kube_scheduler(cluster: &mut ControlPlane) -> Result<Feasible> {
    let offers = Arc::<Mutex<Feasible>>::default();
    let noted = offers.clone();
    let filter = post(async move |Json(mut request): Json<Value>| {
        let nodes = serde_json::from_value(request["NodeNames"].take()).unwrap();
        noted.lock().unwrap().insert(objects::name(&request["Pod"]).into(), nodes);
        Json(json!({"NodeNames": []}))
    });
    let (mut config, _server) =
        extender::serve(&["filter"], Router::new().route("/filter", filter)).await?;
    config["percentageOfNodesToScore"] = 100.into();
    cluster.start_scheduler(KUBE, &config).await?;
    until_settled(cluster).await;
    cluster.stop_scheduler(KUBE);
    Ok(offers.lock().unwrap().clone())
}
