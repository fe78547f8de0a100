//! An earlier release, built from this repository's history.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use quarterdeck_toolchain::{guests, install, run};

use crate::workspace;

/// The commit of the first release.
pub const FIRST: &str = "aed5cac";

/// The parts of a release that an installation is made of.
pub struct Release {
    /// The folder of its Helm chart.
    pub chart: PathBuf,
    /// A debug build of its binary.
    pub binary: PathBuf,
    /// The modules of the stock plugins that were asked for, in that order.
    pub plugins: Vec<PathBuf>,
}

/// Builds a commit, with some of its stock plugins.
pub fn build(commit: &str, plugins: &[String]) -> Result<Release> {
    let root = install::cache_dir()?.join(format!("release-{commit}"));
    let is_complete = || root.join("Cargo.lock").exists();
    install::unless(is_complete, &root, commit, |root| {
        let script = r#"mkdir "$1" && git archive "$0" | tar -xC "$1""#;
        let mut unpack = Command::new("sh");
        unpack.args(["-c", script, commit]).arg(root).current_dir(workspace::root());
        Ok(unpack)
    })?;
    let build = ["build", "--locked", "--package", "quarterdeck", "--target-dir", "target"];
    run(guests::own_cargo(&root).args(build))?;
    Ok(Release {
        chart: root.join("deploy/chart"),
        binary: root.join("target/debug/quarterdeck"),
        plugins: guests::build_at(&root, plugins)?,
    })
}
