//! Keeps the entries of the two webhook configurations in step with the plugins.

mod configuration;
mod entry;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{Api, Client};
use quarterdeck_runtime::wit::admission::Phase;
use quarterdeck_runtime::{Match, PluginSet, Registry};
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;

use self::configuration::Configuration;
pub(crate) use self::entry::slug;
use self::entry::{Address, Template, is_managed, slug_of};
use super::Admission;
use super::exempt::OwnUser;
use crate::api;
use crate::config::Webhooks;

/// On either configuration: the names of plugins to switch off, with commas between, or `all`.
/// The API server never asks a webhook about these objects, so no plugin can block the switch.
const DISABLED: &str = "quarterdeck.dev/disabled";

const RETRY: Duration = Duration::from_secs(1);

/// What the API server has been told.
#[derive(Debug, Default)]
pub(crate) struct Registered {
    entries: Vec<Entry>,
    /// The set of plugins that the entries were last brought in step with.
    pub generation: Option<u64>,
    pub error: Option<String>,
    /// Whether the API server may still hold the authority or the address of an earlier process.
    pub is_outdated: bool,
}

#[derive(Debug)]
pub(crate) struct Entry {
    phase: Phase,
    slug: String,
    pub matching: Match,
    pub fails_closed: bool,
}

impl Registered {
    pub fn entry(&self, phase: Phase, plugin: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.phase == phase && entry.slug == slug(plugin))
    }

    pub fn has(&self, plugin: &str) -> bool {
        self.entries.iter().any(|entry| entry.slug == slug(plugin))
    }
}

impl Entry {
    fn read(phase: Phase, entry: &Value) -> Option<Self> {
        let matching = json!({
            "rules": entry["rules"],
            "namespaceSelector": entry["namespaceSelector"],
            "objectSelector": entry["objectSelector"],
        });
        Some(Self {
            phase,
            slug: slug_of(entry)?.into(),
            matching: serde_json::from_value(matching).ok()?,
            fails_closed: entry["failurePolicy"] == "Fail",
        })
    }
}

pub(crate) struct Registrar {
    client: Client,
    admission: Arc<Admission>,
    registry: Arc<Registry>,
    configurations: [Configuration; 2],
    address: Address,
    /// Whether the operator said where the entries should point, or asked for them to be made.
    address_is_chosen: bool,
    ca_bundle: watch::Receiver<String>,
}

impl Registrar {
    pub fn new(
        client: Client,
        admission: Arc<Admission>,
        registry: Arc<Registry>,
        webhooks: &Webhooks,
        listen: SocketAddr,
        ca_bundle: watch::Receiver<String>,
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
            address_is_chosen: address.is_some() || webhooks.create,
            address: address.unwrap_or_else(|| Address::Url(format!("https://{listen}"))),
            client,
            admission,
            registry,
            ca_bundle,
        })
    }

    /// Learns what was registered and switched off before this process started. No request should
    /// be answered until it has, so it waits for as long as the API server is away.
    pub async fn catch_up(&mut self) {
        while let Err(error) = self.read().await {
            self.report(None, Err(anyhow::anyhow!("{error:#}")));
            if matches!(error.downcast_ref(), Some(configuration::Forbidden(_))) {
                return;
            }
            tokio::time::sleep(RETRY).await;
        }
        self.admission.registered.send_modify(|it| it.is_outdated = true);
    }

    pub async fn run(mut self) {
        let (changed, mut watches) = (Arc::new(Notify::new()), JoinSet::new());
        for configuration in &self.configurations {
            watches.spawn(configuration.watch(changed.clone()));
        }
        let mut plugins = self.registry.subscribe();
        loop {
            let mut generation = None;
            let result = async {
                self.read().await?;
                let set = plugins.borrow_and_update().clone();
                self.write(&set).await.map(|()| generation = Some(set.generation))
            };
            let result = result.await;
            let failed = result.is_err();
            self.report(generation, result);
            tokio::select! {
                () = changed.notified() => {}
                Ok(()) = plugins.changed() => {}
                Ok(()) = self.ca_bundle.changed() => {}
                () = tokio::time::sleep(RETRY), if failed => {}
            }
        }
    }

    async fn read(&mut self) -> Result<()> {
        let mut switched_off = BTreeSet::new();
        for configuration in &mut self.configurations {
            configuration.read().await?;
            let names = configuration.annotation(DISABLED).unwrap_or_default().split(',');
            switched_off.extend(names.map(str::trim).filter(|it| !it.is_empty()).map(String::from));
        }
        self.registry.switch_off(switched_off);
        self.publish_entries();
        Ok(())
    }

    async fn write(&mut self, set: &PluginSet) -> Result<()> {
        let own_user = self.own_user().await?;
        let ca_bundle = self.ca_bundle.borrow_and_update().clone();
        let template = Template {
            address: &self.address,
            ca_bundle: &ca_bundle,
            own_user: &own_user,
            protected_namespaces: self.admission.host.protected_namespaces(),
        };
        for configuration in &self.configurations {
            ensure!(
                configuration.entries().iter().all(|entry| self.may_take(entry)),
                "{configuration} belongs to a daemon at another address; to take it over, set \
                 `webhooks.url` or `webhooks.service`, or pass --create-webhooks"
            );
        }
        for configuration in &mut self.configurations {
            let entries = template.entries(set, configuration.phase, configuration.entries());
            configuration.write(entries).await?;
        }
        self.publish_entries();
        Ok(())
    }

    async fn own_user(&self) -> Result<OwnUser> {
        if let Some(user) = self.admission.own_user.get() {
            return Ok(user.clone());
        }
        let review = Api::all(self.client.clone())
            .create(&api::own_write(), &SelfSubjectReview::default())
            .await
            .map_err(|error| anyhow::anyhow!("asking who the daemon is: {}", api::cause(&error)))?;
        let name = review.status.and_then(|status| status.user_info?.username).unwrap_or_default();
        Ok(self.admission.own_user.get_or_init(|| OwnUser(name)).clone())
    }

    fn publish_entries(&self) {
        let entries = self.configurations.iter().flat_map(|configuration| {
            configuration
                .entries()
                .iter()
                .filter_map(|entry| Entry::read(configuration.phase, entry))
        });
        self.admission.registered.send_modify(|registered| registered.entries = entries.collect());
    }

    fn report(&self, generation: Option<u64>, result: Result<()>) {
        let error = result.err().map(|error| format!("{error:#}"));
        if error.is_some() && error != self.admission.registered.borrow().error {
            tracing::warn!(error, "cannot keep the webhook entries in step; trying again");
        }
        let mut entries = self.configurations.iter().flat_map(Configuration::entries);
        let has_own = entries.any(|it| is_managed(it) && self.may_take(it));
        self.admission.registered.send_modify(|it| {
            it.is_outdated &= error.is_some() && has_own;
            (it.generation, it.error) = (generation, error);
        });
    }

    /// Or a daemon tried out on a laptop would take over the entries of the cluster's real one.
    fn may_take(&self, entry: &Value) -> bool {
        self.address_is_chosen || !is_elsewhere(entry, &self.address)
    }
}

fn is_elsewhere(entry: &Value, address: &Address) -> bool {
    let points_here =
        |url: &str| matches!(address, Address::Url(own) if url.starts_with(&format!("{own}/")));
    is_managed(entry) && !entry["clientConfig"]["url"].as_str().is_some_and(points_here)
}
