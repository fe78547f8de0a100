//! The cluster as it changes, and where its objects come from.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use quarterdeck_formats::manifest::{self, Manifest};
use tokio::sync::oneshot;
use tokio::sync::watch::Receiver;
use tokio::task::JoinSet;

use crate::feed::Update;
use crate::latest::Latest;
use crate::{Feed, Key, Placement, Pod, Progress, Query, Remotes, Snapshot, watch};

/// The latest [`Snapshot`]. Dropping the model stops its watches.
pub struct Model {
    latest: Latest,
    source: Source,
    /// The feeds that were started, each with its watch if it has one.
    feeds: Mutex<HashMap<Feed, JoinSet<()>>>,
    /// What each part of the host wants kept, by that part's name.
    wanted: Mutex<HashMap<&'static str, HashSet<Query>>>,
}

enum Source {
    ApiServer(kube::Client),
    Files(Vec<Manifest>),
}

impl Model {
    /// A model that follows a cluster. It starts empty: see [`Snapshot::progress`].
    pub fn watching(client: kube::Client) -> Result<Arc<Self>> {
        Self::new(Source::ApiServer(client))
    }

    /// A model of saved objects. An error names the object that could not be read.
    pub fn of_manifests(manifests: Vec<Manifest>) -> Result<Arc<Self>> {
        Self::new(Source::Files(manifests))
    }

    fn new(source: Source) -> Result<Arc<Self>> {
        let (latest, feeds, wanted) = Default::default();
        let model = Self { latest, source, feeds, wanted };
        Feed::CORE.into_iter().try_for_each(|feed| model.start(feed))?;
        Ok(Arc::new(model))
    }

    /// Whether more objects can arrive.
    pub fn is_live(&self) -> bool {
        matches!(self.source, Source::ApiServer(_))
    }

    /// The cluster now.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.latest.get()
    }

    /// The cluster now, and after every change.
    pub fn subscribe(&self) -> Receiver<Arc<Snapshot>> {
        self.latest.0.subscribe()
    }

    /// Waits until the cluster meets a condition.
    pub async fn wait_for(&self, condition: impl Fn(&Snapshot) -> bool) {
        // It fails only when the sender is gone, and `self` holds that.
        let _ = self.subscribe().wait_for(|snapshot| condition(snapshot)).await;
    }

    /// Lists the pods again. When it returns, the model has every binding made before it was called.
    pub async fn relist_pods(&self) {
        let Source::ApiServer(client) = &self.source else { return };
        let (listed, done) = oneshot::channel();
        let follow = watch::follow(client.clone(), Feed::Pods, self.latest.clone(), Some(listed));
        self.feeds.lock().entry(Feed::Pods).and_modify(|tasks| {
            let mut earlier = std::mem::take(tasks);
            tasks.spawn(async move {
                earlier.shutdown().await;
                follow.await;
            });
        });
        let _ = done.await;
    }

    /// Also keeps claims and volumes, without which no pod that has one [fits](crate::Fit).
    pub fn follow_storage(&self) -> Result<()> {
        Feed::STORAGE.into_iter().try_for_each(|feed| self.start(feed))
    }

    /// Also keeps what it takes to find a volume for an unbound claim.
    pub fn follow_provisioning(&self) -> Result<()> {
        Feed::PROVISIONING.into_iter().try_for_each(|feed| self.start(feed))
    }

    /// Also keeps PodDisruptionBudgets.
    pub fn follow_budgets(&self) -> Result<()> {
        self.start(Feed::Budgets)
    }

    /// Also keeps the groups of the gangs that have a pod now, and the members that have succeeded.
    pub fn follow_gangs(&self) {
        for kind in Vec::from_iter(self.snapshot().gang_kinds()) {
            kind.queries().for_each(|query| self.keep(&query));
            // The feed of pods has read the same objects already, so this cannot fail on them.
            let _ = self.start(Feed::SucceededPods);
        }
    }

    /// Counts waiting pods as being on nodes, each until the watch shows it bound or gone, or it is
    /// [released](Self::release). If any of the pods is no longer waiting, none is reserved, and the
    /// result is false. No snapshot shows only some of the reservations.
    pub fn reserve(&self, placements: &[Placement]) -> bool {
        self.latest.0.send_if_modified(|it| {
            let is_waiting =
                |pod: &Pod| it.waiting().get(&pod.key).is_some_and(|it| it.uid == pod.uid);
            let all_wait = placements.iter().all(|it| is_waiting(&it.pod));
            for placement in placements.iter().filter(|_| all_wait) {
                Arc::make_mut(it).reserve(placement);
            }
            all_wait
        })
    }

    /// Ends the reservation of a pod whose binding failed.
    pub fn release(&self, pod: &Pod) {
        self.latest.0.send_if_modified(|it| Arc::make_mut(it).set_reservation(pod, None));
    }

    /// Ends the reservation of a pod whose binding failed, and keeps its resources for another try.
    pub fn release_to_nomination(&self, Placement { pod, node, .. }: &Placement) {
        self.latest.edit(|snapshot| {
            snapshot.set_reservation(pod, None);
            snapshot.nominate(pod, Some(node));
        });
    }

    /// Replaces the [nominations](Snapshot::nomination) of some waiting pods, and counts their
    /// victims as terminating. A victim that has only a nomination loses that.
    pub fn nominate(&self, pods: &[Arc<Pod>], placements: &[Placement], victims: &[Arc<Pod>]) {
        let nodes = HashMap::<_, _>::from_iter(placements.iter().map(|it| (&it.pod.key, &it.node)));
        self.latest.edit(|snapshot| {
            for victim in victims {
                match snapshot.node_of(&victim.key) {
                    Some(_) => snapshot.set_evicting(victim, true),
                    None => snapshot.nominate(victim, None),
                }
            }
            pods.iter().for_each(|pod| snapshot.nominate(pod, nodes.get(&pod.key).copied()));
        });
    }

    /// Ends the nominations of those pods that have one.
    pub fn end_nominations<'a>(&self, pods: impl IntoIterator<Item = &'a Arc<Pod>>) {
        self.latest.0.send_if_modified(|it| {
            let nominated =
                Vec::from_iter(pods.into_iter().filter(|pod| it.nomination(&pod.key).is_some()));
            nominated.iter().for_each(|pod| Arc::make_mut(it).nominate(pod, None));
            !nominated.is_empty()
        });
    }

    /// Ends every nomination, and counts every victim that was not deleted as running again.
    pub fn forget_preemptions(&self) {
        let snapshot = self.snapshot();
        self.end_nominations(snapshot.nominated());
        snapshot.ledger.evicting.values().for_each(|it| self.spare(it));
    }

    /// Counts a victim as running again, because it was not deleted.
    pub fn spare(&self, victim: &Pod) {
        self.latest.edit(|snapshot| snapshot.set_evicting(victim, false));
    }

    /// Changes what is known of remote clusters.
    pub fn edit_remotes(&self, change: impl FnOnce(&mut Remotes)) {
        self.latest.edit(|snapshot| {
            change(Arc::make_mut(&mut snapshot.remotes));
            snapshot.versions.remote += 1;
        });
    }

    /// Changes one object as a watch event would, for simulations. `None` deletes it.
    pub fn simulate(&self, feed: &Feed, key: Key, json: Option<&str>) -> Result<()> {
        let update = feed.parse(&key, json)?;
        self.latest.edit(|snapshot| snapshot.apply(key, update));
        Ok(())
    }

    /// Starts to keep the objects of a query, if it is new, and waits until they have been listed
    /// or that has failed.
    pub async fn require(&self, query: &Query) {
        let feed = self.start_query(query);
        self.wait_for(|snapshot| snapshot.progress(&feed) != Some(&Progress::Listing)).await;
    }

    /// Keeps the objects of a query from now on.
    pub fn keep(&self, query: &Query) {
        self.wanted.lock().entry("").or_default().insert(query.clone());
        self.start_query(query);
    }

    /// Replaces the queries whose objects are kept for one reader, and lets go of those that nobody wants.
    pub fn keep_for(&self, reader: &'static str, queries: &HashSet<Query>) {
        let mut wanted = self.wanted.lock();
        wanted.insert(reader, queries.clone());
        let is_wanted = |query: &Query| wanted.values().any(|it| it.contains(query));
        self.feeds.lock().retain(|feed, _| match feed {
            Feed::Objects(query) if !is_wanted(query) => {
                self.latest.edit(|snapshot| snapshot.stop(query));
                false
            }
            _ => true,
        });
        for query in queries {
            self.start_query(query);
        }
    }

    fn start_query(&self, query: &Query) -> Feed {
        let feed = Feed::Objects(query.clone());
        if let Err(error) = self.start(feed.clone()) {
            let failed = Progress::Failed(format!("{error:#}").into());
            self.latest.edit(|snapshot| snapshot.set_progress(&feed, failed));
        }
        feed
    }

    fn start(&self, feed: Feed) -> Result<()> {
        let mut feeds = self.feeds.lock();
        if feeds.contains_key(&feed) {
            return Ok(());
        }
        let tasks = feeds.entry(feed.clone()).or_default();
        self.latest.edit(|snapshot| snapshot.start(feed.clone()));
        match &self.source {
            Source::ApiServer(client) => {
                tasks.spawn(watch::follow(client.clone(), feed, self.latest.clone(), None));
            }
            Source::Files(manifests) => {
                let updates = updates(&feed, manifests)?;
                self.latest.edit(|snapshot| {
                    updates.into_iter().for_each(|(key, update)| snapshot.apply(key, update));
                    snapshot.set_progress(&feed, Progress::Synced);
                });
            }
        }
        Ok(())
    }
}

fn updates(feed: &Feed, manifests: &[Manifest]) -> Result<Vec<(Key, Update)>> {
    let Query { api_version, kind, namespace } = feed.query();
    let parse = |manifest: &Manifest| -> Result<_> {
        let name = manifest.metadata("name").context("it has no `metadata.name`")?;
        let key = Key::new(manifest.namespace(), name);
        let update = feed.parse(&key, Some(&manifest.object.to_string()));
        let update = update.map_err(manifest::without_position)?;
        // Whoever gave a file can mend it, and is not watching `status`.
        if let Some(fields) = &update.unreadable {
            bail!("{fields}");
        }
        Ok((key, update))
    };
    manifests
        .iter()
        .filter(|it| it.api_version == api_version && it.kind == kind)
        .filter(|it| namespace.is_none() || it.namespace() == namespace.as_deref())
        .map(|it| parse(it).with_context(|| format!("{}: reading the {kind}", it.source)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAVED: &str = "
{apiVersion: v1, kind: Node, metadata: {name: a}, status: {allocatable: {cpu: 4, pods: 10}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {nodeName: a, overhead: {cpu: 1}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: z, namespace: one, managedFields: [{}]}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: one-more}}
";

    fn model(yaml: &str) -> Result<Arc<Model>> {
        Model::of_manifests(manifest::parse("saved.yaml", yaml.as_bytes()).unwrap())
    }

    fn config_maps(namespace: Option<&str>) -> Query {
        Query {
            api_version: "v1".into(),
            kind: "ConfigMap".into(),
            namespace: namespace.map(Into::into),
        }
    }

    #[test]
    fn files_fill_the_model() {
        let snapshot = model(SAVED).unwrap().snapshot();
        let node = snapshot.nodes().index_of("a").unwrap();
        assert_eq!(["cpu", "pods"].map(|name| snapshot.nodes().free(name, &[node])[0]), [3000, 9]);
        assert!(snapshot.pod(&Key::new(Some("default"), "web")).is_some());
    }

    #[test]
    fn whole_objects_are_kept_only_while_they_are_wanted() {
        let (model, all, one) =
            (model(SAVED).unwrap(), config_maps(None), config_maps(Some("one")));
        assert!(model.snapshot().objects(&all).is_err());

        model.keep_for("test", &[all.clone(), one.clone()].into());
        let snapshot = model.snapshot();
        let expected =
            r#"{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"z","namespace":"one"}}"#;
        assert_eq!(snapshot.objects(&all).unwrap().list(None).len(), 2);
        assert_eq!(snapshot.objects(&all).unwrap().list(Some("one")), [expected.into()]);
        assert_eq!(snapshot.objects(&one).unwrap().list(None), [expected.into()]);

        model.keep_for("test", &[one].into());
        assert!(model.snapshot().objects(&all).is_err());
    }

    #[test]
    fn a_bad_object_is_named_with_its_file_and_line() {
        let error = model(&SAVED.replace("cpu: 1", "cpu: 1K")).err().unwrap();
        assert_eq!(
            format!("{error:#}"),
            "saved.yaml:4: reading the Pod: spec.overhead.cpu: `1K` is not a quantity; \
             write one like 500m, 2 or 64Mi"
        );
    }
}
