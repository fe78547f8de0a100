//! Nodes that carry a pool's label and are not in its state, as after that state was lost.
//!
//! They count toward the pool's size, and are never touched until a person decides.

use std::collections::HashSet;

use quarterdeck_cluster::Snapshot;

use crate::config::{NAME, Pool};
use crate::lifecycle::{News, normal};
use crate::state::{Machine, State};
use crate::{nodes, template};

/// On such a Node, with the value `true`: take it back into the pool.
const ADOPT: &str = "quarterdeck.dev/adopt";

/// How many nodes a message names.
const NAMED: usize = 20;

#[derive(Default)]
pub(super) struct Orphans {
    pub nodes: Vec<String>,
    /// The Nodes of machines in the state, until the watch shows that they have gone.
    own: HashSet<String>,
}

impl Orphans {
    /// Notes the machines of a state that is about to change.
    pub fn note_own(&mut self, state: &State) {
        self.own.extend(state.machines.values().map(|machine| machine.node.clone()));
    }

    /// Finds the orphans anew, and puts those that a person has labelled for it into the state.
    pub fn update(
        &mut self,
        pool: &Pool,
        state: &mut State,
        snapshot: &Snapshot,
        now: u64,
    ) -> Vec<News> {
        let (table, mut news) = (snapshot.nodes(), Vec::new());
        self.own
            .retain(|node| table.find(node).and_then(|at| table.row(at)?.node.as_ref()).is_some());
        self.note_own(state);
        self.nodes.clear();
        for row in nodes::labelled(snapshot, template::LABEL, &pool.name) {
            let Some(node) = row.node.as_ref().filter(|_| !self.own.contains(&*row.name)) else {
                continue;
            };
            match machine_of(pool, &row.name).filter(|_| node.labels.get(ADOPT) == Some("true")) {
                Some(name) => {
                    let machine = Machine::new(row.name.to_string(), now);
                    state
                        .machines
                        .insert(name.into(), Machine { ordered: true, made: true, ..machine });
                    news.push(normal("NodeAdopted", format!("{} is back in the pool", row.name)));
                }
                None => self.nodes.push(row.name.to_string()),
            }
        }
        self.nodes.sort();
        news
    }

    pub fn problem(&self) -> Option<String> {
        let named = self.nodes.get(..NAMED).unwrap_or(&self.nodes).join(", ");
        let label = template::LABEL;
        (!self.nodes.is_empty()).then(|| {
            format!(
                "{} Node(s) carry the pool's label and are not in its state, so they count toward \
                 its maximum and are never given back. Label each {ADOPT}=true, or destroy its \
                 machine and delete the Node, or remove its label {label}: {named}",
                self.nodes.len()
            )
        })
    }
}

/// The machine that joins as this Node, if the pool can have made it. A kubelet can label its own
/// Node, so the label alone must not hand the driver any other name.
fn machine_of<'a>(pool: &Pool, node: &'a str) -> Option<&'a str> {
    let start = pool.node_of(NAME).find(NAME)?;
    let machine = node.get(start..start + pool.name.len() + "-01234567".len())?;
    let random = machine.strip_prefix(&pool.name)?.strip_prefix('-')?;
    (random.bytes().all(|it| it.is_ascii_hexdigit()) && pool.node_of(machine) == node)
        .then_some(machine)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_name_that_the_pool_can_have_made_leads_back_to_a_machine() {
        let pool: Pool = serde_json::from_value(json!({
            "name": "gpu", "maximum": 1, "nodeName": "c-{name}.lab",
            "template": {"resources": {}}, "driver": {},
        }))
        .unwrap();
        assert_eq!(machine_of(&pool, "c-gpu-0a1b2c3d.lab"), Some("gpu-0a1b2c3d"));
        for node in ["c-gpu-0a1b2c3d", "c-gpu-database.lab", "c-cpu-0a1b2c3d.lab", "c"] {
            assert_eq!(machine_of(&pool, node), None, "{node}");
        }
    }
}
