//! `new`, `build`, `test` and `bench`, where no compiler is needed.

use std::fs;
use std::process::Command;

use anyhow::Result;
use quarterdeck_testbed::{PluginDir, Process, Scratch, daemon_binary, stock_plugin};
use quarterdeck_tools::{guests, workspace};

use crate::commands::quarterdeck;

const CASE: &str = "input: {apiVersion: v1, kind: Pod, spec: {hostPID: true}}\n";

fn with_pod_security() -> Result<PluginDir> {
    let folder = PluginDir::new()?;
    folder.install_with("pod-security", "settings: {level: baseline}")?;
    Ok(folder)
}

#[test]
fn every_stock_plugin_passes_its_own_cases() -> Result<()> {
    for name in guests::stock()? {
        let (folder, module) =
            (workspace::root().join("plugins").join(&name), stock_plugin(&name)?);
        let ran = quarterdeck(&folder, &["test", "--plugin", module.to_str().unwrap()], "")?;
        assert_eq!(ran.status, 0, "{name}: {}{}", ran.stdout, ran.stderr);
    }
    Ok(())
}

#[test]
fn a_mismatch_is_shown_and_a_bad_file_hides_no_other() -> Result<()> {
    let folder = with_pod_security()?;
    let cases = format!(
        "\u{feff}name: <a> & b\n{CASE}expect: {{outcome: allow}}\n---\n{CASE}expect: {{outcome: deny}}\n---\n"
    );
    folder.write("pods.yaml", cases.replace('\n', "\r\n"))?;
    let ran = quarterdeck(folder.path(), &["test"], "")?;
    let shown =
        "FAIL  ./pods.yaml:1: <a> & b\n      - outcome: \"allow\"\n      + outcome: \"deny\"\n";
    assert!(ran.status == 1 && ran.stdout.starts_with(shown), "{}{}", ran.stdout, ran.stderr);

    folder.write("a.yaml", format!("{CASE}expected: {{}}"))?;
    let ran = quarterdeck(folder.path(), &["test", "--junit", "out.xml"], "")?;
    assert!(
        ran.status == 2
            && ran
                .stdout
                .contains("a.yaml: line 2: unknown key `expected`; did you mean `expect`?"),
        "{}",
        ran.stdout
    );
    let xml = fs::read_to_string(folder.path().join("out.xml"))?;
    assert!(
        xml.contains(r#"tests="3" failures="1" errors="1""#) && xml.contains("&lt;a&gt; &amp; b"),
        "{xml}"
    );
    Ok(())
}

#[test]
fn cases_in_inner_folders_run_and_a_misspelt_expectation_is_an_error() -> Result<()> {
    let folder = with_pod_security()?;
    fs::create_dir_all(folder.path().join("cases/deep"))?;
    let case = format!("{CASE}expect: {{outcom: deny}}");
    fs::write(folder.path().join("cases/deep/pods.yaml"), case)?;
    let ran = quarterdeck(folder.path(), &["test"], "")?;
    assert!(ran.status == 2 && ran.stdout.contains("did you mean `outcome`?"), "{}", ran.stdout);
    Ok(())
}

#[tokio::test]
async fn watch_runs_again_when_the_settings_change() -> Result<()> {
    let folder = with_pod_security()?;
    folder.write(
        "pods.yaml",
        "{input: {apiVersion: v1, kind: Pod, spec: {containers: [{}]}}, expect: {outcome: deny}}",
    )?;
    let mut command = Command::new(daemon_binary()?);
    command.env("QUARTERDECK_CACHE_DIR", workspace::target_dir().join("tmp/compiled"));
    let mut watching =
        Process::spawn("quarterdeck-test", command.args(["test", "--watch"]).arg(folder.path()))?;
    watching.wait_for_log("0 of 1 passed").await?;
    folder.configure("pod-security", "settings: {level: restricted}")?;
    watching.wait_for_log("1 of 1 passed").await?;
    Ok(())
}

#[test]
fn bench_says_when_a_limit_is_broken() -> Result<()> {
    let folder = with_pod_security()?;
    folder.write("case.yaml", CASE)?;
    let bench = || {
        quarterdeck(
            folder.path(),
            &["bench", "pod-security.wasm", "case.yaml", "--calls", "3", "-o", "json"],
            "",
        )
    };
    let ran = bench()?;
    assert!(
        ran.status == 0
            && ran.lines()[0]["calls"] == 3
            && ran.lines()[0]["memoryBytes"].as_u64() > Some(1 << 20)
    );
    folder.install_with("probe", "settings: {spin: true}\ntimeout: 5ms")?;
    let ran =
        quarterdeck(folder.path(), &["bench", "probe.wasm", "case.yaml", "--calls", "1"], "")?;
    assert!(
        ran.status == 1 && ran.stdout.contains("failed: it ran past its timeout of 5ms"),
        "{}{}",
        ran.stdout,
        ran.stderr
    );
    Ok(())
}

#[test]
fn new_overwrites_nothing_and_build_names_the_missing_tool() -> Result<()> {
    let files = Scratch::new()?;
    let new = |args: &str| quarterdeck(files.path(), &Vec::from_iter(args.split(' ')), "");
    assert_eq!(new("new mine --lang python")?.status, 0);
    assert!(new("new mine --lang go")?.stderr.contains("already exists"));
    assert!(
        new("new other --lang c --interface topology")?
            .stderr
            .contains("no topology template for c")
    );
    assert!(!files.path().join("other").exists());

    let built = Command::new(daemon_binary()?)
        .args(["build", "mine"])
        .env("PATH", "")
        .current_dir(files.path())
        .output()?;
    assert!(String::from_utf8(built.stderr)?.contains("run `pip install componentize-py=="));
    Ok(())
}
