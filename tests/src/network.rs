//! A network namespace for one test, which has no way out. It needs root.

use std::fs::File;
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::process::Command;

use anyhow::{Context, Result};
use quarterdeck_tools::{programs, run};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::Process;

/// The namespace's own address, for what may not be on loopback.
pub const ADDRESS: &str = "10.200.0.1";

/// The first of the addresses on its loopback device that an EndpointSlice, which refuses 127.0.0.0/8, may list.
pub const POD_ADDRESSES: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);

/// Until it is dropped, this thread and all that it starts are in the namespace.
pub struct Network {
    outer: File,
}

impl Network {
    /// Nothing can be installed from inside, so the caller does that first.
    pub async fn enter() -> Result<Self> {
        let busybox = programs::container_runtime()?.join("busybox");
        let mut command = Command::new("unshare");
        command.args(["--net", "sh", "-c", "echo made && exec sleep 600"]);
        let mut maker = Process::spawn("network", &mut command)?;
        maker.wait_for_log("made").await?;
        let this = Self { outer: File::open("/proc/thread-self/ns/net")? };
        move_into(&File::open(format!("/proc/{}/ns/net", maker.id()))?)?;
        // A Service's address needs a route before kube-proxy can translate it. This one leads nowhere.
        for step in [
            "link set lo up",
            &format!("address add {POD_ADDRESSES}/16 dev lo"),
            "link add eth0 type bridge",
            &format!("address add {ADDRESS}/24 dev eth0"),
            "link set eth0 up",
            "route add default via 10.200.0.254",
        ] {
            run(Command::new(&busybox).arg("ip").args(step.split(' ')))?;
        }
        Ok(this)
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        // With one test thread, the next test runs on this one.
        let _ = move_into(&self.outer);
    }
}

fn move_into(namespace: &File) -> Result<()> {
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))
        .context("entering a network namespace")
}
