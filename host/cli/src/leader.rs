//! What only one replica does: it binds, provisions, publishes, audits and answers the extender.

use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use quarterdeck_admission::{Admission, audit};
use quarterdeck_capacity::Capacity;
use quarterdeck_cluster::Model;
use quarterdeck_control::events::Events;
use quarterdeck_control::leadership::Leadership;
use quarterdeck_control::plugins::LastLoads;
use quarterdeck_custom_resources::{GatekeeperObjects, PluginObjects, exceptions};
use quarterdeck_policy::PluginStore;
use quarterdeck_pools::Pools;
use quarterdeck_scheduler::extender::Extender;
use quarterdeck_scheduler::{Scheduling, direct, unreadable};
use quarterdeck_victims::LoadReader;
use tokio::sync::watch;

use crate::config::Config;
use crate::status::Status;

/// How long bindings that are under way may take when the leadership ends.
const BIND_DRAIN: Duration = Duration::from_secs(5);

/// The parts of the cluster daemon that do more on the leader.
pub struct Controllers {
    pub admission: Arc<Admission>,
    pub scheduling: Arc<Scheduling>,
    pub pools: Arc<Pools>,
    pub capacity: Arc<Capacity>,
    pub last_loads: LastLoads,
    pub plugin_objects: Option<Arc<PluginObjects>>,
    pub gatekeeper_objects: Option<Arc<GatekeeperObjects>>,
    /// The current leadership, for the registrar, which also has work on other replicas.
    pub leadership: watch::Sender<Option<Leadership>>,
    pub extender: watch::Sender<Option<Arc<Extender>>>,
}

impl Controllers {
    /// Adds to a status what the controllers know.
    pub fn add_to(&self, status: Status) -> Status {
        Status {
            is_leader: self.leadership.borrow().is_some(),
            record_error: self.last_loads.error(),
            objects_error: self
                .plugin_objects
                .as_ref()
                .and_then(|it| it.error())
                .or_else(|| self.gatekeeper_objects.as_ref()?.error()),
            audit_error: self.admission.audit_error(),
            waiting_gangs: self.scheduling.waiting_gangs(),
            pools: self.pools.status(),
            capacity_reports: self.capacity.status(),
            ..status
        }
    }
}

/// Starts and stops the controllers as the leadership comes and goes.
pub struct Leader {
    pub controllers: Arc<Controllers>,
    pub config: Arc<Config>,
    pub store: Arc<PluginStore>,
    pub model: Arc<Model>,
    pub events: Events,
    pub loads: Arc<LoadReader>,
}

impl Leader {
    /// Returns once the leadership has ended, and all that it began has too.
    pub async fn lead(&self, leadership: Leadership) {
        let controllers = &self.controllers;
        controllers.leadership.send_replace(Some(leadership.clone()));
        // The watch may not yet show the last leader's bindings, whose resources are taken.
        let is_shared = leadership.deadline.get().is_some();
        if !is_shared
            || leadership.ending.run_until_cancelled(self.model.relist_pods()).await.is_some()
        {
            self.act(&leadership).await;
        }
        controllers.leadership.send_replace(None);
        leadership.ended().await;
        controllers.admission.step_down();
        controllers.gatekeeper_objects.iter().for_each(|it| it.step_down());
        controllers.scheduling.step_down();
        controllers.pools.step_down();
        controllers.capacity.step_down();
        controllers.last_loads.clear_error();
        controllers.plugin_objects.iter().for_each(|it| it.step_down());
    }

    async fn act(&self, leadership: &Leadership) {
        let Controllers { admission, scheduling, pools, capacity, last_loads, extender, .. } =
            &*self.controllers;
        let (config, events, client) = (&self.config, &self.events, &leadership.client);
        if config.audit.enabled || config.gatekeeper.objects {
            leadership.spawn(audit::run(admission.clone(), client.clone(), config.audit.clone()));
        }
        leadership.spawn(last_loads.clone().keep(client.clone(), self.store.clone()));
        if let Some(objects) = self.controllers.plugin_objects.clone() {
            leadership.spawn(objects.write_statuses(client.clone(), events.clone()));
        }
        if let Some(objects) = self.controllers.gatekeeper_objects.clone() {
            leadership.spawn(objects.lead(
                client.clone(),
                events.clone(),
                admission.violations.clone(),
            ));
        }
        let (model, store) = (self.model.clone(), self.store.clone());
        leadership.spawn(exceptions::write_statuses(
            config.policy_exceptions.clone(),
            model,
            store,
            client.clone(),
            events.clone(),
        ));
        admission.keys.iter().for_each(|keys| leadership.spawn(keys.clone().sweep()));
        leadership.spawn(unreadable::report(self.model.clone(), events.clone()));
        pools.start(leadership, events, self.loads.clone());
        capacity.publish(leadership);
        let started =
            Extender::start(scheduling.clone(), leadership, events.clone(), self.loads.clone());
        extender.send_replace(Some(started.clone()));
        let scheduler = config.scheduler.enabled.then(|| {
            let (scheduling, config) = (scheduling.clone(), config.scheduler.clone());
            tokio::spawn(direct::run(
                scheduling,
                config,
                leadership.clone(),
                events.clone(),
                self.loads.clone(),
            ))
        });

        leadership.ending.cancelled().await;
        extender.send_replace(None);
        let last_bindings = async {
            OptionFuture::from(scheduler).await;
            started.finish().await;
        };
        let _ = tokio::join!(tokio::time::timeout(BIND_DRAIN, last_bindings), pools.finish());
    }
}
