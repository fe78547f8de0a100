//! The workspace's own plugins. A plugin's package has the name of its folder.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use quarterdeck_toolchain::{guests, remap, run};

use crate::workspace;

/// The names of the plugins that ship with Quarterdeck.
pub fn stock() -> Result<Vec<String>> {
    let mut names = crates_in("plugins")?;
    names.retain(|name| name != "sdk");
    Ok(names)
}

/// The names of the stock plugins, and of those in `tests/guests` that exist only for tests.
pub fn all() -> Result<Vec<String>> {
    Ok([stock()?, crates_in("tests/guests")?].concat())
}

/// Builds the plugins, so that each has its [`module`].
pub fn build(names: &[String]) -> Result<()> {
    let mut cargo = cargo("build", names)?;
    remap::paths(&mut cargo, &target_dir(), vec![guests::SIMD.into()])?;
    run(cargo.arg("--quiet"))
}

/// Where [`build`] leaves a plugin.
pub fn module(name: &str) -> PathBuf {
    guests::module_in(&target_dir(), name)
}

/// A Cargo subcommand over the plugins, with a toolchain that can compile to WebAssembly.
pub fn cargo(subcommand: &str, names: &[String]) -> Result<Command> {
    guests::cargo(&workspace::root(), &target_dir(), subcommand, names)
}

/// Apart from the host's, because the two may be built by different compilers.
fn target_dir() -> PathBuf {
    workspace::target_dir().join("guests")
}

fn crates_in(folder: &str) -> Result<Vec<String>> {
    let folder = workspace::root().join(folder);
    let mut names = Vec::new();
    if folder.exists() {
        for entry in fs::read_dir(&folder).with_context(|| format!("listing {folder:?}"))? {
            let entry = entry?;
            if entry.path().join("Cargo.toml").exists() {
                names.push(entry.file_name().to_string_lossy().into_owned());
            }
        }
    }
    names.sort();
    Ok(names)
}
