//! Gatekeeper's objects in the cluster: every replica loads them, and the leader does for them what
//! Gatekeeper would, unless Gatekeeper runs.

mod definitions;
mod leader;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use kube::Client;
use parking_lot::Mutex;
use quarterdeck_cluster::{Model, Objects, Query};
use quarterdeck_control::api;
use quarterdeck_control::webhooks::Registration;
use quarterdeck_formats::manifest::{self, Manifest};
use quarterdeck_gatekeeper::{CONSTRAINTS, Kind, Template};
use quarterdeck_policy::PluginStore;
use quarterdeck_sources::objects::Inbox;
use serde_json::json;

use self::definitions::{CONSTRAINT_VERSIONS, FIXED};

/// The model changes with every pod, so it is looked at only this often.
const PAUSE: Duration = Duration::from_millis(100);
/// How often the cluster is asked for its kinds: while one is missing, and otherwise.
const DISCOVERY: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(30)];

/// The controller of Gatekeeper's objects.
pub struct GatekeeperObjects {
    model: Arc<Model>,
    store: Arc<PluginStore>,
    registration: Arc<Registration>,
    seen: Mutex<Seen>,
    read_error: Mutex<Option<String>>,
    write_error: Mutex<Option<String>>,
}

#[derive(Clone, Default)]
struct Seen {
    /// Gatekeeper's kinds that the cluster serves, once it has been asked.
    served: Option<Arc<HashSet<Query>>>,
    objects: Arc<Vec<Manifest>>,
}

impl GatekeeperObjects {
    /// Starts to put the cluster's objects in the inbox of the loader that fills `store`.
    pub fn start(
        client: Client,
        model: Arc<Model>,
        (inbox, store): (Arc<Inbox>, Arc<PluginStore>),
        registration: Arc<Registration>,
    ) -> Arc<Self> {
        let (seen, read_error, write_error) = Default::default();
        let this = Arc::new(Self { model, store, registration, seen, read_error, write_error });
        tokio::spawn(this.clone().follow(client, inbox));
        this
    }

    /// Returns once the objects have been listed, and each has loaded or failed.
    pub async fn loaded(&self) {
        let _ = self.store.subscribe().wait_for(|set| set.gatekeeper.is_some()).await;
    }

    /// Why the objects cannot be read, or their definitions or statuses cannot be written.
    pub fn error(&self) -> Option<String> {
        self.read_error.lock().clone().or(self.write_error.lock().clone())
    }

    /// For when this replica no longer leads.
    pub fn step_down(&self) {
        *self.write_error.lock() = None;
    }

    async fn follow(self: Arc<Self>, client: Client, inbox: Arc<Inbox>) {
        let (mut asked, mut earlier) = (None::<Instant>, None);
        loop {
            let Seen { served, objects } = self.seen.lock().clone();
            let is_whole =
                served.is_some_and(|it| wanted(&objects).all(|query| it.contains(&query)));
            let is_due = asked.is_none_or(|it| {
                it.elapsed() >= DISCOVERY[usize::from(is_whole && self.read_error.lock().is_none())]
            });
            if is_due {
                asked = Some(Instant::now());
                match discover(&client).await {
                    Ok(served) => self.seen.lock().served = Some(served.into()),
                    Err(error) => {
                        *self.read_error.lock() = Some(format!("{error:#}"));
                        tokio::time::sleep(DISCOVERY[0]).await;
                        continue;
                    }
                }
            }
            *self.read_error.lock() = self.read(&inbox, &mut earlier).err();
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// The loader gets all objects or none, since a missing one would pass for a deleted one.
    fn read(&self, inbox: &Inbox, earlier: &mut Option<Vec<Objects>>) -> Result<(), String> {
        let (Seen { served, objects }, snapshot) =
            (self.seen.lock().clone(), self.model.snapshot());
        let queries_for = |objects: &[Manifest]| {
            Vec::from_iter(
                wanted(objects).filter(|it| served.as_ref().is_some_and(|all| all.contains(it))),
            )
        };
        let queries = queries_for(&objects);
        self.model.keep_for("gatekeeper", &queries.iter().cloned().collect());
        if queries.iter().any(|it| snapshot.is_listing(it)) {
            return Ok(());
        }
        // The kind of a deleted template is gone too, so its error must not hide the deletion.
        let lists = Vec::from_iter(queries.iter().flat_map(|it| snapshot.objects(it).cloned()));
        let error = queries.iter().find_map(|it| snapshot.objects(it).err());
        let is_same = |it: &Vec<Objects>| {
            it.len() == lists.len() && it.iter().zip(&lists).all(|(a, b)| b.is_same_as(a))
        };
        if !earlier.as_ref().is_some_and(is_same) {
            let jsons = lists.iter().flat_map(|it| it.list(None));
            let values = jsons.flat_map(|json| serde_json::from_str(&json));
            let read = Arc::new(Vec::from_iter(
                values.flat_map(|it| manifest::of_value("the cluster".into(), it)).flatten(),
            ));
            let is_whole = error.is_none() && queries_for(&read) == queries;
            if is_whole {
                inbox.replace_gatekeepers(read.iter().map(without_status).collect());
            }
            self.seen.lock().objects = read;
            *earlier = is_whole.then_some(lists);
        }
        error.map_or(Ok(()), Err)
    }
}

fn wanted(objects: &[Manifest]) -> impl Iterator<Item = Query> {
    let fixed = FIXED
        .iter()
        .map(|(group, kind, versions)| Query::all(&format!("{group}/{}", versions[0]), kind));
    let templates = objects.iter().filter(|it| Kind::of(it) == Some(Kind::ConstraintTemplate));
    fixed.chain(templates.filter_map(Template::kind_of).map(constraints_of))
}

fn constraints_of(kind: &str) -> Query {
    Query::all(&format!("{CONSTRAINTS}/{}", CONSTRAINT_VERSIONS[0]), kind)
}

async fn discover(client: &Client) -> Result<HashSet<Query>> {
    let mut served = HashSet::new();
    for Query { api_version, .. } in wanted(&[]).chain([constraints_of("")]) {
        let kinds = api::kinds(client, &api_version)
            .await
            .with_context(|| format!("looking up {api_version}"))?;
        served.extend(kinds.iter().map(|kind| Query::all(&api_version, kind)));
    }
    Ok(served)
}

/// So that the writing of a status does not make the loader work again.
fn without_status(manifest: &Manifest) -> Manifest {
    let kept = ["name", "namespace", "uid", "generation", "annotations"]
        .map(|key| (key, manifest.object["metadata"][key].clone()));
    let mut object = json!({"metadata": serde_json::Value::from_iter(kept), "spec": {}});
    manifest.object.get("spec").into_iter().for_each(|spec| object["spec"] = spec.clone());
    Manifest { object, ..manifest.clone() }
}
