//! Finds the interfaces that a component exports.

use anyhow::{Result, bail, ensure};
use wasmtime::Store;
use wasmtime::component::{Instance, InstancePre};

use super::guest::Guest;
use crate::Interface;
use crate::wit::{
    admission, consolidation, drain, gang_scheduling, plugin, pool_choice, pool_sizing, preemption,
    queue_sort, scale_down, scheduling, topology,
};

/// Where in an instance each interface is.
pub(super) struct Exports {
    pub interfaces: Vec<Interface>,
    pub plugin: plugin::GuestIndices,
    pub admission: Option<admission::GuestIndices>,
    pub scheduling: Option<scheduling::GuestIndices>,
    pub gang_scheduling: Option<gang_scheduling::GuestIndices>,
    pub queue_sort: Option<queue_sort::GuestIndices>,
    pub preemption: Option<preemption::GuestIndices>,
    pub topology: Option<topology::GuestIndices>,
    pub scale_down: Option<scale_down::GuestIndices>,
    pub pool_sizing: Option<pool_sizing::GuestIndices>,
    pub drain: Option<drain::GuestIndices>,
    pub pool_choice: Option<pool_choice::GuestIndices>,
    pub consolidation: Option<consolidation::GuestIndices>,
}

impl Exports {
    pub fn find(linked: &InstancePre<Guest>) -> Result<Self> {
        let mut known = vec!["plugin"];
        known.extend(Interface::ALL.map(Interface::name));
        let component = linked.component().component_type();
        let mut exported = Vec::new();
        for (name, _) in component.exports(linked.engine()) {
            let Some(interface) = name.strip_prefix("quarterdeck:policy/") else { continue };
            // Skipping one would leave part of a policy silently unenforced.
            match interface.split_once("@0.1.").filter(|(interface, _)| known.contains(interface)) {
                Some((interface, _)) => exported.push(interface),
                None => bail!("it exports {name}, which this version of Quarterdeck does not know"),
            }
        }
        ensure!(exported.contains(&"plugin"), "it does not export quarterdeck:policy/plugin");
        ensure!(exported.len() > 1, "it exports none of {}", known[1..].join(", "));

        let has = |interface: Interface| exported.contains(&interface.name()).then_some(linked);
        Ok(Self {
            interfaces: Interface::ALL.into_iter().filter(|&it| has(it).is_some()).collect(),
            plugin: plugin::GuestIndices::new(linked)?,
            admission: has(Interface::Admission).map(admission::GuestIndices::new).transpose()?,
            scheduling: has(Interface::Scheduling)
                .map(scheduling::GuestIndices::new)
                .transpose()?,
            gang_scheduling: has(Interface::GangScheduling)
                .map(gang_scheduling::GuestIndices::new)
                .transpose()?,
            queue_sort: has(Interface::QueueSort).map(queue_sort::GuestIndices::new).transpose()?,
            preemption: has(Interface::Preemption)
                .map(preemption::GuestIndices::new)
                .transpose()?,
            topology: has(Interface::Topology).map(topology::GuestIndices::new).transpose()?,
            scale_down: has(Interface::ScaleDown).map(scale_down::GuestIndices::new).transpose()?,
            pool_sizing: has(Interface::PoolSizing)
                .map(pool_sizing::GuestIndices::new)
                .transpose()?,
            drain: has(Interface::Drain).map(drain::GuestIndices::new).transpose()?,
            pool_choice: has(Interface::PoolChoice)
                .map(pool_choice::GuestIndices::new)
                .transpose()?,
            consolidation: has(Interface::Consolidation)
                .map(consolidation::GuestIndices::new)
                .transpose()?,
        })
    }

    /// Checks that each function has the type that the WIT gives it, which takes an instance.
    pub fn check_types(&self, store: &mut Store<Guest>, at: &Instance) -> wasmtime::Result<()> {
        self.admission.as_ref().map(|it| it.load(&mut *store, at)).transpose()?;
        self.scheduling.as_ref().map(|it| it.load(&mut *store, at)).transpose()?;
        self.gang_scheduling.as_ref().map(|it| it.load(&mut *store, at)).transpose()?;
        self.queue_sort.as_ref().map(|it| it.load(&mut *store, at)).transpose()?;
        self.preemption.as_ref().map(|it| it.load(&mut *store, at)).transpose()?;
        self.topology.as_ref().map(|it| it.load(&mut *store, at)).transpose()?;
        self.scale_down.as_ref().map(|it| it.load(&mut *store, at)).transpose()?;
        self.pool_sizing.as_ref().map(|it| it.load(&mut *store, at)).transpose()?;
        self.drain.as_ref().map(|it| it.load(&mut *store, at)).transpose()?;
        self.pool_choice.as_ref().map(|it| it.load(&mut *store, at)).transpose()?;
        self.consolidation.as_ref().map(|it| it.load(&mut *store, at)).transpose()?;
        Ok(())
    }
}

pub fn interfaces_named_in(wasm: &[u8]) -> Option<Vec<Interface>> {
    let mut names = Vec::new();
    for payload in wasmparser::Parser::new(0).parse_all(wasm) {
        // A component's functions are in core modules, which export them under these names.
        if let wasmparser::Payload::ExportSection(exports) = payload.ok()? {
            names.extend(exports.into_iter().flatten().map(|export| export.name));
        }
    }
    let is_named = |interface: &Interface| {
        let prefix = format!("quarterdeck:policy/{interface}@");
        names.iter().any(|name| name.starts_with(&prefix))
    };
    Some(Vec::from_iter(Interface::ALL.into_iter().filter(is_named))).filter(|it| !it.is_empty())
}
