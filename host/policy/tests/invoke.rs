//! Loading specs and calling plugins, with an evaluator that is no WebAssembly at all.

use std::sync::Arc;
use std::time::{Duration, Instant};

use prometheus_client::registry::Registry;
use quarterdeck_cluster::Model;
use quarterdeck_formats::admission::{self, AdmissionRequest};
use quarterdeck_policy::{
    InvalidConfig, Invocation, Invoker, ModuleSpec, Outcome, PluginConfig, PluginSet, PluginSpec,
    Reconciler,
};
use quarterdeck_sandbox::wit::admission::{Phase, Subscription};
use quarterdeck_sandbox::wit::plugin::Description;
use quarterdeck_sandbox::{
    Call, Decision, Evaluator, Failure, Interface, Module, Review, Sandbox, Verdict,
};
use serde_json::json;
use tokio::sync::watch;

/// Crashes on an object called `crash`, and denies the rest with the fields that WIT 0.1 lacks.
struct Echo;

impl Evaluator for Echo {
    fn interfaces(&self) -> Vec<Interface> {
        vec![Interface::Admission]
    }

    fn imports_and_exports(&self) -> (Vec<String>, Vec<String>) {
        Default::default()
    }

    fn describe(&self, _: &mut Call) -> Result<Description, Failure> {
        Ok(Description { version: "1".into(), summary: "echo".into(), reads: Vec::new() })
    }

    fn validate_settings(&self, _: &mut Call) -> Result<Result<(), String>, Failure> {
        Ok(Ok(()))
    }

    fn subscribe(&self, _: &mut Call) -> Result<Subscription, Failure> {
        Ok(Subscription { phase: Phase::Validate, rules: Vec::new() })
    }

    fn review(&self, _: &mut Call, request: &Arc<AdmissionRequest>) -> Result<Decision, Failure> {
        if request.name.as_deref() == Some("crash") {
            return Err(Failure::Stack);
        }
        let seen = json!([request.options, request.request_kind, request.user_info.extra]);
        Ok(Decision { denials: vec![seen.to_string()], ..Decision::default() })
    }
}

fn spec(yaml: &str) -> PluginSpec {
    let config = PluginConfig::parse(yaml.as_bytes());
    PluginSpec {
        name: "echo".into(),
        module: ModuleSpec::Compiled(Module::new("sha256:0".into(), Echo)),
        config: config.map_err(|error| InvalidConfig::unreadable(error, Some(yaml.as_bytes()))),
        origin: "echo".into(),
    }
}

fn load(yaml: &str) -> PluginSet {
    Reconciler::new(Sandbox::new(None).unwrap()).reconcile([spec(yaml)], |_| true)
}

fn offline(yaml: &str) -> Arc<Invoker> {
    Invoker::offline(load(yaml), Model::of_manifests(Vec::new()).unwrap(), &"own".into(), None)
        .unwrap()
}

fn daemon(yaml: &str) -> Arc<Invoker> {
    let (plugins, model) = (watch::channel(load(yaml).into()).1, Model::of_manifests(Vec::new()));
    Invoker::new(plugins, model.unwrap(), &"own".into(), None).unwrap()
}

async fn invoke(invoker: &Arc<Invoker>, name: &str) -> Outcome<Review> {
    let review = json!({"request": {
        "kind": {"version": "v1", "kind": "Pod"},
        "resource": {"version": "v1", "resource": "pods"},
        "operation": "CREATE",
        "name": name,
        "options": {"fieldManager": "kubectl"},
        "requestKind": {"version": "v2"},
        "userInfo": {"extra": {"scopes": ["a"]}},
    }});
    let request = Arc::new(admission::parse(review.to_string().as_bytes()).unwrap().1);
    let snapshot = Model::of_manifests(Vec::new()).unwrap().snapshot();
    let invocation = Invocation::new(snapshot, Instant::now() + Duration::from_secs(600));
    invoker.invoke(invoker.plugins().slots["echo"].asked(), &invocation, &request).await
}

fn metrics(invoker: &Invoker) -> String {
    let (mut registry, mut page) = (Registry::default(), String::new());
    invoker.register_metrics(&mut registry);
    prometheus_client::encoding::text::encode(&mut page, &registry).unwrap();
    page
}

#[tokio::test]
async fn the_whole_admission_request_reaches_the_evaluator() {
    let Outcome::Answered(review) = invoke(&offline("{}"), "web").await else {
        panic!("no answer")
    };
    let seen = r#"[{"fieldManager":"kubectl"},{"version":"v2"},{"scopes":["a"]}]"#;
    assert_eq!(review.verdict, Verdict::Deny(seen.into()));
}

#[tokio::test]
async fn the_mode_and_the_failure_policy_say_what_a_failure_means() {
    for (yaml, expected) in [
        ("{}", Outcome::FailedClosed(Failure::Stack)),
        ("onFailure: ignore", Outcome::Ignored(Failure::Stack)),
        (
            "{onFailure: ignore, admission: {onFailure: deny}}",
            Outcome::FailedClosed(Failure::Stack),
        ),
        ("{mode: monitor, onFailure: deny}", Outcome::Monitored(Some(Err(Failure::Stack)))),
    ] {
        assert_eq!(invoke(&offline(yaml), "crash").await, expected, "{yaml}");
    }
}

#[tokio::test]
async fn a_daemon_does_not_wait_for_a_plugin_in_monitor_mode_and_still_counts_the_call() {
    let invoker = daemon("mode: monitor");
    assert_eq!(invoke(&invoker, "web").await, Outcome::Monitored(None));
    let counted = async {
        while !metrics(&invoker).contains(r#"mode="monitor",outcome="deny"} 1"#) {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), counted).await.unwrap();
}

#[tokio::test]
async fn only_a_daemon_pauses_a_plugin_that_keeps_crashing() {
    for (invoker, is_paused) in [(daemon("{}"), true), (offline("{}"), false)] {
        for _ in 0..5 {
            invoke(&invoker, "crash").await;
        }
        let plugins = invoker.plugins();
        assert_eq!(plugins.slots["echo"].asked().is_paused(Interface::Admission), is_paused);
    }
}

#[test]
fn a_bad_spec_leaves_the_last_good_version_serving_until_the_plugin_is_gone() {
    let mut reconciler = Reconciler::new(Sandbox::new(None).unwrap());
    reconciler.reconcile([spec("order: 3")], |_| true);
    let stale = &reconciler.reconcile([spec("ordre: 4")], |_| true).slots["echo"];
    assert_eq!(stale.plugin().map(|it| it.config().order), Some(3));
    assert!(stale.error().is_some_and(|it| it.contains("ordre")));

    assert!(reconciler.reconcile([], |_| false).slots.is_empty());
    let broken = &reconciler.reconcile([spec("ordre: 4")], |_| true).slots["echo"];
    assert_eq!(
        (broken.plugin().is_some(), broken.asked().interfaces()),
        (false, &[Interface::Admission][..])
    );
}

#[test]
fn a_file_with_a_mistake_names_a_source_only_if_a_key_or_a_value_says_so() {
    let pinned = format!("oci://a.io/b@sha256:{}", "0".repeat(64));
    for (yaml, expected) in [
        ("source: a.io/b:latest", true),
        ("source: 'stock:pod-security\nmode: enforce", true),
        (&format!("suorce: {pinned}"), true),
        (&format!("source: {pinned}\nsettings: [\n"), true),
        (&format!("kind: Pod\nspec: {{containers: [{{image: '{pinned}'}}]}}"), false),
        ("sourse: oci://a.io/b:v1", true),
        ("source stock:pod-security\nmode: enforce", true),
        ("mode: enforce\n  source: a.io/b", true),
        ("mode: enfroce", false),
    ] {
        assert_eq!(spec(yaml).config.err().map(|it| it.names_a_source()), Some(expected), "{yaml}");
    }
}
