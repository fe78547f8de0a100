//! Gatekeeper's objects stay as they are, but for one annotation.

use quarterdeck_formats::manifest::Manifest;
use quarterdeck_gatekeeper::{Gatekeeper, Kind, Loaded, MODE_ANNOTATION};
use serde_json::json;

use crate::{Carried, Migration};

pub fn carry(objects: &[Manifest], mut compiler: Gatekeeper, migration: &mut Migration) {
    let is_wanted = |it: &&Manifest| {
        Kind::checked(it)
            .map_err(|error| migration.left.push(error.to_string()))
            .is_ok_and(|it| it.is_some())
    };
    let objects = Vec::from_iter(objects.iter().filter(is_wanted));
    for (object, loaded) in objects.iter().zip(compiler.load(&objects, |_| false)) {
        let error = match loaded {
            Loaded::Plugin(spec) => spec.config.err().map(|it| it.to_string()),
            Loaded::Used => None,
            Loaded::Refused(error) => Some(error),
        };
        match error {
            Some(error) => migration.left.push(error),
            None => migration.carried.push(carried(object)),
        }
    }
}

fn carried(manifest: &Manifest) -> Carried {
    let mut metadata = manifest.object["metadata"].as_object().cloned().unwrap_or_default();
    metadata.retain(|key, _| ["name", "namespace", "labels", "annotations"].contains(&&**key));
    let mut annotations =
        manifest.object["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
    annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    if Kind::of(manifest) == Some(Kind::Constraint) {
        annotations.insert(MODE_ANNOTATION.into(), "monitor".into());
    }
    metadata.insert("annotations".into(), annotations.into());
    let spec = manifest.object.get("spec").cloned().unwrap_or(json!({}));
    let object = json!({"apiVersion": manifest.api_version, "kind": manifest.kind, "metadata": metadata, "spec": spec});
    let name = format!("{}.{}", manifest.kind, manifest.metadata("name").unwrap_or_default())
        .to_lowercase();
    let name = name.replace(|it: char| !it.is_ascii_alphanumeric() && !".-".contains(it), "_");
    Carried { file: (name, object.clone()), object }
}
