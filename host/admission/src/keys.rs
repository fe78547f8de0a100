//! The keys that plugins reserve. Each is a Lease, so the API server lets only one request have it.

use std::time::Duration;

use anyhow::{Result, bail};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, ListParams, ObjectMeta, Preconditions};
use kube::{Api, Client, ResourceExt};
use quarterdeck_control::api;
use quarterdeck_formats::admission::AdmissionRequest;
use quarterdeck_sandbox::Reservation;
use serde_json::Value;
use sha2::{Digest, Sha256};

const LABEL: &str = "quarterdeck.dev/reserved-key";
const SWEEP: Duration = Duration::from_secs(60);
/// Each further attempt follows a write by someone else, who then holds the key.
const ATTEMPTS: usize = 3;

/// The Leases in the daemon's own namespace.
#[derive(Clone)]
pub struct Keys(Api<Lease>);

pub(crate) enum Reserved {
    Now(Box<Lease>),
    /// An earlier request for the same object has the key, and may have succeeded.
    Again,
    ForAnother,
}

impl Keys {
    /// Keeps keys in this namespace.
    pub fn new(client: Client, namespace: &str) -> Self {
        Self(Api::namespaced(client, namespace))
    }

    pub(crate) async fn reserve(
        &self,
        plugin: &str,
        wanted: &Reservation,
        holder: &str,
    ) -> Result<Reserved> {
        let name =
            format!("quarterdeck-key-{:.40x}", Sha256::digest(format!("{plugin}/{}", wanted.key)));
        let mut lease = Lease {
            metadata: ObjectMeta {
                name: Some(name.clone()),
                labels: Some([(LABEL.into(), "true".into())].into()),
                ..ObjectMeta::default()
            },
            spec: Some(LeaseSpec {
                holder_identity: Some(holder.into()),
                lease_duration_seconds: Some(wanted.expiry.as_secs_f64().ceil() as i32),
                renew_time: Some(MicroTime(Timestamp::now())),
                ..LeaseSpec::default()
            }),
        };
        for _ in 0..ATTEMPTS {
            lease.metadata.resource_version = None;
            if let Some(created) = unless_raced(self.0.create(&api::own_write(), &lease).await)? {
                return Ok(Reserved::Now(created.into()));
            }
            let Some(held) = unless_raced(self.0.get(&name).await)? else { continue };
            let is_own =
                held.spec.as_ref().and_then(|it| it.holder_identity.as_deref()) == Some(holder);
            if !is_own && !has_expired(&held) {
                return Ok(Reserved::ForAnother);
            }
            lease.metadata.resource_version = held.resource_version();
            if let Some(taken) =
                unless_raced(self.0.replace(&name, &api::own_write(), &lease).await)?
            {
                return Ok(if is_own { Reserved::Again } else { Reserved::Now(taken.into()) });
            }
        }
        bail!("its Lease keeps changing")
    }

    /// Deletes a Lease unless it has changed. One that stays runs out by itself.
    pub(crate) async fn release(&self, lease: &Lease) {
        let unchanged =
            Preconditions { resource_version: lease.resource_version(), uid: lease.uid() };
        let (name, params) = (lease.name_any(), DeleteParams::default().preconditions(unchanged));
        let _ = api::answered(self.0.delete(&name, &params)).await;
    }

    /// Deletes the Leases that have run out, for as long as the future is polled.
    pub async fn sweep(self) {
        loop {
            tokio::time::sleep(SWEEP).await;
            match api::answered(self.0.list(&ListParams::default().labels(LABEL))).await {
                Ok(leases) => {
                    for lease in leases.items.iter().filter(|it| has_expired(it)) {
                        self.release(lease).await;
                    }
                }
                Err(error) => tracing::debug!(%error, "cannot list the reserved keys"),
            }
        }
    }
}

/// The object that a request is for. One with a `generateName` has its name only in its metadata.
pub(crate) fn holder(request: &AdmissionRequest) -> String {
    let object: Value =
        request.object.as_deref().and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
    let name =
        request.name.as_deref().or(object["metadata"]["name"].as_str()).unwrap_or(&request.uid);
    let (resource, namespace) =
        (&request.resource, request.namespace.as_deref().unwrap_or_default());
    format!("{}/{}/{namespace}/{name}", resource.group, resource.resource)
}

fn has_expired(lease: &Lease) -> bool {
    let end = |it: &LeaseSpec| {
        Some(
            it.renew_time.as_ref()?.0.as_millisecond()
                + 1000 * i64::from(it.lease_duration_seconds?),
        )
    };
    lease.spec.as_ref().and_then(end).is_none_or(|end| end <= Timestamp::now().as_millisecond())
}

fn unless_raced(result: kube::Result<Lease>) -> Result<Option<Lease>> {
    match result {
        Ok(lease) => Ok(Some(lease)),
        // A missing namespace is a 404 too, and no race.
        Err(kube::Error::Api(status))
            if status.code == 409
                || (status.code == 404 && !status.message.starts_with("namespaces")) =>
        {
            Ok(None)
        }
        Err(error) => bail!(api::cause(&error)),
    }
}
