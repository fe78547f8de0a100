//! Keeps the entries of the two webhook configurations in step with the plugins.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{Api, Client};
use quarterdeck_policy::{Namespaces, PluginSet, PluginStore};
use quarterdeck_sandbox::wit::admission::Phase;
use serde_json::Value;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;

use super::claim::Claim;
use super::config::Webhooks;
use super::configuration::{self, Configuration};
use super::entry::{self, Address, Template, is_managed};
use super::registered::Registration;
use super::{providers, reach};
use crate::api;
use crate::desired_webhooks::DesiredWebhooks;
use crate::exempt::OwnUser;
use crate::leadership::Leadership;
use crate::replicas::{Member, Replicas};
use crate::tls::{Bundle, Certificate};

/// On either configuration: the names of plugins to switch off, with commas between, or `all`.
/// The API server never asks a webhook about these objects, so no plugin can block the switch.
const DISABLED: &str = "quarterdeck.dev/disabled";

const RETRY: Duration = Duration::from_secs(1);
/// How often the leader checks that the API server can still reach the daemon.
const RECHECK: Duration = Duration::from_secs(30);

/// How long a replica gives the leader to register its plugins, before it reports a problem.
const LEADER_PATIENCE: Duration = Duration::from_secs(5);

/// How the API server reaches the daemon.
pub struct Endpoint<'a> {
    /// What the operator said of it.
    pub webhooks: &'a Webhooks,
    /// The address of the HTTPS port.
    pub listen: SocketAddr,
    /// What that port serves.
    pub certificate: &'a Certificate,
    /// The other daemons behind the same address.
    pub replicas: Option<&'a Replicas>,
}

/// Every replica reads the configurations. Only the leader writes them, for all.
pub struct Registrar {
    client: Client,
    registration: Arc<Registration>,
    namespaces: Namespaces,
    store: Arc<PluginStore>,
    configurations: [Configuration; 2],
    address: Address,
    claim: Claim,
    bundle: watch::Receiver<Bundle>,
    peers: watch::Receiver<Option<Vec<Member>>>,
    last_proof: Option<Instant>,
    /// Since when the entries have been waiting for the leader.
    waiting_since: Option<Instant>,
    /// Says which configuration the plugins need that does not exist.
    absence: Option<String>,
    /// The configurations that this pass has brought in step.
    written: Vec<Phase>,
}

impl Registrar {
    /// A registrar that reports what it finds to `registration`.
    pub fn new(
        client: Client,
        store: Arc<PluginStore>,
        registration: Arc<Registration>,
        namespaces: Namespaces,
        Endpoint { webhooks, listen, certificate, replicas }: Endpoint,
    ) -> Result<Self> {
        let address = match (&webhooks.url, &webhooks.service) {
            (Some(url), _) => Some(Address::Url(url.trim_end_matches('/').into())),
            (None, service) => service.clone().map(Address::Service),
        };
        ensure!(
            address.is_some() || !(webhooks.create && listen.ip().is_unspecified()),
            "the API server cannot call {listen}; set `webhooks.url` or `webhooks.service`"
        );
        Ok(Self {
            configurations: [Phase::Mutate, Phase::Validate]
                .map(|phase| Configuration::new(&client, phase, webhooks)),
            claim: Claim::of(webhooks, listen),
            address: address.unwrap_or_else(|| Address::Url(format!("https://{listen}"))),
            client,
            registration,
            namespaces,
            store,
            bundle: certificate.bundle.subscribe(),
            peers: replicas.map_or(watch::channel(None).1, |it| it.peers.subscribe()),
            last_proof: None,
            waiting_since: None,
            absence: None,
            written: Vec::new(),
        })
    }

    /// Learns what was registered and switched off before this process started. No request should
    /// be answered until it has, so it waits for as long as the API server is away.
    pub async fn catch_up(&mut self) {
        while let Err(error) = self.read().await {
            let is_forbidden = matches!(error.downcast_ref(), Some(configuration::Forbidden(_)));
            self.report(Err(error));
            if is_forbidden {
                return;
            }
            tokio::time::sleep(RETRY).await;
        }
        self.registration.registered.send_modify(|it| it.is_outdated = true);
    }

    /// Keeps the entries up to date. It writes only while `leaderships` holds one.
    pub async fn run(mut self, mut leaderships: watch::Receiver<Option<Leadership>>) {
        let (changed, mut watches) = (Arc::new(Notify::new()), JoinSet::new());
        for configuration in &self.configurations {
            watches.spawn(configuration.watch(changed.clone()));
        }
        let mut plugins = self.store.subscribe();
        loop {
            let leadership = leaderships.borrow_and_update().clone();
            let pass = async {
                self.read().await?;
                let set = plugins.borrow_and_update().clone();
                Ok(self.reconcile(&set, leadership.as_ref()).await?.then_some(set.generation))
            };
            let result = tokio::time::timeout(api::TIMEOUT, pass).await;
            let result = result.context("the API server does not answer").flatten();
            let pause = if matches!(result, Ok(Some(_))) { RECHECK } else { RETRY };
            self.report(result);
            tokio::select! {
                () = changed.notified() => {}
                Ok(()) = plugins.changed() => {}
                Ok(()) = leaderships.changed() => {}
                Ok(()) = self.bundle.changed() => {}
                Ok(()) = self.peers.changed() => {}
                () = tokio::time::sleep(pause) => {}
            }
        }
    }

    async fn read(&mut self) -> Result<()> {
        let (mut switched_off, set) = (BTreeSet::new(), self.store.current());
        for configuration in &mut self.configurations {
            configuration.read().await?;
            let names = configuration.annotation(DISABLED).unwrap_or_default().split(',');
            let names = names.map(str::trim).filter(|it| !it.is_empty());
            switched_off.extend(names.map(|name| entry::plugin_meant_by(name, &set).to_owned()));
        }
        self.store.switch_off(switched_off);
        self.publish_entries();
        Ok(())
    }

    /// Returns whether the entries are as they should be. Without leadership, it only looks.
    async fn reconcile(
        &mut self,
        set: &PluginSet,
        leadership: Option<&Leadership>,
    ) -> Result<bool> {
        let wanted = self.wanted(set).await?;
        self.note_absence(&wanted);
        let mut pairs = self.configurations.iter().zip(&wanted);
        let Some(Leadership { client, .. }) = leadership else {
            let Some((behind, _)) = pairs.find(|(it, entries)| !it.has(entries)) else {
                self.waiting_since = None;
                return Ok(true);
            };
            ensure!(
                self.waiting_since.get_or_insert_with(Instant::now).elapsed() < LEADER_PATIENCE,
                "{behind} does not match this replica's plugins, and no leader has updated it; \
                 check that a replica leads, and what `status` says of that replica"
            );
            return Ok(false);
        };
        self.waiting_since = None;
        let cautious = Vec::from_iter(
            pairs.map(|(it, entries)| self.open_until_proven(entries, it.entries())),
        );
        let is_due = self.last_proof.is_none_or(|at| at.elapsed() >= RECHECK);
        if (is_due || cautious != wanted) && self.configurations.iter().any(Configuration::exists) {
            let namespace = self.namespaces.own.clone();
            if reach::prove(client, &namespace, &self.address).await.is_err() {
                let written = self.write(client, cautious).await;
                let proof = reach::prove_patiently(client, &namespace, &self.address).await;
                if proof.is_err() {
                    return written.and(proof).map(|()| false);
                }
            }
            self.last_proof = Some(Instant::now());
        }
        let result = self.write(client, wanted.clone()).await;
        let pairs = self.configurations.iter().zip(&wanted);
        let in_step = pairs.filter(|(it, entries)| it.exists() && it.has(entries));
        self.written = in_step.map(|(it, _)| it.phase).collect();
        result.map(|()| true)
    }

    /// The entries for each configuration.
    async fn wanted(&mut self, set: &PluginSet) -> Result<Vec<Vec<Value>>> {
        for configuration in &self.configurations {
            ensure!(
                configuration.entries().iter().all(|entry| self.may_take(entry)),
                "{configuration} belongs to a daemon at another address; to take it over, set \
                 `webhooks.url` or `webhooks.service`, or else use another `webhooks.name`"
            );
        }
        let own_user = self.own_user().await?;
        let peers = self.peers.borrow_and_update().clone().unwrap_or_default();
        for configuration in &mut self.configurations {
            configuration.may_group = peers.iter().all(|it| it.knows_groups);
        }
        let bundle = self.bundle.borrow_and_update().clone();
        let registered = self.registration.registered.borrow();
        let template = Template {
            registered: &registered,
            address: &self.address,
            bundle: &peers.iter().fold(bundle, |bundle, peer| bundle.with(&peer.trust)),
            own_user: &own_user,
            protected_namespaces: &self.namespaces.protected(),
            desired: &DesiredWebhooks::union(
                peers
                    .into_iter()
                    .filter_map(|peer| peer.webhooks)
                    .chain([DesiredWebhooks::of(set)]),
            ),
        };
        let mut wanted = Vec::from_iter(
            self.configurations.iter().map(|it| template.entries(set, it.phase, it.entries())),
        );
        if let Some(last) = self.configurations.iter().rposition(Configuration::exists) {
            wanted[last].push(template.reach(&self.namespaces.own));
        }
        for (entries, configuration) in wanted.iter_mut().zip(&self.configurations) {
            providers::keep_exclusions(entries, configuration.entries());
        }
        Ok(wanted)
    }

    fn note_absence(&mut self, wanted: &[Vec<Value>]) {
        let mut pairs = self.configurations.iter().zip(wanted);
        let absence =
            pairs.rfind(|(it, entries)| !it.exists() && !entries.is_empty()).map(|(it, _)| {
                format!(
                    "{it} does not exist, so the API server does not ask its plugins; \
                     run `helm upgrade`, or start with --create-webhooks"
                )
            });
        if let Some(absence) = absence.as_ref().filter(|_| absence != self.absence) {
            tracing::warn!("{absence}");
        }
        self.absence = absence;
    }

    /// The same entries, except that none begins to fail closed. One that already does must go on,
    /// or a daemon that restarts would open the gates.
    fn open_until_proven(&self, wanted: &[Value], existing: &[Value]) -> Vec<Value> {
        let closed =
            existing.iter().filter(|it| it["failurePolicy"] == "Fail" && self.address.is_in(it));
        let closed = Vec::from_iter(closed.filter_map(entry::slug_of));
        let mut entries = wanted.to_vec();
        for entry in &mut entries {
            if entry::slug_of(entry).is_some_and(|slug| !closed.contains(&slug)) {
                entry["failurePolicy"] = "Ignore".into();
            }
        }
        entries
    }

    async fn write(&mut self, client: &Client, entries: Vec<Vec<Value>>) -> Result<()> {
        // GKE Autopilot refuses some mutating rules, which must not hold up the validating ones.
        let mut result = Ok(());
        for (configuration, entries) in self.configurations.iter_mut().zip(entries) {
            result = result.and(configuration.write(client, entries).await);
        }
        self.publish_entries();
        result
    }

    async fn own_user(&self) -> Result<OwnUser> {
        if let Some(user) = self.registration.own_user.get() {
            return Ok(user.clone());
        }
        let (reviews, review) = (Api::all(self.client.clone()), SelfSubjectReview::default());
        let review = api::answered(reviews.create(&api::own_write(), &review))
            .await
            .context("asking who the daemon is")?;
        let name = review.status.and_then(|status| status.user_info?.username).unwrap_or_default();
        Ok(self.registration.own_user.get_or_init(|| OwnUser(name)).clone())
    }

    fn publish_entries(&self) {
        let entries = self
            .configurations
            .iter()
            .flat_map(|it| it.entries().iter().map(|entry| (it.phase, entry)));
        let own = entries
            .clone()
            .map(|(_, entry)| entry)
            .filter(|it| is_managed(it) && self.may_take(it));
        let groups = self.configurations.iter().flat_map(|it| it.stored().members());
        let groups = groups.map(|(slug, members)| (slug, members.into())).collect();
        self.registration.registered.send_modify(|registered| {
            registered.take_in(entries, own);
            registered.groups = groups;
        });
    }

    fn report(&mut self, result: Result<Option<u64>>) {
        let error = result.as_ref().err().map(|error| format!("{error:#}"));
        if error.is_some() && error != self.registration.registered.borrow().error {
            tracing::warn!(error, "cannot update the webhooks; trying again");
        }
        // A daemon that was told nothing of webhooks may be behind the operator's own configuration.
        let error = error.or(self.absence.clone().filter(|_| !matches!(self.claim, Claim::None)));
        let bundle = self.bundle.borrow().clone();
        self.registration.registered.send_modify(|it| {
            it.written = std::mem::take(&mut self.written);
            it.is_outdated &= !it.trusts(&bundle);
            (it.generation, it.error) = (result.unwrap_or_default(), error);
        });
    }

    fn may_take(&self, entry: &Value) -> bool {
        self.claim.covers(entry) || !is_managed(entry) || self.address.is_in(entry)
    }
}
