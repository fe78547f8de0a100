//! Gathering a release in `target/dist`.

use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use quarterdeck_toolchain::remap;
use quarterdeck_tools::archive::{PLAIN_MODES, tar};
use quarterdeck_tools::image::{self, Variant};
use quarterdeck_tools::{guests, programs, run, workspace};

/// Builds the daemon and the stock plugins, and packs them.
pub fn build() -> Result<()> {
    let plugins = guests::stock()?;
    guests::build(&plugins)?;
    run(workspace::release_cargo()?.args(["build", "--release", "--package", "quarterdeck"]))?;

    let target = workspace::target_dir();
    let dist = target.join("dist");
    if dist.exists() {
        fs::remove_dir_all(&dist).with_context(|| format!("clearing {}", dist.display()))?;
    }
    let (root, home) = (workspace::root(), remap::cargo_home()?);
    // Not the bare folders: a short one, such as `/src`, is part of many harmless paths.
    let own_folders = [
        home.join("registry/src"),
        target.join("release/build"),
        root.join("host"),
        root.join("plugins/sdk"),
        root.join("xtask"),
    ];
    let modules = plugins.iter().map(|it| (guests::module(it), format!("plugins/{it}.wasm")));
    for (file, place) in
        modules.chain([(target.join("release/quarterdeck"), "bin/quarterdeck".into())])
    {
        check_paths(&file, &own_folders)?;
        copy(&file, &dist.join(place))?;
    }

    copy(&programs::rego_compiler()?, &dist.join("bin/opa"))?;

    let name = format!("quarterdeck-{}-{ARCH}-{OS}", env!("CARGO_PKG_VERSION"));
    let archive = dist.join(format!("{name}.tar.gz"));
    pack(&archive, &name, &dist, &workspace::root())?;
    println!("{}", archive.display());
    Ok(())
}

/// Also writes both variants of the container image.
pub fn build_images() -> Result<()> {
    build()?;
    let dist = workspace::target_dir().join("dist");
    for variant in Variant::ALL {
        let archive = dist.join(format!("quarterdeck-image{}.tar", variant.suffix()));
        let digest = image::write(&archive, "quarterdeck", variant, &dist)?;
        println!("{} quarterdeck:{} {digest}", archive.display(), variant.tag());
    }
    Ok(())
}

fn pack(archive: &Path, name: &str, dist: &Path, root: &Path) -> Result<()> {
    let mut tar = tar(archive);
    tar.args([PLAIN_MODES, "--use-compress-program=gzip --no-name"]);
    tar.arg(format!("--transform=s,^,{name}/,"));
    tar.arg("-C").arg(dist).args(["bin", "plugins"]);
    run(tar.arg("-C").arg(root).args(["LICENSE", "README.md", "deploy", "docs"]))
}

/// Remapping does not reach a path that a build script, a macro or a C compiler puts in.
fn check_paths(file: &Path, folders: &[PathBuf]) -> Result<()> {
    let bytes = fs::read(file).with_context(|| format!("reading {}", file.display()))?;
    let text = String::from_utf8_lossy(&bytes);
    for folder in folders.iter().map(|it| it.to_string_lossy()) {
        ensure!(!text.contains(&*folder), "{} holds the builder's path {folder}", file.display());
    }
    Ok(())
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    let step = || format!("copying {} to {}", from.display(), to.display());
    fs::create_dir_all(to.parent().with_context(step)?).with_context(step)?;
    fs::copy(from, to).with_context(step)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use quarterdeck_tools::output;

    use super::*;

    #[test]
    fn the_archive_is_the_same_whoever_made_its_files_and_when() -> Result<()> {
        let builders = [("022", "a b c", "200101010000"), ("077", "c b a", "200202020000")];
        let [first, second] = builders.map(|(umask, order, time)| {
            let folder = tempfile::tempdir()?;
            let (root, archive) = (folder.path(), folder.path().join("q.tar.gz"));
            let script = format!(
                "umask {umask}; mkdir bin plugins deploy docs; touch LICENSE README.md bin/q
                 chmod +x bin/q; (cd docs; touch {order}); touch -t {time} * */*"
            );
            run(Command::new("sh").args(["-ec", &script]).current_dir(root))?;
            pack(&archive, "q", root, root)?;
            let listing = output(Command::new("tar").args(["--utc", "-tvf"]).arg(&archive))?;
            anyhow::Ok((listing, fs::read(archive)?))
        });
        let (first, second) = (first?, second?);
        assert_eq!(first, second);
        let program = first.0.lines().find(|it| it.ends_with(" q/bin/q")).unwrap();
        let fields = Vec::from_iter(program.split_whitespace());
        assert_eq!(fields, ["-rwxr-xr-x", "0/0", "0", "2000-01-01", "00:00", "q/bin/q"]);
        Ok(())
    }

    #[test]
    fn a_file_with_a_path_of_the_builder_is_not_shipped() -> Result<()> {
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, b"\xff/home/a/.cargo/registry/src/lib.rs\0")?;
        assert!(check_paths(file.path(), &["/home/a/.cargo".into()]).is_err());
        check_paths(file.path(), &["/home/b/.cargo".into()])
    }
}
