//! The extender's protocol, and preemption through it.

use anyhow::Result;
use quarterdeck_testbed::{ControlPlane, Daemon, extender, objects};
use serde_json::{Value, json};

use super::{KUBE, pod, until_bound, until_told, with_spec};

#[tokio::test]
async fn preemption_spares_vetoed_victims_and_nodes_that_a_plugin_would_refuse() -> Result<()> {
    let mut cluster = ControlPlane::start().await?;
    cluster.start_kubelets().await?;
    cluster.admin.create_all([1, 2, 3, 9].map(objects::priority_class)).await?;
    // Left alone, kube-scheduler would evict in this order.
    let residents = [("precious", 1), ("refused", 2), ("plain", 3)].map(|(name, priority)| {
        let spec = json!({"nodeName": name, "priorityClassName": format!("p{priority}")});
        objects::merged(
            pod(name, KUBE, 8),
            &json!({"metadata": {"labels": {name: ""}}, "spec": spec}),
        )
    });
    cluster.admin.create_all(residents.iter().map(|it| objects::node(objects::name(it)))).await?;
    cluster.admin.create_all(residents.clone()).await?;
    let yaml = "settings: {spare: precious, reject: [refused], maxPods: 1}";
    let daemon = Daemon::on(&cluster).plugin_with("chooser", yaml).start().await?;
    cluster.start_scheduler(KUBE, &extender::of_daemon(&daemon).await?).await?;

    let urgent = |name| with_spec(pod(name, KUBE, 8), json!({"priorityClassName": "p9"}));
    assert_eq!(
        until_bound(&cluster, &cluster.admin.create(&urgent("first")).await?).await,
        "plain"
    );
    until_told(&cluster, &cluster.admin.create(&urgent("second")).await?, "Insufficient cpu").await;
    for resident in &residents[..2] {
        assert!(cluster.admin.get(resident).await?["metadata"]["deletionTimestamp"].is_null());
    }
    Ok(())
}

#[tokio::test]
async fn without_node_cache_capable_the_pod_says_what_to_set() -> Result<()> {
    let mut cluster = ControlPlane::start().await?;
    let daemon = Daemon::on(&cluster).start().await?;
    let mut config = extender::of_daemon(&daemon).await?;
    config["extenders"][0]["nodeCacheCapable"] = false.into();
    cluster.admin.create(&objects::node("a")).await?;
    cluster.start_scheduler(KUBE, &config).await?;
    let pod = cluster.admin.create(&pod("web", KUBE, 1)).await?;
    let told = until_told(&cluster, &pod, "set `nodeCacheCapable: true`").await;
    assert_eq!(told["reason"], "SchedulerError");
    Ok(())
}

fn saved_pod(name: &str) -> Value {
    objects::merged(pod(name, KUBE, 5), &json!({"metadata": {"uid": name}}))
}

async fn offer(daemon: &Daemon, verb: &str, nodes: &[&str]) -> Result<Value> {
    let request = json!({"Pod": saved_pod("one"), "Nodes": null, "NodeNames": nodes});
    daemon.post(&format!("/extender/{verb}"), &request).await
}

#[tokio::test]
async fn each_verb_answers_in_the_protocols_form_and_an_unseen_node_is_no_error() -> Result<()> {
    let saved =
        [["a", "b", "c"].map(objects::node), ["one", "two", "three"].map(saved_pod)].concat();
    let daemon = Daemon::offline(&saved)
        .plugin_with("chooser", "settings: {reject: [b], prefer: c}")
        .start()
        .await?;
    let failed = json!({"b": "chooser: not here", "new": "quarterdeck has not seen this node yet"});
    let expected =
        json!({"NodeNames": ["c", "a"], "FailedAndUnresolvableNodes": failed, "Error": ""});
    assert_eq!(offer(&daemon, "filter", &["c", "new", "b", "a"]).await?, expected);
    assert_eq!(
        offer(&daemon, "prioritize", &["a", "new", "c"]).await?,
        json!([{"Host": "c", "Score": 10}])
    );

    for (pod, node, error) in [
        ("one", "b", "quarterdeck: b no longer suits the pod: chooser: not here"),
        ("one", "a", ""),
        ("two", "a", "quarterdeck: a no longer suits the pod: Insufficient cpu"),
        ("ghost", "c", "quarterdeck: the pod default/ghost has not been seen yet"),
    ] {
        let binding =
            json!({"PodName": pod, "PodNamespace": "default", "PodUID": pod, "Node": node});
        assert_eq!(daemon.post("/extender/bind", &binding).await?, json!({"Error": error}));
    }
    for verb in extender::VERBS {
        let reply = daemon.webhook().await?.post(&format!("/extender/{verb}"), &json!([1])).await?;
        assert!(
            String::from_utf8_lossy(&reply.body).contains("quarterdeck: reading the"),
            "{reply:?}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn bind_reuses_the_filters_answer_only_while_the_node_has_no_new_pod() -> Result<()> {
    let small = |name| objects::merged(pod(name, KUBE, 1), &json!({"metadata": {"uid": name}}));
    let saved = [["a", "b"].map(objects::node).to_vec(), ["one", "two", "three"].map(small).into()];
    let daemon = Daemon::offline(&saved.concat())
        .plugin_with("chooser", "settings: {reusable: true, maxPods: 1}")
        .start()
        .await?;
    let crowded = "quarterdeck: b no longer suits the pod: chooser: crowded";
    for (filtered, pod, node, error, calls) in [
        (Some("one"), "one", "a", "", 1.0),
        (Some("two"), "three", "b", "", 3.0),
        (None, "two", "b", crowded, 4.0),
    ] {
        if let Some(name) = filtered {
            let request = json!({"Pod": small(name), "NodeNames": ["a", "b"]});
            daemon.post("/extender/filter", &request).await?;
        }
        let binding =
            json!({"PodName": pod, "PodNamespace": "default", "PodUID": pod, "Node": node});
        assert_eq!(daemon.post("/extender/bind", &binding).await?, json!({"Error": error}));
        assert_eq!(daemon.metric("quarterdeck_decisions_total", &[]).await?, calls, "{pod}");
    }
    Ok(())
}

#[tokio::test]
async fn plugins_that_only_monitor_or_do_not_select_the_pod_refuse_nothing() -> Result<()> {
    for how in ["mode: monitor", "match: {objectSelector: {matchLabels: {a: b}}}"] {
        let yaml = format!("{{{how}, settings: {{reject: [a]}}}}");
        let daemon =
            Daemon::offline(&[objects::node("a")]).plugin_with("chooser", &yaml).start().await?;
        assert_eq!(
            offer(&daemon, "filter", &["a", "new"]).await?["NodeNames"],
            json!(["a", "new"])
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_file_that_will_not_load_holds_pods_if_its_yaml_is_about_scheduling() -> Result<()> {
    let plugins = quarterdeck_testbed::PluginDir::new()?;
    plugins.install_bytes("other", "not a module")?;
    plugins.install_bytes("guard", "not a module")?;
    plugins.configure("guard", "scheduling: {onFailure: deny}")?;
    let daemon = Daemon::offline(&[objects::node("a")]).plugin_dir(plugins).start().await?;
    let failed = &offer(&daemon, "filter", &["a"]).await?["FailedAndUnresolvableNodes"];
    assert_eq!(*failed, json!({"a": "guard: the plugin cannot be loaded"}));
    Ok(())
}
