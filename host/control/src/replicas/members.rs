//! Each replica keeps a Lease that says how it is and what it wants registered, and reads the others'.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use quarterdeck_policy::{ObjectLoad, PluginSet};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Replicas, hash, promptly};
use crate::api;
use crate::desired_webhooks::DesiredWebhooks;
use crate::last_error::LastError;
use crate::tls::{Bundle, Certificate};

/// On each replica's Lease. Its value is the group's name.
pub const LABEL: &str = "quarterdeck.dev/replica-of";
const ANNOTATION: &str = "quarterdeck.dev/replica";

const LOOK: Duration = Duration::from_secs(1);
const HEARTBEAT: Duration = Duration::from_secs(4);
/// How far two clocks may differ, where there is nothing but them to go by.
const SKEW: Duration = Duration::from_secs(30);
/// After this the Lease of a replica that died is deleted.
const FORGOTTEN: Duration = Duration::from_secs(120);

/// What a replica says of itself.
///
/// Replicas of two releases meet in an upgrade, so fields can be added and never changed.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Member {
    /// New for every process.
    pub id: String,
    pub(crate) address: String,
    pub(crate) token_hash: String,
    pub(crate) trust: Bundle,
    /// `None` while it stands back for a better replica.
    #[serde(rename = "wishes")]
    pub(crate) webhooks: Option<DesiredWebhooks>,
    /// Whether it answers an entry that stands for several plugins. The first release does not.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) knows_groups: bool,
    /// Whether it takes traffic.
    pub is_ready: bool,
    loaded: BTreeSet<String>,
    broken: BTreeSet<String>,
    /// What it has made of each `Plugin` object.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub objects: BTreeMap<String, ObjectLoad>,
}

impl Member {
    pub(crate) fn read(lease: &Lease) -> Option<Self> {
        serde_json::from_str(lease.annotations().get(ANNOTATION)?).ok()
    }

    /// Whether some version of a plugin has loaded there.
    pub fn serves(&self, plugin: &str) -> bool {
        self.loaded.contains(plugin)
    }

    /// One of those plugins that this replica serves. Two that each lack another plugin are both needed.
    pub(super) fn does_better_than<'a>(&self, broken: &'a BTreeSet<String>) -> Option<&'a String> {
        let is_no_worse = self.is_ready && self.broken.is_subset(broken);
        broken.iter().find(|name| is_no_worse && self.loaded.contains(*name))
    }
}

pub(super) fn broken(set: &PluginSet) -> BTreeSet<String> {
    names(set, false)
}

fn names(set: &PluginSet, is_loaded: bool) -> BTreeSet<String> {
    let slots = set.switched_on().filter(|(_, slot)| slot.plugin().is_some() == is_loaded);
    slots.map(|(name, _)| name.into()).collect()
}

/// Whether a replica has surely gone, going by this machine's clock.
pub fn has_long_expired(lease: &Lease) -> bool {
    let renewed = lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref());
    let age = renewed.map(|at| Timestamp::now().duration_since(at.0));
    age.is_none_or(|age| age.as_secs() > (duration(lease) + SKEW).as_secs() as i64)
}

fn duration(lease: &Lease) -> Duration {
    let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds);
    Duration::from_secs(seconds.unwrap_or_default().max(0) as u64)
}

/// What is known of one Lease.
struct Sighting {
    version: Option<String>,
    /// For how long it has been read without a change. Time without an API server does not count,
    /// or replicas would take each other for dead whenever that came back.
    silent_for: Duration,
}

impl Replicas {
    /// Runs until `campaign` has ended, and then takes this replica's Lease away.
    pub async fn take_part(
        &self,
        certificate: &Certificate,
        is_ready: impl Fn() -> bool,
        campaign: impl Future<Output = ()>,
    ) {
        tokio::select! {
            () = self.read_peers() => {}
            () = self.describe_self(certificate, is_ready) => {}
            () = campaign => {}
        }
        let _ = promptly(self.leases().delete(&self.lease_name(), &DeleteParams::default())).await;
    }

    fn lease_name(&self) -> String {
        format!("{}.{}", self.group, self.id)
    }

    async fn describe_self(&self, certificate: &Certificate, is_ready: impl Fn() -> bool) {
        let (mut last, mut last_error) = (None::<(Member, Instant)>, LastError::default());
        let (mut plugins, mut peers) = (self.store.subscribe(), self.peers.subscribe());
        loop {
            let set = plugins.borrow_and_update().clone();
            let member = Member {
                id: self.id.clone(),
                address: self.address.to_string(),
                token_hash: hash(self.token.as_bytes()),
                trust: certificate.bundle.borrow().clone(),
                webhooks: self.better_replica().is_none().then(|| DesiredWebhooks::of(&set)),
                knows_groups: true,
                is_ready: is_ready(),
                loaded: names(&set, true),
                broken: broken(&set),
                objects: set.objects.clone().unwrap_or_default(),
            };
            if last.as_ref().is_none_or(|(said, at)| *said != member || at.elapsed() >= HEARTBEAT) {
                let written = self.write(&member).await;
                if let Some(error) = last_error.if_new(&written) {
                    tracing::warn!(error, "cannot write this replica's Lease; trying again");
                }
                last = written.ok().map(|()| (member, Instant::now()));
                if last.is_some() && !self.has_joined.load(Ordering::Relaxed) {
                    self.join().await;
                    continue;
                }
            }
            tokio::select! {
                Ok(()) = plugins.changed() => {}
                Ok(()) = peers.changed() => {}
                () = tokio::time::sleep(LOOK) => {}
            }
        }
    }

    /// Gives the others time to read this replica's Lease, so that its entries and its token count
    /// by the time that it gets traffic.
    async fn join(&self) {
        let mut peers = self.peers.subscribe();
        let is_alone = peers
            .wait_for(Option::is_some)
            .await
            .is_ok_and(|it| it.iter().flatten().next().is_none());
        if !is_alone {
            tokio::time::sleep(2 * LOOK).await;
        }
        self.has_joined.store(true, Ordering::Relaxed);
    }

    async fn write(&self, member: &Member) -> Result<()> {
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {
                "name": self.lease_name(),
                "labels": {LABEL: self.group},
                "annotations": {ANNOTATION: serde_json::to_string(member)?},
            },
            "spec": {
                "holderIdentity": self.id,
                "leaseDurationSeconds": self.lease.as_secs(),
                "renewTime": format!("{:.6}", Timestamp::now()),
            },
        });
        let (params, patch) = (PatchParams::apply(api::FIELD_MANAGER).force(), Patch::Apply(lease));
        promptly(self.leases().patch_metadata(&self.lease_name(), &params, &patch)).await.map(drop)
    }

    async fn read_peers(&self) {
        let of_group = ListParams::default().labels(&format!("{LABEL}={}", self.group));
        let (mut sightings, mut last_error) = (HashMap::new(), LastError::default());
        loop {
            let listed = promptly(self.leases().list(&of_group)).await;
            if let Some(error) = last_error.if_new(&listed) {
                tracing::warn!(error, "cannot read the other replicas' Leases; trying again");
            }
            if let Ok(list) = listed {
                let peers = Some(self.live_peers(list.items, &mut sightings).await);
                self.peers
                    .send_if_modified(|known| std::mem::replace(known, peers.clone()) != peers);
            }
            tokio::time::sleep(LOOK).await;
        }
    }

    async fn live_peers(
        &self,
        leases: Vec<Lease>,
        sightings: &mut HashMap<String, Sighting>,
    ) -> Vec<Member> {
        let (mut earlier, mut peers) = (std::mem::take(sightings), Vec::new());
        for lease in leases {
            let (name, version) = (lease.name_any(), lease.resource_version());
            let silent_for = match earlier.remove(&name) {
                Some(seen) if seen.version == version => seen.silent_for + LOOK,
                None if has_long_expired(&lease) => duration(&lease),
                _ => Duration::ZERO,
            };
            if silent_for < duration(&lease) {
                peers.extend(Member::read(&lease).filter(|it| it.id != self.id));
            } else if silent_for >= duration(&lease) + FORGOTTEN {
                let _ = promptly(self.leases().delete(&name, &DeleteParams::default())).await;
            }
            sightings.insert(name, Sighting { version, silent_for });
        }
        peers
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_an_earlier_release_says_of_itself_reads_whole() {
        let stored = include_str!("../../../../tests/fixtures/stored/replica-1.json").trim();
        assert_eq!(
            serde_json::to_string(&serde_json::from_str::<Member>(stored).unwrap()).unwrap(),
            stored
        );
    }

    #[test]
    fn a_replica_stands_back_only_for_a_ready_one_that_lacks_nothing_more() {
        let names = |text: &str| BTreeSet::from_iter(text.split_whitespace().map(String::from));
        let is_better = |(is_ready, loaded, broken)| {
            let peer = Member {
                is_ready,
                loaded: names(loaded),
                broken: names(broken),
                ..Member::default()
            };
            peer.does_better_than(&names("a b")).is_some()
        };
        assert_eq!([(true, "a b", ""), (true, "a", "b")].map(is_better), [true; 2]);
        assert_eq!(
            [(false, "a b", ""), (true, "a b", "c"), (true, "c", "")].map(is_better),
            [false; 3]
        );
    }
}
