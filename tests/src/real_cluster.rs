//! A cluster of one real node, with a CNI and kube-proxy, in a network namespace of its own.

use std::os::unix::fs::symlink;
use std::process::Command;

use anyhow::Result;
use quarterdeck_tools::programs;
use serde_json::json;
use tokio::sync::{Mutex, MutexGuard};

use crate::network::{ADDRESS, Network};
use crate::{ControlPlane, Process, RealNode, Scratch, User, objects, try_eventually};

/// Kubelets share the machine's cgroups, and each would remove those of the other's pods.
static TURN: Mutex<()> = Mutex::const_new(());

/// As on GKE, a critical pod needs a quota that names its class.
const QUOTA_RULES: &str = "
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: ResourceQuota
    configuration:
      apiVersion: apiserver.config.k8s.io/v1
      kind: ResourceQuotaConfiguration
      limitedResources:
        - resource: pods
          matchScopes:
            - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
";

/// It has no DNS, and can pull no image. It needs root, and a runtime of one thread.
pub struct RealCluster {
    // Fields are dropped in this order.
    /// The only node.
    pub node: RealNode,
    _proxy: Process,
    /// With kube-scheduler and every controller but that of the nodes' lifecycle.
    pub control_plane: ControlPlane,
    _files: Scratch,
    _network: Network,
    _turn: MutexGuard<'static, ()>,
}

impl RealCluster {
    /// The address of the node and of the control plane.
    pub const ADDRESS: &str = ADDRESS;

    /// Starts it, and moves this thread into its network. It returns once the node is ready.
    pub async fn start() -> Result<Self> {
        let turn = TURN.lock().await;
        programs::kubernetes("etcd")?;
        for install in [
            programs::helm,
            programs::containerd,
            programs::kubelet,
            programs::iptables,
            programs::cni_plugins,
        ] {
            install()?;
        }
        let (network, files) = (Network::enter().await?, Scratch::new()?);
        let mut control_plane = ControlPlane::start_with(&[
            "--bind-address=0.0.0.0",
            &format!("--advertise-address={ADDRESS}"),
            "--endpoint-reconciler-type=lease",
            "--disable-admission-plugins=TaintNodesByCondition",
            &format!(
                "--admission-control-config-file={}",
                files.write("quota.yaml", QUOTA_RULES)?.display()
            ),
        ])
        .await?;
        control_plane.start_controllers(&["*"]).await?;
        control_plane.start_scheduler("default-scheduler", &json!({})).await?;
        let operator = &control_plane.operator;
        let node = RealNode::join(operator.kubeconfig(), ADDRESS).await?;
        try_eventually("the node is ready", async || {
            let node = operator.get(&objects::node("real")).await?;
            anyhow::Ok(objects::is_ready(&node))
        })
        .await?;
        let proxy = start_proxy(operator, &files).await?;
        Ok(Self {
            node,
            _proxy: proxy,
            control_plane,
            _files: files,
            _network: network,
            _turn: turn,
        })
    }
}

async fn start_proxy(user: &User, files: &Scratch) -> Result<Process> {
    let iptables = programs::iptables()?;
    for name in ["iptables", "iptables-save", "iptables-restore"] {
        symlink(&iptables, files.path().join(name))?;
    }
    let libraries = iptables.with_file_name("../lib");
    let mut command = Command::new(programs::kube_proxy()?);
    command.env("PATH", files.path()).env("XTABLES_LOCKFILE", files.path().join("lock"));
    command.env("XTABLES_LIBDIR", libraries.join("xtables")).env("LD_LIBRARY_PATH", libraries);
    command.arg("--kubeconfig").arg(user.kubeconfig());
    // The size of the table of connections belongs to the whole machine.
    command.args([
        "--hostname-override=real",
        "--proxy-mode=iptables",
        "--conntrack-max-per-core=0",
    ]);
    let mut proxy = Process::spawn("kube-proxy", &mut command)?;
    proxy.wait_for_log("Caches are synced").await?;
    Ok(proxy)
}
