//! The node daemon: gives containers CPUs of their own, on the NUMA nodes that a plugin chooses.
//!
//! `sysfs` and `devices` are the facts, `nri` is the transport, `pinning` asks the plugins, and the
//! `ledger` says who holds what. The runtime is the only memory: the ledger is rebuilt from it.

pub(crate) mod cpus;
mod devices;
mod ledger;
pub(crate) mod nri;
pub(crate) mod offline;
mod pinning;
mod publish;
pub(crate) mod run;
mod sysfs;
mod view;
