//! Which nodes meet a pod's hard constraints. The answer is kube-scheduler's.

mod binding;
mod counts;
mod groups;
mod neighbours;
pub mod preferences;
mod resources;
mod volumes;

use crate::Feasible;
use std::borrow::Cow;
use std::ops::RangeInclusive;
use std::sync::Arc;

pub use self::resources::{insufficient_resource, preemption_would_help, suits_any};
pub use self::volumes::UnboundClaims;
use crate::column::Column;
use crate::domains::Domains;
use crate::node_rules::NodeRules;
use crate::{Node, NodeTable, Pod, Row, Snapshot};

/// Why a pod can go nowhere, whatever the nodes are like.
#[derive(Debug, Clone, PartialEq)]
pub enum Obstacle {
    /// It uses this, which only kube-scheduler can arrange.
    Unsupported(String),
    /// Something that it needs is not there yet.
    Missing(String),
}

/// A pod's constraints, made ready to test the nodes of one snapshot.
pub struct Fit<'a> {
    nodes: &'a NodeTable,
    rules: Arc<NodeRules>,
    checks: Vec<Check<'a>>,
}

struct Check<'a> {
    reason: Cow<'static, str>,
    test: Test<'a>,
    /// The counts that the test goes by, if it is about other pods.
    domains: Vec<Arc<Domains>>,
}

enum Test<'a> {
    /// About a nanosecond a node.
    Column(Option<&'a Column<i64>>, RangeInclusive<i64>),
    Retain(Box<Retain<'a>>),
    Node(Box<NodeTest<'a>>),
}

type Retain<'a> = dyn Fn(&mut Vec<u32>) + 'a;
type NodeTest<'a> = dyn Fn(u32, &Row, &Node) -> bool + 'a;

impl<'a> Fit<'a> {
    /// The constraints that follow from the pod's [`Demand`](crate::Demand) alone. Whether a node
    /// meets them depends on no other node.
    pub fn of_demand(snapshot: &'a Snapshot, pod: &'a Pod) -> Self {
        Self {
            checks: resources::checks(snapshot.nodes(), pod),
            ..Self::of_empty_nodes(snapshot, pod)
        }
    }

    /// The constraints on a node's own labels, taints and features, which no preemption can meet.
    pub fn of_empty_nodes(snapshot: &'a Snapshot, pod: &Pod) -> Self {
        Self { nodes: snapshot.nodes(), rules: pod.node_rules(), checks: Vec::new() }
    }

    /// Whether anything but [`Row::slots`] decides which of those nodes a pod fits.
    pub fn needs_more_than_slots(snapshot: &Snapshot, pod: &Pod) -> bool {
        pod.has_claims() || !neighbours::checks(snapshot, pod).is_empty()
    }

    /// Every constraint.
    pub fn new(snapshot: &'a Snapshot, pod: &'a Pod) -> Result<Self, Obstacle> {
        let mut fit = Self::of_demand(snapshot, pod);
        fit.checks.extend(Self::prerequisites(snapshot, pod)?);
        fit.checks.extend(neighbours::checks(snapshot, pod));
        Ok(fit)
    }

    /// Whether [`Fit::of_demand`] already has every constraint.
    pub fn demand_is_all(snapshot: &Snapshot, pod: &Pod) -> bool {
        !pod.has_claims()
            && pod.unreadable.is_none()
            && !pod.depends_on_neighbours()
            && pod.anti_affinity.is_empty()
            && snapshot.nodes().repelling.against(&pod.labels).next().is_none()
    }

    /// Every constraint but resources.
    pub fn ignoring_resources(snapshot: &'a Snapshot, pod: &'a Pod) -> Result<Self, Obstacle> {
        let mut checks = Self::prerequisites(snapshot, pod)?;
        checks.extend(neighbours::checks(snapshot, pod));
        Ok(Self { checks, ..Self::of_demand(snapshot, pod) })
    }

    /// What [`Fit::new`] would fail with, found without looking at any node.
    pub fn obstacle(snapshot: &'a Snapshot, pod: &'a Pod) -> Option<Obstacle> {
        Self::prerequisites(snapshot, pod).err()
    }

    fn prerequisites(snapshot: &'a Snapshot, pod: &'a Pod) -> Result<Vec<Check<'a>>, Obstacle> {
        if let Some(why) = pod.why_unknown() {
            return Err(Obstacle::Missing(why));
        }
        match pod.pending.as_ref().and_then(|pending| pending.unsupported) {
            Some(feature) => Err(Obstacle::Unsupported(feature.into())),
            None => volumes::checks(snapshot, pod),
        }
    }

    /// Tests every node.
    pub fn feasible(&self) -> Feasible {
        let screened = self.nodes.memos.screens.get(self.rules.clone(), || {
            let all = self.nodes.iter().map(|(index, ..)| index).collect();
            self.narrow(Feasible { nodes: all, ruled_out: Vec::new() }, &screen(&self.rules))
        });
        self.narrow(Feasible::clone(&screened), &self.checks)
    }

    /// Tests some nodes.
    pub fn among(&self, nodes: &[u32]) -> Feasible {
        // Resources come first here, since they rule out most and cost least.
        let fitting =
            self.narrow(Feasible { nodes: nodes.into(), ruled_out: Vec::new() }, &self.checks);
        if fitting.nodes.is_empty() { fitting } else { self.narrow(fitting, &screen(&self.rules)) }
    }

    /// Tests some nodes that have passed [`Fit::of_empty_nodes`].
    pub fn among_suitable(&self, nodes: Vec<u32>) -> Vec<u32> {
        self.narrow(Feasible { nodes, ruled_out: Vec::new() }, &self.checks).nodes
    }

    /// The first reason why a node will not do, as [`Fit::feasible`] counts it.
    pub fn objection(&self, node: u32) -> Option<String> {
        let screen = screen(&self.rules);
        first_objection(self.nodes, screen.iter().chain(&self.checks), node)
    }

    fn narrow(&self, mut feasible: Feasible, checks: &[Check]) -> Feasible {
        for check in checks {
            let before = feasible.nodes.len();
            check.retain(self.nodes, &mut feasible.nodes);
            if feasible.nodes.len() < before {
                feasible.ruled_out.push((check.reason.clone(), before - feasible.nodes.len()));
            }
        }
        feasible
    }
}

fn first_objection<'a>(
    nodes: &NodeTable,
    checks: impl IntoIterator<Item = &'a Check<'a>>,
    node: u32,
) -> Option<String> {
    let mut remaining = vec![node];
    checks.into_iter().find_map(|check| {
        check.retain(nodes, &mut remaining);
        remaining.is_empty().then(|| check.reason.to_string())
    })
}

/// The checks on a node's own labels, taints and features.
fn screen(rules: &NodeRules) -> Vec<Check<'_>> {
    let features = rules.features.tests();
    let features =
        features.map(|(lack, has)| Check::node(lack, move |_, _, node| has(node.features)));
    let checks = [
        Check::node("node(s) were cordoned", |_, _, node| {
            !node.cordoned || rules.tolerates_cordon()
        }),
        Check::node("node(s) had an untolerated taint", |_, _, node| rules.tolerates_taints(node)),
        Check::node("node(s) didn't match the pod's node affinity or selector", |_, row, node| {
            rules.selects(&row.name, node)
        }),
    ];
    checks.into_iter().chain(features).collect()
}

impl<'a> Check<'a> {
    fn new(reason: impl Into<Cow<'static, str>>, test: Test<'a>) -> Self {
        Self { reason: reason.into(), test, domains: Vec::new() }
    }

    fn node(reason: &'static str, test: impl Fn(u32, &Row, &Node) -> bool + 'a) -> Self {
        Self::new(reason, Test::Node(Box::new(test)))
    }

    /// A node must pass the test for each of the counts.
    fn domains(
        reason: &'static str,
        domains: Vec<Arc<Domains>>,
        test: impl Fn(&Domains, u32) -> bool + 'a,
    ) -> Self {
        let all = domains.clone();
        let retain = move |nodes: &mut Vec<u32>| {
            all.iter().for_each(|domains| nodes.retain(|&node| test(domains, node)));
        };
        Self { domains, ..Self::new(reason, Test::Retain(Box::new(retain))) }
    }

    fn retain(&self, table: &NodeTable, nodes: &mut Vec<u32>) {
        match &self.test {
            Test::Column(Some(column), range) => column.retain_within(range, nodes),
            Test::Column(None, range) => nodes.retain(|_| range.contains(&0)),
            Test::Retain(retain) => retain(nodes),
            Test::Node(test) => nodes.retain(|&index| {
                table
                    .row(index)
                    .is_some_and(|row| row.node.as_ref().is_some_and(|node| test(index, row, node)))
            }),
        }
    }
}
