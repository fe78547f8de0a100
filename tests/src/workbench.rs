//! A plugin author's folder and shell, outside the checkout.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use quarterdeck_tools::{languages, workspace};
use serde_json::{Value, json};

use crate::{Scratch, daemon_binary, objects};

/// Each language, with the interfaces that it has templates for.
pub const LANGUAGES: [(&str, &str); 5] = [
    ("rust", "admission,scheduling,topology,scale-down,pool-sizing"),
    ("go", "admission,scheduling,topology,scale-down,pool-sizing"),
    ("python", "admission,scheduling,topology,scale-down,pool-sizing"),
    ("javascript", "admission,scheduling"),
    ("c", "admission,scheduling"),
];

/// An empty folder, with `quarterdeck` and every language's tools on `PATH`, and no compiled code.
pub struct Workbench {
    /// The folder.
    pub files: Scratch,
    variables: Vec<(OsString, OsString)>,
}

impl Workbench {
    /// Installs any tool that is missing.
    pub fn new() -> Result<Self> {
        let (files, mut variables) = (Scratch::new()?, languages::environment()?);
        std::os::unix::fs::symlink(languages::node_modules()?, files.path().join("node_modules"))?;
        let own = daemon_binary()?.parent().context("the daemon is in no folder")?.to_owned();
        for (_, path) in variables.iter_mut().filter(|(name, _)| name == "PATH") {
            *path = env::join_paths([own.clone()].into_iter().chain(env::split_paths(path)))?;
        }
        variables.push(("QUARTERDECK_CACHE_DIR".into(), files.path().join("compiled").into()));
        variables
            .push(("CARGO_TARGET_DIR".into(), workspace::target_dir().join("tmp/projects").into()));
        Ok(Self { files, variables })
    }

    /// Runs a script that must succeed, and returns what it printed.
    pub fn run(&self, script: &str) -> Result<String> {
        let mut shell = Command::new("sh");
        for (name, _) in
            env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("CARGO_PKG_"))
        {
            shell.env_remove(name);
        }
        shell.env_remove("CARGO").env_remove("RUSTC").envs(self.variables.iter().cloned());
        let output = shell.args(["-exc", script]).current_dir(self.files.path()).output()?;
        let [stdout, stderr] =
            [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        ensure!(output.status.success(), "{stderr}{stdout}");
        Ok(stdout.into())
    }

    /// Copies a project in, under its own name.
    pub fn copy(&self, project: &Path) -> Result<()> {
        quarterdeck_tools::run(Command::new("cp").arg("-r").arg(project).arg(self.files.path()))
    }
}

/// Cases that the sample policy must answer alike in every language, under the default limits: a
/// typical pod, a pod of 3 MiB twice, and 5,000 nodes. The answers are worked out here.
pub fn conformance_cases() -> String {
    const LABEL: &str = "équipe-✓";
    let admission = |name: &str, pod: &Value, expect: Value| json!({"name": name, "interface": "admission", "settings": {"label": LABEL}, "input": pod, "expect": expect});
    let denied = json!({"outcome": "deny", "reason": format!("pods need the label {LABEL}"), "warnings": []});
    let text = |at| format!("{at:080} \"{LABEL}\": {{\\");
    let mut large = objects::typical_pod();
    large["metadata"]["annotations"] =
        (0..2000).map(|at| (format!("note-{at}"), text(at))).collect();
    large["spec"]["containers"][0]["env"] =
        (0..23_000).map(|at| json!({"name": format!("V{at}"), "value": text(at)})).collect();
    assert!(large.to_string().len() >= 3 << 20);
    let labelled = objects::merged(large.clone(), &json!({"metadata": {"labels": {LABEL: "x"}}}));

    let nodes = 0..5000_i64;
    let (offered, free) = (|at| 4000 + at % 7 * 1000, |at| at * 37 % 4500 - 500);
    let facts = json!({
        "node-count": 5000,
        r#"allocatable["cpu"]"#: Value::from_iter(nodes.clone().map(offered)),
        r#"free["cpu"]"#: Value::from_iter(nodes.clone().map(free)),
        r#"label-column["team"]"#: Value::from_iter(nodes.clone().map(|at| at % 3)),
        r#"label-id["team","shop"]"#: 1,
        r#"label-value["team",1]"#: "shop",
        r#"label-value["team",2]"#: "lab",
    });
    let placement = json!({
        "rejections": [{"reason": "it is kept for other pods", "nodes": Value::from_iter(nodes.clone().filter(|at| at % 3 == 2))}],
        "scores": Value::from_iter(nodes.map(|at| 10_000 * free(at).max(0) / offered(at))),
    });
    let cases = [
        admission("typical", &objects::typical_pod(), denied.clone()),
        admission("large", &large, denied),
        admission("large and labelled", &labelled, json!({"outcome": "allow"})),
        json!({"name": "nodes", "interface": "scheduling", "facts": facts, "input": {"labels": {"team": "shop"}}, "expect": placement}),
    ];
    cases.map(|case| case.to_string()).join("\n---\n")
}
