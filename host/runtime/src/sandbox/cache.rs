//! Compiled code on disk, so that a restart or a rollback does not compile again.
//!
//! The cache only saves time: when it cannot be read or written, the module is compiled.

use std::fs::{self, DirBuilder, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};
use wasmtime::Engine;
use wasmtime::component::Component;

/// Room for some twenty Python plugins, or thousands of Rust ones.
const MAX_SIZE: u64 = 1 << 30;

const EXTENSION: &str = "compiled";

/// Each file is the SHA-256 of the code, then the code.
pub(super) struct Cache {
    directory: PathBuf,
    engine_settings: u64,
}

impl Cache {
    pub fn open(directory: &Path, engine: &Engine) -> Option<Self> {
        if let Err(error) = make_private(directory) {
            tracing::warn!(directory = %directory.display(), %error, "not caching compiled code");
            return None;
        }
        let mut hasher = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut hasher);
        Some(Self { directory: directory.into(), engine_settings: hasher.finish() })
    }

    #[allow(unsafe_code, reason = "Wasmtime cannot verify native code")]
    pub fn load(&self, engine: &Engine, digest: &str) -> Option<Component> {
        let path = self.path(digest);
        let content = fs::read(&path).ok()?;
        let (checksum, code) = content.split_at_checked(Sha256::output_size())?;
        if *checksum != *Sha256::digest(code) {
            return None;
        }
        // Only orders eviction, so a read-only cache is still good.
        let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        // SAFETY: only this user can write to the directory, and the checksum shows that these
        // are exactly the bytes that `store` got from `Component::serialize`.
        unsafe { Component::deserialize(engine, code) }.ok()
    }

    pub fn store(&self, digest: &str, component: &Component) {
        if let Err(error) = self.write(digest, component).and_then(|()| self.evict(MAX_SIZE)) {
            tracing::warn!(directory = %self.directory.display(), %error, "could not cache code");
        }
    }

    fn write(&self, digest: &str, component: &Component) -> Result<()> {
        let code = component.serialize()?;
        let mut file = tempfile::NamedTempFile::new_in(&self.directory)?;
        file.write_all(&Sha256::digest(&code))?;
        file.write_all(&code)?;
        file.persist(self.path(digest))?;
        Ok(())
    }

    /// Keeps the most recently used files that fit.
    fn evict(&self, max_size: u64) -> Result<()> {
        let mut files: Vec<_> = fs::read_dir(&self.directory)?
            .filter_map(|entry| Some(entry.ok()?.path()))
            .filter(|path| path.extension().is_some_and(|extension| extension == EXTENSION))
            .filter_map(|path| Some((fs::metadata(&path).ok()?, path)))
            .collect();
        files.sort_by_key(|(metadata, _)| std::cmp::Reverse(metadata.modified().ok()));
        let mut size = 0;
        for (metadata, path) in files {
            size += metadata.len();
            if size > max_size {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    fn path(&self, digest: &str) -> PathBuf {
        let digest = digest.replace(':', "-");
        self.directory.join(format!("{digest}-{:016x}.{EXTENSION}", self.engine_settings))
    }
}

/// Cached code runs natively, so whoever can write here could run anything as this user.
fn make_private(directory: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let metadata = fs::metadata(directory)?;
    ensure!(metadata.uid() == rustix::process::geteuid().as_raw(), "another user owns it");
    ensure!(metadata.mode() & 0o022 == 0, "other users can write to it");
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn filled_cache(directory: &Path, digests: &[&str]) -> (Engine, Cache) {
        let engine = Engine::default();
        let cache = Cache::open(directory, &engine).unwrap();
        let component = Component::new(&engine, wat::parse_str("(component)").unwrap()).unwrap();
        digests.iter().for_each(|digest| cache.store(digest, &component));
        (engine, cache)
    }

    #[test]
    fn stored_code_loads_unless_it_was_damaged() {
        let directory = tempfile::tempdir().unwrap();
        let (engine, cache) = filled_cache(directory.path(), &["a"]);
        assert!(cache.load(&engine, "a").is_some() && cache.load(&engine, "b").is_none());

        let mut content = fs::read(cache.path("a")).unwrap();
        content[4000] ^= 1;
        fs::write(cache.path("a"), content).unwrap();
        assert!(cache.load(&engine, "a").is_none());
    }

    #[test]
    fn the_least_recently_used_code_is_evicted() {
        let directory = tempfile::tempdir().unwrap();
        let (engine, cache) = filled_cache(directory.path(), &["used", "unused"]);
        for digest in ["used", "unused"] {
            File::open(cache.path(digest)).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        cache.load(&engine, "used").unwrap();

        cache.evict(fs::metadata(cache.path("used")).unwrap().len()).unwrap();
        assert!(cache.path("used").exists() && !cache.path("unused").exists());
    }

    #[test]
    fn a_directory_that_others_can_write_to_is_not_used() {
        let directory = tempfile::tempdir().unwrap();
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o777)).unwrap();
        assert!(Cache::open(directory.path(), &Engine::default()).is_none());
    }
}
