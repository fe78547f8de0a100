//! A real OCI registry on loopback, which wants a password.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use quarterdeck_tools::programs;
use serde_json::json;

use crate::http::Endpoint;
use crate::{Process, Scratch, free_address};

/// The user `tester`, and the bcrypt hash of [`Registry::PASSWORD`].
const USERS: &str = "tester:$2b$04$ouvRDAHIBllkhf66yHZ0w./t8KRvYg/q3xSQZA.eIYoKQD9zV88F.\n";

/// The CNCF's Distribution.
pub struct Registry {
    /// Where it listens.
    pub address: SocketAddr,
    /// Holds a `config.json` that is logged in, and so serves as `DOCKER_CONFIG`.
    pub files: Scratch,
    process: Option<Process>,
}

impl Registry {
    /// The one that it accepts.
    pub const PASSWORD: &str = "on-loopback-only";

    /// An empty one.
    pub async fn start() -> Result<Self> {
        let mut registry = Self { address: free_address()?, files: Scratch::new()?, process: None };
        registry.log_in(Self::PASSWORD)?;
        registry.resume().await?;
        Ok(registry)
    }

    /// Writes the `config.json`, and returns its path.
    pub fn log_in(&self, password: &str) -> Result<PathBuf> {
        let auth = BASE64_STANDARD.encode(format!("tester:{password}"));
        self.files.write(
            "config.json",
            json!({"auths": {self.address.to_string(): {"auth": auth}}}).to_string(),
        )
    }

    /// Kills it, and keeps what it holds.
    pub fn stop(&mut self) {
        self.process = None;
    }

    /// Starts it again at the same address.
    pub async fn resume(&mut self) -> Result<()> {
        let config = json!({
            "version": 0.1,
            "storage": {"filesystem": {"rootdirectory": self.files.path().join("blobs")}},
            "http": {"addr": self.address},
            "auth": {"htpasswd": {"realm": "test", "path": self.files.write("users", USERS)?}},
        });
        let mut command = Command::new(programs::registry()?);
        command.arg("serve").arg(self.files.write("registry.yaml", config.to_string())?);
        let (mut process, endpoint) =
            (Process::spawn("registry", &mut command)?, Endpoint::plain(self.address));
        process.wait_until("answers", async |_| endpoint.get("/v2/").await.is_ok()).await?;
        self.process = Some(process);
        Ok(())
    }
}
