//! Opting in, and each source of load.

use anyhow::Result;
use quarterdeck_testbed::{Workload, objects};
use serde_json::json;

use super::{LOAD, PLUGIN, annotate, annotated, start, until_event, web};

#[tokio::test]
async fn every_source_and_every_way_to_opt_in_finds_the_idle_pods() -> Result<()> {
    let (cluster, daemon) = start("").await?;
    let on_template = json!({"spec": {"template": annotated(r#"prometheus:PORT running{route!="admin"} + waiting"#)}});
    let revision = json!({"metadata": {"labels": {"serving.knative.dev/revision": "one"}}});
    for (name, patch) in
        [("text", on_template), ("noted", annotated("annotation:jobs")), ("knative", revision)]
    {
        let mut workload = Workload::create(&cluster, name, 8, &patch).await?;
        let idle = workload.leave_idle(&[1, 6]);
        for pod in workload.pods.iter().filter(|_| name == "noted") {
            annotate(&cluster, pod, "jobs", if idle.contains(pod) { "0" } else { "1" }).await?;
        }
        if name == "knative" {
            let selector =
                "{matchExpressions: [{key: serving.knative.dev/revision, operator: Exists}]}";
            let before = daemon.status().await?["generation"].clone();
            daemon.plugins.configure(
                PLUGIN,
                &format!(
                    "workloads: {{selector: {selector}, load: 'knative:{}'}}",
                    workload.servers.port
                ),
            )?;
            quarterdeck_testbed::eventually("it reloads", async || {
                anyhow::Ok(daemon.status().await?["generation"] != before)
            })
            .await;
        }
        workload.scale(6).await?;
        assert_eq!(workload.settle(6).await?, idle, "{name}");
    }

    let mut other = Workload::create(&cluster, "other", 3, &json!({})).await?;
    let asked = daemon.metric("quarterdeck_decisions_total", &[]).await?;
    other.scale(1).await?;
    other.settle(1).await?;
    assert_eq!(
        (other.servers.take_hits(), daemon.metric("quarterdeck_decisions_total", &[]).await?),
        (vec![], asked)
    );
    Ok(())
}

#[tokio::test]
async fn a_pod_that_hangs_or_redirects_is_unknown_and_a_bad_source_is_explained() -> Result<()> {
    let (cluster, _daemon) = start("").await?;
    let mut web = web(&cluster, 6).await?;
    web.leave_idle(&[]);
    web.pods[..5].iter().for_each(|pod| web.servers.set_load(pod, None));
    let only_known = [web.pods[5].clone()].into();
    web.scale(5).await?;
    assert_eq!(web.settle(5).await?, only_known);
    until_event(&cluster, &web, "VictimsPicked", "The load of 5 is unknown: no answer within 3s")
        .await;

    web.leave_idle(&[]);
    let moved = format!("http:{}/moved", web.servers.port);
    for (replicas, source, why) in
        [(4, &*moved, "it answered 302"), (3, "http://a/b", "the host is always the pod")]
    {
        let change = objects::merged(
            json!({"spec": {"replicas": replicas}}),
            &json!({"metadata": {"annotations": {LOAD: source}}}),
        );
        cluster.admin.patch(&web.deployment, &change).await?;
        web.settle(replicas).await?;
        until_event(&cluster, &web, "VictimsPicked", why).await;
    }
    assert!(web.servers.take_hits().iter().all(|hit| hit.path != "/idle"));
    Ok(())
}
