//! Filtering and scoring the nodes for a pod.
//!
//! ```
//! use quarterdeck_sdk::scheduling::{Nodes, Placement};
//! use quarterdeck_sdk::{NoSettings, Pod, Result, testing};
//!
//! fn place(pod: &Pod, nodes: &Nodes, _: &NoSettings) -> Result<Placement> {
//!     let neighbours = nodes.pod_count(Some(&pod.namespace), &[]);
//!     let crowded = neighbours.iter().map(|&count| count >= 1);
//!     Ok(Placement::pass().reject("the namespace has a pod there", crowded))
//! }
//!
//! quarterdeck_sdk::plugin! { settings: NoSettings, scheduling: place }
//!
//! # fn main() -> Result<()> {
//! let taken = testing::Node::new("b").pod(testing::pod("old", &[]));
//! let nodes = testing::offer([testing::Node::new("a"), taken]);
//! let placement = place(&testing::pod("new", &[]), &nodes, &NoSettings {})?;
//! assert_eq!(placement.rejections[0].nodes, [1]);
//! # Ok(())
//! # }
//! ```

use serde::de::DeserializeOwned;
use serde_json::Value;

#[cfg(target_arch = "wasm32")]
use crate::bindings::quarterdeck::policy::candidates as imports;
pub use crate::bindings::scheduling::exports::quarterdeck::policy::scheduling::{
    Placement, Rejection,
};
use crate::node::Columns;
pub use crate::node::Node;
#[cfg(not(target_arch = "wasm32"))]
use crate::testing::candidates as imports;
use crate::{Duration, Label, Pod, Result};

/// The best score.
pub const MAX_SCORE: u16 = 10_000;

/// The nodes on offer, numbered from 0. They already meet the pod's own hard constraints.
///
/// A column has one entry for each node and costs a few nanoseconds a node. Asking about nodes one
/// at a time costs a hundred times that.
pub struct Nodes {
    count: u32,
    pub(crate) columns: Columns,
}

impl Nodes {
    #[doc(hidden)]
    pub fn new(count: u32) -> Self {
        Self { count, columns: Columns::default() }
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.count as usize
    }

    /// Each node in turn. It reads columns too, and costs a little more than using them directly.
    pub fn iter(&self) -> impl Iterator<Item = Node<'_>> {
        (0..self.count()).map(|number| Node { nodes: self, number })
    }

    /// Column: what each node offers of a resource, in the units of [`Amount`](crate::Amount).
    pub fn allocatable(&self, resource: &str) -> Vec<i64> {
        imports::allocatable(resource)
    }

    /// Column: the same, less the requests of the pods that are there or on their way.
    pub fn free(&self, resource: &str) -> Vec<i64> {
        imports::free(resource)
    }

    /// Column: how many pods with all these labels are there or on their way, in one namespace or
    /// in all.
    pub fn pod_count(&self, namespace: Option<&str>, labels: &[(&str, &str)]) -> Vec<u32> {
        let label = |&(key, value): &(&str, &str)| Label { key: key.into(), value: value.into() };
        imports::pod_count(namespace, &Vec::from_iter(labels.iter().map(label)))
    }

    /// Column: how many pods that a `PodAffinityTerm` selects are in each node's domain.
    pub fn affinity_count(&self, term: &Value) -> Vec<u32> {
        imports::affinity_count(&term.to_string())
    }

    /// Column: the same for a `TopologySpreadConstraint`.
    pub fn spread_count(&self, constraint: &Value) -> Vec<u32> {
        imports::spread_count(&constraint.to_string())
    }

    /// Column: how many of each node's `PreferNoSchedule` taints the pod does not tolerate. It is
    /// empty if no node has such a taint.
    pub fn untolerated_taints(&self) -> Vec<u32> {
        imports::untolerated_taints()
    }

    /// Column: each node's value for a label, as a number. Equal values have equal numbers, and 0
    /// stands for no such label.
    pub fn label_ids(&self, key: &str) -> Vec<u32> {
        imports::label_column(key)
    }

    /// How many different values a label has among all nodes of the cluster.
    pub fn label_count(&self, key: &str) -> u32 {
        imports::label_count(key)
    }

    /// The value that a number in [`label_ids`](Self::label_ids) stands for.
    pub fn label_value(&self, key: &str, id: u32) -> Option<String> {
        imports::label_value(key, id)
    }

    /// Column: whether each node has a label with one of these values.
    pub fn has_label(&self, key: &str, values: &[impl AsRef<str>]) -> Vec<bool> {
        let ids: Vec<_> =
            values.iter().filter_map(|it| imports::label_id(key, it.as_ref())).collect();
        self.label_ids(key).iter().map(|id| ids.contains(id)).collect()
    }

    /// The number of the node with this name, if it is on offer.
    pub fn find(&self, name: &str) -> Option<usize> {
        imports::find_node(name).map(|node| node as usize)
    }

    /// The name of one node.
    pub fn name(&self, node: usize) -> String {
        imports::node_name(node as u32)
    }

    /// The pods that are on one node or on their way to it.
    pub fn pods(&self, node: usize) -> Vec<Pod> {
        imports::node_pods(node as u32)
    }
}

/// The whole pod that is being placed. A type with few fields parses quickest.
pub fn pod_object<T: DeserializeOwned>() -> Result<T> {
    serde_json::from_str(&imports::pod_object())
        .map_err(|it| format!("reading the pod: {it}").into())
}

impl Placement {
    /// Every node passes, and none is preferred.
    pub fn pass() -> Self {
        Self { rejections: Vec::new(), scores: Vec::new(), retry_after: None }
    }

    /// Refuses the nodes for which a column is true. Keep the reason the same from call to call.
    pub fn reject(
        mut self,
        reason: impl Into<String>,
        column: impl IntoIterator<Item = bool>,
    ) -> Self {
        let nodes: Vec<_> = (0..).zip(column).filter(|(_, is)| *is).map(|(node, _)| node).collect();
        if !nodes.is_empty() {
            self.rejections.push(Rejection { reason: reason.into(), nodes });
        }
        self
    }

    /// Scores the nodes by a column of numbers from 0 to 1, higher being better.
    pub fn score(self, column: impl IntoIterator<Item = f32>) -> Self {
        let score = |share: f32| ((share * f32::from(MAX_SCORE) + 0.5) as u16).min(MAX_SCORE);
        Self { scores: column.into_iter().map(score).collect(), ..self }
    }

    /// Declares that the answer for each node depends only on that node, its pods and the pod's
    /// shape, so that the host may keep the answer. `allow-reuse` in the WIT defines the shape.
    pub fn reusable(self) -> Self {
        self.reusable_plus([])
    }

    /// Like [`reusable`](Self::reusable), and then adds to the scores a column of numbers from 0 to
    /// 1 that comes from [`Nodes::affinity_count`] and [`Nodes::spread_count`] alone. A sum above 1
    /// counts as 1.
    pub fn reusable_plus(mut self, from_counts: impl IntoIterator<Item = f32>) -> Self {
        let mut parts = Self::pass().score(from_counts).scores;
        self.scores.resize(self.scores.len().max(parts.len()), 0);
        for (score, part) in self.scores.iter_mut().zip(&mut parts) {
            *part = (*part).min(MAX_SCORE.saturating_sub(*score));
            *score += *part;
        }
        imports::allow_reuse(&parts);
        self
    }

    /// Asks again after this many milliseconds, for an answer that depends on time.
    pub fn retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }
}
