//! Carries Gatekeeper's and Kubewarden's policies over, in monitor mode.

mod cluster;
mod gatekeeper;
mod kubewarden;

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use quarterdeck_formats::config;
use quarterdeck_formats::manifest::Manifest;
use quarterdeck_formats::text::one_line;
use quarterdeck_gatekeeper::Gatekeeper;
use quarterdeck_sources::oci;
use serde_json::Value;

pub use self::cluster::read;

/// What some policies have become.
#[derive(Default)]
pub struct Migration {
    /// What was carried over.
    pub carried: Vec<Carried>,
    /// One line for each thing that was not.
    pub left: Vec<String>,
}

/// One policy, template or setting, in both of the forms that the daemon reads.
pub struct Carried {
    /// For the cluster.
    pub object: Value,
    /// For the plugin directory: a name without its `.yaml`, and the content.
    file: (String, Value),
}

impl Migration {
    /// This blocks while it compiles templates, and asks registries what tags stand for.
    pub fn of(objects: &[Manifest], compiler: Gatekeeper, registries: &oci::Config) -> Self {
        let mut this = Self::default();
        gatekeeper::carry(objects, compiler, &mut this);
        objects.iter().for_each(|it| kubewarden::carry(it, registries, &mut this));
        this
    }

    /// Writes the files, or none if one of them exists.
    pub fn write(&self, directory: &Path) -> Result<()> {
        let path = |it: &Carried| directory.join(format!("{}.yaml", it.file.0));
        for path in self.carried.iter().map(path) {
            ensure!(!path.exists(), "{} exists already; give an empty directory", path.display());
        }
        fs::create_dir_all(directory).with_context(|| format!("making {}", directory.display()))?;
        self.carried.iter().try_for_each(|it| {
            let write = || {
                anyhow::Ok(
                    File::create_new(path(it))?.write_all(config::write(&it.file.1)?.as_bytes())?,
                )
            };
            write().with_context(|| format!("writing {}", path(it).display()))
        })
    }

    fn leave(&mut self, object: &Manifest, why: &str) {
        let name = object.metadata("name").unwrap_or("(unnamed)");
        self.left.push(
            one_line(&format!("{}: {} {name}: {why}", object.source, object.kind), 2000)
                .into_owned(),
        );
    }
}
