//! Resources, the number of pods, and host ports.

use std::borrow::Cow;

use super::{Check, Test, first_objection};
use crate::pod::HostPort;
use crate::resources::POD_SLOTS;
use crate::{Fit, NodeTable, Pod, Row, Snapshot};

const PORT_TAKEN: &str = "node(s) didn't have the host ports free";

pub(super) fn checks<'a>(nodes: &'a NodeTable, pod: &'a Pod) -> Vec<Check<'a>> {
    let resources = pod.needs().map(|(name, amount)| resource(nodes, name, amount));
    pod.host_ports.iter().map(|it| port(nodes, it)).chain(resources).collect()
}

fn resource<'a>(nodes: &'a NodeTable, name: &str, amount: i64) -> Check<'a> {
    let reason: Cow<_> = match name {
        POD_SLOTS => "Too many pods".into(),
        // Nearly every pod has these two, and few ever need the text.
        "cpu" => "Insufficient cpu".into(),
        "memory" => "Insufficient memory".into(),
        _ => format!("Insufficient {name}").into(),
    };
    Check::new(reason, Test::Column(nodes.amounts(name).map(|it| &it.free), amount..=i64::MAX))
}

fn port<'a>(nodes: &'a NodeTable, wanted: &'a HostPort) -> Check<'a> {
    if wanted.address.is_none() {
        return Check::new(PORT_TAKEN, Test::Column(nodes.port_users(wanted), 0..=0));
    }
    Check::node(PORT_TAKEN, |_, row, _| {
        !row.pods.iter().flat_map(|it| &it.host_ports).any(|it| clash(it, wanted))
    })
}

fn clash(one: &HostPort, other: &HostPort) -> bool {
    one.number == other.number
        && (one.address.is_none() || other.address.is_none() || one.address == other.address)
}

/// Whether any of some nodes meets a pod's [`Demand`](crate::Demand). It is quick when none does.
pub fn suits_any(snapshot: &Snapshot, pod: &Pod, nodes: &[u32]) -> bool {
    let table = snapshot.nodes();
    let has_room = |&node: &u32| {
        pod.needs().all(|(name, amount)| {
            table.amounts(name).is_some_and(|it| it.free.value(node) >= amount)
        })
    };
    nodes.iter().any(has_room) && !Fit::of_demand(snapshot, pod).among(nodes).nodes.is_empty()
}

/// What a node that kube-scheduler chose no longer has enough of. A resource that the node does
/// not offer at all is left out: kube-scheduler must have been told to ignore it.
pub fn insufficient_resource(snapshot: &Snapshot, pod: &Pod, node: u32) -> Option<String> {
    let nodes = snapshot.nodes();
    let offered = pod
        .needs()
        .filter(|(name, _)| nodes.amounts(name).is_some_and(|it| it.allocatable.value(node) > 0));
    let resources = offered.map(|(name, amount)| resource(nodes, name, amount));
    let checks: Vec<_> = pod.host_ports.iter().map(|it| port(nodes, it)).chain(resources).collect();
    first_objection(nodes, &checks, node)
}

/// Whether some node would fit a pod if those of lower priority left.
pub fn preemption_would_help(snapshot: &Snapshot, pod: &Pod) -> bool {
    let nodes = snapshot.nodes();
    if nodes.lowest_priority().is_none_or(|lowest| lowest >= pod.priority) {
        return false;
    }
    let suitable = Fit::of_empty_nodes(snapshot, pod).feasible().nodes;
    let mut rows = suitable.into_iter().filter_map(|index| nodes.row(index));
    rows.any(|row| row.slots(pod, |other| other.priority >= pod.priority) > 0)
}

impl Row {
    /// How many pods like this one its resources and ports allow, beside those of its pods that stay.
    pub fn slots(&self, pod: &Pod, stays: impl Fn(&Pod) -> bool) -> usize {
        let staying = Vec::from_iter(self.pods.iter().map(|it| &**it).filter(|it| stays(it)));
        let mut ports = staying.iter().flat_map(|it| &it.host_ports);
        if ports.any(|taken| pod.host_ports.iter().any(|it| clash(it, taken))) {
            return 0;
        }
        let repels_its_like = pod.anti_affinity.iter().any(|term| {
            let is_own = term.namespaces.is_empty() && term.namespace_selector.is_none();
            let has_key =
                self.node.as_ref().is_some_and(|it| it.labels.get(&term.topology_key).is_some());
            is_own
                && has_key
                && term.label_selector.as_ref().is_some_and(|it| it.matches(&pod.labels))
        });
        let most = if pod.host_ports.is_empty() && !repels_its_like { i64::MAX } else { 1 };
        pod.needs()
            .map(|(name, amount)| self.left(name, &staying) / amount)
            .fold(most, i64::min)
            .max(0) as usize
    }

    /// Whether it has the resources for all of some pods, beside those of its pods that stay.
    pub fn holds(&self, pods: &[&Pod], stays: impl Fn(&Pod) -> bool) -> bool {
        let staying = self.pods.iter().map(|it| &**it).filter(|it| stays(it));
        let all = Vec::from_iter(staying.chain(pods.iter().copied()));
        pods.iter().flat_map(|it| it.needs()).all(|(name, _)| self.left(name, &all) >= 0)
    }

    fn left(&self, resource: &str, pods: &[&Pod]) -> i64 {
        let offered = self.node.as_ref().map_or(0, |node| node.allocatable.get(resource));
        let request =
            |pod: &&Pod| if resource == POD_SLOTS { 1 } else { pod.requests.get(resource) };
        pods.iter().map(request).fold(offered, i64::saturating_sub)
    }
}
