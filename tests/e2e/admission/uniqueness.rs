//! Keys that plugins reserve.

use anyhow::Result;
use futures::future::join_all;
use quarterdeck_testbed::objects::{self, merged};
use quarterdeck_testbed::{ControlPlane, Pair};
use serde_json::{Value, json};

use crate::probe::until_refused;

fn ingress(name: &str, hosts: &[&str]) -> Value {
    let rules = Vec::from_iter(hosts.iter().map(|host| json!({"host": host})));
    merged(
        objects::reference("networking.k8s.io/v1", "Ingress", "default", name),
        &json!({"spec": {"rules": rules}}),
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn of_a_hundred_racing_creates_over_two_replicas_exactly_one_succeeds() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let (admin, grant) =
        (&cluster.admin, "grants: [{apiVersion: networking.k8s.io/v1, kind: Ingress}]");
    admin.create(&ingress("old", &["old.test"])).await?;
    let pair =
        Pair::start(&cluster, &json!({}), |it| Ok(it.plugin_with("unique-hosts", grant))).await?;
    until_refused("another Ingress has the host old.test", async || {
        admin.dry_run(&ingress("new", &["old.test"])).await
    })
    .await;
    let keys = async || {
        admin.list("coordination.k8s.io/v1", "Lease", "quarterdeck.dev/reserved-key").await
    };
    admin.dry_run(&ingress("tried", &["shop.test"])).await?;
    assert!(keys().await?.is_empty());

    let racing = Vec::from_iter((0..100).map(|at| ingress(&format!("racer-{at}"), &["shop.test"])));
    let results = join_all(racing.iter().map(|it| admin.create(it))).await;
    assert_eq!(results.iter().flatten().count(), 1);
    for refusal in results.iter().filter_map(|it| it.as_ref().err()) {
        assert!(refusal.status == 403 && refusal.message.contains("shop.test"), "{refusal}");
    }

    // The API server may keep to one connection, so each replica is also asked directly.
    let ask = async |at: usize, name: String, hosts: &[&str]| {
        let request = json!({
            "uid": "a", "operation": "CREATE", "namespace": "default", "name": name, "object": ingress(&name, hosts),
            "kind": {"group": "networking.k8s.io", "version": "v1", "kind": "Ingress"},
            "resource": {"group": "networking.k8s.io", "version": "v1", "resource": "ingresses"},
        });
        let reply =
            pair.daemons[at % 2].post("/validate", &json!({"request": request})).await.unwrap();
        (reply["response"]["allowed"] == true).then_some(name)
    };
    let admitted = join_all((0..100).map(|at| ask(at, format!("direct-{at}"), &["z.test"]))).await;
    let [winner] = &Vec::from_iter(admitted.into_iter().flatten())[..] else {
        panic!("not exactly one")
    };
    // Its creation may have failed later, and may be tried again.
    assert!(ask(0, winner.clone(), &["z.test"]).await.is_some());
    // Whoever does not get every key keeps none.
    assert!(ask(0, "both".into(), &["a.test", "z.test"]).await.is_none());
    assert!(ask(1, "one".into(), &["a.test"]).await.is_some());

    for lease in keys().await? {
        let name = objects::reference(
            "coordination.k8s.io/v1",
            "Lease",
            "quarterdeck",
            objects::name(&lease),
        );
        admin.patch(&name, &json!({"spec": {"renewTime": "2001-01-01T00:00:00.000000Z"}})).await?;
    }
    assert!(ask(1, "late".into(), &["z.test"]).await.is_some());
    Ok(())
}
