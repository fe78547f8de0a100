//! Coverage-guided fuzzing with the usual compiler. Only the workspace's own crates are
//! instrumented, so Wasmtime is not compiled again.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use anyhow::{Context, Result};
use quarterdeck_tools::{run, workspace};

pub const PARSERS: [&str; 5] = ["quantities", "frames", "metrics", "lists", "log"];

/// Build scripts would not link with the instrumentation.
const WRAPPER: &str = r#"#!/bin/sh
case "$*" in *"--crate-name quarterdeck"* | *"--crate-name fuzz"*)
    exec "$@" -Copt-level=1 -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
        -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
        -Cllvm-args=-sanitizer-coverage-trace-compares
esac
exec "$@"
"#;

pub fn fuzz(seconds: &str, parsers: &[&str]) -> Result<()> {
    let seconds: u32 = seconds.parse().context("reading the number of seconds")?;
    let folder = workspace::target_dir().join("fuzz");
    fs::create_dir_all(&folder)?;
    let wrapper = folder.join("instrument");
    fs::write(&wrapper, WRAPPER)?;
    fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755))?;
    let build =
        ["build", "--workspace", "--example", "fuzz", "--features", "quarterdeck-testbed/fuzz"];
    run(workspace::cargo().args(build).env("RUSTC_WORKSPACE_WRAPPER", wrapper))?;

    for parser in if parsers.is_empty() { &PARSERS } else { parsers } {
        let own = folder.join(parser);
        fs::create_dir_all(own.join("corpus"))?;
        let mut fuzzer = Command::new(workspace::target_dir().join("debug/examples/fuzz"));
        fuzzer.args([
            "corpus",
            "-timeout=5",
            "-rss_limit_mb=1024",
            "-verbosity=0",
            "-print_funcs=0",
            "-print_final_stats=1",
        ]);
        fuzzer.arg(format!("-max_total_time={seconds}")).env("FUZZ_TARGET", parser);
        eprintln!("Fuzzing {parser} in {}", own.display());
        run(fuzzer.current_dir(own))
            .with_context(|| format!("keep the finding in tests/fixtures/fuzz/{parser}"))?;
    }
    Ok(())
}
