//! A plugin directory to change under a running daemon.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};

use crate::{Scratch, stock_plugin};

/// A temporary plugin directory. Every file appears whole, by a rename from outside it.
pub struct PluginDir {
    path: PathBuf,
    parent: Scratch,
}

impl PluginDir {
    /// An empty directory, with room beside it for a test's own renames and links.
    pub fn new() -> Result<Self> {
        let parent = Scratch::new()?;
        let path = parent.path().join("plugins");
        fs::create_dir(&path).context("making a plugin directory")?;
        Ok(Self { path, parent })
    }

    /// The directory.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Adds or replaces a [`stock_plugin`].
    pub fn install(&self, name: &str) -> Result<()> {
        self.install_bytes(name, fs::read(stock_plugin(name)?)?)
    }

    /// Adds or replaces a [`stock_plugin`] and its YAML, which goes first so that the plugin never
    /// runs without it.
    pub fn install_with(&self, name: &str, yaml: &str) -> Result<()> {
        let module = fs::read(stock_plugin(name)?)?;
        self.configure(name, yaml)?;
        self.install_bytes(name, module)
    }

    /// Adds or replaces `NAME.wasm`.
    pub fn install_bytes(&self, name: &str, module: impl AsRef<[u8]>) -> Result<()> {
        self.write(&format!("{name}.wasm"), module)
    }

    /// Adds or replaces `NAME.yaml`.
    pub fn configure(&self, name: &str, yaml: &str) -> Result<()> {
        self.write(&format!("{name}.yaml"), yaml)
    }

    /// Adds or replaces any file.
    pub fn write(&self, file_name: &str, contents: impl AsRef<[u8]>) -> Result<()> {
        let staged = self.parent.write(&format!("{file_name}.staged"), contents)?;
        fs::rename(staged, self.path.join(file_name))
            .with_context(|| format!("moving {file_name} into the plugin directory"))
    }

    /// Deletes `NAME.wasm`, and then `NAME.yaml` if there is one.
    pub fn remove(&self, name: &str) -> Result<()> {
        fs::remove_file(self.path.join(format!("{name}.wasm")))
            .with_context(|| format!("removing {name}.wasm"))?;
        match fs::remove_file(self.path.join(format!("{name}.yaml"))) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.with_context(|| format!("removing {name}.yaml")),
        }
    }
}
