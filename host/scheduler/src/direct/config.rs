//! The `scheduler` key of the daemon's configuration.

use std::time::Duration;

use anyhow::{Result, ensure};
use quarterdeck_formats::config::duration;
use quarterdeck_formats::is_subdomain;
use serde::Deserialize;

/// How the watch-driven scheduler runs.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// Whether the leader runs it.
    pub enabled: bool,
    /// The `schedulerName` of the pods that it takes.
    pub name: String,
    /// Whether it writes Events about pods.
    pub events: bool,
    /// How many bindings may be under way.
    pub bind_concurrency: u16,
    /// Whether it deletes pods so that others fit.
    pub preemption: bool,
    /// How long a gang waits before resources are kept for it as they are freed.
    #[serde(deserialize_with = "duration")]
    pub gang_wait: Option<Duration>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            enabled: true,
            name: "quarterdeck".into(),
            events: true,
            bind_concurrency: 64,
            preemption: false,
            gang_wait: None,
        }
    }
}

impl Config {
    /// `gangWait`, or its default.
    pub fn gang_wait(&self) -> Duration {
        self.gang_wait.unwrap_or(Duration::from_secs(300))
    }

    /// Checks the name and the ranges.
    pub fn validate(&self) -> Result<()> {
        ensure!(is_subdomain(&self.name), "`scheduler.name` must be a lower-case DNS name");
        let valid = (1..=1000).contains(&self.bind_concurrency);
        ensure!(valid, "`scheduler.bindConcurrency` must be from 1 to 1000");
        Ok(())
    }
}
