//! Turns the files of a directory into specs, and has them loaded.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result, anyhow};
use quarterdeck_gatekeeper::{self as gatekeeper, Gatekeeper};
use quarterdeck_policy::{
    InvalidConfig, Mode, ModuleSpec, PluginConfig, PluginSet, PluginSpec, Reconciler,
};
use quarterdeck_sandbox::Sandbox;

use super::listing::{self, Content, Entry, Files, Listing};
use crate::constraints::Constraints;
use crate::fetch::Fetch;
use crate::objects::{Inbox, Limits, Objects};
use crate::pulls::{Pulls, Wake};

/// Loads plugins from files, and from `Plugin` objects if it is given any. Its methods block, for
/// seconds if there is much to compile.
pub struct Loader {
    unconfigured: Mode,
    pulls: Pulls,
    objects: Objects,
    constraints: Constraints,
    reconciler: Reconciler,
    seen: BTreeMap<String, Seen>,
}

struct Seen {
    files: Files,
    /// Reading and fetching can fail for reasons that pass without the file changing, so they are
    /// tried again.
    is_unread: bool,
    /// False for a `.yaml` that has no module.
    is_plugin: bool,
}

/// A directory as it was at one moment, with the content of the files that had changed.
pub(super) struct Reading {
    pub listing: Listing,
    changed: BTreeMap<String, Content>,
}

impl Loader {
    /// A loader that runs plugins with no `.yaml` in the `unconfigured` mode.
    pub fn new(sandbox: Arc<Sandbox>, unconfigured: Mode) -> Self {
        let constraints = Constraints::new(Gatekeeper::new(sandbox.clone(), Default::default()));
        let (reconciler, pulls) = (Reconciler::new(sandbox.clone()), Pulls::new(sandbox));
        Self {
            unconfigured,
            pulls,
            objects: Objects::default(),
            constraints,
            reconciler,
            seen: BTreeMap::new(),
        }
    }

    /// The same, able to load a `.yaml` that has a `source`.
    pub fn fetching(mut self, fetcher: impl Fetch + 'static) -> Self {
        self.pulls.fetcher = Some(Arc::new(fetcher));
        self
    }

    /// The same, with these keys for every Constraint.
    pub fn with_gatekeeper(mut self, config: gatekeeper::Config) -> Self {
        self.constraints.gatekeeper.config = config;
        self
    }

    /// Also loads the `Plugin` objects that are put in the returned inbox, within these limits.
    pub fn accept_objects(&mut self, limits: Limits) -> Arc<Inbox> {
        self.objects.limits = limits;
        self.objects.inbox.clone()
    }

    /// `wake` is called when a pull has ended or the objects have changed.
    pub(super) fn on_change(&mut self, wake: Wake) {
        self.objects.inbox.on_change(wake.clone());
        self.pulls.wake = wake;
    }

    /// Loads a whole directory, and waits for what has to be pulled. Only an unreadable directory is
    /// an error: a bad file shows in its plugin's slot.
    pub fn load_directory(&mut self, directory: &Path) -> Result<PluginSet> {
        let (sender, ended) = mpsc::channel();
        self.on_change(Arc::new(move || _ = sender.send(())));
        loop {
            let reading = self.read(directory)?;
            let set = self.load(reading);
            if set.pulling.is_empty() {
                return Ok(set);
            }
            ended.recv().context("waiting for a pull")?;
        }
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
                self.seen.get(*name).is_none_or(|seen| seen.is_unread || seen.files != **files)
            })
            .map(|(name, files)| (name.clone(), files.read(|it| self.constraints.has_file(it))))
            .collect();
        Reading { listing, changed }
    }

    /// Whether a file that was loaded is gone.
    pub(super) fn would_lose_files(&self, reading: &Reading) -> bool {
        self.seen.iter().any(|(name, seen)| {
            reading.listing.get(name).is_none_or(|files| files.lost_any_of(&seen.files))
        })
    }

    pub(super) fn load(&mut self, Reading { listing, mut changed }: Reading) -> PluginSet {
        self.seen.retain(|name, _| listing.contains_key(name));
        let present = BTreeSet::from_iter(listing.values().flat_map(Files::texts).map(Entry::name));
        self.constraints.retain_files(|name| present.contains(name));
        let mut specs = Vec::new();
        for (name, files) in listing {
            let Some(mut content) = changed.remove(&name) else { continue };
            let has_unread_yaml =
                content.yaml.is_err() || content.manifests.iter().any(|it| it.1.is_err());
            let is_manifest = |name: &str| content.manifests.iter().any(|it| it.0 == name);
            self.constraints.retain_files(|name| {
                is_manifest(name) || !files.texts().any(|it| it.name() == name)
            });
            for (name, bytes) in std::mem::take(&mut content.manifests) {
                self.constraints.set_file(name, bytes);
            }
            let spec = self.spec(&name, &files, content);
            let lacks_module = |it: &PluginSpec| {
                matches!(it.module, ModuleSpec::Pulling | ModuleSpec::Unreadable(_))
            };
            let is_unread = has_unread_yaml || spec.as_ref().is_some_and(lacks_module);
            self.seen.insert(name, Seen { files, is_unread, is_plugin: spec.is_some() });
            specs.extend(spec);
        }
        self.reconcile(specs)
    }

    /// Leaves the plugins from files as they are.
    pub(super) fn load_objects(&mut self) -> PluginSet {
        self.reconcile(Vec::new())
    }

    fn reconcile(&mut self, changed_files: Vec<PluginSpec>) -> PluginSet {
        let is_file = |name: &str| self.seen.get(name).is_some_and(|it| it.is_plugin);
        let objects = self.objects.load(&mut self.reconciler, &mut self.pulls, is_file);
        self.pulls.forget_unwanted();
        let names = self
            .seen
            .keys()
            .filter(|it| is_file(it))
            .chain(objects.iter().flat_map(BTreeMap::keys));
        let others = BTreeSet::from_iter(names.cloned());
        self.constraints.load(
            &mut self.reconciler,
            self.objects.inbox.gatekeepers(),
            others.clone(),
        );
        let is_plugin =
            |name: &str| others.contains(name) || self.constraints.plugins.contains(name);
        let set = self.reconciler.reconcile(changed_files, is_plugin);
        let strays = self
            .seen
            .values()
            .filter(|it| !it.is_plugin)
            .flat_map(|it| it.files.yaml.iter().map(Entry::name));
        let strays = strays.filter(|it| !self.constraints.has_file(it)).collect();
        let (gatekeeper, file_errors) =
            (self.constraints.in_cluster.clone(), self.constraints.errors());
        PluginSet { strays, objects, gatekeeper, file_errors, ..set }
    }

    /// `None` for a `.yaml` that is no plugin's.
    fn spec(
        &mut self,
        name: &str,
        files: &Files,
        Content { wasm, yaml, .. }: Content,
    ) -> Option<PluginSpec> {
        let yaml_name = files.yaml.first().map(Entry::name).unwrap_or_default();
        // A file that cannot be read may have a source too.
        let is_unread = yaml.is_err();
        let mut config = match yaml {
            Ok(None) => Ok(PluginConfig::unconfigured(self.unconfigured)),
            Ok(Some(yaml)) => PluginConfig::parse(&yaml).map_err(|error| {
                InvalidConfig::unreadable(error.context(yaml_name.clone()), Some(&yaml))
            }),
            Err(error) => Err(InvalidConfig::unreadable(error, None)),
        };
        let (source, has_source) = match &config {
            Ok(config) => (config.source.clone(), config.source.is_some()),
            Err(invalid) => (invalid.valid_part().source, is_unread || invalid.names_a_source()),
        };
        // A mistake in such a file, or its being emptied, must not pass for the removal of its plugin.
        let had_source =
            self.seen.get(name).is_some_and(|it| it.is_plugin && it.files.wasm.is_none());

        let (module, origin) = match (wasm, source) {
            (Some(wasm), source) => {
                if let (Ok(valid), Some(_)) = (&config, source) {
                    let error = anyhow!(
                        "{yaml_name}: it has a `source`, and there is also {name}.wasm; keep one"
                    );
                    config = Err(InvalidConfig::refused(error, valid.clone()));
                }
                (wasm.map_or_else(ModuleSpec::Unreadable, ModuleSpec::Wasm), format!("{name}.wasm"))
            }
            (None, Some(mut source)) => {
                let origin = format!("{yaml_name}: {source}");
                let module = self.pulls.module(&mut source, self.reconciler.serving(name), &origin);
                config.iter_mut().for_each(|it| it.source = Some(source.clone()));
                (module, origin)
            }
            (None, None) if has_source || had_source => {
                let error = anyhow!(
                    "{yaml_name}: it has lost its `source`; to remove the plugin, delete the file"
                );
                (ModuleSpec::Unreadable(error), yaml_name)
            }
            (None, None) => return None,
        };
        Some(PluginSpec { name: name.into(), module, config, origin })
    }
}
