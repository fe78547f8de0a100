//! What the model keeps of the objects that say where a new volume can be made.

use quarterdeck_formats::{Labels, Quantity, Selector};
use serde::Deserialize;

/// A StorageClass.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Class {
    pub provisioner: Box<str>,
    volume_binding_mode: Box<str>,
    allowed_topologies: Vec<Topology>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Topology {
    match_label_expressions: Vec<Expression>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Expression {
    key: String,
    values: Vec<String>,
}

/// A CSIDriver.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Driver {
    pub spec: DriverSpec,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct DriverSpec {
    pub storage_capacity: bool,
}

/// A CSIStorageCapacity.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Capacity {
    storage_class_name: Box<str>,
    node_topology: Option<Selector>,
    capacity: Option<Quantity>,
    maximum_volume_size: Option<Quantity>,
}

impl Class {
    pub fn waits_for_first_consumer(&self) -> bool {
        &*self.volume_binding_mode == "WaitForFirstConsumer"
    }

    pub fn provisions_for(&self, node: &Labels) -> bool {
        let holds = |it: &Expression| {
            node.get(&it.key).is_some_and(|own| it.values.iter().any(|it| it == own))
        };
        let allows = |Topology { match_label_expressions: all }: &Topology| {
            !all.is_empty() && all.iter().all(holds)
        };
        !["", "kubernetes.io/no-provisioner"].contains(&&*self.provisioner)
            && (self.allowed_topologies.is_empty() || self.allowed_topologies.iter().any(allows))
    }
}

impl Capacity {
    /// The nodes for which it can make a volume of this class and size.
    pub fn nodes_for(&self, class: &str, size: i64) -> Option<&Selector> {
        let largest = self.maximum_volume_size.or(self.capacity)?.units();
        self.node_topology
            .as_ref()
            .filter(|_| *self.storage_class_name == *class && largest >= size)
    }
}
