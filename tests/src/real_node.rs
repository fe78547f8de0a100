//! A real kubelet, containerd and runc, in namespaces of their own. It needs root.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use quarterdeck_tools::programs;
use serde_json::{Value, json};

use crate::objects::name;
use crate::{Process, Scratch};

const CGROUPS: &str = "/sys/fs/cgroup";

/// The node `real`. Unless it has joined a cluster it runs static pods, whose names get `-real` added.
pub struct RealNode {
    process: Process,
    tools: PathBuf,
    files: Scratch,
}

impl RealNode {
    /// Starts it with no pods.
    pub async fn start() -> Result<Self> {
        Self::launch(Some(Vec::new())).await
    }

    /// Starts it as a node of a cluster, in this thread's network namespace. Its pods get addresses.
    pub(crate) async fn join(kubeconfig: &Path, address: &str) -> Result<Self> {
        let args =
            [format!("--kubeconfig={}", kubeconfig.display()), format!("--node-ip={address}")];
        Self::launch(Some(args.into())).await
    }

    /// Starts it with no kubelet, for a test that calls the [runtime](Self::cri_socket) itself.
    pub async fn without_kubelet() -> Result<Self> {
        Self::launch(None).await
    }

    async fn launch(kubelet_args: Option<Vec<String>>) -> Result<Self> {
        let (files, tools) = (Scratch::new()?, programs::containerd()?);
        let folder = files.path().display();
        let joins = kubelet_args.as_ref().is_some_and(|it| !it.is_empty());
        let cni = if joins { programs::cni_plugins()? } else { PathBuf::from("/opt/cni/bin") };
        let cni = cni.display();
        fs::create_dir(files.path().join("cni"))?;
        if joins {
            let ipam = json!({"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]});
            let network = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": ipam}]});
            files.write("cni/pods.conflist", network.to_string())?;
        }
        files.write(
            "containerd.toml",
            format!(
                r#"version = 2
root = "/var/lib/containerd"
state = "/run/containerd"
grpc.address = "{folder}/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "example.com/app:1"
restrict_oom_score_adj = true
disable_apparmor = true
cni.conf_dir = "{folder}/cni"
cni.bin_dir = "{cni}"
[plugins."io.containerd.nri.v1.nri"]
disable = false
socket_path = "{folder}/nri.sock"
"#
            ),
        )?;
        let kubelet = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": format!("unix://{folder}/containerd.sock"),
            "staticPodPath": files.path().join("pods"),
            "fileCheckFrequency": "1s",
            "podLogsDir": files.path().join("logs"),
            "resolvConf": "",
            "enableServer": false,
            "authentication": {"webhook": {"enabled": false}},
            "authorization": {"mode": "AlwaysAllow"},
            "cgroupDriver": "cgroupfs",
            "failSwapOn": false,
            "makeIPTablesUtilChains": false,
            "evictionHard": {"memory.available": "1Mi"},
            "imageGCHighThresholdPercent": 100,
            "enforceNodeAllocatable": [],
        });
        files.write("kubelet.json", kubelet.to_string())?;
        fs::create_dir(files.path().join("pods"))?;

        let mut command = Command::new("unshare");
        command.args((!joins).then_some("--net"));
        command.args(["--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "sh"]);
        command.arg(files.write("real_node.sh", include_str!("real_node.sh"))?).arg(files.path());
        let mut when_ready = "The runtime is ready";
        if let Some(args) = kubelet_args {
            command.arg(programs::kubelet()?).args(args);
            when_ready = "Starting kubelet main sync loop";
        }
        let path =
            [tools.clone(), programs::container_runtime()?].map(|it| it.display().to_string());
        command.env("PATH", format!("{}:{}", path.join(":"), std::env::var("PATH")?));
        let mut process = Process::spawn("node", &mut command)?;
        process.wait_for_log(when_ready).await?;
        Ok(Self { process, tools, files })
    }

    /// The runtime's CRI socket.
    pub fn cri_socket(&self) -> PathBuf {
        self.files.path().join("containerd.sock")
    }

    /// The runtime's NRI socket.
    pub fn nri_socket(&self) -> PathBuf {
        self.files.path().join("nri.sock")
    }

    /// The kubelet's root directory.
    pub fn kubelet_dir(&self) -> PathBuf {
        self.files.path().join("kubelet")
    }

    /// What the kubelet and containerd have printed.
    pub fn log(&self) -> String {
        self.process.log()
    }

    /// What the containers of a pod have printed, unless the kubelet has removed that.
    pub fn log_of(&self, pod: &Value) -> String {
        let uid = pod["metadata"]["uid"].as_str().unwrap_or("none");
        let own = folders(&self.files.path().join("logs"))
            .into_iter()
            .filter(|it| it.to_string_lossy().contains(uid));
        let files = own.flat_map(fs::read_dir).flatten().flatten();
        files.flat_map(|it| fs::read_to_string(it.path())).collect()
    }

    /// Gives the runtime the image in an OCI archive.
    pub fn import(&self, archive: &Path) -> Result<()> {
        quarterdeck_tools::output(self.ctr().args(["images", "import"]).arg(archive)).map(drop)
    }

    /// Runs a pod of the image `example.com/app:1`, which sleeps.
    pub fn add(&self, pod: &Value) -> Result<()> {
        let spec = json!({"spec": {"hostNetwork": true, "terminationGracePeriodSeconds": 1}});
        let draft =
            self.files.write("draft", crate::objects::merged(pod.clone(), &spec).to_string())?;
        Ok(fs::rename(draft, self.manifest(name(pod)))?)
    }

    /// Ends a pod.
    pub fn remove(&self, pod: &str) -> Result<()> {
        Ok(fs::remove_file(self.manifest(pod))?)
    }

    /// Kills containerd, which then starts again. Containers go on running.
    pub fn restart_runtime(&self) -> Result<()> {
        self.files.write("restart", "").map(drop)
    }

    /// The CPUs in the cgroup of a pod's running container `app`.
    pub fn cpuset(&self, pod: &str) -> Result<String> {
        let filter = format!(
            r#"labels."io.kubernetes.pod.name"~="^{pod}(-real)?$",labels."io.kubernetes.container.name"==app"#
        );
        let ids = quarterdeck_tools::output(self.ctr().args(["containers", "ls", "-q", &filter]))?;
        Self::cpuset_under("kubepods", &Vec::from_iter(ids.lines()))
    }

    /// The CPUs of whichever of these containers has a cgroup, at any depth under a top one.
    pub fn cpuset_under(top: &str, ids: &[&str]) -> Result<String> {
        let roots = ["cpuset", ""].map(|root| Path::new(CGROUPS).join(root).join(top));
        let mut cgroups = roots.iter().flat_map(|root| folders(root));
        let cgroup =
            cgroups.find(|it| ids.iter().any(|id| it.ends_with(id))).context("it has no cgroup")?;
        Ok(fs::read_to_string(cgroup.join("cpuset.cpus"))?.trim().to_owned())
    }

    fn ctr(&self) -> Command {
        let mut ctr = Command::new(self.tools.join("ctr"));
        ctr.arg("--address").arg(self.cri_socket()).args(["--namespace", "k8s.io"]);
        ctr
    }

    fn manifest(&self, pod: &str) -> PathBuf {
        self.files.path().join(format!("pods/{pod}.json"))
    }
}

/// Whether this process is root. In CI it is an error if it is not.
pub fn may_run_a_real_node() -> Result<bool> {
    let is_root = rustix::process::geteuid().is_root();
    if !is_root {
        ensure!(std::env::var_os("CI").is_none(), "this test needs root");
        let notice = b"SKIPPED, since a real node needs root: ";
        std::io::Write::write_all(&mut std::io::stderr(), notice)?;
    }
    Ok(is_root)
}

/// A folder and all that are in it, the deepest first.
fn folders(root: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(root) else { return Vec::new() };
    entries.flatten().flat_map(|entry| folders(&entry.path())).chain([root.into()]).collect()
}
