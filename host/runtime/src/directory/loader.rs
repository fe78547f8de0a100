//! Turns files into slots, keeping the last good version of whatever will not load.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use quarterdeck_formats::text::one_line;

use super::listing::{self, Content, Entry, Files, Listing};
use crate::{Mode, Module, Plugin, PluginConfig, PluginSet, Sandbox, Slot};

/// Loads plugins from files. Its methods block, for seconds if there is much to compile.
pub struct Loader {
    sandbox: Arc<Sandbox>,
    unconfigured: Mode,
    loaded: BTreeMap<String, Loaded>,
}

struct Loaded {
    files: Files,
    /// Reading can fail for reasons that pass without the file changing, so it is tried again.
    unread: bool,
    slot: Slot,
}

/// A directory as it was at one moment, with the content of the files that had changed.
pub(super) struct Reading {
    pub listing: Listing,
    changed: BTreeMap<String, Content>,
}

impl Loader {
    /// A loader that runs plugins with no `.yaml` in the `unconfigured` mode.
    pub fn new(sandbox: Arc<Sandbox>, unconfigured: Mode) -> Self {
        Self { sandbox, unconfigured, loaded: BTreeMap::new() }
    }

    /// Loads a whole directory. Only an unreadable directory is an error: a bad file shows in its
    /// [`Slot`].
    pub fn load_directory(&mut self, directory: &Path) -> Result<PluginSet> {
        let reading = self.read(directory)?;
        Ok(self.load(reading))
    }

    /// Loads one `.wasm` and the `.yaml` beside it, as if they were alone in their directory.
    pub fn load_file(&mut self, wasm: &Path) -> PluginSet {
        let yaml = ["yaml", "yml"].map(|extension| wasm.with_extension(extension));
        let paths = yaml.into_iter().filter(|path| path.exists()).chain([PathBuf::from(wasm)]);
        let reading = self.read_changed(listing::group(paths.collect()));
        self.load(reading)
    }

    pub(super) fn read(&self, directory: &Path) -> Result<Reading> {
        let listing = listing::list(directory)
            .with_context(|| format!("reading the plugin directory {}", directory.display()))?;
        Ok(self.read_changed(listing))
    }

    fn read_changed(&self, listing: Listing) -> Reading {
        let changed = listing
            .iter()
            .filter(|(name, files)| {
                self.loaded.get(*name).is_none_or(|loaded| loaded.unread || loaded.files != **files)
            })
            .filter_map(|(name, files)| Some((name.clone(), files.read()?)))
            .collect();
        Reading { listing, changed }
    }

    /// Whether a file that was loaded is gone.
    pub(super) fn would_lose_files(&self, reading: &Reading) -> bool {
        self.loaded.iter().any(|(name, loaded)| {
            reading.listing.get(name).is_none_or(|files| files.lost_any_of(&loaded.files))
        })
    }

    pub(super) fn load(&mut self, Reading { listing, mut changed }: Reading) -> PluginSet {
        self.loaded.retain(|name, _| listing.get(name).is_some_and(|files| files.wasm.is_some()));
        let mut strays = Vec::new();
        for (name, files) in listing {
            if files.wasm.is_none() {
                strays.extend(files.yaml.iter().map(Entry::name));
            } else if let Some(content) = changed.remove(&name) {
                let unread = content.wasm.is_err() || content.yaml.is_err();
                let slot = self.load_slot(&name, &files, content);
                self.loaded.insert(name, Loaded { files, unread, slot });
            }
        }
        let slots = self.loaded.iter().map(|(name, it)| (name.clone(), it.slot.clone())).collect();
        PluginSet { slots, strays, ..PluginSet::default() }
    }

    fn load_slot(&self, name: &str, files: &Files, content: Content) -> Slot {
        let last_good = self.loaded.get(name).and_then(|loaded| loaded.slot.plugin());
        let config = content.yaml.and_then(|yaml| match (yaml, files.yaml.first()) {
            (Some(yaml), Some(file)) => PluginConfig::parse(&yaml).with_context(|| file.name()),
            _ => Ok(PluginConfig::unconfigured(self.unconfigured)),
        });
        let readable_config = config.as_ref().ok().cloned().map(Arc::new);
        let plugin = config.and_then(|config| {
            let wasm = content.wasm?;
            self.load_plugin(name, &wasm, config, last_good).with_context(|| format!("{name}.wasm"))
        });
        match (plugin.map_err(|error| one_line(&format!("{error:#}"), 4096).into()), last_good) {
            (Ok(plugin), _) => Slot::Serving(plugin),
            (Err(error), Some(plugin)) => Slot::Stale { plugin: plugin.clone(), error },
            (Err(error), None) => Slot::Broken { config: readable_config, error },
        }
    }

    fn load_plugin(
        &self,
        name: &str,
        wasm: &[u8],
        config: PluginConfig,
        last_good: Option<&Arc<Plugin>>,
    ) -> Result<Arc<Plugin>> {
        ensure!(
            quarterdeck_formats::is_name(name),
            "a plugin's name is at most 63 letters, digits, `-`, `_` and `.`"
        );
        let module = match last_good.filter(|it| it.module().digest() == Module::digest_of(wasm)) {
            Some(unchanged) if *unchanged.config() == config => return Ok(unchanged.clone()),
            Some(reconfigured) => reconfigured.module().clone(),
            None => Module::compile(&self.sandbox, wasm)?,
        };
        Plugin::load(&self.sandbox, name, module, config)
    }
}
