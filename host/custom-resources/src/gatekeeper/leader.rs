//! What the leader writes for Gatekeeper's objects: definitions, and statuses.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::ListParams;
use kube::{Api, Client};
use quarterdeck_cluster::Key;
use quarterdeck_control::LastError;
use quarterdeck_control::api::{self, Target};
use quarterdeck_control::events::Events;
use quarterdeck_formats::manifest::Manifest;
use quarterdeck_gatekeeper::{Kind, Template};
use quarterdeck_policy::violations::{Found, Violations};
use quarterdeck_policy::{GatekeeperLoad, NotReady};
use serde_json::{Value, json};

use super::definitions::{self, FIXED};
use super::{GatekeeperObjects, Seen, constraints_of, wanted};
use crate::conditions::Readiness;
use crate::plugins::Installation;
use crate::statuses::Statuses;

const RECHECK: Duration = Duration::from_millis(500);
/// How often it looks whether Gatekeeper runs, and how long it waits after an error.
const SLOW_RECHECK: Duration = Duration::from_secs(5);

struct Leader {
    objects: Arc<GatekeeperObjects>,
    client: Client,
    statuses: Statuses,
    violations: Violations,
    /// By a template's uid, the generation whose definition was applied, with any refusal.
    defined: HashMap<String, (Value, Option<String>)>,
    /// Whether Gatekeeper runs, and when that was looked up.
    is_beside_gatekeeper: Option<(bool, Instant)>,
}

impl GatekeeperObjects {
    /// Keeps the definitions and the statuses true, for as long as the future is polled.
    pub async fn lead(self: Arc<Self>, client: Client, events: Events, violations: Violations) {
        let (statuses, defined) = (Statuses::new(client.clone(), events), HashMap::new());
        let mut leader = Leader {
            objects: self.clone(),
            client,
            statuses,
            violations,
            defined,
            is_beside_gatekeeper: None,
        };
        let mut last_error = LastError::default();
        loop {
            let result = leader.write().await;
            if let Some(error) = last_error.if_new(&result) {
                tracing::warn!(error, "cannot write for Gatekeeper's objects; trying again");
            }
            let pause = if result.is_ok() { RECHECK } else { SLOW_RECHECK };
            *self.write_error.lock() = result.err().map(|error| format!("{error:#}"));
            tokio::time::sleep(pause).await;
        }
    }
}

impl Leader {
    async fn write(&mut self) -> Result<()> {
        let Seen { served: Some(served), objects } = self.objects.seen.lock().clone() else {
            return Ok(());
        };
        if self.is_beside_gatekeeper().await? {
            return Ok(());
        }
        for ((group, kind, versions), _) in
            FIXED.iter().zip(wanted(&[])).filter(|it| !served.contains(&it.1))
        {
            let applied = self
                .apply(&definitions::definition(group, kind, versions, definitions::anything()))
                .await;
            applied.map_err(|error| {
                anyhow!("creating the definition of {kind}: {}", api::cause(&error))
            })?;
        }
        self.statuses.retain(objects.iter().map(|it| &it.object));
        self.defined.retain(|uid, _| objects.iter().any(|it| it.metadata("uid") == Some(uid)));
        let mut result = Ok(());
        for object in objects.iter() {
            let is_defined =
                Template::kind_of(object).is_none_or(|kind| served.contains(&constraints_of(kind)));
            result = result.and(self.write_one(object, is_defined).await);
        }
        result
    }

    async fn is_beside_gatekeeper(&mut self) -> Result<bool> {
        let earlier = self.is_beside_gatekeeper;
        if let Some((runs, _)) = earlier.filter(|it| it.1.elapsed() < SLOW_RECHECK) {
            return Ok(runs);
        }
        let configurations = Api::<ValidatingWebhookConfiguration>::all(self.client.clone());
        let listed = api::answered(configurations.list(&ListParams::default().match_any())).await;
        let mut webhooks = listed
            .context("looking for Gatekeeper's webhook")?
            .into_iter()
            .flat_map(|it| it.webhooks)
            .flatten();
        let runs = webhooks.any(|it| it.name == "validation.gatekeeper.sh");
        if runs && earlier.is_none_or(|it| !it.0) {
            tracing::info!("Gatekeeper runs in this cluster, so its objects are only read");
            self.statuses.retain([].into_iter());
        }
        self.is_beside_gatekeeper = Some((runs, Instant::now()));
        Ok(runs)
    }

    async fn write_one(&mut self, object: &Manifest, is_defined: bool) -> Result<()> {
        let (uid, generation) =
            (object.metadata("uid").unwrap_or_default(), &object.object["metadata"]["generation"]);
        let set = self.objects.store.current();
        let Some(load) = set
            .gatekeeper
            .as_ref()
            .and_then(|it| it.get(uid))
            .filter(|it| *generation == it.generation)
        else {
            return Ok(());
        };
        let in_use = || {
            load.error.clone().map_or(Ok(NotReady::new("Serving", "it is in use")), |it| {
                Err(NotReady::new("LoadFailed", it))
            })
        };
        let (readiness, mut status) = match Kind::of(object) {
            Some(Kind::Constraint) => match self.status_of_constraint(load, object) {
                Some(known) => known,
                None => return Ok(()),
            },
            Some(Kind::ConstraintTemplate) => {
                let refusal = if load.error.is_none() {
                    self.define(object, is_defined).await?
                } else {
                    None
                };
                let readiness = match refusal {
                    Some(refusal) => Err(NotReady::new("NotDefined", refusal)),
                    None if is_defined || load.error.is_some() => in_use(),
                    None => Err(NotReady::new(NotReady::PROGRESSING, "its kind is not served yet")),
                };
                (readiness, json!({"created": is_defined}))
            }
            _ => (in_use(), json!({})),
        };
        // Where Gatekeeper's users and their tools look.
        let errors = Vec::from_iter(
            readiness.as_ref().err().map(|it| json!({"code": it.reason, "message": it.message})),
        );
        status["byPod"] = json!([{"id": "quarterdeck", "observedGeneration": generation, "enforced": readiness.is_ok(), "errors": errors}]);
        let (group, version) = object.api_version.split_once('/').unwrap_or_default();
        self.statuses
            .write(
                &definitions::resource(group, version, &object.kind),
                &object.object,
                readiness,
                status,
            )
            .await
    }

    /// `None` while it is too soon to say.
    fn status_of_constraint(
        &self,
        load: &GatekeeperLoad,
        object: &Manifest,
    ) -> Option<(Readiness, Value)> {
        let GatekeeperObjects { store, model, registration, .. } = &*self.objects;
        let (set, snapshot, registered) =
            (store.current(), model.snapshot(), registration.registered());
        let installation =
            Installation { set: &set, snapshot: &snapshot, registered: &registered, peers: &[] };
        let slot = load.plugin.as_ref().and_then(|it| set.slots.get(it));
        let plugin = slot.and_then(|it| it.plugin());
        let kept = if plugin.is_some() { "; its last good version stays in force" } else { "" };
        let failure =
            load.error.as_ref().map(|it| NotReady::new("LoadFailed", format!("{it}{kept}")));
        let failure = failure.or_else(|| installation.why_not_asked(plugin?));
        if failure.is_none()
            && registered.generation != Some(set.generation)
            && registered.error.is_none()
        {
            return None;
        }
        let failure = failure.or_else(|| installation.why_not_registered(plugin?));
        let mut status = json!({});
        if let Some(plugin) = plugin {
            (status["plugin"], status["mode"]) =
                (json!(plugin.name()), json!(plugin.config().mode));
            if let Some(Found { total, listed }) = self.violations.borrow().get(plugin.name()) {
                let action = object.object["spec"]["enforcementAction"].as_str().unwrap_or("deny");
                (status["totalViolations"], status["violations"]) = (json!(total), json!(listed));
                status["violations"]
                    .as_array_mut()
                    .into_iter()
                    .flatten()
                    .for_each(|it| it["enforcementAction"] = action.into());
            }
        }
        Some((failure.map_or(Ok(NotReady::new("Serving", "it is in force")), Err), status))
    }

    /// Applies the definition of a template's kind, and returns the API server's refusal, if any.
    async fn define(&mut self, object: &Manifest, is_defined: bool) -> Result<Option<String>> {
        let (uid, generation) =
            (object.metadata("uid").unwrap_or_default(), &object.object["metadata"]["generation"]);
        if let Some((_, refusal)) =
            self.defined.get(uid).filter(|it| it.0 == *generation && (is_defined || it.1.is_some()))
        {
            return Ok(refusal.clone());
        }
        let (Template { kind, schema, .. }, mut refusal) = (Template::read(object)?, None);
        // The schema of an old template need not be one that a definition may have.
        for parameters in
            Some(schema).filter(Value::is_object).into_iter().chain([definitions::anything()])
        {
            refusal = match self
                .apply(&definitions::of_constraint(&kind, &parameters, &object.object))
                .await
            {
                Ok(()) => None,
                Err(error) if matches!(api::status_code(&error), Some(400 | 422 | 500)) => {
                    Some(api::cause(&error))
                }
                Err(error) => {
                    return Err(anyhow!(
                        "creating the definition of {kind}: {}",
                        api::cause(&error)
                    ));
                }
            };
            if refusal.is_none() {
                break;
            }
        }
        self.defined.insert(uid.into(), (generation.clone(), refusal.clone()));
        Ok(refusal)
    }

    async fn apply(&self, definition: &Value) -> kube::Result<()> {
        let key = Key::new(None, definition["metadata"]["name"].as_str().unwrap_or_default());
        Target::of::<CustomResourceDefinition>(&key).apply(&self.client, definition).await
    }
}
