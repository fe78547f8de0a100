//! A real control plane and the real daemon on loopback, for tests, the demo and benchmarks.
//!
//! ```no_run
//! use quarterdeck_testbed::{ControlPlane, Daemon, eventually, objects};
//!
//! # async fn example() -> anyhow::Result<()> {
//! let cluster = ControlPlane::start().await?;
//! let daemon = Daemon::on(&cluster).create_webhooks().start().await?;
//! daemon.plugins.install("pod-security")?;
//!
//! let pod = objects::privileged_pod("intruder");
//! let refusal =
//!     eventually("the pod is denied", async || cluster.admin.dry_run(&pod).await.err()).await;
//! assert!(refusal.message.contains("pod-security"));
//! # Ok(())
//! # }
//! ```
//!
//! Dropping a value stops its processes and removes its files, and so does the death of this
//! process. A test that fails shows the end of every log.

mod artifacts;
pub mod chart;
mod cloud;
mod control_plane;
mod daemon;
pub mod extender;
pub mod figures;
pub mod http;
mod kubelets;
pub mod kubewarden;
mod neighbour;
mod network;
pub mod objects;
mod pair;
mod peering;
mod plugin_dir;
mod pod_servers;
mod ports;
mod process;
mod real_cluster;
mod real_node;
mod recording;
mod registry;
mod scratch;
pub mod server;
mod service;
mod user;
mod virtual_kubelet;
mod wait;
mod watchdog;
pub mod workbench;
mod workload;

pub use artifacts::{daemon_binary, stock_plugin};
pub use cloud::Cloud;
pub use control_plane::ControlPlane;
pub use daemon::{Daemon, DaemonBuilder};
pub use neighbour::Neighbour;
pub use network::Network;
pub use pair::Pair;
pub use peering::Peering;
pub use plugin_dir::PluginDir;
pub use pod_servers::{Hit, PodServers};
pub use ports::{allow_many_sockets, free_address, retry_taken_ports};
pub use process::Process;
pub use real_cluster::RealCluster;
pub use real_node::{RealNode, may_run_a_real_node};
pub use recording::record_every_interface;
pub use registry::Registry;
pub use scratch::Scratch;
pub use service::Service;
pub use user::{Refusal, User};
pub use wait::{Outcome, eventually, try_eventually};
pub use workload::Workload;
