//! One parsed request for every Constraint.

use std::fs;
use std::process::Command;

use anyhow::Result;
use quarterdeck_sandbox::Sandbox;
use quarterdeck_sandbox::opa::{Parser, Rego};
use quarterdeck_testbed::{Daemon, PluginDir, Scratch, objects};
use quarterdeck_tools::{output, programs};
use serde_json::json;

use super::{constraint, template};

#[test]
fn the_parser_suits_every_module_that_leaves_its_addresses_free() -> Result<()> {
    let (sandbox, files) = (Sandbox::new(None)?, Scratch::new()?);
    let with_text = |text: &str| {
        files.write("a.rego", format!("package a\nb := \"{text}\" if input.c"))?;
        let mut opa = Command::new(programs::rego_compiler()?);
        output(opa.current_dir(files.path()).args(["build", "-t", "wasm", "-e", "a/b", "a.rego"]))?;
        output(Command::new("tar").current_dir(files.path()).args(["-xzf", "bundle.tar.gz"]))?;
        Rego::compile(&sandbox, &fs::read(files.path().join("policy.wasm"))?)
    };
    let parser = Parser(with_text(&Parser::padding())?);
    assert!(parser.suits(&with_text("short")?));
    assert!(!parser.suits(&with_text(&Parser::padding().repeat(2))?));
    Ok(())
}

#[tokio::test]
async fn each_constraint_sees_the_request_at_hand_and_only_its_own_parameters() -> Result<()> {
    let echo = r#"spec := input.review.object.spec
        msg := sprintf("%v %v %v", [input.parameters, spec.hostPID == true, spec.hostname])"#;
    // With this much text of its own, the module parses for itself.
    let large = format!("{echo}\nspec.hostname != \"{}\"", "x".repeat(300_000));
    let all = [
        template("Small", echo),
        template("Large", &large),
        constraint("Small", "a", &json!({"parameters": {"a": true}})),
        constraint("Small", "b", &json!({"parameters": {"b": [1]}})),
        constraint("Large", "c", &json!({})),
    ];
    let plugins = PluginDir::new()?;
    plugins.write("all.json", json!(all).to_string())?;
    let daemon = Daemon::offline(&[]).plugin_dir(plugins).start().await?;
    for (is_set, name, padding) in [(true, "one", 0), (false, "two", 400_000), (false, "six", 9)] {
        let spec = json!({"hostPID": is_set, "hostname": name, "padding": "x".repeat(padding)});
        let pod = objects::merged(objects::pod("web"), &json!({"spec": spec}));
        let answer = daemon.post("/validate", &objects::pod_review(&pod)).await?;
        let expected = [r#"[a] {"a": true}"#, r#"[b] {"b": [1]}"#, "[c] {}"];
        let expected = expected.map(|it| format!("{it} {is_set} {name}")).join("\n");
        assert_eq!(answer["response"]["status"]["message"], expected);
    }
    Ok(())
}
