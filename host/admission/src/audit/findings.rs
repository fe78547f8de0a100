//! The violations of Constraints, which their status lists.

use std::collections::BTreeMap;

use quarterdeck_cluster::{Objects, Query};
use quarterdeck_formats::admission::GroupVersionKind;
use quarterdeck_policy::violations::{Found, MAX_LISTED, Violation};

/// The API version, the kind, the namespace and the name.
type Object = (String, String, Option<String>, String);

/// For each object, the plugins that deny it with their reasons.
#[derive(Default)]
pub struct Findings(BTreeMap<Object, Vec<(String, String)>>);

impl Findings {
    pub fn note(
        &mut self,
        query: &Query,
        namespace: Option<&str>,
        name: &str,
        denials: Vec<(String, String)>,
    ) {
        let object = (
            query.api_version.clone(),
            query.kind.clone(),
            namespace.map(String::from),
            name.into(),
        );
        match denials.is_empty() {
            true => self.0.remove(&object),
            false => self.0.insert(object, denials),
        };
    }

    pub fn forget_deleted(&mut self, query: &Query, objects: &Objects) {
        self.0.retain(|(api_version, kind, namespace, name), _| {
            let is_covered = query.namespace.is_none() || query.namespace == *namespace;
            let is_listed_here =
                is_covered && *api_version == query.api_version && *kind == query.kind;
            !is_listed_here || objects.get(namespace.as_deref(), name).is_some()
        });
    }

    pub fn of<'a>(&self, plugins: impl Iterator<Item = &'a str>) -> BTreeMap<String, Found> {
        let mut all = BTreeMap::from_iter(plugins.map(|name| (name.to_owned(), Found::default())));
        for ((api_version, kind, namespace, name), denials) in &self.0 {
            for (plugin, message) in denials
                .iter()
                .flat_map(|(plugin, reason)| reason.lines().map(move |it| (plugin, it)))
            {
                let Some(found) = all.get_mut(plugin) else { continue };
                found.total += 1;
                if found.listed.len() < MAX_LISTED {
                    let GroupVersionKind { group, version, kind } =
                        GroupVersionKind::new(api_version, kind);
                    let (namespace, name, message) =
                        (namespace.clone(), name.clone(), message.into());
                    found.listed.push(Violation { group, version, kind, namespace, name, message });
                }
            }
        }
        all
    }
}
