//! Other people's programs: from `PATH`, or else installed into the user's cache folder.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::install::{self, on_path};

const KUBERNETES_VERSION: &str = "1.34.3";
const TOFU_VERSION: &str = "1.11.5";

/// What a control plane is made of.
pub const KUBERNETES_PROGRAMS: [&str; 5] =
    ["etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubectl"];

/// The release of Open Policy Agent that benchmarks compare with.
pub const OPA_VERSION: &str = "1.22.4";

/// The path of `etcd`, `kubectl` or a control plane component.
///
/// `PATH` counts only if it has all of them, so that versions are not mixed by accident.
pub fn kubernetes(program: &str) -> Result<PathBuf> {
    let all_on_path = KUBERNETES_PROGRAMS.iter().all(|program| on_path(program).is_some());
    if let Some(path) = on_path(program).filter(|_| all_on_path) {
        return Ok(path);
    }
    let bin = install::from_conda_forge(
        &format!("kubernetes-{KUBERNETES_VERSION}"),
        &[
            &format!("kubernetes-server={KUBERNETES_VERSION}"),
            &format!("kubernetes-client={KUBERNETES_VERSION}"),
            "etcd",
        ],
        &KUBERNETES_PROGRAMS,
        &format!("put {} on PATH", KUBERNETES_PROGRAMS.join(", ")),
    )?;
    Ok(bin.join(program))
}

/// The path of the kubelet.
pub fn kubelet() -> Result<PathBuf> {
    let (folder, package) =
        (format!("kubelet-{KUBERNETES_VERSION}"), format!("kubernetes-node={KUBERNETES_VERSION}"));
    Ok(install::from_conda_forge(&folder, &[&package], &["kubelet"], "install micromamba")?
        .join("kubelet"))
}

/// A folder with containerd, its tools, runc and a static busybox. It takes Debian's `apt-get`.
pub fn container_runtime() -> Result<PathBuf> {
    let programs = ["containerd", "containerd-shim-runc-v2", "ctr", "runc", "busybox"];
    install::once(&install::cache_dir()?.join("containerd-1.7"), &programs, |prefix| {
        let mut script = Command::new("sh");
        script
            .args(["-c", include_str!("container_runtime.sh"), "container_runtime.sh"])
            .arg(prefix);
        Ok(script)
    })
}

/// The path of OpenTofu.
pub fn tofu() -> Result<PathBuf> {
    if let Some(tofu) = on_path("tofu") {
        return Ok(tofu);
    }
    let (folder, package) =
        (format!("opentofu-{TOFU_VERSION}"), format!("opentofu={TOFU_VERSION}"));
    Ok(install::from_conda_forge(&folder, &[&package], &["tofu"], "put tofu on PATH")?.join("tofu"))
}

/// The path of the OPA server at [`OPA_VERSION`], which is built from its Go module on first use.
pub fn opa() -> Result<PathBuf> {
    let prefix = install::cache_dir()?.join(format!("opa-{OPA_VERSION}"));
    let bin = install::once(&prefix, &["opa"], |prefix| {
        let mut go = Command::new(go()?);
        go.arg("install").arg(format!("github.com/open-policy-agent/opa@v{OPA_VERSION}"));
        go.env("GOBIN", prefix.join("bin")).env("CGO_ENABLED", "0");
        Ok(go)
    })?;
    Ok(bin.join("opa"))
}

pub(crate) fn go() -> Result<PathBuf> {
    match on_path("go") {
        Some(go) => Ok(go),
        None => Ok(install::from_conda_forge("go", &["go"], &["go"], "put go on PATH")?.join("go")),
    }
}
