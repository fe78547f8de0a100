//! The teams, and what each uses.

use std::collections::BTreeMap;

use quarterdeck_sdk::usage::{self, Totals};
use quarterdeck_sdk::{Pod, Result};
use serde::Deserialize;

use crate::quantity::amounts;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    teams: BTreeMap<String, Quota>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Quota {
    namespaces: Vec<String>,
    #[serde(default, deserialize_with = "amounts")]
    pub guarantee: BTreeMap<String, i64>,
    #[serde(default, deserialize_with = "amounts")]
    ceiling: BTreeMap<String, i64>,
}

#[derive(Clone, Copy)]
pub struct Team<'a> {
    pub name: &'a str,
    pub quota: &'a Quota,
}

pub fn request(pod: &Pod, resource: &str) -> i64 {
    if resource == "pods" { 1 } else { pod.request(resource) }
}

impl Settings {
    pub fn validate(&self) -> Result<()> {
        let mut owners = BTreeMap::new();
        for (name, Quota { namespaces, guarantee, ceiling }) in &self.teams {
            let is_resource = |it: &str| {
                ["cpu", "memory", "ephemeral-storage", "pods"].contains(&it)
                    || it.starts_with("hugepages-")
                    || it.contains('/')
            };
            let is_namespace = |it: &str| {
                !it.is_empty()
                    && it.bytes().all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'-'))
            };
            let mistake = if namespaces.is_empty() {
                "list at least one namespace".into()
            } else if let Some(it) = namespaces.iter().find(|it| !is_namespace(it)) {
                format!("`{it}` is not the name of a namespace")
            } else if let Some((it, other)) =
                namespaces.iter().find_map(|it| Some((it, owners.insert(it, name)?)))
            {
                format!("the namespace {it} is listed for {other} already")
            } else if let Some(it) =
                guarantee.keys().chain(ceiling.keys()).find(|it| !is_resource(it))
            {
                format!("`{it}` is not a resource; write one like cpu, memory or nvidia.com/gpu")
            } else if let Some((it, _)) =
                ceiling.iter().find(|(it, most)| guarantee.get(*it) > Some(most))
            {
                format!("the guarantee of {it} is above its ceiling")
            } else {
                continue;
            };
            return Err(format!("teams.{name}: {mistake}").into());
        }
        Ok(())
    }

    pub fn team_of(&self, pod: &Pod) -> Option<Team<'_>> {
        let (name, quota) =
            self.teams.iter().find(|(_, it)| it.namespaces.contains(&pod.namespace))?;
        Some(Team { name, quota })
    }
}

impl Team<'_> {
    /// For each of some resources, the sum over the team's namespaces.
    pub fn used<'r>(
        &self,
        resources: impl Iterator<Item = &'r String>,
        of: fn(&Totals, &str) -> i64,
    ) -> Vec<i64> {
        let totals = Vec::from_iter(self.quota.namespaces.iter().map(|it| usage::of_namespace(it)));
        resources
            .map(|name| totals.iter().map(|it| of(it, name)).fold(0, i64::saturating_add))
            .collect()
    }

    /// Why the team may not have so much more, if so.
    pub fn over_ceiling(&self, more: impl Fn(&str) -> i64) -> Option<String> {
        let ceiling = &self.quota.ceiling;
        let mut used = ceiling.iter().zip(self.used(ceiling.keys(), Totals::requested));
        let ((resource, _), _) = used.find(|((name, most), used)| {
            more(name) > 0 && used.saturating_add(more(name)) > **most
        })?;
        Some(format!("the team {} would exceed its ceiling of {resource}", self.name))
    }

    /// The largest share of its guarantee that it uses of any resource, and its number of pods.
    pub fn share(&self) -> (f64, f64) {
        let (guarantee, pods) = (&self.quota.guarantee, "pods".to_owned());
        let used = self.used(guarantee.keys().chain([&pods]), Totals::staying);
        let shares = guarantee
            .values()
            .zip(&used)
            .filter(|it| *it.0 > 0)
            .map(|(own, used)| *used as f64 / *own as f64);
        (shares.reduce(f64::max).unwrap_or(f64::MAX), used.last().map_or(0.0, |it| *it as f64))
    }
}
