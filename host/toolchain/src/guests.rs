//! Building plugins for WebAssembly. A plugin's package has the name of its folder.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::{install, output, remap, run};

const TARGET: &str = "wasm32-unknown-unknown";
/// With this flag of rustc, the loops over columns of nodes use vector instructions.
pub const SIMD: &str = "-Ctarget-feature=+simd128";
const PROFILE: &str = "guest";
/// Installed for those whose own Rust lacks [`TARGET`].
const RUST_VERSION: &str = "1.96.0";

/// Builds the plugins of a workspace, and returns their modules.
pub fn build_at(root: &Path, names: &[String]) -> Result<Vec<PathBuf>> {
    let target = root.join("target");
    let mut cargo = cargo(root, &target, "build", names)?;
    remap::paths(&mut cargo, &target, vec![SIMD.into()])?;
    run(&mut cargo)?;
    Ok(names.iter().map(|name| module_in(&target, name)).collect())
}

/// Where a build into `target_dir` leaves a plugin.
pub fn module_in(target_dir: &Path, name: &str) -> PathBuf {
    target_dir.join(TARGET).join(PROFILE).join(format!("{}.wasm", name.replace('-', "_")))
}

/// A Cargo subcommand over some plugins, with a toolchain that can compile to WebAssembly.
pub fn cargo(
    root: &Path,
    target_dir: &Path,
    subcommand: &str,
    names: &[String],
) -> Result<Command> {
    let mut cargo = if has_own_target() { own_cargo(root) } else { installed_cargo(root)? };
    cargo.args([subcommand, "--profile", PROFILE, "--target", TARGET]);
    cargo.arg("--target-dir").arg(target_dir);
    cargo.args(names.iter().flat_map(|name| ["--package", name]));
    Ok(cargo)
}

/// The Cargo that started this process, or else the one on `PATH`, set to run in `root`.
pub fn own_cargo(root: &Path) -> Command {
    cargo_at(root, env::var_os("CARGO").unwrap_or("cargo".into()).as_ref())
}

fn cargo_at(root: &Path, program: &Path) -> Command {
    let mut cargo = Command::new(program);
    cargo.current_dir(root);
    // Some build scripts watch the variables that Cargo set for this process, and would rerun.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo
}

fn has_own_target() -> bool {
    output(Command::new("rustc").args(["--print", "target-libdir", "--target", TARGET]))
        .is_ok_and(|dir| Path::new(&dir).is_dir())
}

fn installed_cargo(root: &Path) -> Result<Command> {
    let bin = install::from_conda_forge(
        &format!("rust-{RUST_VERSION}"),
        &[&format!("rust={RUST_VERSION}"), &format!("rust-std-{TARGET}={RUST_VERSION}")],
        &["cargo", "rustc"],
        &format!("run `rustup target add {TARGET}`"),
    )?;
    let host = output(Command::new(bin.join("rustc")).args(["--print", "host-tuple"]))?;
    let path = env::var_os("PATH").unwrap_or_default();
    let mut cargo = cargo_at(root, &bin.join("cargo"));
    cargo.env("PATH", env::join_paths([bin].into_iter().chain(env::split_paths(&path)))?);
    cargo.env_remove("CARGO").env_remove("RUSTC");
    // Build scripts link with the system's compiler: conda's needs an activated environment.
    cargo.env(format!("CARGO_TARGET_{}_LINKER", host.to_uppercase().replace('-', "_")), "cc");
    Ok(cargo)
}
