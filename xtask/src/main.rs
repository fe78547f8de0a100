//! The project's task runner. Each task sets up what it needs.

mod compat;
mod dist;
mod fuzz;

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail};
use quarterdeck_tools::{guests, programs, run, workspace};

const USAGE: &str = "\
Usage: cargo xtask TASK

  demo [--keep]      Show all five decisions on a local cluster; --keep leaves it running
  test               Run every test, and every benchmark at a tiny size
  test --quick       Run the tests that need no control plane and no other language's compiler
  test ARGS          Run `cargo test` with these arguments, such as a test's name
  compat [CASE...]   Run the tests with other releases and neighbours; the cases are
                     upgrade, oldest, newest, terraform, knative, kueue and cluster-api
  lint               Check formatting, the chart and the workflow, and run Clippy on all code
  dist               Build the daemon, the stock plugins and an archive in target/dist
  image              Do the same, and write the container images there as OCI archives
  bench NAME [ARGS]  Run a benchmark; `bench --help` lists them
  fuzz SECONDS [PARSER...]
                     Fuzz quantities, frames, metrics, lists and log, for that long each";

/// The end-to-end tests that run the binary on files or on saved objects.
const WITHOUT_CONTROL_PLANE: [&str; 6] = [
    "scheduling::reuse::",
    "scheduling::together::",
    "admission::pipeline::",
    "commands::",
    "::offline::",
    "production::sources::",
];

fn main() -> ExitCode {
    let args: Vec<_> = std::env::args_os().map(|arg| arg.to_string_lossy().into_owned()).collect();
    let args: Vec<_> = args.iter().skip(1).map(String::as_str).collect();
    if let Err(error) = dispatch(&args) {
        eprintln!("error: {error:#}");
        return ExitCode::from(2);
    }
    ExitCode::SUCCESS
}

fn dispatch(args: &[&str]) -> Result<()> {
    match args {
        ["demo", args @ ..] if matches!(args, [] | ["--keep"]) => demo(args),
        ["test"] => test_all(),
        ["test", "--quick"] => test_quickly(),
        ["test", args @ ..] => test(args),
        ["compat", cases @ ..] => compat::run(cases),
        ["lint"] => lint(),
        ["dist"] => dist::build(),
        ["image"] => dist::build_images(),
        ["bench", args @ ..] if !args.is_empty() => bench(args),
        ["fuzz", seconds, parsers @ ..] if parsers.iter().all(|it| fuzz::PARSERS.contains(it)) => {
            fuzz::fuzz(seconds, parsers)
        }
        [] | ["help" | "--help" | "-h"] => {
            println!("{USAGE}");
            Ok(())
        }
        _ => bail!("cannot run `{}`\n\n{USAGE}", args.join(" ")),
    }
}

fn demo(args: &[&str]) -> Result<()> {
    guests::build(&guests::all()?)?;
    workspace::build_binaries("dev")?;
    // In place of this process, so that the shell's prompt returns only after the clean-up.
    let error = Command::new(workspace::target_dir().join("debug/demo")).args(args).exec();
    Err(error).context("starting the demo")
}

fn test_all() -> Result<()> {
    // First, so that a missing tool shows before the long build.
    programs::kubernetes("kube-apiserver")?;
    test(&[])?;
    run(cargo_test().args(["--bench", "figures", "--", "tiny"]))
}

fn test_quickly() -> Result<()> {
    build_for_tests()?;
    let others = ["--lib", "--bins", "--test", "invoke", "--test", "layout", "--test", "plugins"];
    run(cargo_test().arg("--quiet").args(others))?;
    let mut offline = cargo_test();
    // With this, a test that starts a control plane fails.
    offline.env("QUARTERDECK_TEST_QUICK", "1");
    run(offline.args(["--quiet", "--test", "e2e", "--"]).args(WITHOUT_CONTROL_PLANE))
}

fn test(args: &[&str]) -> Result<()> {
    build_for_tests()?;
    run(cargo_test().args(args))
}

fn build_for_tests() -> Result<()> {
    guests::build(&guests::all()?)?;
    workspace::build_binaries("dev")?;
    link_opa("debug")
}

/// Beside the daemon, as in a release.
fn link_opa(folder: &str) -> Result<()> {
    let link = workspace::target_dir().join(folder).join("opa");
    run(Command::new("ln").arg("-sf").arg(programs::rego_compiler()?).arg(link))
}

/// Always for the whole workspace: a part of it has other features, and would be compiled again.
fn cargo_test() -> Command {
    let mut cargo = workspace::cargo();
    cargo.args(["test", "--workspace"]);
    cargo
}

fn lint() -> Result<()> {
    const DENY_WARNINGS: [&str; 3] = ["--", "--deny", "warnings"];
    run(workspace::cargo().args(["fmt", "--all", "--check"]))?;
    run(Command::new(programs::actionlint()?)
        .current_dir(workspace::root())
        .arg(".github/workflows/release.yaml"))?;
    run(Command::new(programs::helm()?)
        .args(["lint", "--strict", "--quiet", "--namespace", "quarterdeck"])
        .arg(workspace::root().join("deploy/chart")))?;
    run(workspace::cargo().args(["clippy", "--workspace", "--all-targets"]).args(DENY_WARNINGS))?;
    run(guests::cargo("clippy", &guests::all()?)?.args(DENY_WARNINGS))
}

fn bench(args: &[&str]) -> Result<()> {
    guests::build(&guests::all()?)?;
    workspace::build_binaries("release")?;
    link_opa("release")?;
    run(workspace::release_cargo()?
        .args(["bench", "--workspace", "--bench", "figures", "--"])
        .args(args))
}
