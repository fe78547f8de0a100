//! The objects that a plugin is granted, in the shapes that Rego policies expect in `data`.

use std::collections::BTreeMap;
use std::sync::Arc;

use quarterdeck_formats::requests::usual_plural;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Call, Failure};

/// Every object that the plugin may read.
pub fn granted_objects(call: &Call) -> Result<Vec<Arc<str>>, Failure> {
    let mut objects = Vec::new();
    for grant in &call.configuration.grants {
        let listed = call.context.facts.objects(grant, grant.namespace.as_deref());
        objects.extend(listed.map_err(Failure::Unavailable)?);
    }
    Ok(objects)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Head {
    api_version: String,
    kind: String,
    metadata: Metadata,
}

#[derive(Deserialize)]
struct Metadata {
    namespace: Option<String>,
    name: String,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Tree<'a> {
    Object(&'a RawValue),
    Keys(BTreeMap<String, Tree<'a>>),
}

/// Gatekeeper's `data`: under `inventory`, by `namespace` or `cluster`, API version, kind and name.
pub fn as_gatekeeper(objects: &[Arc<str>]) -> String {
    nest(objects, |Head { api_version, kind, metadata: Metadata { namespace, name } }| {
        let scope = namespace.map_or(vec!["cluster".into()], |it| vec!["namespace".into(), it]);
        [vec!["inventory".into()], scope, vec![api_version, kind, name]].concat()
    })
}

/// Kubewarden's `data.kubernetes`: by plural, namespace and name.
pub(crate) fn by_plural(objects: &[Arc<str>]) -> String {
    nest(objects, |Head { kind, metadata: Metadata { namespace, name }, .. }| {
        [usual_plural(&kind)].into_iter().chain(namespace).chain([name]).collect()
    })
}

fn nest(objects: &[Arc<str>], path: impl Fn(Head) -> Vec<String>) -> String {
    let mut root = Tree::Keys(BTreeMap::new());
    for json in objects {
        let (Ok(head), Ok(object)) = (serde_json::from_str(json), serde_json::from_str(json))
        else {
            continue;
        };
        let place = path(head).into_iter().try_fold(&mut root, |tree, key| match tree {
            Tree::Keys(keys) => Some(keys.entry(key).or_insert(Tree::Keys(BTreeMap::new()))),
            Tree::Object(_) => None,
        });
        place.into_iter().for_each(|it| *it = Tree::Object(object));
    }
    serde_json::to_string(&root).unwrap_or_default()
}
