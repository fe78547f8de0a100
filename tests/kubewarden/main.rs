//! Kubewarden's policies, built with its own SDKs and with OPA.
//!
//! This is a program of its own, so that compiling does not starve the control planes of others.

use std::fs;

use anyhow::Result;
use quarterdeck_testbed::kubewarden::annotated;
use quarterdeck_testbed::objects::{self, merged};
use quarterdeck_testbed::workbench::Workbench;
use quarterdeck_testbed::{ControlPlane, Daemon, PluginDir, Registry, eventually};
use quarterdeck_tools::{programs, workspace};
use serde_json::json;

const GRANT: &str = "grants: [{apiVersion: v1, kind: ConfigMap}]";

/// Runs a script in a copy of this folder. The script leaves `policy.wasm` in the folder above.
fn build(script: &str) -> Result<(Workbench, Vec<u8>)> {
    let bench = Workbench::new()?;
    bench.copy(&workspace::root().join("tests/kubewarden"))?;
    bench.run(&format!("out=$PWD/policy.wasm; mkdir p; cd kubewarden; {script}"))?;
    let config_map = |namespace, name| {
        merged(
            objects::reference("v1", "ConfigMap", namespace, name),
            &json!({"metadata": {"labels": {"colour": name}}}),
        )
    };
    let saved = [("shop", "red"), ("shop", "blue"), ("lab", "red")]
        .map(|(namespace, name)| config_map(namespace, name));
    bench.files.write("objects.json", json!(saved).to_string())?;
    bench.files.write(
        "pod.json",
        merged(objects::pod("web"), &json!({"metadata": {"namespace": "shop"}})).to_string(),
    )?;
    let module = fs::read(bench.files.path().join("policy.wasm"))?;
    Ok((bench, module))
}

/// Each case is a `.yaml`, with some of what `eval` then prints for a pod.
fn expect(bench: &Workbench, module: &[u8], cases: &[(&str, &str)]) -> Result<()> {
    bench.files.write("p/a.wasm", module)?;
    for (yaml, expected) in cases {
        bench.files.write("p/a.yaml", yaml)?;
        let printed = bench.run("quarterdeck eval admission --plugins p --objects objects.json --as ann pod.json 2>&1 || :")?;
        assert!(printed.contains(expected), "{yaml}: {printed}");
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rust_policy_validates_mutates_reads_and_migrates_from_a_registry() -> Result<()> {
    // conda-forge has no Rust for WASI, which is what such policies are usually built for.
    let (bench, bare) = build(
        "cd rust; export CARGO_TARGET_DIR=$CARGO_TARGET_DIR-kubewarden CARGO_BUILD_TARGET=wasm32-unknown-unknown
         cargo fmt --check -- --config use_small_heuristics=Max
         cargo clippy --quiet --locked --lib --examples -- --deny warnings
         cargo build --quiet; cp $CARGO_TARGET_DIR/$CARGO_BUILD_TARGET/debug/policy.wasm $out",
    )?;
    let module = annotated(&bare, &json!({}));
    let with_grant = |action| format!("{{settings: {{action: {action}}}, {GRANT}}}");
    expect(
        &bench,
        &module,
        &[
            ("settings: {action: none}", "Pod shop/web allowed\n"),
            ("settings: {action: ''}", "it refused its settings: the action is empty"),
            (&with_grant("get"), "  a: [\"red\"]\n  warning: a: careful"),
            (&with_grant("list"), "  a: [\"red\"]\n"),
            (&with_grant("all"), "  a: [\"red\",\"red\"]\n"),
            ("settings: {action: get}", "grants no reading of v1 ConfigMap"),
            ("settings: {action: dns}", "dns_lookup_host"),
            ("{settings: {action: spin}, timeout: 50ms}", "a: failed closed"),
            ("settings: {action: label}", "a validator may not patch"),
            ("{settings: {action: label}, mutating: true}", r#""value":{"by":"ann"}"#),
        ],
    )?;
    expect(&bench, &bare, &[("settings: {action: none}", "set `match.rules`")])?;

    let registry = Registry::start().await?;
    bench.files.write("policy.wasm", annotated(&bare, &json!({"mutating": true})))?;
    let (name, credentials) =
        (format!("{}/labeller:v1", registry.address), registry.files.path().join("config.json"));
    let config =
        json!({"registries": {"plainHttp": [registry.address], "credentialsFile": credentials}})
            .to_string();
    let policy = |kind, name, spec| {
        merged(
            objects::reference("policies.kubewarden.io/v1", kind, "default", name),
            &json!({"spec": spec}),
        )
    };
    let spec = json!({"module": format!("registry://{name}"), "mutating": true, "settings": {"action": "label"}, "matchConditions": [{}]});
    let policies = [
        policy("AdmissionPolicy", "labeller", spec),
        policy("ClusterAdmissionPolicyGroup", "group", json!({})),
    ];
    bench.files.write("config.json", &config)?;
    bench.files.write("policies.json", json!(policies).to_string())?;
    let printed = bench.run(&format!(
        "printf '{{}}' > empty; {} push --plain-http --registry-config {} --config empty:application/vnd.wasm.config.v1+json \\
           {name} policy.wasm:application/vnd.wasm.content.layer.v1+wasm
         quarterdeck migrate --config config.json --to migrated policies.json 2>&1 || test $? = 1",
        programs::oras()?.display(),
        credentials.display(),
    ))?;
    for text in [
        "`matchConditions` is not carried over",
        "no policy groups",
        "1 carried over, 2 left behind",
    ] {
        assert!(printed.contains(text), "{printed}");
    }
    let yaml = fs::read_to_string(bench.files.path().join("migrated/default.labeller.yaml"))?;
    assert!(yaml.contains("labeller@sha256:") && yaml.contains("mode: monitor"), "{yaml}");

    let (cluster, plugins) = (ControlPlane::start().await?, PluginDir::new()?);
    plugins.configure("default.labeller", &yaml.replace("mode: monitor", "mode: enforce"))?;
    let cache = bench.files.path().join("compiled");
    let _daemon = Daemon::on(&cluster)
        .plugin_dir(plugins)
        .config(&config)
        .cache_dir(&cache)
        .create_webhooks()
        .start()
        .await?;
    let labels =
        async |pod| anyhow::Ok(cluster.admin.dry_run(&pod).await?["metadata"]["labels"].take());
    eventually("a pod is labelled", async || {
        anyhow::Ok(labels(objects::pod("web")).await?["by"] == cluster.admin.name())
    })
    .await;
    cluster.admin.create(&objects::namespace("shop")).await?;
    assert!(labels(merged(objects::pod("web"), &json!({"metadata": {"namespace": "shop"}}))).await?["by"].is_null());
    Ok(())
}

#[test]
fn a_go_policy_runs_as_a_wasi_command_and_reads_through_its_grant() -> Result<()> {
    let (bench, module) = build(
        "cd go; export GOOS=wasip1 GOARCH=wasm; test -z \"$(gofmt -l .)\"; go vet; go build -o $out",
    )?;
    expect(
        &bench,
        &annotated(&module, &json!({"executionMode": "wasi"})),
        &[
            ("", "it refused its settings: the name is empty"),
            (&format!("{{settings: {{name: blue}}, {GRANT}}}"), r#""colour":"blue""#),
            (&format!("{{settings: {{name: green}}, {GRANT}}}"), "Cannot find v1/ConfigMap named"),
        ],
    )
}

#[test]
fn rego_runs_in_both_of_kubewardens_modes() -> Result<()> {
    for (mode, entry, expected) in [
        ("gatekeeper", "violation", "a: web is not db"),
        ("opa", "main", r#"a: web, db, {"blue", "red"}"#),
    ] {
        let (bench, module) = build(&format!(
            "opa build -t wasm -e policies/{entry} policies.rego; tar -xOf bundle.tar.gz /policy.wasm > $out"
        ))?;
        let yaml = format!("{{settings: {{name: db}}, {GRANT}}}");
        expect(&bench, &annotated(&module, &json!({"executionMode": mode})), &[(&yaml, expected)])?;
        expect(&bench, &module, &[(&yaml, "kwctl annotate")])?;
    }
    Ok(())
}
