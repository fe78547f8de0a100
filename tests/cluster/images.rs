//! The images, made as `cargo xtask image` makes them, of the binary that the other tests run.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use anyhow::Result;
use quarterdeck_testbed::{Registry, Scratch, daemon_binary, stock_plugin};
use quarterdeck_tools::image::{self, Variant};
use quarterdeck_tools::{guests, output, programs, run};

/// An archive for a node to import.
pub struct Image {
    pub name: String,
    pub archive: PathBuf,
    digest: String,
    _files: Scratch,
}

impl Image {
    /// The image of a program, and of stock plugins by their names.
    pub fn of(
        program: &Path,
        plugins: &[(String, PathBuf)],
        repository: &str,
        variant: Variant,
    ) -> Result<Self> {
        let files = Scratch::new()?;
        ["bin", "plugins"].iter().try_for_each(|it| fs::create_dir(files.path().join(it)))?;
        let copy = files.path().join("bin").join(program.file_name().unwrap());
        if program == daemon_binary()? {
            // Leaving out the symbols saves time at every later step.
            run(Command::new("strip").arg(program).arg("-o").arg(copy))?;
            fs::copy(programs::rego_compiler()?, files.path().join("bin/opa"))?;
        } else {
            fs::copy(program, copy)?;
        }
        for (name, module) in plugins {
            fs::copy(module, files.path().join(format!("plugins/{name}.wasm")))?;
        }
        let archive = files.path().join("image.tar");
        let digest = image::write(&archive, repository, variant, files.path())?;
        let name = format!("docker.io/library/{repository}:{}", variant.tag());
        Ok(Self { name, archive, digest, _files: files })
    }
}

static OWN: LazyLock<[Image; 2]> = LazyLock::new(|| {
    let with_module = |name: String| (name.clone(), stock_plugin(&name).unwrap());
    let plugins = Vec::from_iter(guests::stock().unwrap().into_iter().map(with_module));
    Variant::ALL
        .map(|it| Image::of(&daemon_binary().unwrap(), &plugins, "quarterdeck", it).unwrap())
});

pub fn archive(variant: Variant) -> &'static Path {
    &OWN[variant as usize].archive
}

#[test]
fn the_same_files_give_the_same_image_whoever_wrote_them_and_when() -> Result<()> {
    let [first, second] = [("022", "a b", "200101010000"), ("077", "b a", "200202020000")].map(
        |(umask, order, time)| {
            let files = Scratch::new()?;
            let script =
                format!("umask {umask}; mkdir bin plugins; cd plugins; touch -t {time} {order}");
            run(Command::new("sh").args(["-ec", &script]).current_dir(files.path()))?;
            let archive = files.path().join("image.tar");
            let digest = image::write(&archive, "a", Variant::Plain, files.path())?;
            anyhow::Ok((digest, fs::read(archive)?))
        },
    );
    assert!(first? == second?);
    Ok(())
}

#[tokio::test]
async fn a_registry_takes_the_image_under_its_digest_and_it_has_no_shell() -> Result<()> {
    let (registry, Image { archive, digest, .. }) =
        (Registry::start().await?, &OWN[Variant::Plain as usize]);
    let oras = |args: &[&str]| {
        output(
            Command::new(programs::oras()?).args(args).env("DOCKER_CONFIG", registry.files.path()),
        )
    };
    let (tag, name) = (Variant::Plain.tag(), format!("{}/quarterdeck:a", registry.address));
    oras(&[
        "cp",
        "--from-oci-layout",
        "--to-plain-http",
        &format!("{}:{tag}", archive.display()),
        &name,
    ])?;
    assert_eq!(oras(&["resolve", "--plain-http", &name])?, *digest);

    let list = r#"tar -xf "$0"; for blob in blobs/*/*; do tar -tf "$blob" 2>/dev/null || :; done"#;
    let unpacked = Scratch::new()?;
    let files =
        output(Command::new("sh").args(["-ec", list]).arg(archive).current_dir(unpacked.path()))?;
    let programs = files.lines().filter(|it| it.contains("bin/") && !it.ends_with('/'));
    assert_eq!(
        Vec::from_iter(programs),
        ["opt/quarterdeck/bin/opa", "opt/quarterdeck/bin/quarterdeck"]
    );
    for file in ["./etc/ssl/certs/ca-certificates.crt", "opt/quarterdeck/plugins/pod-security.wasm"]
    {
        assert!(files.lines().any(|it| it == file), "{file}");
    }
    Ok(())
}
