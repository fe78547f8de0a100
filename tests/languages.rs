//! Plugins in all five languages, made with their real compilers.
//!
//! This is a program of its own, so that compiling does not starve the control planes of others.

use std::fs;

use anyhow::{Context, Result};
use quarterdeck_testbed::workbench::{LANGUAGES, Workbench, conformance_cases};
use quarterdeck_testbed::{ControlPlane, Pair, Registry, eventually, objects, stock_plugin};
use quarterdeck_toolchain::remap;
use quarterdeck_tools::{guests, workspace};
use serde_json::json;

/// A language's usual linter and type checker, over a project that has been built, and its SDK.
fn lint(language: &str) -> &'static str {
    match language {
        "rust" => "cargo fmt --check; cargo clippy --quiet --all-targets -- --deny warnings",
        "go" => {
            "test -z \"$(gofmt -l *.go sdk/go/*.go sdk/go/abi)\"
             go vet . quarterdeck.dev/sdk quarterdeck.dev/sdk/abi/...
             GOOS=wasip1 GOARCH=wasm go vet . quarterdeck.dev/sdk quarterdeck.dev/sdk/abi/..."
        }
        "python" => "ruff check . $(find sdk/python -name '*.py'); mypy",
        "javascript" => "npm run check",
        _ => "cc -std=c17 -Wall -Wextra -Wshadow -Werror -fsyntax-only -Isdk/c *.c sdk/c/json.c",
    }
}

fn check((language, interfaces): (&str, &str), example: &str, native_tests: &str) -> Result<()> {
    let (bench, lint) = (Workbench::new()?, lint(language));
    let guide = fs::read_to_string(workspace::root().join("docs/writing-plugins.md"))?;
    let mut blocks = guide.split("```sh\n").skip(1).filter_map(|it| it.split("```").next());
    let first_plugin = blocks.clone().find(|it| it.contains(&format!("--lang {language}\n")));
    let next_steps = blocks.find(|it| it.contains("quarterdeck bench"));
    let (first_plugin, next_steps) =
        first_plugin.zip(next_steps).context("the guide lacks a block")?;
    let printed = bench.run(&format!("{first_plugin}{next_steps}{lint}")).context("the guide")?;
    assert!(
        printed.contains("2 of 2 passed") && printed.contains("would deny: pods need"),
        "{printed}"
    );

    bench.files.write("conformance.yaml", conformance_cases())?;
    let whole = format!(
        "quarterdeck new whole --lang {language} --interface {interfaces}; cd whole
         cp ../conformance.yaml cases; quarterdeck build; quarterdeck test\n{native_tests}\n{lint}"
    );
    assert!(
        bench
            .run(&whole)
            .context("every template")?
            .contains("ok    ./cases/conformance.yaml:7: nodes")
    );

    bench.copy(&workspace::root().join("examples/plugins").join(example))?;
    bench
        .run(&format!("cd {example}; quarterdeck build; quarterdeck test\n{lint}"))
        .context("the example")?;

    let mut folders = vec![bench.files.path().to_owned(), workspace::root()];
    // The runtimes of the others have paths of whoever released them, which may look like these.
    folders.extend((language == "rust").then_some(remap::cargo_home()?));
    for module in ["whole/whole.wasm".into(), format!("{example}/{example}.wasm")] {
        let bytes = fs::read(bench.files.path().join(&module))?;
        let text = String::from_utf8_lossy(&bytes);
        for folder in folders.iter().map(|it| it.to_string_lossy()) {
            assert!(!text.contains(&*folder), "{module} holds the builder's path {folder}");
        }
    }
    Ok(())
}

#[test]
fn rust() -> Result<()> {
    check(LANGUAGES[0], "image-registries", "cargo test --quiet")
}

#[test]
fn go() -> Result<()> {
    check(LANGUAGES[1], "require-probes", "go test")
}

#[test]
fn python() -> Result<()> {
    check(LANGUAGES[2], "cost-centre", "pytest -q; mypy $(find sdk/python -name '*.py')")
}

#[test]
fn javascript() -> Result<()> {
    check(LANGUAGES[3], "spot-last", "")
}

#[test]
fn c() -> Result<()> {
    check(LANGUAGES[4], "pinned-images", "")
}

#[test]
fn a_project_gives_the_same_module_in_another_folder() -> Result<()> {
    let each = r#"quarterdeck new here --lang $it
        test $it != c || echo 'const char *file __attribute__((used, retain)) = __FILE__;' > here/file.c
        cp -r here there; quarterdeck build here; quarterdeck build there
        cmp here/here.wasm there/here.wasm; rm -r here there"#;
    Workbench::new()?.run(&format!("for it in rust go c; do {each}; done")).map(drop)
}

#[test]
fn each_go_template_compiles_without_the_others() -> Result<()> {
    let each = "quarterdeck new $it --lang go --interface $it; (cd $it; go vet .)";
    Workbench::new()?
        .run(&format!("for it in scheduling topology scale-down pool-sizing; do {each}; done"))
        .map(drop)
}

#[test]
fn go_start_up_code_that_cannot_finish_says_why() -> Result<()> {
    let bench = Workbench::new()?;
    bench.run("quarterdeck new stuck --lang go")?;
    for (code, why) in
        [("panic(time.Monday)", "panic: Monday"), ("time.Sleep(time.Hour)", "it sleeps or waits")]
    {
        bench.files.write(
            "stuck/start.go",
            format!("package main\nimport \"time\"\nfunc init() {{ {code} }}"),
        )?;
        let error = bench.run("quarterdeck build stuck").unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn a_go_plugin_goes_from_new_through_a_registry_to_enforcing_on_both_replicas() -> Result<()>
{
    let (bench, registry) = (Workbench::new()?, Registry::start().await?);
    let (logins, address) = (registry.files.path().display(), registry.address);
    let yaml = bench.run(&format!(
        "quarterdeck new team-label --lang go >&2; cd team-label; quarterdeck build >&2
         DOCKER_CONFIG={logins} quarterdeck push team-label.wasm {address}/policies/team-label:v1"
    ))?;
    let cluster = ControlPlane::start().await?;
    let config = json!({"registries": {"credentialsFile": registry.log_in(Registry::PASSWORD)?}});
    // The code that `push` compiled, which an unoptimised daemon takes long to make.
    let compiled = bench.files.path().join("compiled");
    let pair = Pair::start(&cluster, &config, |it| Ok(it.cache_dir(&compiled))).await?;

    for daemon in &pair.daemons {
        daemon.plugins.configure("team-label", &yaml.replace("mode: monitor", "mode: enforce"))?;
    }
    pair.until_registered("team-label").await?;
    let pod = objects::pod("web");
    for daemon in &pair.daemons {
        assert_eq!(
            daemon.post("/validate", &objects::pod_review(&pod)).await?["response"]["allowed"],
            false
        );
    }
    let refusal =
        eventually("the pod is denied", async || cluster.admin.dry_run(&pod).await.err()).await;
    assert!(refusal.message.contains("team-label: pods need the label"), "{refusal}");
    Ok(())
}

#[test]
fn the_binary_alone_builds_the_same_stock_plugins_for_another_user() -> Result<()> {
    let bench = Workbench::new()?;
    // Another Cargo home, which shares what was downloaded but unpacks it again.
    let (own, other) = (remap::cargo_home()?, bench.files.path().join("other home"));
    fs::create_dir_all(other.join("registry"))?;
    for shared in ["config.toml", "registry/index", "registry/cache"] {
        std::os::unix::fs::symlink(own.join(shared), other.join(shared))?;
    }
    let checked = bench.run(
        r#"CARGO_HOME="$PWD/other home" quarterdeck stock stock >&2
           echo 'grants: [{apiVersion: networking.k8s.io/v1, kind: Ingress}]' > stock/unique-hosts.yaml
           quarterdeck check stock"#,
    )?;
    let names = Vec::from_iter(checked.lines().filter_map(|line| line.strip_suffix(": ok")));
    assert_eq!(names, guests::stock()?);
    for name in names {
        let theirs = fs::read(bench.files.path().join(format!("stock/{name}.wasm")))?;
        assert!(theirs == fs::read(stock_plugin(name)?)?, "{name} differs");
    }
    Ok(())
}
