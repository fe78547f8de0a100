//! Reviews posted straight to a daemon that has no cluster.

use anyhow::Result;
use base64::Engine;
use http::Method;
use quarterdeck_testbed::{Daemon, eventually, objects};
use serde_json::{Value, json};

use crate::probe::{self, payload, probes, refusal, review};

async fn start<const N: usize>(plugins: [(&str, &str); N]) -> Result<Daemon> {
    Daemon::offline(&[]).plugin_dir(probes(plugins)?).start().await
}

fn logged(daemon: &Daemon, message: &str, plugin: &str) -> Option<Value> {
    daemon.log_entries().into_iter().find(|it| it["message"] == message && it["plugin"] == plugin)
}

#[tokio::test]
async fn mutators_run_in_order_and_their_patches_add_up() -> Result<()> {
    let daemon = start([
        ("a", "{order: 2, match: {objectSelector: {matchLabels: {by: b}}}, settings: {mutates: true, patch: [{op: add, path: /metadata/labels/then, value: a}]}}"),
        ("b", "{order: 1, settings: {mutates: true, patch: [{op: add, path: /metadata/labels, value: {by: b}}]}}"),
        ("validator", "settings: {deny: not asked}"),
    ])
    .await?;
    let mut pod = objects::pod("web");
    let response = review(&daemon, "/mutate", &pod).await?;

    assert_eq!((&response["allowed"], &response["patchType"]), (&json!(true), &json!("JSONPatch")));
    let patch =
        base64::engine::general_purpose::STANDARD.decode(response["patch"].as_str().unwrap())?;
    json_patch::patch(&mut pod, &serde_json::from_slice::<json_patch::Patch>(&patch)?)?;
    assert_eq!(pod["metadata"]["labels"], json!({"by": "b", "then": "a"}));
    Ok(())
}

#[tokio::test]
async fn any_denial_wins_and_text_from_plugins_stays_on_one_line() -> Result<()> {
    let daemon = start([
        ("a", r#"settings: {warn: ["two\nlines"], log: "x\n{\"level\":\"ERROR\"}"}"#),
        ("b", r#"settings: {deny: "no\u001b[2J"}"#),
        ("c", "settings: {deny: never}"),
    ])
    .await?;
    let sent = objects::pod_review(&objects::pod("web"));
    let expected = json!({
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "response": {
            "uid": sent["request"]["uid"],
            "allowed": false,
            "status": {"code": 403, "message": r"b: no\u{1b}[2J; c: never"},
            "warnings": [r"a: two\nlines"],
        },
    });
    assert_eq!(daemon.post("/validate?timeout=10s", &sent).await?, expected);
    assert_eq!(logged(&daemon, "plugin output", "a").unwrap()["text"], r#"x\n{"level":"ERROR"}"#);

    assert_eq!(refusal(&daemon, "/validate/a").await?, "");
    assert_eq!(refusal(&daemon, "/validate/c").await?, r"c: never; b: no\u{1b}[2J");
    // An entry that has outlived its plugin, as after a rename, must not open the policy.
    assert!(refusal(&daemon, "/validate/renamed").await?.ends_with("c: never"));
    Ok(())
}

#[tokio::test]
async fn a_failure_follows_on_failure_and_is_logged_and_counted_with_its_cause() -> Result<()> {
    let cases = [
        ("/validate", "spin: true", "timeout", "it ran past its timeout of 1s"),
        ("/validate", "panic: the hull is breached", "trap", "the hull is breached"),
        ("/validate", "error: no chart", "error", "it could not decide: no chart"),
        (
            "/validate",
            "patch: [{op: remove, path: /spec}]",
            "bad_answer",
            "a validator may not patch",
        ),
        (
            "/mutate",
            "mutates: true, patch: [{op: remove, path: /x}]",
            "bad_answer",
            "does not apply",
        ),
        ("/mutate", "mutates: true, patch: nonsense", "bad_answer", "reading the JSON Patch"),
    ];
    let daemon = start([]).await?;
    for (index, (_, settings, ..)) in cases.iter().enumerate() {
        for policy in ["deny", "ignore"] {
            let yaml = format!("{{onFailure: {policy}, settings: {{{settings}}}}}");
            probe::install(&daemon.plugins, &format!("{policy}-{index}"), &yaml)?;
        }
    }
    daemon.wait_for_plugin(&format!("ignore-{}", cases.len() - 1), "serving").await?;

    for (index, (path, _, cause, text)) in cases.into_iter().enumerate() {
        let (closed, open) = (format!("deny-{index}"), format!("ignore-{index}"));
        let message = refusal(&daemon, &format!("{path}/{closed}")).await?;
        assert!(
            message.starts_with(&format!("{closed}: failed closed: ")) && message.contains(text),
            "{message}"
        );

        let response = review(&daemon, &format!("{path}/{open}"), &objects::pod("web")).await?;
        assert_eq!((&response["allowed"], &response["patch"]), (&json!(true), &Value::Null));
        assert!(
            logged(&daemon, "plugin failed", &open).unwrap()["error"]
                .as_str()
                .unwrap()
                .contains(text)
        );
        let labels = [("plugin", open.as_str()), ("cause", cause)];
        assert_eq!(daemon.metric("quarterdeck_failures_total", &labels).await?, 1.0);
    }
    Ok(())
}

#[tokio::test]
async fn monitor_mode_records_and_changes_nothing_even_for_a_mutator() -> Result<()> {
    let daemon = start([
        ("denies", "{mode: monitor, settings: {mutates: true, deny: never, warn: [careful]}}"),
        ("fails", "{mode: monitor, settings: {mutates: true, panic: boom}}"),
        (
            "patches",
            "{mode: monitor, settings: {mutates: true, patch: [{op: remove, path: /spec}]}}",
        ),
    ])
    .await?;
    let response = review(&daemon, "/mutate", &objects::pod("web")).await?;
    assert_eq!(response, json!({"uid": response["uid"], "allowed": true}));

    for (plugin, outcome) in [("denies", "deny"), ("fails", "fail"), ("patches", "patch")] {
        let labels = [("plugin", plugin), ("mode", "monitor"), ("outcome", outcome)];
        let counted = async || {
            anyhow::Ok(daemon.metric("quarterdeck_decisions_total", &labels).await? == 1.0)
        };
        eventually("the decision is counted", counted).await;
    }
    let entry = eventually("it is logged", async || logged(&daemon, "would deny", "denies")).await;
    assert_eq!((&entry["object"], &entry["reason"]), (&json!("Pod default/web"), &json!("never")));
    Ok(())
}

#[tokio::test]
async fn status_never_shows_a_mode_before_it_is_in_force() -> Result<()> {
    let daemon = start([("a", "settings: {deny: never}")]).await?;
    for (mode, expected) in [("monitor", ""), ("enforce", "a: never")].into_iter().cycle().take(6) {
        daemon.plugins.configure("a", &format!("{{mode: {mode}, settings: {{deny: never}}}}"))?;
        eventually("/plugins shows it", async || {
            anyhow::Ok(daemon.plugin_status("a").await?["mode"] == mode)
        })
        .await;
        assert_eq!(refusal(&daemon, "/validate").await?, expected);
    }
    Ok(())
}

#[tokio::test]
async fn a_bad_replacement_is_reported_while_the_last_good_version_serves() -> Result<()> {
    let daemon = start([("a", "settings: {deny: never}")]).await?;
    daemon.plugins.configure("a", "settings: {dney: never}")?;

    let error = daemon.wait_for_plugin("a", "stale").await?["error"].take();
    assert!(
        error
            .as_str()
            .unwrap()
            .starts_with("a.wasm: it refused its settings: unknown field `dney`")
    );
    assert_eq!(refusal(&daemon, "/validate").await?, "a: never");
    assert_eq!(daemon.metric("quarterdeck_plugins", &[("state", "stale")]).await?, 1.0);
    let message = "plugin did not load; its last good version serves";
    assert_eq!(
        eventually("it is logged", async || logged(&daemon, message, "a")).await["error"],
        error
    );
    Ok(())
}

#[tokio::test]
async fn a_setting_makes_plugins_with_no_yaml_monitor_only() -> Result<()> {
    let daemon = Daemon::offline(&[])
        .plugin("pod-security")
        .config("unconfiguredPlugins: monitor")
        .start()
        .await?;
    let allowed = async || {
        anyhow::Ok(
            review(&daemon, "/validate", &objects::privileged_pod("web")).await?["allowed"] == true,
        )
    };
    assert!(allowed().await?);

    daemon.plugins.configure("pod-security", "mode: enforce")?;
    eventually("it is enforced", async || anyhow::Ok(!allowed().await?)).await;
    Ok(())
}

#[tokio::test]
async fn saved_objects_serve_grants_and_namespace_selectors() -> Result<()> {
    let mut namespace = objects::namespace("default");
    namespace["metadata"]["labels"] = json!({"tier": "prod"});
    let limits = objects::reference("v1", "ConfigMap", "shop", "limits");
    let reader = |tier: &str, namespace: &str| {
        json!({
            "match": {"namespaceSelector": {"matchLabels": {"tier": tier}}},
            "grants": [{"apiVersion": "v1", "kind": "ConfigMap", "namespace": namespace}],
            "settings": {"read": {"apiVersion": "v1", "kind": "ConfigMap", "namespace": "shop", "name": "limits"}},
        })
        .to_string()
    };
    let plugins = probes([("prod", &*reader("prod", "shop")), ("test", &*reader("test", "shop"))])?;
    let daemon = Daemon::offline(&[namespace, limits.clone()]).plugin_dir(plugins).start().await?;
    assert_eq!(payload(&refusal(&daemon, "/validate").await?, "prod"), limits);

    daemon.plugins.configure("prod", &reader("prod", "elsewhere"))?;
    let expected = "grants no reading of v1 ConfigMap in namespace shop";
    eventually("the read is refused", async || {
        anyhow::Ok(refusal(&daemon, "/validate").await?.ends_with(expected))
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn the_largest_review_is_answered_and_bad_ones_are_refused() -> Result<()> {
    let daemon = Daemon::offline(&[]).plugin_with("pod-security", "timeout: 20s").start().await?;
    let mut pod = objects::privileged_pod("web");
    pod["metadata"]["annotations"] = json!({"padding": "x".repeat(3 << 20)});
    let mut large = objects::pod_review(&pod);
    large["request"]["oldObject"] = pod;
    assert_eq!(daemon.post("/validate", &large).await?["response"]["status"]["code"], 403);

    let post = async |body: Vec<u8>| {
        daemon.webhook().await?.connect().await?.send(Method::POST, "/validate", body.into()).await
    };
    assert_eq!(post(vec![b' '; (7 << 20) + 1]).await?.status, 413);
    assert_eq!(post(b"{".to_vec()).await?.status, 400);
    assert_eq!(post(vec![b'['; 1 << 20]).await?.status, 400);

    // Without its uid, a reply would count as a failed call, which `Ignore` turns into an admission.
    let odd =
        json!({"apiVersion": "admission.k8s.io/v1", "request": {"uid": "u", "operation": "WARP"}});
    let response = daemon.post("/validate", &odd).await?["response"].take();
    assert_eq!(
        [&response["uid"], &response["allowed"], &response["status"]["code"]],
        [&json!("u"), &json!(false), &json!(400)]
    );
    Ok(())
}

#[tokio::test]
async fn shutdown_answers_the_request_in_flight() -> Result<()> {
    let mut daemon = start([
        ("a-first", "settings: {log: begun}"),
        ("slow", "{timeout: 2s, settings: {spin: true}}"),
    ])
    .await?;
    let (webhook, sent) = (daemon.webhook().await?, objects::pod_review(&objects::pod("web")));
    let request =
        tokio::spawn(async move { webhook.post("/validate?timeout=30s", &sent).await?.json() });
    eventually("the request has begun", async || logged(&daemon, "plugin output", "a-first")).await;

    assert!(daemon.terminate().await?.success());
    assert_eq!(request.await??["response"]["status"]["code"], 500);
    Ok(())
}
