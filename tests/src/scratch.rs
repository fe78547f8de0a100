//! Temporary folders that never outlive this process.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::watchdog::Watchdog;

/// A private temporary folder, removed when dropped or when this process dies.
pub struct Scratch {
    dir: TempDir,
    _watchdog: Watchdog,
}

impl Scratch {
    /// A folder in the system's usual place.
    pub fn new() -> Result<Self> {
        Self::under(&std::env::temp_dir())
    }

    /// A folder on tmpfs if there is one with room; containers often have only 64 MiB.
    pub fn in_memory() -> Result<Self> {
        const TMPFS: &str = "/dev/shm";
        let free = rustix::fs::statvfs(TMPFS).map_or(0, |fs| fs.f_bavail * fs.f_frsize);
        if free >= 1 << 30 { Self::under(Path::new(TMPFS)) } else { Self::new() }
    }

    fn under(parent: &Path) -> Result<Self> {
        let dir = tempfile::Builder::new()
            .prefix("quarterdeck-")
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir_in(parent)
            .with_context(|| format!("making a folder in {}", parent.display()))?;
        // The pause lets the processes that write here be killed first.
        let watchdog = Watchdog::start(r#"sleep 1; rm -rf -- "$1""#, &[dir.path().as_os_str()])?;
        Ok(Self { dir, _watchdog: watchdog })
    }

    /// The folder.
    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    /// Writes a file in the folder and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path().join(name);
        fs::write(&path, contents).with_context(|| format!("writing {}", path.display()))?;
        Ok(path)
    }
}
