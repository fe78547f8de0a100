//! Writes a container image as an OCI archive, with no container engine.

use std::env::consts::ARCH;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use quarterdeck_toolchain::{install, output, run};
use serde_json::{Value, json};

use crate::archive::{PLAIN_MODES, tar};

const MEDIA_TYPE: &str = "application/vnd.oci.image";

/// What an image holds besides Quarterdeck.
#[derive(Clone, Copy)]
pub enum Variant {
    /// The C library and CA certificates.
    Plain,
    /// Also a shell, the usual commands and git, for the drivers of pools.
    Shell,
}

impl Variant {
    /// Both.
    pub const ALL: [Self; 2] = [Self::Plain, Self::Shell];

    /// What the variant adds to the tag and to the archive's name.
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Plain => "",
            Self::Shell => "-shell",
        }
    }

    /// The tag that the chart looks for.
    pub fn tag(self) -> String {
        format!("{}{}", env!("CARGO_PKG_VERSION"), self.suffix())
    }

    /// The files of the base layer. They are downloaded once, so that a rebuild has the same inputs.
    fn base(self) -> Result<PathBuf> {
        let packages = match self {
            Self::Plain => "libc6 libgcc-s1",
            Self::Shell => {
                "libc6 libgcc-s1 bash coreutils dash findutils git grep gzip mawk sed tar"
            }
        };
        let root = install::cache_dir()?.join(format!("image-base{}", self.suffix()));
        let is_complete = || root.join("etc/passwd").exists();
        install::unless(is_complete, &root, packages, |root| {
            let mut script = Command::new("sh");
            script.args(["-c", include_str!("image_base.sh"), "image_base.sh"]).arg(root);
            script.args(packages.split(' '));
            Ok(script)
        })?;
        Ok(root)
    }
}

/// Writes the image `repository`, with the `bin` and `plugins` of a folder under `/opt/quarterdeck`.
/// Its entry point is the program that has the last part of that name. Returns the image's digest.
pub fn write(archive: &Path, repository: &str, variant: Variant, folder: &Path) -> Result<String> {
    let layout = tempfile::tempdir().context("making a temporary folder")?;
    let blobs = Blobs::new(layout.path())?;
    let base = variant.base()?;
    let layers = [
        blobs.layer(|tar| tar.arg("-C").arg(&base).arg("."))?,
        blobs.layer(|tar| {
            tar.args([PLAIN_MODES, "--transform=s,^,opt/quarterdeck/,", "-C"]);
            tar.arg(folder).args(["bin", "plugins"])
        })?,
    ];
    let (diff_ids, layers): (Vec<_>, Vec<_>) = layers.into_iter().unzip();
    let config = json!({
        "architecture": if ARCH == "aarch64" { "arm64" } else { "amd64" },
        "os": "linux",
        "config": {
            "User": "65532:65532",
            "Env": ["PATH=/opt/quarterdeck/bin:/usr/local/bin:/usr/bin:/bin"],
            "Entrypoint": [repository.rsplit('/').next()],
        },
        "rootfs": {"type": "layers", "diff_ids": diff_ids},
    });
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": format!("{MEDIA_TYPE}.manifest.v1+json"),
        "config": blobs.json("config", &config)?,
        "layers": layers,
    });
    let (mut manifest, tag) = (blobs.json("manifest", &manifest)?, variant.tag());
    manifest["annotations"] = json!({
        "org.opencontainers.image.ref.name": tag,
        "io.containerd.image.name": format!("docker.io/library/{repository}:{tag}"),
    });
    let index = json!({"schemaVersion": 2, "manifests": [manifest]});
    fs::write(layout.path().join("index.json"), index.to_string())?;
    fs::write(layout.path().join("oci-layout"), r#"{"imageLayoutVersion":"1.0.0"}"#)?;
    let files = ["oci-layout", "index.json", "blobs"];
    run(tar(archive).args([PLAIN_MODES, "-C"]).arg(layout.path()).args(files))?;
    Ok(manifest["digest"].as_str().unwrap_or_default().into())
}

struct Blobs {
    folder: PathBuf,
    draft: PathBuf,
}

impl Blobs {
    fn new(layout: &Path) -> Result<Self> {
        let folder = layout.join("blobs/sha256");
        fs::create_dir_all(&folder).with_context(|| format!("making {}", folder.display()))?;
        Ok(Self { folder, draft: layout.join("draft") })
    }

    /// The digest of the layer before it is compressed, and the layer's descriptor.
    fn layer(
        &self,
        name_files: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<(String, Value)> {
        run(name_files(&mut tar(&self.draft)))?;
        let diff_id = format!("sha256:{}", sha256(&self.draft)?);
        run(Command::new("gzip").env_remove("GZIP").arg("--no-name").arg(&self.draft))?;
        Ok((diff_id, self.add(&self.draft.with_extension("gz"), "layer.v1.tar+gzip")?))
    }

    fn json(&self, kind: &str, content: &Value) -> Result<Value> {
        fs::write(&self.draft, content.to_string()).context("writing a blob")?;
        self.add(&self.draft, &format!("{kind}.v1+json"))
    }

    fn add(&self, file: &Path, kind: &str) -> Result<Value> {
        let (hash, size) = (sha256(file)?, file.metadata()?.len());
        fs::rename(file, self.folder.join(&hash)).context("storing a blob")?;
        let (media_type, digest) = (format!("{MEDIA_TYPE}.{kind}"), format!("sha256:{hash}"));
        Ok(json!({"mediaType": media_type, "digest": digest, "size": size}))
    }
}

fn sha256(file: &Path) -> Result<String> {
    Ok(format!("{:.64}", output(Command::new("sha256sum").arg("--zero").arg(file))?))
}
