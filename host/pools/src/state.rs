//! What a pool has and means to have, kept in a ConfigMap so that any process can go on from it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, ListParams};
use kube::{Api, Client, ResourceExt};
use quarterdeck_cluster::{Key, Snapshot};
use quarterdeck_control::api::{self, answered};
use quarterdeck_control::events::Subject;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::claims;
use crate::moves::Moves;

const VERSION: u32 = 1;
const KEY: &str = "state.json";
const PREFIX: &str = "quarterdeck-pool-";

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct State {
    version: u32,
    /// Only these are ever touched.
    pub machines: BTreeMap<String, Machine>,
    /// Runs of the driver that failed.
    pub runs: Setbacks,
    /// Machines that never joined.
    pub joins: Setbacks,
    /// Runs that began, and are not known to have left their backend unlocked.
    pub open_runs: Vec<Run>,
    pub observed: Option<Observed>,
    /// Why the driver's last run failed, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
    /// Fingerprints of the pods that did not use a machine that had joined for them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unused_by: BTreeSet<u32>,
    #[serde(skip_serializing_if = "Moves::is_empty")]
    pub moves: Moves,
}

/// The free resources that real nodes had beside the pods that come with them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Observed {
    /// The template's resources at the time.
    pub template: BTreeMap<String, i64>,
    pub room: BTreeMap<String, i64>,
    /// After this the template gets another chance, in case the machine was a bad one.
    pub until: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Machine {
    pub node: String,
    pub phase: Phase,
    /// When it entered the phase.
    pub since: u64,
    /// Whether a run of the driver has been asked for it. Its time to join starts then.
    pub ordered: bool,
    /// Whether a run of the driver has made it, and ended well.
    pub made: bool,
    pub idle_since: Option<u64>,
    /// The uid of the claim that holds it.
    pub claim: Option<String>,
    /// Whether it is leaving although it has jobs, which are being evicted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub draining: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Phase {
    Booting,
    Ready,
    /// Tainted, and waiting for pods that were already on their way.
    Leaving,
    /// Handed to the driver to be destroyed.
    Deleting,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Setbacks {
    pub in_a_row: u32,
    pub retry_at: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Run {
    pub host: String,
    pub since: u64,
    /// The last heartbeat.
    pub alive: u64,
}

impl Run {
    pub const HEARTBEAT_MS: u64 = 5000;

    /// The latest time at which it can have been running: its last heartbeat, two that were missed,
    /// and the time that its program is given to end.
    pub fn last_possible(&self) -> u64 {
        self.alive + 3 * Self::HEARTBEAT_MS
    }
}

impl Machine {
    pub fn new(node: String, now: u64) -> Self {
        Self {
            node,
            phase: Phase::Booting,
            since: now,
            ordered: false,
            made: false,
            idle_since: None,
            claim: None,
            draining: false,
        }
    }

    pub fn enter(&mut self, phase: Phase, now: u64) {
        (self.phase, self.since, self.idle_since, self.draining) = (phase, now, None, false);
    }
}

impl Phase {
    pub const ALL: [Self; 4] = [Self::Booting, Self::Ready, Self::Leaving, Self::Deleting];

    pub fn name(self) -> &'static str {
        ["booting", "ready", "leaving", "deleting"][self as usize]
    }
}

impl State {
    fn parse(json: &str) -> Result<Self> {
        let state: Self = serde_json::from_str(json)?;
        ensure!(
            state.version == VERSION,
            "it has version {}, and this release reads {VERSION}",
            state.version
        );
        Ok(state)
    }
}

/// The ConfigMap, as last read or written. A write fails if anyone else has made one since.
pub(super) struct Store {
    api: Api<ConfigMap>,
    key: Key,
    object: ConfigMap,
    saved: State,
    pub was_restored: bool,
}

impl Store {
    /// If the ConfigMap or its state is gone, the `known` state is written back, or else an empty one.
    /// State that cannot be read is left as it is.
    pub async fn open(
        client: &Client,
        namespace: &str,
        pool: &str,
        known: Option<&State>,
    ) -> Result<Self> {
        let key = Key::new(Some(namespace), &format!("{PREFIX}{pool}"));
        let api = Api::<ConfigMap>::namespaced(client.clone(), namespace);
        let initial = known.cloned().unwrap_or(State { version: VERSION, ..State::default() });
        let get_or_make = async {
            let stored = api.get_opt(&key.name).await?;
            let (exists, mut object) = (stored.is_some(), stored.unwrap_or_default());
            if state_in(&object).is_some() {
                return Ok((object, false));
            }
            (object.metadata.name, object.data) =
                (Some(key.name.to_string()), Some(data(&initial)));
            let written = match exists {
                true => api.replace(&key.name, &api::own_write(), &object).await,
                false => api.create(&api::own_write(), &object).await,
            };
            Ok((written?, known.is_some()))
        };
        let failed = || format!("reading the pool's state in the ConfigMap {key}");
        let (object, was_restored) = answered(get_or_make).await.with_context(failed)?;
        let saved = State::parse(state_in(&object).unwrap_or_default()).with_context(failed)?;
        Ok(Self { api, key, object, saved, was_restored })
    }

    /// Whether the watch shows no state. It may only be lagging.
    pub fn seems_lost(&self, snapshot: &Snapshot) -> bool {
        let Key { namespace, name } = &self.key;
        snapshot.objects(&claims::query(namespace)).is_ok_and(|config_maps| {
            let json = config_maps.get(Some(namespace), name);
            json.is_none_or(|json| !json.contains(&format!(r#""{KEY}":"#)))
        })
    }

    pub fn saved(&self) -> &State {
        &self.saved
    }

    pub async fn save(&mut self, state: &State) -> Result<()> {
        if *state != self.saved {
            let object = ConfigMap { data: Some(data(state)), ..self.object.clone() };
            let written =
                answered(self.api.replace(&self.key.name, &api::own_write(), &object)).await;
            self.object =
                written.with_context(|| format!("saving the pool's state in {}", self.key))?;
            self.saved = state.clone();
        }
        Ok(())
    }

    /// The Events of a pool in the daemon's file are about its ConfigMap.
    pub fn subject(&self) -> Subject {
        subject(&self.object)
    }

    pub async fn delete(self) -> Result<()> {
        let deleted =
            async { self.api.delete(&self.key.name, &DeleteParams::default()).await.map(drop) };
        answered(api::ignoring(&[404], deleted))
            .await
            .with_context(|| format!("deleting {}", self.key))
    }
}

/// A pool's state, for what is not that pool's controller.
pub(super) struct Stored {
    pub pool: String,
    /// Or why it cannot be read, in which case it may have any machines.
    pub state: Result<State>,
    pub subject: Subject,
}

impl Stored {
    fn of(object: &ConfigMap) -> Option<Self> {
        Some(Self {
            pool: object.metadata.name.as_ref()?.strip_prefix(PREFIX)?.into(),
            state: State::parse(state_in(object)?),
            subject: subject(object),
        })
    }

    pub fn may_have_machines(&self) -> bool {
        !self.state.as_ref().is_ok_and(|it| it.machines.is_empty())
    }
}

/// The states that the watch shows.
pub(super) fn stored(snapshot: &Snapshot, namespace: &str) -> Vec<Stored> {
    let all =
        snapshot.objects(&claims::query(namespace)).map(|it| it.list(None)).unwrap_or_default();
    let likely = all.iter().filter(|it| it.contains(PREFIX));
    likely.filter_map(|json| Stored::of(&serde_json::from_str(json).ok()?)).collect()
}

/// The states that the API server has.
pub(super) async fn list(client: &Client, namespace: &str) -> Result<Vec<Stored>> {
    let all =
        answered(Api::namespaced(client.clone(), namespace).list(&ListParams::default())).await?;
    Ok(all.iter().filter_map(Stored::of).collect())
}

fn subject(object: &ConfigMap) -> Subject {
    let key = Key::new(object.metadata.namespace.as_deref(), &object.name_any());
    Subject::new("v1", "ConfigMap", key, &object.uid().unwrap_or_default())
}

fn state_in(object: &ConfigMap) -> Option<&str> {
    object.data.as_ref()?.get(KEY).map(String::as_str)
}

/// `machines` is for people's own tools.
fn data(state: &State) -> BTreeMap<String, String> {
    let names = json!(Vec::from_iter(state.machines.keys()));
    [(KEY.into(), json!(state).to_string()), ("machines".into(), names.to_string())].into()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// State of this version must stay readable.
    const VERSION_1: &str =
        include_str!("../../../tests/fixtures/stored/pool-state-1.json").trim_ascii();

    #[test]
    fn stored_state_reads_whole_and_a_later_version_is_refused() {
        assert_eq!(serde_json::to_string(&State::parse(VERSION_1).unwrap()).unwrap(), VERSION_1);
        assert!(State::parse(&VERSION_1.replace(r#""version":1"#, r#""version":2"#)).is_err());
    }

    #[test]
    fn a_state_that_cannot_be_read_may_have_machines() {
        let may_have = |state: &str| {
            let object = json!({"metadata": {"name": "quarterdeck-pool-a"}, "data": {KEY: state}});
            Stored::of(&serde_json::from_value(object).unwrap()).unwrap().may_have_machines()
        };
        let states = [r#"{"version": 1}"#, VERSION_1, r#"{"version": 2}"#, &VERSION_1[..40]];
        assert_eq!(states.map(may_have), [false, true, true, true]);
    }
}
