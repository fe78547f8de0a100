//! Places the unschedulable pods: first on the nodes that are ready or booting, and then on new ones.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use quarterdeck_cluster::{Demand, Gang, Key, Pod, Snapshot};
use quarterdeck_formats::Labels;
use quarterdeck_policy::Invoker;
use quarterdeck_scheduler::Simulation;

use super::choice;
use super::forecast::{Forecast, Place, Wait};
use super::notes::Notes;
use super::queue::{self, Objections, Unit};
use super::site::{Site, View};
use crate::template;

/// The pods that are left after this long wait for a later forecast.
const TIME_LIMIT: Duration = Duration::from_secs(20);

/// What a unit's placement changes, and what is therefore copied to try a gang.
#[derive(Clone)]
struct World {
    simulation: Simulation,
    /// By site.
    planned: Vec<Vec<u32>>,
}

/// Why a pool takes no pod.
#[derive(Clone)]
enum Refusal {
    /// A new node would take it, and the maximum allows none.
    Full,
    /// A new node would take it, and yet a node that has joined for it does not.
    Unused,
    Unfit(String),
}

struct Placing<'a> {
    sites: &'a [Site<'a>],
    daemons: &'a [Arc<Pod>],
    cluster: &'a Snapshot,
    /// The site of each of the pools' nodes, and what a pod there waits for.
    owners: HashMap<u32, (usize, Wait)>,
    objections: Objections,
    /// Pods with the same labels come from one template, so a pool refuses them alike.
    refusals: HashMap<(usize, Demand, Arc<str>, Labels), Refusal>,
    notes: Notes<'a>,
}

pub(super) async fn forecast(
    invoker: &Arc<Invoker>,
    cluster: &Arc<Snapshot>,
    daemons: &[Arc<Pod>],
    views: &[View],
    earlier: &HashMap<Key, Place>,
    now: u64,
) -> Forecast {
    let (deadline, mut simulation) =
        (Instant::now() + TIME_LIMIT, Simulation::new(invoker.clone(), cluster.clone()));
    let sites = &Vec::from_iter(
        views.iter().map(|it| Site::new(it, &mut simulation, cluster, daemons, now)),
    );
    let mut world = World { simulation, planned: vec![Vec::new(); sites.len()] };
    let (mut owners, mut objections) = (HashMap::new(), Objections::default());
    for (at, site) in sites.iter().enumerate() {
        owners.extend(site.ready.iter().map(|&it| (it, (at, Wait::Scheduler))));
        owners.extend(site.booting.iter().map(|&it| (it, (at, Wait::Booting))));
    }
    let mut notes = Notes::new(invoker, sites, cluster, earlier, now);
    let units = queue::units(cluster, sites, &mut objections, &mut notes);
    let mut placing =
        Placing { sites, daemons, cluster, owners, objections, refusals: HashMap::new(), notes };

    let (mut left, mut groups) = (Vec::new(), BTreeMap::<_, Vec<&Pod>>::new());
    for unit in &units {
        tokio::task::consume_budget().await;
        if Instant::now() < deadline && !placing.on_existing(&mut world, unit).await {
            groups.entry(unit.suitable()).or_default().extend(unit.pods.iter().map(|it| &**it));
            left.push(unit);
        }
    }
    let mut orders = HashMap::new();
    for (suitable, pods) in groups {
        let requests = template::requests(pods.into_iter());
        orders.insert(
            suitable.clone(),
            choice::order(invoker, cluster, sites, &suitable, &requests, now).await,
        );
    }
    for unit in left {
        tokio::task::consume_budget().await;
        if Instant::now() < deadline {
            placing.on_new(&mut world, unit, &orders[&unit.suitable()]).await;
        }
    }
    placing.notes.finish(&world.planned)
}

impl Placing<'_> {
    /// Returns whether the unit is dealt with.
    async fn on_existing(&mut self, world: &mut World, unit: &Unit) -> bool {
        let pod = &unit.pods[0];
        if let Some(at) = self.notes.left_unused(pod) {
            self.notes.unused(&unit.pods, at);
            return true;
        }
        let nodes = match &unit.gang {
            Some(gang) => self.place_gang(world, gang, &unit.pods, None).await.ok(),
            None => {
                world.simulation.place_first(pod, &self.existing(pod)).await.ok().map(|it| vec![it])
            }
        };
        nodes.map(|nodes| self.note_placed(unit, &nodes)).is_some()
    }

    fn note_placed(&mut self, unit: &Unit, nodes: &[u32]) {
        let nodes =
            Vec::from_iter(nodes.iter().map(|node| (*node, self.owners.get(node).copied())));
        self.notes.placed(&unit.pods, &nodes);
    }

    /// The pools' ready nodes, and then the booting ones. A pod keeps to the pool that it had, or it could
    /// take a node that was bought for another.
    fn existing(&self, pod: &Pod) -> Vec<u32> {
        let earlier = self.notes.earlier_pool(pod);
        let own = self.sites.iter().filter(|it| Some(&it.name) == earlier);
        let booting = own
            .chain(self.sites.iter().filter(|it| Some(&it.name) != earlier))
            .map(|it| &it.booting[..]);
        Vec::from_iter(self.sites.iter().map(|it| &it.ready[..]).chain(booting)).concat()
    }

    /// Tries the pools in this order.
    async fn on_new(&mut self, world: &mut World, unit: &Unit, order: &[usize]) {
        let mut refusals =
            Vec::from_iter(unit.objections.iter().cloned().map(|it| it.map(Refusal::Unfit)));
        for &at in order {
            let before = Vec::from_iter(world.planned.iter().map(Vec::len));
            let placed = match &unit.gang {
                Some(gang) => self.place_gang(world, gang, &unit.pods, Some(at)).await,
                None => self.on_planned(world, &unit.pods[0], at).await.map(|it| vec![it]),
            };
            match placed {
                Ok(nodes) => {
                    for (at, start) in
                        before.into_iter().enumerate().filter(|_| unit.gang.is_some())
                    {
                        self.notes.gang(at, start, world.planned[at].len());
                    }
                    return self.note_placed(unit, &nodes);
                }
                Err(Refusal::Unused) => return self.notes.unused(&unit.pods, at),
                Err(refusal) => refusals[at] = Some(refusal),
            }
        }
        let full = order.iter().find(|&&at| matches!(refusals[at], Some(Refusal::Full)));
        if let Some(&at) = full.filter(|_| unit.gang.is_none()) {
            return self.notes.full(&unit.pods[0], at);
        }
        let reasons = self.sites.iter().zip(refusals).map(|(site, refusal)| {
            let why = match refusal {
                Some(Refusal::Unfit(why)) => why,
                Some(_) => "its maximum leaves too few machines for the whole gang".into(),
                None => "the pool-choice plugin leaves it out".into(),
            };
            format!("{}: {}", site.name, why.trim_end_matches('.'))
        });
        let text = format!("No pool takes the pod. {}.", Vec::from_iter(reasons).join("; "));
        self.notes.refuse(&unit.pods, text);
    }

    /// Places a pod on one of a pool's planned nodes, or else on one more.
    async fn on_planned(
        &mut self,
        world: &mut World,
        pod: &Arc<Pod>,
        at: usize,
    ) -> Result<u32, Refusal> {
        if let Ok(node) = world.simulation.place_first(pod, &world.planned[at]).await {
            return Ok(node);
        }
        let is_plain = !pod.has_claims() && pod.gang.is_none();
        let class = (at, pod.demand(), pod.key.namespace.clone(), pod.labels.clone());
        if let Some(refusal) = self.refusals.get(&class).filter(|_| is_plain) {
            return Err(refusal.clone());
        }
        let (site, number) = (&self.sites[at], world.planned[at].len());
        let name = format!("new/{}/{number}", site.name);
        let (mut larger, node) =
            world.simulation.with_node(&name, site.prospect.named(&name), self.daemons);
        let refusal = match larger.place_first(pod, &[node]).await {
            Err(why) => Refusal::Unfit(why),
            Ok(_) if site.has_unused_since(pod, world.simulation.snapshot()) => {
                return Err(Refusal::Unused);
            }
            Ok(_) if number >= site.limit => Refusal::Full,
            Ok(_) => {
                self.owners.insert(node, (at, site.wait_on(number)));
                world.simulation = larger;
                world.planned[at].push(node);
                return Ok(node);
            }
        };
        self.refusals.extend(is_plain.then(|| (class, refusal.clone())));
        Err(refusal)
    }

    /// Places every member, or changes nothing. Members get new nodes only if a pool is `preferred`, and in
    /// another pool only if that one does not suit them.
    async fn place_gang(
        &mut self,
        world: &mut World,
        gang: &Gang,
        pods: &[Arc<Pod>],
        preferred: Option<usize>,
    ) -> Result<Vec<u32>, Refusal> {
        let others =
            self.cluster.nodes().iter().map(|it| it.0).filter(|it| !self.owners.contains_key(it));
        let existing = Vec::from_iter(others.chain(self.existing(&pods[0])));
        let (mut trial, mut nodes) = self.try_members(world, pods, &existing, preferred).await?;
        if let Err(why) = trial.simulation.confirm(gang).await {
            // A plugin may accept the gang on nodes that are all booting or new.
            let booting = Vec::from_iter(self.sites.iter().flat_map(|it| &it.booting).copied());
            (trial, nodes) = self
                .try_members(world, pods, &booting, preferred)
                .await
                .map_err(|_| Refusal::Unfit(why))?;
            trial.simulation.confirm(gang).await.map_err(Refusal::Unfit)?;
        }
        *world = trial;
        Ok(nodes)
    }

    async fn try_members(
        &mut self,
        world: &World,
        pods: &[Arc<Pod>],
        existing: &[u32],
        preferred: Option<usize>,
    ) -> Result<(World, Vec<u32>), Refusal> {
        let (mut trial, mut nodes) = (world.clone(), Vec::new());
        for pod in pods {
            if let Ok(node) = trial.simulation.place_first(pod, existing).await {
                nodes.push(node);
                continue;
            }
            let objections = self.objections.to(pod, self.sites);
            let at = preferred.and_then(|first| {
                [first].into_iter().chain(0..objections.len()).find(|&at| objections[at].is_none())
            });
            let at = at.ok_or_else(|| {
                Refusal::Unfit(format!("no pool suits {} of its gang", pod.key.name))
            })?;
            nodes.push(self.on_planned(&mut trial, pod, at).await?);
        }
        Ok((trial, nodes))
    }
}
