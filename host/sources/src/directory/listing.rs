//! Which files of a directory are plugins, and whether they have changed.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, anyhow, ensure};
use quarterdeck_formats::text::one_line;
use quarterdeck_formats::{config, file};
use quarterdeck_sandbox::Module;

/// The largest file of Gatekeeper's objects.
const MAX_MANIFEST: u64 = 16 * file::MIB;

/// The files of each plugin, by its name.
pub(super) type Listing = BTreeMap<String, Files>;

#[derive(Debug, Default, Clone, PartialEq)]
pub(super) struct Files {
    pub wasm: Option<Entry>,
    /// `NAME.yaml` and `NAME.yml`, of which there should be one at most.
    pub yaml: Vec<Entry>,
    /// It counts only if it has Gatekeeper's objects.
    pub json: Option<Entry>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Entry {
    path: PathBuf,
    /// Of the file that any symlinks lead to; `None` when they lead nowhere.
    stamp: Option<Stamp>,
}

/// Differs after any change to a file, even one that restores its modification time.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Stamp {
    inode: (u64, u64),
    length: u64,
    changed: (i64, i64),
}

/// What was in one plugin's files. An error starts with the file's name.
pub(super) struct Content {
    /// `None` when there is no `.wasm`.
    pub wasm: Option<Result<Vec<u8>>>,
    pub yaml: Result<Option<Vec<u8>>>,
    /// The files that have Gatekeeper's objects, each with its name.
    pub manifests: Vec<(String, Result<Vec<u8>>)>,
}

/// The plugin's name and the extension, unless it is some other file. Editors and the kubelet
/// give their temporary files a leading `.` or another extension.
pub(super) fn split_name(path: &Path) -> Option<(String, &OsStr)> {
    let extension = path
        .extension()
        .filter(|it| ["wasm", "yaml", "yml", "json"].iter().any(|known| it == known))?;
    let name = path.file_stem()?.to_string_lossy();
    (!name.starts_with(['.', '#', '~'])).then(|| (one_line(&name, 255).into_owned(), extension))
}

pub(super) fn list(directory: &Path) -> io::Result<Listing> {
    let paths = fs::read_dir(directory)?.map(|entry| Ok(entry?.path()));
    Ok(group(paths.collect::<io::Result<_>>()?))
}

pub(super) fn group(mut paths: Vec<PathBuf>) -> Listing {
    paths.sort();
    let mut listing = Listing::new();
    for path in &paths {
        let Some((name, extension)) = split_name(path) else { continue };
        let stamp = fs::metadata(path).ok().map(|it| Stamp {
            inode: (it.dev(), it.ino()),
            length: it.len(),
            changed: (it.ctime(), it.ctime_nsec()),
        });
        let (files, entry) =
            (listing.entry(name).or_default(), Entry { path: path.clone(), stamp });
        if extension == "wasm" {
            files.wasm = Some(entry);
        } else if extension == "json" {
            files.json = Some(entry);
        } else {
            files.yaml.push(entry);
        }
    }
    listing
}

impl Files {
    /// `had_manifests` says whether a file had Gatekeeper's objects when it was last read.
    pub fn read(&self, had_manifests: impl Fn(&str) -> bool) -> Content {
        let manifests = Vec::from_iter(self.texts().filter_map(|entry| {
            let (name, bytes) = (entry.name(), entry.read(MAX_MANIFEST));
            let text = bytes.as_ref().ok().and_then(|it| file::decode(it).ok()).unwrap_or_default();
            let is_config = self.wasm.is_some() || text.lines().any(|it| it.starts_with("source:"));
            let has_objects = text.contains("gatekeeper.sh/v") && text.contains("kind");
            // A plugin's own `.yaml` may grant one of Gatekeeper's kinds, but it has no `spec`.
            let is_manifest = if is_config {
                has_objects && text.contains("\nspec:")
            } else {
                has_objects || had_manifests(&name)
            };
            is_manifest.then_some((name, bytes))
        }));
        let yaml = Vec::from_iter(
            self.yaml.iter().filter(|it| !manifests.iter().any(|(name, _)| *name == it.name())),
        );
        let yaml = match yaml[..] {
            [] => Ok(None),
            [only] => only.read(config::MAX_SIZE).map(Some),
            [one, other, ..] => {
                Err(anyhow!("{}: there is also {}; keep one", one.name(), other.name()))
            }
        };
        Content { wasm: self.wasm.as_ref().map(|it| it.read(Module::MAX_SIZE)), yaml, manifests }
    }

    pub fn texts(&self) -> impl Iterator<Item = &Entry> {
        self.yaml.iter().chain(&self.json)
    }

    /// Whether a file that `earlier` had is gone.
    pub fn lost_any_of(&self, earlier: &Self) -> bool {
        (self.wasm.is_none() && earlier.wasm.is_some())
            || self.texts().count() < earlier.texts().count()
    }
}

impl Entry {
    pub fn name(&self) -> String {
        one_line(&self.path.file_name().unwrap_or_default().to_string_lossy(), 255).into_owned()
    }

    fn read(&self, limit: u64) -> Result<Vec<u8>> {
        let read = || {
            // Opening a pipe would block every later reload.
            ensure!(fs::metadata(&self.path)?.is_file(), "it is not a regular file");
            file::read(&self.path, limit)
        };
        read().with_context(|| self.name())
    }
}
