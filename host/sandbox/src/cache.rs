//! Compiled code and fetched modules on disk, so that a restart or a rollback needs neither the
//! compiler nor the registry. When the cache cannot be read or written, they are used.

use std::fs::{self, DirBuilder, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};
use wasmtime::component::Component;
use wasmtime::{Engine, Module};

/// Enough for some twenty Python plugins, or thousands of Rust ones.
const MAX_SIZE: u64 = 1 << 30;

const CODE: &str = "compiled";
const MODULE: &str = "fetched";

/// What Wasmtime compiles.
pub(crate) trait Code: Sized {
    const SERIALIZE: fn(&Self) -> wasmtime::Result<Vec<u8>>;
    const DESERIALIZE: unsafe fn(&Engine, Vec<u8>) -> wasmtime::Result<Self>;
}

impl Code for Component {
    const SERIALIZE: fn(&Self) -> wasmtime::Result<Vec<u8>> = Self::serialize;
    const DESERIALIZE: unsafe fn(&Engine, Vec<u8>) -> wasmtime::Result<Self> = Self::deserialize;
}

impl Code for Module {
    const SERIALIZE: fn(&Self) -> wasmtime::Result<Vec<u8>> = Self::serialize;
    const DESERIALIZE: unsafe fn(&Engine, Vec<u8>) -> wasmtime::Result<Self> = Self::deserialize;
}

/// Each file is the SHA-256 of its content, then the content.
pub(crate) struct Cache {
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
    pub fn load<T: Code>(&self, engine: &Engine, digest: &str) -> Option<T> {
        let code = self.read(&self.path(digest))?;
        // SAFETY: only this user can write to the directory, and the checksum shows that these
        // are exactly the bytes that `store` got from Wasmtime.
        unsafe { T::DESERIALIZE(engine, code) }.ok()
    }

    pub fn store<T: Code>(&self, digest: &str, code: &T) {
        self.keep(&self.path(digest), T::SERIALIZE(code).map_err(Into::into));
    }

    pub fn load_module(&self, digest: &str) -> Option<Vec<u8>> {
        self.read(&self.module_path(digest))
    }

    pub fn store_module(&self, digest: &str, wasm: &[u8]) {
        self.keep(&self.module_path(digest), Ok(wasm));
    }

    /// The directory may have been deleted since the last use, and made again by someone else.
    fn read(&self, path: &Path) -> Option<Vec<u8>> {
        make_private(&self.directory).ok()?;
        read(path)
    }

    fn keep(&self, path: &Path, content: Result<impl AsRef<[u8]>>) {
        let written = content.and_then(|content| {
            make_private(&self.directory)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.directory)?;
            file.write_all(&Sha256::digest(&content))?;
            file.write_all(content.as_ref())?;
            file.persist(path)?;
            self.evict(MAX_SIZE)
        });
        if let Err(error) = written {
            tracing::warn!(directory = %self.directory.display(), %error, "cannot write to the cache");
        }
    }

    /// Keeps the most recently used files that fit.
    fn evict(&self, max_size: u64) -> Result<()> {
        let mut files: Vec<_> = fs::read_dir(&self.directory)?
            .filter_map(|entry| Some(entry.ok()?.path()))
            .filter(|path| {
                path.extension().is_some_and(|extension| extension == CODE || extension == MODULE)
            })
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
        self.directory.join(format!("{digest}-{:016x}.{CODE}", self.engine_settings))
    }

    fn module_path(&self, digest: &str) -> PathBuf {
        self.directory.join(format!("{}.{MODULE}", digest.replace(':', "-")))
    }
}

fn read(path: &Path) -> Option<Vec<u8>> {
    let mut content = fs::read(path).ok()?;
    let (checksum, rest) = content.split_at_checked(Sha256::output_size())?;
    if *checksum != *Sha256::digest(rest) {
        return None;
    }
    // Only orders eviction, so a read-only cache is still good.
    let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
    content.drain(..Sha256::output_size());
    Some(content)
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
        assert!(
            cache.load::<Component>(&engine, "a").is_some()
                && cache.load::<Component>(&engine, "b").is_none()
        );

        let mut content = fs::read(cache.path("a")).unwrap();
        content[4000] ^= 1;
        fs::write(cache.path("a"), content).unwrap();
        assert!(cache.load::<Component>(&engine, "a").is_none());
    }

    #[test]
    fn the_least_recently_used_code_is_evicted() {
        let directory = tempfile::tempdir().unwrap();
        let (engine, cache) = filled_cache(directory.path(), &["used", "unused"]);
        for digest in ["used", "unused"] {
            File::open(cache.path(digest)).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        cache.load::<Component>(&engine, "used").unwrap();

        cache.evict(fs::metadata(cache.path("used")).unwrap().len()).unwrap();
        assert!(cache.path("used").exists() && !cache.path("unused").exists());
    }

    #[test]
    fn a_deleted_directory_is_made_again_and_a_replacement_that_others_can_write_to_is_not_read() {
        let parent = tempfile::tempdir().unwrap();
        let directory = parent.path().join("cache");
        let (engine, cache) = filled_cache(&directory, &["a"]);
        let component = cache.load::<Component>(&engine, "a").unwrap();
        fs::remove_dir_all(&directory).unwrap();
        cache.store("b", &component);
        assert!(cache.load::<Component>(&engine, "b").is_some());
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o777)).unwrap();
        assert!(cache.load::<Component>(&engine, "b").is_none());
    }

    #[test]
    fn a_directory_that_others_can_write_to_is_not_used() {
        let directory = tempfile::tempdir().unwrap();
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o777)).unwrap();
        assert!(Cache::open(directory.path(), &Engine::default()).is_none());
    }
}
