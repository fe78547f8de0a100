//! Idle pods go first, whoever asks and however.

use anyhow::Result;
use axum::routing::get;
use axum::{Json, Router};
use quarterdeck_testbed::http::Certificate;
use quarterdeck_testbed::{Scratch, Workload, eventually, objects, server};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{annotated, pod, start, until_event, until_unmarked, web};

#[tokio::test]
async fn idle_pods_go_by_every_route_in_quick_succession_and_down_to_zero() -> Result<()> {
    let (cluster, daemon) = start("").await?;
    let mut web = web(&cluster, 16).await?;
    assert_eq!(
        (web.servers.take_hits(), daemon.metric("quarterdeck_probes_total", &[]).await?),
        (vec![], 0.0)
    );

    let idle = web.leave_idle(&[1, 7, 12]);
    web.scale(13).await?;
    assert_eq!(web.settle(13).await?, idle);
    let said = until_event(
        &cluster,
        &web,
        "VictimsPicked",
        "Picked 3 of 16 pods (deletion-cost: least loaded first)",
    )
    .await;
    assert!(idle.iter().all(|pod| said.contains(&format!("{pod} (load 0)"))), "{said}");

    let idle = web.leave_idle(&[0, 9]);
    cluster.admin.kubectl(&["scale", "deployment/web", "--replicas=11"]).await?;
    assert_eq!(web.settle(11).await?, idle);

    let idle = web.leave_idle(&[2, 3, 5, 8]);
    web.scale(9).await?;
    eventually("the first is stored", async || {
        anyhow::Ok(web.sets().await?[0]["spec"]["replicas"] == 9)
    })
    .await;
    web.scale(7).await?;
    assert_eq!(web.settle(7).await?, idle);

    // A pod that is not ready goes first, busy or not, so only one idle pod is needed.
    web.leave_idle(&[4]);
    let expected = [web.pods[4].clone(), web.pods[6].clone()].into();
    let unready = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    cluster.admin.patch_subresource(&pod(&web.pods[6]), "status", &unready).await?;
    eventually("the controller knows", async || {
        anyhow::Ok(web.sets().await?[0]["status"]["readyReplicas"] == 6)
    })
    .await;
    web.scale(5).await?;
    assert_eq!(web.settle(5).await?, expected);
    assert_eq!(until_unmarked(&web).await, vec![Value::Null; 5]);

    web.scale(0).await?;
    assert_eq!(web.settle(0).await?.len(), 5);
    Ok(())
}

#[tokio::test]
async fn a_rollout_takes_the_idle_pods_of_the_old_replica_set_first() -> Result<()> {
    let (cluster, _daemon) = start("").await?;
    let strategy =
        json!({"spec": {"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 3}}}});
    let web = Workload::create(
        &cluster,
        "web",
        10,
        &objects::merged(annotated("http:PORT/load"), &strategy),
    )
    .await?;
    let idle = web.leave_idle(&[2, 5, 9]);
    // The new pods never start, so the rollout stops after its first step.
    let stuck = json!({"spec": {"template": {"spec": {"nodeSelector": {"no": "such"}}}}});
    cluster.admin.patch(&web.deployment, &stuck).await?;
    let gone = eventually("three old pods have gone", async || {
        let left = web.list().await?;
        let gone = web.pods.iter().filter(|old| left.iter().all(|it| objects::name(it) != *old));
        anyhow::Ok(
            Some(gone.cloned().collect::<std::collections::BTreeSet<_>>())
                .filter(|it| it.len() >= 3),
        )
    })
    .await;
    assert_eq!(gone, idle);
    Ok(())
}

#[tokio::test]
async fn the_horizontal_pod_autoscaler_scales_down_onto_idle_pods() -> Result<()> {
    let (mut cluster, _daemon) = start("").await?;
    let mut web = web(&cluster, 10).await?;
    let idle = web.leave_idle(&[0, 4, 6, 7]);

    // There is no metrics adapter to run here, so this serves the one external metric.
    let group = "external.metrics.k8s.io/v1beta1";
    let resources = json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": group, "resources": [
        {"name": "jobs", "singularName": "", "namespaced": true, "kind": "ExternalMetricValueList", "verbs": ["get"]},
    ]});
    let value = json!({"metricName": "jobs", "timestamp": "2026-01-01T00:00:00Z", "value": "6"});
    let values = json!({"kind": "ExternalMetricValueList", "apiVersion": group, "items": [value]});
    let routes = Router::new()
        .route(&format!("/apis/{group}"), get(async || Json(resources)))
        .route(&format!("/apis/{group}/namespaces/default/jobs"), get(async || Json(values)));
    let (files, listener) = (Scratch::new()?, TcpListener::bind("127.0.0.1:0").await?);
    let port = listener.local_addr()?.port();
    let _adapter = server::https(listener, &Certificate::generate(&files)?, routes)?;
    let spec = |object, spec: Value| objects::merged(object, &json!({"spec": spec}));
    let service = spec(
        objects::reference("v1", "Service", "default", "metrics"),
        json!({"type": "ExternalName", "externalName": "localhost"}),
    );
    let api = spec(
        objects::reference(
            "apiregistration.k8s.io/v1",
            "APIService",
            "",
            "v1beta1.external.metrics.k8s.io",
        ),
        json!({
            "group": "external.metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100,
            "insecureSkipTLSVerify": true, "service": {"namespace": "default", "name": "metrics", "port": port},
        }),
    );
    let autoscaler = spec(
        objects::reference("autoscaling/v2", "HorizontalPodAutoscaler", "default", "web"),
        json!({
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
            "maxReplicas": 10,
            "metrics": [{"type": "External", "external": {"metric": {"name": "jobs"}, "target": {"type": "AverageValue", "averageValue": "1"}}}],
            "behavior": {"scaleDown": {"stabilizationWindowSeconds": 0}},
        }),
    );
    cluster.admin.create_all([service, api, autoscaler]).await?;
    let controllers = ["deployment", "replicaset", "horizontalpodautoscaling"];
    cluster
        .start_controllers_with(&controllers, &["--horizontal-pod-autoscaler-sync-period=1s"])
        .await?;
    assert_eq!(web.settle(6).await?, idle);
    Ok(())
}
