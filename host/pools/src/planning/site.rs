//! One pool's real and planned nodes during a forecast.

use std::sync::Arc;

use quarterdeck_cluster::{Pod, Snapshot};
use quarterdeck_scheduler::Simulation;

use super::forecast::Wait;
use crate::config::Pool;
use crate::nodes;
use crate::state::{Machine, Phase, State};
use crate::template::Prospect;

/// What a pool's controller shows the planner.
#[derive(Clone)]
pub(crate) struct View {
    pub pool: Arc<Pool>,
    pub state: State,
    /// Nodes that count toward the maximum, and are not in the state.
    pub orphans: usize,
    /// The claims that have no node yet. Each takes a whole one.
    pub claims: usize,
}

impl PartialEq for View {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.pool, &other.pool)
            && (&self.state, self.orphans, self.claims)
                == (&other.state, other.orphans, other.claims)
    }
}

/// What stays the same throughout a forecast.
pub(super) struct Site<'a> {
    pub view: &'a View,
    pub name: Arc<str>,
    pub prospect: Prospect,
    pub ready: Vec<u32>,
    pub booting: Vec<u32>,
    /// The ready nodes that have had no job since they joined, each with the time of that.
    unused: Vec<(u32, u64)>,
    /// The machines that the driver has failed to make. They are the first of the planned nodes, so that
    /// their pods are free to choose another pool.
    pub unmade: Vec<String>,
    /// How many nodes may be planned.
    pub limit: usize,
}

impl<'a> Site<'a> {
    /// Adds the pool's booting machines to the simulation, as they will be once they have joined.
    pub fn new(
        view: &'a View,
        simulation: &mut Simulation,
        cluster: &Snapshot,
        daemons: &[Arc<Pod>],
        now: u64,
    ) -> Self {
        let (View { pool, state, .. }, table) = (view, cluster.nodes());
        let prospect =
            Prospect::new(pool, state.observed.as_ref().map(|it| &it.room), cluster, daemons);
        let (ready, booting, unused, unmade) = Default::default();
        let mut site = Self {
            view,
            name: pool.name.as_str().into(),
            prospect,
            ready,
            booting,
            unused,
            unmade,
            limit: 0,
        };
        let mut claims = view.claims;
        for machine in state.machines.values() {
            let index = table.find(&machine.node);
            let row = index.and_then(|it| table.row(it));
            match (machine.phase, index) {
                (Phase::Ready, Some(index)) => {
                    let is_open =
                        row.is_some_and(|it| it.node.as_ref().is_some_and(|it| !it.cordoned));
                    site.ready.push(index);
                    site.unused.extend(
                        (is_open && machine.idle_since == Some(machine.since))
                            .then_some((index, machine.since)),
                    );
                }
                _ if !will_join(machine, pool, now) => {}
                _ if claims > 0 && !machine.draining => claims -= 1,
                (_, None) if !machine.made && state.runs.in_a_row > 0 => {
                    site.unmade.push(machine.node.clone())
                }
                _ => {
                    let has_daemons =
                        row.is_some_and(|it| it.pods.iter().any(|it| it.comes_with_node));
                    let (node, daemons) = (
                        site.prospect.named(&machine.node),
                        if has_daemons { &[] } else { daemons },
                    );
                    let index;
                    (*simulation, index) = simulation.with_node(&machine.node, node, daemons);
                    site.booting.push(index);
                }
            }
        }
        let taken = state.machines.len() + view.orphans + claims - site.unmade.len();
        site.limit = (pool.maximum as usize).saturating_sub(taken);
        site
    }

    /// What a pod waits for on the planned node with this number.
    pub fn wait_on(&self, number: usize) -> Wait {
        if number < self.unmade.len() { Wait::Booting } else { Wait::New }
    }

    /// Whether a machine has joined since a pod was created, and is still empty.
    pub fn has_unused_since(&self, pod: &Pod, cluster: &Snapshot) -> bool {
        let is_empty =
            |node| cluster.nodes().row(node).is_some_and(|row| nodes::jobs(row).next().is_none());
        self.unused.iter().any(|&(node, joined)| pod.created <= joined && is_empty(node))
    }
}

/// A node that is being drained stays if any pod needs it.
fn will_join(machine: &Machine, pool: &Pool, now: u64) -> bool {
    match machine.phase {
        Phase::Booting => !machine.is_late(pool, now),
        Phase::Ready => true,
        Phase::Leaving | Phase::Deleting => machine.draining,
    }
}
