//! Finds the fewest pods without which a gang fits. The gang then preempts them, or waits for them to end.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use quarterdeck_cluster::{Fit, Pod, Snapshot};

use super::{MAX_CHOICES, NoVictims, Preemptor, begin};
use crate::attempt::Attempt;
use crate::core::{Gone, Plan, Search, Slots, Unit, pods_of, reprieve};
use crate::gang::GangAttempt;

/// How often a gang is placed again in order to spare more pods.
const MAX_REPLANS: usize = 32;

/// The cluster without the pods that are leaving anyway, and what else could go from it.
struct Prospect<'a> {
    gang: &'a GangAttempt,
    snapshot: &'a Arc<Snapshot>,
    slots: Slots<'a>,
    units: Vec<Unit>,
    /// The positions of the units that have a pod on each node.
    by_node: HashMap<u32, Vec<usize>>,
}

/// Some nodes, ascending, and the units that must go for them to have slots for the gang.
type Choice = (Vec<u32>, Vec<Unit>);

impl Preemptor {
    /// The plan has no victims if enough pods are leaving already.
    pub async fn for_gang(&mut self, gang: &GangAttempt) -> Result<Plan, NoVictims> {
        // No member may preempt a pod that another member could not.
        let least = gang.members.minimum().iter().min_by_key(|it| (it.may_preempt(), it.priority));
        let attempt =
            Attempt { pod: least.unwrap_or(&gang.attempt.pod).clone(), ..gang.attempt.clone() };
        let mut search = begin(&attempt)?;
        let (snapshot, nodes) = match once_vacated(gang, &search).await {
            Ok(plan) => return Ok(plan),
            Err(vacated) => vacated,
        };
        if !self.rank(&attempt, &mut search, gang.members.minimum(), &nodes).await? {
            return Err(NoVictims::default());
        }
        let prospect = Prospect::new(gang, &snapshot, search.units(&nodes));
        let choices = prospect.choices(nodes, |units| search.harm(units)).await;
        let failure = if choices.is_empty() {
            NoVictims::protected(&search)
        } else {
            NoVictims::turned_down()
        };
        for choice in choices {
            let Some(plan) = prospect.plan(choice).await else { continue };
            let plan = prospect.with_gangs_kept(plan).await;
            if !self.is_vetoed(&attempt, &plan.victims).await {
                return Ok(plan);
            }
        }
        Err(failure)
    }
}

/// Where a gang would go once some running pods had ended by themselves.
pub(crate) async fn await_resources(gang: &GangAttempt) -> Option<Plan> {
    let Attempt { snapshot, pod, .. } = &gang.attempt;
    let search = Search::new(snapshot.clone(), pod.clone(), quarterdeck_formats::now(), false);
    let (snapshot, nodes) = match once_vacated(gang, &search).await {
        Ok(plan) => return Some(plan),
        Err(vacated) => vacated,
    };
    let prospect = Prospect::new(gang, &snapshot, search.awaitable(&nodes));
    for choice in prospect.choices(nodes, <[_]>::len).await {
        if let Some(plan) = prospect.plan(choice).await {
            return Some(Plan { victims: Vec::new(), ..plan });
        }
    }
    None
}

/// The plan that needs only the pods to go that are leaving anyway. Or else the cluster without
/// those, and the nodes that suit some member.
async fn once_vacated(
    gang: &GangAttempt,
    search: &Search,
) -> Result<Plan, (Arc<Snapshot>, Vec<u32>)> {
    let nodes = Slots::new(&search.snapshot, &gang.members.pods, Fit::of_empty_nodes).nodes();
    let leaving = Vec::from_iter(search.leaving_on(&nodes).map(|it| it.key.clone()));
    if leaving.is_empty() {
        return Err((search.snapshot.clone(), nodes));
    }
    let snapshot = Arc::new(search.snapshot.without(leaving));
    gang.plan(&snapshot).await.map_err(|_| (snapshot.clone(), nodes))
}

impl<'a> Prospect<'a> {
    fn new(gang: &'a GangAttempt, snapshot: &'a Arc<Snapshot>, units: Vec<Unit>) -> Self {
        let mut by_node = HashMap::<_, Vec<_>>::new();
        for (at, unit) in units.iter().enumerate() {
            nodes_of(snapshot, &unit.pods)
                .into_iter()
                .for_each(|node| by_node.entry(node).or_default().push(at));
        }
        Self {
            gang,
            snapshot,
            slots: Slots::new(snapshot, &gang.members.pods, Fit::of_empty_nodes),
            units,
            by_node,
        }
    }

    /// The sets of nodes on which enough could go, with the least `cost` first.
    async fn choices<C: Ord>(&self, nodes: Vec<u32>, cost: impl Fn(&[Unit]) -> C) -> Vec<Choice> {
        let Some(anywhere) = self.fewest(&nodes, &self.units, 0) else { return Vec::new() };
        let sets = match self.gang.is_confined() {
            true => self.gang.confine(&self.without(&self.units), nodes.clone()).await,
            false => Ok(None),
        };
        let Some(sets) = sets.unwrap_or(Some(Vec::new())) else { return vec![(nodes, anywhere)] };
        let choices =
            sets.iter().filter_map(|it| Some((it, self.fewest(it, &self.units_on(it), 0)?)));
        let mut choices = Vec::from_iter(choices);
        choices.sort_by_cached_key(|(_, units)| cost(units));
        // Nobody goes only so that the gang gets a smaller set than the plugins would accept.
        let widened = choices.into_iter().take(MAX_CHOICES).map(|(set, units)| {
            let around =
                sets.iter().filter(|wide| set.iter().all(|it| wide.binary_search(it).is_ok()));
            let widest = around.max_by_key(|it| it.len()).unwrap_or(set);
            let fewer = self.fewest(widest, &units, 0).filter(|it| it.len() < units.len());
            fewer.map_or((set.clone(), units), |it| (widest.clone(), it))
        });
        widened.collect()
    }

    /// Counting slots overlooks most constraints, so if the members do not fit, more and more goes.
    async fn plan(&self, (nodes, first): Choice) -> Option<Plan> {
        let (needed, nodes, all) = (self.gang.members.needed, &nodes[..], self.units_on(&nodes));
        let (mut first, mut tried) = (Some(first), None);
        for margin in [Some(0), Some(1), Some(needed / 4 + 2), Some(needed + 4), None] {
            let units = first
                .take()
                .or_else(|| self.fewest(nodes, &all, margin?))
                .unwrap_or_else(|| all.clone());
            if tried.replace(units.len()) == Some(units.len()) {
                continue;
            }
            let Ok(plan) = self.gang.place(&self.without(&units), Some(nodes)).await else {
                continue;
            };
            return Some(self.with_fewer_victims(plan, units, nodes).await);
        }
        None
    }

    /// Puts back the units whose resources a plan does not need. Some of those may be in the way of
    /// its other constraints, and are found by halving.
    async fn with_fewer_victims(
        &self,
        mut plan: Plan,
        mut units: Vec<Unit>,
        nodes: &[u32],
    ) -> Plan {
        let without = |all: &[Unit], some: &[Unit]| {
            let some = HashSet::<_>::from_iter(some.iter().map(|it| it.pods.as_ptr().addr()));
            Vec::from_iter(
                all.iter().filter(|it| !some.contains(&it.pods.as_ptr().addr())).cloned(),
            )
        };
        let optional =
            without(&units, &self.in_the_way(&plan, &units).unwrap_or_else(|| units.clone()));
        let (gang, mut parts) = (self.gang.keeping(&plan), VecDeque::from([&optional[..]]));
        for _ in 0..MAX_REPLANS {
            let Some(part) = parts.pop_front().filter(|it| !it.is_empty()) else { break };
            let fewer = without(&units, part);
            match gang.place(&self.without(&fewer), Some(nodes)).await {
                Ok(better) => (plan, units) = (better, fewer),
                Err(_) if part.len() > 1 => parts.extend(part.chunks(part.len().div_ceil(2))),
                Err(_) => {}
            }
        }
        Plan { victims: pods_of(&units), ..plan }
    }

    /// Takes from a gang only the members on the plan's nodes, if it can do without those.
    async fn with_gangs_kept(&self, plan: Plan) -> Plan {
        let used = HashSet::<_>::from_iter(plan.placements.iter().map(|it| &it.node));
        let is_near =
            |it: &Pod| self.snapshot.counted_on(&it.key).is_some_and(|it| used.contains(it));
        let mut surpluses = HashMap::new();
        for pod in plan.victims.iter().filter(|it| is_near(it)) {
            let Some(membership) = &pod.gang else { continue };
            let whole = || self.snapshot.gang_of(pod).map(|it| it.surplus());
            let left = surpluses.entry(&membership.key).or_insert_with(whole);
            *left = left.and_then(|it| it.checked_sub(1));
        }
        let runs_on = |it: &Pod| it.gang.as_ref().and_then(|it| *surpluses.get(&it.key)?).is_some();
        let victims =
            Vec::from_iter(plan.victims.iter().filter(|it| is_near(it) || !runs_on(it)).cloned());
        if victims.len() == plan.victims.len() {
            return plan;
        }
        let mut nodes = Vec::from_iter(used.iter().filter_map(|it| self.snapshot.nodes().find(it)));
        nodes.sort_unstable();
        let snapshot = Arc::new(self.snapshot.without(victims.iter().map(|it| it.key.clone())));
        let better = self.gang.keeping(&plan).place(&snapshot, Some(&nodes)).await;
        better.map_or(plan, |it| Plan { victims, ..it })
    }

    /// Those of some units that must go for some nodes to have slots for the gang, and `margin` more.
    fn fewest(&self, nodes: &[u32], units: &[Unit], margin: usize) -> Option<Vec<Unit>> {
        let (all, wanted) =
            (Gone::of(units), self.slots.with_margin(self.gang.members.needed, margin));
        let mut tally = self.slots.tally(nodes, &|it| !all.has(it));
        reprieve(units, |gone, back| {
            self.slots.recount(
                &mut tally,
                &nodes_of(self.snapshot, back),
                &|it| !gone.has(it),
                (wanted, margin),
            )
        })
    }

    /// Those of some units whose resources a plan needs.
    fn in_the_way(&self, plan: &Plan, units: &[Unit]) -> Option<Vec<Unit>> {
        let (table, mut placed) = (self.snapshot.nodes(), HashMap::<_, Vec<&Pod>>::new());
        for placement in &plan.placements {
            placed.entry(table.find(&placement.node)?).or_default().push(&placement.pod);
        }
        reprieve(units, |gone, back| {
            let mut rows = nodes_of(self.snapshot, back)
                .into_iter()
                .filter_map(|it| table.row(it).zip(placed.get(&it)));
            rows.all(|(row, pods)| row.holds(pods, |it| !gone.has(it)))
        })
    }

    fn units_on(&self, nodes: &[u32]) -> Vec<Unit> {
        let mut positions =
            Vec::from_iter(nodes.iter().filter_map(|it| self.by_node.get(it)).flatten());
        positions.sort_unstable();
        positions.dedup();
        positions.into_iter().map(|&at| self.units[at].clone()).collect()
    }

    fn without(&self, units: &[Unit]) -> Arc<Snapshot> {
        Arc::new(self.snapshot.without(pods_of(units).iter().map(|it| it.key.clone())))
    }
}

/// Each node once.
fn nodes_of(snapshot: &Snapshot, pods: &[Arc<Pod>]) -> Vec<u32> {
    let nodes = pods.iter().filter_map(|it| snapshot.nodes().find(snapshot.counted_on(&it.key)?));
    HashSet::<u32>::from_iter(nodes).into_iter().collect()
}
