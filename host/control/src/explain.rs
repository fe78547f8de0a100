//! Finds the latest decisions about an object, under any name that kubectl has for its kind.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::extract::{ConnectInfo, Path};
use axum::http::StatusCode;
use axum::routing::get;
use kube::Client;
use quarterdeck_formats::kinds::{Kinds, Names};
use quarterdeck_policy::{Decision, Invoker};
use tokio::sync::Mutex;

use crate::discovery::{self, Served};
use crate::server::Routes;

/// Well within the time that `explain` waits for a replica.
const TIMEOUT: Duration = Duration::from_secs(2);
/// Discovery is costly, so a stream of questions shares it.
const FRESH_FOR: Duration = Duration::from_secs(1);

/// Answers `quarterdeck explain`.
#[derive(Clone)]
pub struct Explainer {
    invoker: Arc<Invoker>,
    cluster: Option<Client>,
    /// The cluster's kinds, and when they were looked up.
    kinds: Arc<Mutex<Option<(Kinds, Instant)>>>,
}

impl Explainer {
    /// `invoker` remembers the decisions, and `cluster` says what its kinds are called.
    pub fn new(invoker: Arc<Invoker>, cluster: Option<Client>) -> Self {
        Self { invoker, cluster, kinds: Arc::default() }
    }

    /// The admin port may be open to the cluster for its probes, and reasons can quote objects.
    pub fn routes(self) -> Routes {
        let answer = async move |ConnectInfo(peer): ConnectInfo<SocketAddr>,
                                 Path(path): Path<[String; 3]>| {
            if !peer.ip().to_canonical().is_loopback() {
                return Err((StatusCode::FORBIDDEN, "decisions are shown on loopback only\n"));
            }
            Ok(axum::Json(self.about(&path).await))
        };
        vec![("/decisions/{kind}/{namespace}/{name}", get(answer))]
    }

    /// The decisions about a kind, in a namespace, by name. Oldest first.
    pub async fn about(&self, [kind, namespace, name]: &[String; 3]) -> Vec<Decision> {
        let mut known = self.kinds.lock().await;
        known.take_if(|(_, at)| at.elapsed() >= FRESH_FOR);
        let (kinds, _) = match &mut *known {
            Some(known) => known,
            None => known.insert((self.look_up_kinds().await, Instant::now())),
        };
        self.invoker.recent(kind, namespace, name, kinds)
    }

    async fn look_up_kinds(&self) -> Kinds {
        let mut kinds = Kinds::built_in();
        if let Some(client) = &self.cluster {
            match discover(client).await {
                Ok(served) => kinds.extend(served),
                Err(error) => {
                    tracing::warn!(%error, "cannot look up the cluster's kinds for `explain`")
                }
            }
        }
        kinds
    }
}

async fn discover(client: &Client) -> Result<Vec<Names>> {
    let served = discovery::resources(client, TIMEOUT).await?.into_iter();
    let names = |Served { group, kind, plural, other_names: others, .. }| Names {
        group,
        kind: kind.to_ascii_lowercase(),
        plural,
        others,
    };
    Ok(served.map(names).collect())
}
