//! What `kubectl apply` shows: warnings, and denials of pod templates.

use anyhow::Result;
use quarterdeck_testbed::objects::{self, merged};
use quarterdeck_testbed::{ControlPlane, Daemon, Scratch, eventually};
use serde_json::json;

use crate::probe::{self, until_refused};

#[tokio::test]
async fn a_pod_policy_warns_of_a_template_or_refuses_it_and_an_old_workload_still_scales()
-> Result<()> {
    let cluster = ControlPlane::start().await?;
    let (admin, files) = (&cluster.admin, Scratch::new()?);
    let template = json!({"spec": objects::privileged_pod("")["spec"]});
    let [old, new] = ["old", "new"]
        .map(|it| merged(objects::deployment(it, 1), &json!({"spec": {"template": template}})));
    admin.create(&old).await?;
    // Left to itself, the plugin also asks for workloads.
    let yaml = |mode| {
        json!({"mode": mode, "podTemplates": true, "match": {"rules": probe::rules(&["pods"])}})
            .to_string()
    };
    let mut daemon = Daemon::on(&cluster)
        .plugin_with("pod-security", &yaml("warn"))
        .create_webhooks()
        .start()
        .await?;
    let file = files.write("new.json", new.to_string())?;
    eventually("kubectl shows a warning", async || {
        let output = admin
            .kubectl_output(&["apply", "--dry-run=server", "-f", file.to_str().unwrap()])
            .await?;
        anyhow::Ok(
            output.status.success()
                && String::from_utf8(output.stderr)?
                    .starts_with("Warning: pod-security: in the pod template, "),
        )
    })
    .await;
    daemon.kill();
    admin.dry_run(&new).await?;

    daemon.plugins.configure("pod-security", &yaml("enforce"))?;
    daemon.restart().await?;
    let job = json!({"spec": {"template": merged(template, &json!({"spec": {"restartPolicy": "Never"}}))}});
    let nightly = merged(
        objects::reference("batch/v1", "CronJob", "default", "a"),
        &json!({"spec": {"schedule": "@daily", "jobTemplate": job}}),
    );
    for workload in [&new, &nightly] {
        until_refused("pod-security: in the pod template, ", async || {
            admin.dry_run(workload).await
        })
        .await;
    }
    admin.patch(&old, &json!({"spec": {"replicas": 3}})).await?;
    admin.dry_run(&objects::deployment("plain", 1)).await?;

    // The pod is judged as the mutators will leave it.
    let patch = json!([{"op": "remove", "path": "/spec/containers/0/securityContext"}]);
    probe::install(
        &daemon.plugins,
        "mend",
        &json!({"settings": {"mutates": true, "patch": patch}}).to_string(),
    )?;
    eventually("the template is admitted", async || admin.dry_run(&new).await).await;
    Ok(())
}
