//! Admission stays right while the daemon's pods come and go.

use anyhow::Result;
use quarterdeck_testbed::chart::{RELEASE, helm};
use quarterdeck_testbed::objects::{self, merged};
use quarterdeck_testbed::{eventually, may_run_a_real_node};
use serde_json::{Value, json};

use crate::installation::Installation;
use crate::traffic::Traffic;

#[tokio::test]
async fn no_request_goes_wrong_through_an_upgrade_a_deletion_or_a_change_of_plugin() -> Result<()> {
    if !may_run_a_real_node()? {
        return Ok(());
    }
    let values = json!({"priorityClassName": "system-cluster-critical"});
    let release = Installation::new(&values).await?;
    let admin = &release.admin;
    let spec = json!({"source": "stock:pod-security"});
    release.apply_plugin("strict", &spec).await?;

    let traffic = Traffic::start(admin).await?;
    traffic.check("the installation").await;

    release.upgrade(&merged(values.clone(), &json!({"podAnnotations": {"a": "b"}}))).await?;
    traffic.check("a rolling upgrade").await;

    let lease = objects::reference("coordination.k8s.io/v1", "Lease", RELEASE, RELEASE);
    let leader = admin.get(&lease).await?["spec"]["holderIdentity"].to_string();
    let pods = release.pods("daemon").await?;
    admin.delete(pods.iter().find(|it| leader.contains(objects::name(it))).expect(&leader)).await?;
    release.until_rolled_out().await?;
    traffic.check("the deletion of the leader").await;

    let stricter = json!({"settings": {"level": "restricted"}, "timeout": "6s"});
    release.apply_plugin("strict", &merged(spec, &stricter)).await?;
    let refusal = admin.dry_run(&objects::pod("baseline")).await.unwrap_err();
    assert!(refusal.message.contains("strict: "), "{refusal}");
    traffic.check("a change of plugin").await;

    admin
        .kubectl(&["delete", "pods", "--all", "--force", "--grace-period=0", "-n", RELEASE])
        .await?;
    eventually("the webhook fails closed", async || traffic.has_failed()).await;
    release.until_rolled_out().await?;
    eventually("pods are admitted again", async || admin.dry_run(&objects::typical_pod()).await)
        .await;
    assert_eq!(traffic.stop_and_count_wrong_admissions().await, 0);

    helm(admin, "uninstall", &Value::Null).await?;
    eventually("nothing is blocked", async || admin.dry_run(&objects::privileged_pod("bad")).await)
        .await;
    admin.get(&objects::plugin("strict", &Value::Null)).await?;
    // The definitions that were left behind are still this release's.
    helm(admin, "install", &values).await?;
    Ok(())
}
