//! Stores the entries of several plugins as one, so that the API server makes one call for them all.
//!
//! The rest of the registrar knows only an entry for each plugin. An annotation records what each
//! group was made of, so that those entries can be had back.

use std::collections::{BTreeMap, BTreeSet};

use quarterdeck_policy::Rule;
use quarterdeck_sandbox::wit::admission::Phase;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::entry::SUFFIX;

pub const ANNOTATION: &str = "quarterdeck.dev/groups";
const VERSION: u32 = 1;
/// The shortest timeout of an entry, and the longest that the API server takes.
const TIMEOUTS: (u64, u64) = (10, 30);
/// The API groups that serve nothing but `v1`, where `*` means the same.
const ONE_VERSION: [&str; 5] = ["", "apps", "batch", "policy", "rbac.authorization.k8s.io"];

/// A configuration's entries as the API server has them.
#[derive(Clone, Default, PartialEq)]
pub struct Stored {
    pub entries: Vec<Value>,
    pub annotation: Option<String>,
}

/// This is a stored format, so fields can be added and never changed.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    version: u32,
    /// By the slug of the group's entry.
    groups: BTreeMap<String, Vec<Member>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Member {
    /// The slug of the plugin.
    name: String,
    rules: Vec<Rule>,
    timeout_seconds: u64,
}

struct Group {
    first: Value,
    /// Empty for an entry that is not one plugin's own.
    members: Vec<Member>,
    rules: Vec<Rule>,
}

impl Stored {
    /// Merges the entries that differ only in their rules and timeouts. Mutators run in the order
    /// of their entries, so only neighbours are merged there.
    pub fn grouped(phase: Phase, entries: &[Value]) -> Self {
        let mut groups = Vec::<Group>::new();
        for entry in entries {
            let (member, reach) =
                (Member::of(entry), if phase == Phase::Mutate { 1 } else { usize::MAX });
            let mut near = groups.iter().enumerate().rev().take(reach);
            let found =
                member.as_ref().and_then(|member| near.rfind(|it| it.1.takes(entry, member)));
            let at = found.map_or(groups.len(), |it| it.0);
            if at == groups.len() {
                groups.push(Group { first: entry.clone(), members: Vec::new(), rules: Vec::new() });
            }
            member.into_iter().for_each(|it| groups[at].add(it));
        }
        let mut record = Record { version: VERSION, ..Record::default() };
        let entries = groups.into_iter().map(|it| it.into_entry(phase, &mut record)).collect();
        let annotation = serde_json::to_string(&record).ok().filter(|_| !record.groups.is_empty());
        Self { entries, annotation }
    }

    /// An entry for each plugin.
    pub fn ungrouped(&self) -> Vec<Value> {
        let groups = self.record().groups;
        let each = self.entries.iter().flat_map(|entry| {
            let Some(members) = own_slug(entry).and_then(|it| groups.get(it)) else {
                return vec![entry.clone()];
            };
            Vec::from_iter(
                members.iter().map(|it| renamed(entry, &it.name, &it.rules, it.timeout_seconds)),
            )
        });
        each.collect()
    }

    /// The slug of each group with the slugs of its plugins.
    pub fn members(&self) -> impl Iterator<Item = (String, BTreeSet<String>)> + use<> {
        let groups = self.record().groups.into_iter();
        groups.map(|(slug, members)| (slug, members.into_iter().map(|it| it.name).collect()))
    }

    fn record(&self) -> Record {
        let record =
            self.annotation.as_ref().and_then(|it| serde_json::from_str::<Record>(it).ok());
        record.filter(|it| it.version == VERSION).unwrap_or_default()
    }
}

impl Member {
    fn of(entry: &Value) -> Option<Self> {
        Some(Self {
            name: own_slug(entry)?.into(),
            rules: Vec::deserialize(&entry["rules"]).ok()?,
            timeout_seconds: entry["timeoutSeconds"].as_u64()?,
        })
    }
}

impl Group {
    fn takes(&self, entry: &Value, member: &Member) -> bool {
        let keys = [
            "failurePolicy",
            "namespaceSelector",
            "objectSelector",
            "matchConditions",
            "sideEffects",
        ];
        !self.members.is_empty()
            && keys.iter().all(|key| self.first[key] == entry[key])
            && !self.rules.iter().any(|a| member.rules.iter().any(|b| differ_in_form(a, b)))
    }

    fn add(&mut self, member: Member) {
        for rule in &member.rules {
            if !self.rules.contains(rule) {
                self.rules.push(rule.clone());
            }
        }
        self.members.push(member);
    }

    fn into_entry(self, phase: Phase, record: &mut Record) -> Value {
        if self.members.len() < 2 {
            return self.first;
        }
        // Named for its members, so that a replica never takes a call for another group's.
        let names = Vec::from_iter(self.members.iter().map(|it| &*it.name)).join(",");
        let slug = format!("group.{:.12x}", Sha256::digest(names));
        // Validators run at the same time, and mutators in turn.
        let extras = self.members.iter().map(|it| it.timeout_seconds.saturating_sub(TIMEOUTS.0));
        let extra = if phase == Phase::Mutate { extras.sum() } else { extras.fold(0, u64::max) };
        let entry = renamed(&self.first, &slug, &self.rules, TIMEOUTS.1.min(TIMEOUTS.0 + extra));
        record.groups.insert(slug, self.members);
        entry
    }
}

/// The API server converts a request to a version that the entry names. An entry gets one version
/// only, so a plugin that wants another would be passed over.
fn differ_in_form(a: &Rule, b: &Rule) -> bool {
    let has_one_version =
        |it: &Rule| it.api_groups.iter().all(|group| ONE_VERSION.contains(&&**group));
    let takes_v1 =
        |it: &Rule| it.api_versions.iter().any(|version| version == "*" || version == "v1");
    let is_same = a.api_versions == b.api_versions
        || (takes_v1(a) && takes_v1(b) && (has_one_version(a) || has_one_version(b)));
    // Events are one resource in two API groups.
    let event_groups = |it: &Rule| {
        let has =
            |names: &[String], name: &str| names.iter().any(|it| it.starts_with('*') || it == name);
        ["", "events.k8s.io"]
            .map(|group| has(&it.resources, "events") && has(&it.api_groups, group))
    };
    let events = [a, b].map(event_groups);
    (a.shares_a_resource(b) && !is_same)
        || (events[0] != events[1] && !events.contains(&[false; 2]))
}

fn own_slug(entry: &Value) -> Option<&str> {
    entry["name"].as_str()?.strip_suffix(SUFFIX)
}

fn renamed(entry: &Value, slug: &str, rules: &[Rule], timeout_seconds: u64) -> Value {
    let mut entry = entry.clone();
    entry["name"] = format!("{slug}{SUFFIX}").into();
    (entry["rules"], entry["timeoutSeconds"]) = (json!(rules), timeout_seconds.into());
    for place in ["/clientConfig/url", "/clientConfig/service/path"] {
        if let Some(Value::String(path)) = entry.pointer_mut(place) {
            path.replace_range(path.rfind('/').map_or(0, |at| at + 1).., slug);
        }
    }
    entry
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes `NAME POLICY GROUP/VERSION/RESOURCE`.
    fn entry(text: &str) -> Value {
        let [name, policy, group, version, resource] = Vec::from_iter(text.split([' ', '/']))[..]
        else {
            panic!("{text}")
        };
        json!({
            "name": format!("{name}{SUFFIX}"),
            "clientConfig": {"url": format!("https://a/validate/{name}")},
            "failurePolicy": policy,
            "timeoutSeconds": 10,
            "rules": [{"operations": ["CREATE"], "apiGroups": [group], "apiVersions": [version], "resources": [resource], "scope": "*"}],
        })
    }

    fn sizes(phase: Phase, texts: &[&str]) -> Vec<usize> {
        let entries = Vec::from_iter(texts.iter().map(|it| entry(it)));
        let stored = Stored::grouped(phase, &entries);
        let ungrouped = stored.ungrouped();
        assert!(
            ungrouped.len() == entries.len() && entries.iter().all(|it| ungrouped.contains(it))
        );
        let members = BTreeMap::from_iter(stored.members());
        let size = |entry| members.get(own_slug(entry).unwrap()).map_or(1, BTreeSet::len);
        stored.entries.iter().map(size).collect()
    }

    #[test]
    fn validators_are_merged_wherever_they_stand_and_mutators_only_with_their_neighbours() {
        let texts =
            ["a Fail /v1/pods", "b Fail apps/*/deployments", "c Ignore /v1/pods", "d Fail /*/pods"];
        assert_eq!(sizes(Phase::Validate, &texts), [3, 1]);
        assert_eq!(sizes(Phase::Mutate, &texts), [2, 1, 1]);
    }

    #[test]
    fn plugins_that_want_one_resource_in_different_forms_stay_apart() {
        for (other, expected) in [
            ("b Fail autoscaling/v2/horizontalpodautoscalers", &[1, 1][..]),
            ("b Fail */*/*", &[1, 1]),
            ("b Fail autoscaling/v1/*", &[2]),
            ("b Fail example.com/v2/horizontalpodautoscalers", &[2]),
        ] {
            let texts = ["a Fail autoscaling/v1/horizontalpodautoscalers", other];
            assert_eq!(sizes(Phase::Validate, &texts), expected, "{other}");
        }
        assert_eq!(
            sizes(Phase::Validate, &["a Fail /v1/events", "b Fail events.k8s.io/v1/events"]),
            [1, 1]
        );
    }

    #[test]
    fn a_stored_record_reads_whole() {
        let stored = include_str!("../../../../tests/fixtures/stored/webhook-groups-1.json").trim();
        let record = Stored { entries: Vec::new(), annotation: Some(stored.into()) }.record();
        assert_eq!(serde_json::to_string(&record).unwrap(), stored);
    }
}
