//! Turns files into slots, keeping the last good version of whatever will not load.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use quarterdeck_formats::text::one_line;

use super::listing::{self, Content, Entry, Files, Listing};
use crate::{Fetch, Mode, Module, Plugin, PluginConfig, PluginSet, Sandbox, Slot};

/// Loads plugins from files. Its methods block, for seconds if there is much to compile.
pub struct Loader {
    sandbox: Arc<Sandbox>,
    unconfigured: Mode,
    fetcher: Option<Box<dyn Fetch>>,
    loaded: BTreeMap<String, Loaded>,
}

struct Loaded {
    files: Files,
    /// Reading and fetching can fail for reasons that pass without the file changing, so they are
    /// tried again.
    unread: bool,
    /// `None` for a `.yaml` that has no module.
    slot: Option<Slot>,
}

/// A directory as it was at one moment, with the content of the files that had changed.
pub(super) struct Reading {
    pub listing: Listing,
    changed: BTreeMap<String, Content>,
}

impl Loader {
    /// A loader that runs plugins with no `.yaml` in the `unconfigured` mode.
    pub fn new(sandbox: Arc<Sandbox>, unconfigured: Mode) -> Self {
        Self { sandbox, unconfigured, fetcher: None, loaded: BTreeMap::new() }
    }

    /// The same, able to load a `.yaml` that has a `source`.
    pub fn fetching(self, fetcher: impl Fetch + 'static) -> Self {
        Self { fetcher: Some(Box::new(fetcher)), ..self }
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
            .map(|(name, files)| (name.clone(), files.read()))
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
        self.loaded.retain(|name, _| listing.contains_key(name));
        for (name, files) in listing {
            if let Some(content) = changed.remove(&name) {
                let loaded = self.load_files(&name, files, content);
                self.loaded.insert(name, loaded);
            }
        }
        let mut set = PluginSet::default();
        for (name, Loaded { files, slot, .. }) in &self.loaded {
            match slot {
                Some(slot) => drop(set.slots.insert(name.clone(), slot.clone())),
                None => set.strays.extend(files.yaml.iter().map(Entry::name)),
            }
        }
        set
    }

    fn load_files(&self, name: &str, files: Files, Content { wasm, yaml }: Content) -> Loaded {
        let earlier = self.loaded.get(name).filter(|it| it.slot.is_some());
        let last_good = earlier.and_then(|loaded| loaded.slot.as_ref()?.plugin());
        let yaml_name = files.yaml.first().map(Entry::name).unwrap_or_default();
        let mut unread = yaml.is_err();
        // A mistake in such a file, or its being emptied, must not pass for the removal of its plugin.
        let was_sourced = earlier.is_some_and(|it| it.files.wasm.is_none());
        let seems_sourced =
            yaml.as_ref().is_ok_and(|it| it.as_deref().is_some_and(mentions_a_source));
        let config = yaml.and_then(|yaml| match yaml {
            Some(yaml) => PluginConfig::parse(&yaml).context(yaml_name.clone()),
            None => Ok(PluginConfig::unconfigured(self.unconfigured)),
        });
        let is_sourced = config.as_ref().map_or(seems_sourced, |it| it.source.is_some());
        if wasm.is_none() && !was_sourced && !is_sourced {
            return Loaded { files, unread, slot: None };
        }
        let readable_config = config.as_ref().ok().cloned().map(Arc::new);
        let plugin = config.and_then(|config| {
            let (module, origin) = match (wasm, &config.source) {
                (Some(wasm), None) => (wasm, format!("{name}.wasm")),
                (None, Some(source)) => {
                    let origin = format!("{yaml_name}: {source}");
                    if let Some(same) = last_good.filter(|it| it.config().source == config.source) {
                        return self
                            .configure(name, same.module().clone(), config, last_good)
                            .context(origin);
                    }
                    let fetcher = self.fetcher.as_deref().context("nothing can be fetched here");
                    let wasm = fetcher.and_then(|it| self.sandbox.fetched(source, it));
                    (wasm.context(origin.clone()), origin)
                }
                (None, None) => {
                    bail!("{yaml_name}: it has lost its `source`; to remove the plugin, delete the file")
                }
                (Some(_), Some(_)) => {
                    bail!("{yaml_name}: it has a `source`, and there is also {name}.wasm; keep one")
                }
            };
            unread = module.is_err();
            self.load_plugin(name, &module?, config, last_good).context(origin)
        });
        let slot =
            match (plugin.map_err(|error| one_line(&format!("{error:#}"), 4096).into()), last_good)
            {
                (Ok(plugin), _) => Slot::Serving(plugin),
                (Err(error), Some(plugin)) => Slot::Stale { plugin: plugin.clone(), error },
                (Err(error), None) => Slot::Broken { config: readable_config, error },
            };
        Loaded { files, unread, slot: Some(slot) }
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
            Some(same) => same.module().clone(),
            None => Module::compile(&self.sandbox, wasm)?,
        };
        self.configure(name, module, config, last_good)
    }

    fn configure(
        &self,
        name: &str,
        module: Arc<Module>,
        config: PluginConfig,
        last_good: Option<&Arc<Plugin>>,
    ) -> Result<Arc<Plugin>> {
        match last_good.filter(|it| Arc::ptr_eq(it.module(), &module) && *it.config() == config) {
            Some(unchanged) => Ok(unchanged.clone()),
            None => Plugin::load(&self.sandbox, name, module, config),
        }
    }
}

/// Zeros are skipped, so that it also finds the word in UTF-16.
fn mentions_a_source(yaml: &[u8]) -> bool {
    let text = String::from_utf8_lossy(yaml).replace('\0', "");
    text.contains("@sha256")
        || text.contains("oci://")
        || text.contains("stock:")
        || text.lines().any(|it| it.starts_with("source"))
}
