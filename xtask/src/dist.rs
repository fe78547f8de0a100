//! Gathering a release in `target/dist`.

use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use quarterdeck_tools::{guests, run, workspace};

/// Builds the daemon and the stock plugins, and packs them.
pub fn build() -> Result<()> {
    let plugins = guests::stock()?;
    guests::build(&plugins)?;
    workspace::build_binaries("release")?;

    let target = workspace::target_dir();
    let dist = target.join("dist");
    if dist.exists() {
        fs::remove_dir_all(&dist).with_context(|| format!("clearing {}", dist.display()))?;
    }
    copy(&target.join("release/quarterdeck"), &dist.join("bin/quarterdeck"))?;
    for name in &plugins {
        copy(&guests::module(name), &dist.join(format!("plugins/{name}.wasm")))?;
    }

    let name = format!("quarterdeck-{}-{ARCH}-{OS}", env!("CARGO_PKG_VERSION"));
    let archive = dist.join(format!("{name}.tar.gz"));
    let mut tar = Command::new("tar");
    tar.arg("-czf").arg(&archive).arg(format!("--transform=s,^,{name}/,"));
    tar.arg("-C").arg(&dist).args(["bin", "plugins"]);
    run(tar.arg("-C").arg(workspace::root()).args(["LICENSE", "README.md", "deploy", "docs"]))?;
    println!("{}", archive.display());
    Ok(())
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    let step = || format!("copying {} to {}", from.display(), to.display());
    fs::create_dir_all(to.parent().with_context(step)?).with_context(step)?;
    fs::copy(from, to).with_context(step)?;
    Ok(())
}
