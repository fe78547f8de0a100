//! The plugins and the daemon under test.

use std::path::PathBuf;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, ensure};
use quarterdeck_tools::{guests, workspace};

/// The module of a plugin in `plugins` or `tests/guests`. The first call builds them all.
pub fn stock_plugin(name: &str) -> Result<PathBuf> {
    static BUILT: LazyLock<Result<Vec<String>>> = LazyLock::new(|| {
        let names = guests::all()?;
        guests::build(&names)?;
        Ok(names)
    });
    let names = BUILT.as_ref().map_err(|error| anyhow!("building the plugins: {error:#}"))?;
    ensure!(names.iter().any(|known| known == name), "{name} is not one of {}", names.join(", "));
    Ok(guests::module(name))
}

/// The `quarterdeck` binary of the same profile as this executable.
///
/// It is built here only if it is missing; `cargo xtask` keeps it up to date.
pub fn daemon_binary() -> Result<PathBuf> {
    static FOUND: LazyLock<Result<PathBuf>> = LazyLock::new(find_daemon);
    FOUND.as_ref().cloned().map_err(|error| anyhow!("finding the daemon: {error:#}"))
}

fn find_daemon() -> Result<PathBuf> {
    let executable = std::env::current_exe()?;
    let profile_dir = executable.ancestors().skip(1).find(|dir| !dir.ends_with("deps"));
    let profile_dir = profile_dir.context("this executable is in no folder")?;
    let binary = profile_dir.join("quarterdeck");
    if !binary.exists() {
        workspace::build_binaries(if profile_dir.ends_with("release") {
            "release"
        } else {
            "dev"
        })?;
    }
    Ok(binary)
}
