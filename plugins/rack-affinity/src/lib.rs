//! Puts a gang in the smallest topology domain that holds it, such as a rack or else a block.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use quarterdeck_sdk::gang::{self, Members, Scope};
use quarterdeck_sdk::scheduling::{Nodes, pod_object};
use quarterdeck_sdk::{Pod, Result};
use serde::Deserialize;

/// A gang's own value for `required`.
const REQUIRED: &str = "quarterdeck.dev/required-topology";
/// The host takes 4,096 sets of nodes.
const MAX_PER_LEVEL: usize = 500;
const MAX_LEVELS: usize = 8;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// Node labels, with the smallest kind of domain first.
    levels: Vec<String>,
    /// The level whose domains a gang may not span.
    required: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            levels: vec!["kubernetes.io/hostname".into(), "topology.kubernetes.io/zone".into()],
            required: None,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    annotations: Option<BTreeMap<String, String>>,
}

#[derive(Default)]
struct Domain {
    nodes: Vec<u32>,
    /// How many more members it holds.
    slots: i64,
    /// How many of the placed members it has.
    members: u32,
}

fn validate(settings: &Settings) -> Result<()> {
    if !(1..=MAX_LEVELS).contains(&settings.levels.len()) {
        return Err(format!("`levels` takes from 1 to {MAX_LEVELS} node labels").into());
    } else if settings.required.as_ref().is_some_and(|it| !settings.levels.contains(it)) {
        return Err("`required` must be one of `levels`".into());
    }
    Ok(())
}

fn confine(members: &Members, nodes: &Nodes, settings: &Settings) -> Result<Scope> {
    let own = pod_object::<Object>()?.metadata.annotations.and_then(|mut it| it.remove(REQUIRED));
    let (required, levels) = (own.as_ref().or(settings.required.as_ref()), &settings.levels);
    let levels = match required.map(|key| levels.iter().position(|it| it == key)) {
        Some(Some(at)) => &levels[..=at],
        Some(None) => {
            return Ok(Scope::Refuse(format!("{REQUIRED} must be one of {}", levels.join(", "))));
        }
        None => levels,
    };
    let placed = gang::own().map_or(0, |it| it.nodes.len() as u32);
    let (slots, all) = (slots(&members.pods, nodes), members.pods.len() as i64);

    let mut choices = Vec::new();
    for (level, key) in levels.iter().enumerate() {
        let mut domains = domains(key, nodes, &slots, placed > 0);
        domains.retain(|it| it.slots >= members.needed.into() && it.members == placed);
        // The tightest fit first, so that large domains stay whole for large gangs.
        domains.sort_by_key(|it| (it.slots < all, (it.slots - all).abs()));
        choices.extend(
            domains.into_iter().take(MAX_PER_LEVEL).map(|it| ((it.slots < all, level), it.nodes)),
        );
    }
    // A larger domain that holds every member is better than a small one for the minimum alone.
    choices.sort_by_key(|(order, _)| *order);
    let mut sets = Vec::from_iter(choices.into_iter().map(|(_, nodes)| nodes));
    Ok(match required {
        Some(key) if sets.is_empty() && placed > 0 => {
            Scope::Refuse(format!("the {key} of its other pods holds no {} more", members.needed))
        }
        Some(key) if sets.is_empty() && nodes.label_ids(key).iter().all(|&id| id == 0) => {
            Scope::Refuse(format!("no node that could take its pods has the label {key}"))
        }
        Some(key) if sets.is_empty() => {
            Scope::Refuse(format!("no {key} holds {} of its pods", members.needed))
        }
        Some(_) => Scope::Within(sets),
        None if sets.is_empty() => Scope::Anywhere,
        None => {
            sets.push((0..nodes.count() as u32).collect());
            Scope::Within(sets)
        }
    })
}

fn domains(key: &str, nodes: &Nodes, slots: &[i64], has_members: bool) -> Vec<Domain> {
    let ids = nodes.label_ids(key);
    let members = if has_members { nodes.member_count(key) } else { vec![0; ids.len()] };
    let mut domains = Vec::<Domain>::new();
    domains.resize_with(ids.iter().copied().fold(0, u32::max) as usize + 1, Domain::default);
    for (node, id) in ids.into_iter().enumerate().filter(|(_, id)| *id != 0) {
        let domain = &mut domains[id as usize];
        domain.nodes.push(node as u32);
        (domain.slots, domain.members) = (domain.slots + slots[node], members[node]);
    }
    domains
}

/// How many members each node holds, if each asked for the mean. The host then finds out exactly.
fn slots(pods: &[Pod], nodes: &Nodes) -> Vec<i64> {
    let mut sums = BTreeMap::from([("pods", pods.len() as f64)]);
    pods.iter()
        .flat_map(|it| &it.requests)
        .for_each(|it| *sums.entry(&it.name).or_default() += it.value as f64);
    let is_uniform = pods.windows(2).all(|pair| pair[0].requests == pair[1].requests);
    let mut slots = vec![i64::from(u32::MAX); nodes.count()];
    for (resource, sum) in sums {
        let mean = (sum / pods.len() as f64).max(f64::MIN_POSITIVE);
        for (slots, free) in slots.iter_mut().zip(nodes.free(resource)) {
            // Rounding down would count too few where small members fill the gaps beside large ones.
            let fitting = free.max(0) as f64 / mean;
            *slots =
                (*slots).min(if is_uniform { fitting } else { fitting.ceil().max(1.0) } as i64);
        }
    }
    slots
}

quarterdeck_sdk::plugin! {
    settings: Settings,
    validate: validate,
    gang_scheduling: confine,
}
