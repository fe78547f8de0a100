//! Gatekeeper's objects, from files and from the cluster, as a source of plugins.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use quarterdeck_formats::manifest::{self, Manifest};
use quarterdeck_formats::text::one_line;
use quarterdeck_gatekeeper::{Gatekeeper, Kind, Loaded};
use quarterdeck_policy::{GatekeeperLoad, Reconciler};

/// `None` until the objects have been listed.
type InCluster = Option<Arc<Vec<Manifest>>>;

pub struct Constraints {
    pub gatekeeper: Gatekeeper,
    /// By the file's name.
    files: BTreeMap<String, File>,
    /// The cluster's objects and the names of the other plugins at the last load, unless a file has changed since.
    loaded: Option<(InCluster, BTreeSet<String>)>,
    /// The names of the plugins that they have become.
    pub plugins: BTreeSet<String>,
    pub in_cluster: Option<BTreeMap<String, GatekeeperLoad>>,
    /// Of objects in files that are no plugin themselves.
    refusals: Vec<String>,
}

#[derive(Default)]
struct File {
    /// As the file last parsed.
    objects: Vec<Manifest>,
    error: Option<String>,
}

impl Constraints {
    pub fn new(gatekeeper: Gatekeeper) -> Self {
        let (files, loaded, plugins, in_cluster, refusals) = Default::default();
        Self { gatekeeper, files, loaded, plugins, in_cluster, refusals }
    }

    pub fn has_file(&self, name: &str) -> bool {
        self.files.contains_key(name)
    }

    /// A file that has a mistake keeps the objects that it had.
    pub fn set_file(&mut self, name: String, content: Result<Vec<u8>>) {
        let parse = |bytes: Vec<u8>| {
            let mut objects = Vec::new();
            for object in manifest::parse(&name, &bytes).with_context(|| name.clone())? {
                // People also keep a Namespace or a gator Suite in the same file.
                objects.extend(Kind::checked(&object)?.map(|_| object));
            }
            let has_lost_all = objects.is_empty()
                && self.files.get(&name).is_some_and(|it| !it.objects.is_empty());
            ensure!(
                !has_lost_all,
                "{name}: it has lost its objects; to remove them, delete the file"
            );
            Ok(objects)
        };
        let parsed = content.and_then(parse);
        let file = self.files.entry(name).or_default();
        match parsed {
            Ok(objects) => (*file, self.loaded) = (File { objects, error: None }, None),
            Err(error) => file.error = Some(one_line(&format!("{error:#}"), 2000).into_owned()),
        }
    }

    pub fn retain_files(&mut self, is_present: impl Fn(&str) -> bool) {
        if self.files.extract_if(.., |name, _| !is_present(name)).count() > 0 {
            self.loaded = None;
        }
    }

    /// What is wrong in the files, and shows in no plugin's slot.
    pub fn errors(&self) -> Vec<String> {
        self.files.values().filter_map(|it| it.error.clone()).chain(self.refusals.clone()).collect()
    }

    /// Loads the Constraints again if anything has changed. `others` are the names of all other plugins.
    pub fn load(
        &mut self,
        reconciler: &mut Reconciler,
        cluster: InCluster,
        others: BTreeSet<String>,
    ) {
        let inputs = (cluster, others);
        if self.loaded.as_ref() == Some(&inputs) {
            return;
        }
        let (cluster, others) = &inputs;
        let mut objects = Vec::from_iter(self.files.values().flat_map(|it| &it.objects));
        let from_files = objects.len();
        objects.extend(cluster.iter().flat_map(|it| it.iter()));
        let loaded = self.gatekeeper.load(&objects, |name| others.contains(name));

        (self.plugins, self.refusals) = Default::default();
        let mut in_cluster = BTreeMap::new();
        for (at, (object, loaded)) in objects.into_iter().zip(loaded).enumerate() {
            let (plugin, error) = match loaded {
                Loaded::Plugin(spec) => {
                    (Some(spec.name.clone()), reconciler.update(*spec, |_| Ok(())).err())
                }
                Loaded::Used => (None, None),
                Loaded::Refused(error) => (None, Some(error)),
            };
            self.plugins.extend(plugin.clone());
            if at < from_files {
                self.refusals.extend(error.filter(|_| plugin.is_none()));
            } else {
                let generation =
                    object.object["metadata"]["generation"].as_i64().unwrap_or_default();
                in_cluster.insert(
                    object.metadata("uid").unwrap_or_default().into(),
                    GatekeeperLoad { generation, plugin, error },
                );
            }
        }
        self.in_cluster = cluster.is_some().then_some(in_cluster);
        self.loaded = Some(inputs);
    }
}
