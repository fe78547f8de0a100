//! Other people's programs: from `PATH`, or else installed into the user's cache folder.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use quarterdeck_toolchain::install::{self, on_path};

/// The release of Kubernetes that tests run, unless [`asked_for`] names another.
pub const KUBERNETES_VERSION: &str = "1.34.3";
const TOFU_VERSION: &str = "1.11.5";
/// The release of Knative Serving's Go module.
pub const KNATIVE_VERSION: &str = "0.48.2";
/// The release of Kueue.
pub const KUEUE_VERSION: &str = "0.17.0";
/// The release of Cluster API.
pub const CLUSTER_API_VERSION: &str = "1.13.5";

/// What a control plane is made of.
pub const KUBERNETES_PROGRAMS: [&str; 5] =
    ["etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubectl"];

/// The release of Open Policy Agent that benchmarks compare with.
pub const OPA_VERSION: &str = "1.22.4";

/// The variable that makes tests run another release of `kubernetes`, `helm` or `containerd`, or a
/// release of `terraform` in place of OpenTofu.
pub fn version_variable(product: &str) -> String {
    format!("QUARTERDECK_TEST_{}", product.to_uppercase())
}

/// The release that a product's [`version_variable`] names.
pub fn asked_for(product: &str) -> Option<String> {
    env::var(version_variable(product)).ok()
}

fn kubernetes_version() -> String {
    asked_for("kubernetes").unwrap_or(KUBERNETES_VERSION.into())
}

/// The path of `etcd`, `kubectl` or a control plane component.
///
/// `PATH` counts only if it has all of them, so that versions are not mixed by accident.
pub fn kubernetes(program: &str) -> Result<PathBuf> {
    let path_counts = asked_for("kubernetes").is_none()
        && KUBERNETES_PROGRAMS.iter().all(|program| on_path(program).is_some());
    if let Some(path) = on_path(program).filter(|_| path_counts) {
        return Ok(path);
    }
    let version = kubernetes_version();
    let bin = install::from_conda_forge(
        &format!("kubernetes-{version}"),
        &[&format!("kubernetes-server={version}"), &format!("kubernetes-client={version}"), "etcd"],
        &KUBERNETES_PROGRAMS,
        &format!("put {} on PATH", KUBERNETES_PROGRAMS.join(", ")),
    )?;
    Ok(bin.join(program))
}

/// The path of the kubelet.
pub fn kubelet() -> Result<PathBuf> {
    let version = kubernetes_version();
    let (folder, package) = (format!("kubelet-{version}"), format!("kubernetes-node={version}"));
    Ok(install::from_conda_forge(&folder, &[&package], &["kubelet"], "install micromamba")?
        .join("kubelet"))
}

/// The path of kube-proxy.
pub fn kube_proxy() -> Result<PathBuf> {
    Ok(kubelet()?.with_file_name("kube-proxy"))
}

/// The path of the program behind `iptables`, with its libraries in `../lib`. It takes Debian's `apt-get`.
pub fn iptables() -> Result<PathBuf> {
    let packages =
        ["iptables", "libip4tc2", "libip6tc2", "libxtables12"].map(|it| format!("{it}/bookworm"));
    let (packages, program) = (packages.each_ref().map(String::as_str), "xtables-legacy-multi");
    Ok(from_debian("iptables-1.8", &packages, &[program])?.join(program))
}

/// A folder with the CNI project's reference plugins.
pub fn cni_plugins() -> Result<PathBuf> {
    let (folder, ptp) = ("cni-plugins-1.3.0", "../lib/cni/ptp");
    let bin =
        install::from_conda_forge(folder, &["cni-plugins=1.3.0"], &[ptp], "install micromamba")?;
    Ok(bin.join("../lib/cni"))
}

/// A folder with containerd, its tools, runc and a static busybox. It takes Debian's `apt-get`.
pub fn container_runtime() -> Result<PathBuf> {
    // NRI needs containerd 1.7, which is in trixie and runs on bookworm too.
    let packages = ["containerd/trixie", "runc/bookworm", "busybox-static/bookworm"];
    from_debian(
        "containerd-1.7",
        &packages,
        &["containerd", "containerd-shim-runc-v2", "ctr", "runc", "busybox"],
    )
}

/// A folder with containerd and its tools, to put on `PATH` before [`container_runtime`].
pub fn containerd() -> Result<PathBuf> {
    let Some(version) = asked_for("containerd") else { return container_runtime() };
    let packages = ["containerd", "containerd-shim-runc-v2", "ctr"]
        .map(|it| format!("github.com/containerd/containerd/v2/cmd/{it}"));
    from_go_module("containerd", &version, &packages)
}

/// A folder with Knative Serving's `controller`, `autoscaler` and `queue`, which is queue-proxy.
pub fn knative() -> Result<PathBuf> {
    let packages =
        ["controller", "autoscaler", "queue"].map(|it| format!("knative.dev/serving/cmd/{it}"));
    from_go_module("knative", KNATIVE_VERSION, &packages)
}

/// The path of Kueue, and the folder of the manifests that install it.
pub fn kueue() -> Result<(PathBuf, PathBuf)> {
    let bin = from_go_module("kueue", KUEUE_VERSION, &["sigs.k8s.io/kueue/cmd/kueue".into()])?;
    Ok((
        bin.join("kueue"),
        go_module("sigs.k8s.io/kueue", KUEUE_VERSION)?.join("config/components"),
    ))
}

/// The path of Cluster API's core controllers, and the folder of the manifests that install them.
pub fn cluster_api() -> Result<(PathBuf, PathBuf)> {
    const MODULE: &str = "sigs.k8s.io/cluster-api";
    let bin = from_go_module("cluster-api", CLUSTER_API_VERSION, &[MODULE.into()])?;
    Ok((bin.join("cluster-api"), go_module(MODULE, CLUSTER_API_VERSION)?.join("config")))
}

/// The folder in which Go has installed a module.
fn go_module(name: &str, version: &str) -> Result<PathBuf> {
    let module = format!("{name}@v{version}");
    crate::run(Command::new(go()?).args(["mod", "download", &module]))?;
    let modules = Command::new(go()?).args(["env", "GOMODCACHE"]).output()?.stdout;
    Ok(PathBuf::from(String::from_utf8(modules)?.trim_end()).join(module))
}

/// The path of the CNCF's Distribution, an OCI registry. It takes Debian's `apt-get`.
pub fn registry() -> Result<PathBuf> {
    Ok(from_debian("distribution-2.8", &["docker-registry/bookworm"], &["docker-registry"])?
        .join("docker-registry"))
}

fn from_debian(folder: &str, packages: &[&str], programs: &[&str]) -> Result<PathBuf> {
    install::once(&install::cache_dir()?.join(folder), programs, |prefix| {
        let mut script = Command::new("sh");
        script.args(["-c", include_str!("from_debian.sh"), "from_debian.sh"]).arg(prefix);
        script.args([packages.join(" "), programs.join(" ")]);
        Ok(script)
    })
}

/// The path of OpenTofu, or of Terraform if that is [`asked_for`].
pub fn tofu() -> Result<PathBuf> {
    match asked_for("terraform") {
        Some(version) => pinned("terraform", "terraform", &version),
        None => single("tofu", "opentofu", TOFU_VERSION),
    }
}

/// The path of Helm.
pub fn helm() -> Result<PathBuf> {
    match asked_for("helm") {
        Some(version) => pinned("helm", "kubernetes-helm", &version),
        None => single("helm", "kubernetes-helm", "4.2.0"),
    }
}

/// The path of Prometheus.
pub fn prometheus() -> Result<PathBuf> {
    single("prometheus", "prometheus", "2.34.0")
}

/// The path of ORAS, an OCI client.
pub fn oras() -> Result<PathBuf> {
    single("oras", "oras", "1.2.3")
}

/// The path of Valgrind, which counts instructions.
pub fn valgrind() -> Result<PathBuf> {
    pinned("valgrind", "valgrind", "3.27.1")
}

/// The path of cosign, at a release that still writes both of its formats.
pub fn cosign() -> Result<PathBuf> {
    pinned("cosign", "cosign", "3.0.4")
}

/// The path of actionlint.
pub fn actionlint() -> Result<PathBuf> {
    single("actionlint", "actionlint", "1.7.12")
}

fn single(program: &str, package: &str, version: &str) -> Result<PathBuf> {
    let by_hand = format!("put {program} on PATH");
    on_path(program).map_or_else(|| from_conda_forge(program, package, version, &by_hand), Ok)
}

/// Like [`single`], for a program whose version matters.
fn pinned(program: &str, package: &str, version: &str) -> Result<PathBuf> {
    from_conda_forge(program, package, version, "install micromamba")
}

fn from_conda_forge(program: &str, package: &str, version: &str, by_hand: &str) -> Result<PathBuf> {
    let (folder, pinned) = (format!("{package}-{version}"), format!("{package}={version}"));
    Ok(install::from_conda_forge(&folder, &[&pinned], &[program], by_hand)?.join(program))
}

/// The OPA that compiles Rego for the daemon. A release carries it, and it is linked statically.
pub fn rego_compiler() -> Result<PathBuf> {
    pinned("opa", "opa", "1.17.0")
}

/// The path of the OPA server at [`OPA_VERSION`].
pub fn opa() -> Result<PathBuf> {
    Ok(from_go_module("opa", OPA_VERSION, &["github.com/open-policy-agent/opa".into()])?
        .join("opa"))
}

fn from_go_module(name: &str, version: &str, packages: &[String]) -> Result<PathBuf> {
    let programs = Vec::from_iter(packages.iter().filter_map(|it| it.rsplit('/').next()));
    install::once(&install::cache_dir()?.join(format!("{name}-{version}")), &programs, |prefix| {
        let mut go = Command::new(go()?);
        go.arg("install").args(packages.iter().map(|it| format!("{it}@v{version}")));
        go.env("GOBIN", prefix.join("bin")).env("CGO_ENABLED", "0");
        Ok(go)
    })
}

pub(crate) fn go() -> Result<PathBuf> {
    match on_path("go") {
        Some(go) => Ok(go),
        None => Ok(install::from_conda_forge("go", &["go"], &["go"], "put go on PATH")?.join("go")),
    }
}
