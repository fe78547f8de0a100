//! What a daemon needs to live in a cluster, whatever it decides.
//!
//! That is a Kubernetes client, Events, leader election among replicas, an HTTPS server with its
//! certificates, and the entries of the webhook configurations.

pub mod api;
mod desired_webhooks;
pub mod discovery;
pub mod events;
pub mod exempt;
mod explain;
mod last_error;
pub mod leadership;
pub mod plugins;
mod readiness;
pub mod replicas;
pub mod server;
pub mod tls;
pub mod webhooks;
mod write;

pub use explain::Explainer;
pub use last_error::LastError;
pub use readiness::Readiness;

/// The name of this machine or pod, or an empty text.
pub fn host_name() -> String {
    std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().into()
}
