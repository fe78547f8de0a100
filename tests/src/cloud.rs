//! Machines for the command driver to make. Each joins the cluster as a Node.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::objects::{merged, name, node_with};
use crate::{Scratch, User};

const POLL: Duration = Duration::from_millis(20);
const SLOW_JOIN: Duration = Duration::from_secs(2);
const NODE_PATCH: &str = "node-patch.json";

/// Flags change what it does. `fail-before-create` and `hang-after-delete`, and the like for either
/// side of any verb, act on the driver's commands. With `no-join`, machines do not join, and with
/// `slow-join` they take two seconds.
pub struct Cloud {
    files: Scratch,
    mishaps: Arc<Mutex<Vec<String>>>,
    _machines: JoinSet<()>,
}

impl Cloud {
    /// Its nodes really have these resources.
    pub fn start(admin: &User, resources: &Value) -> Result<Self> {
        let (files, mishaps, mut machines) = (Scratch::new()?, Arc::default(), JoinSet::new());
        files.write("cloud.sh", include_str!("cloud.sh"))?;
        fs::create_dir(files.path().join("machines"))?;
        machines.spawn(run(
            admin.clone(),
            files.path().into(),
            resources.clone(),
            Arc::clone(&mishaps),
        ));
        Ok(Self { files, mishaps, _machines: machines })
    }

    /// A pool of these machines with short waits, and with a merge patch applied.
    pub fn pool(&self, name: &str, patch: &Value) -> Value {
        let (script, folder) = (self.files.path().join("cloud.sh"), self.files.path());
        let command = json!({
            "create": ["sh", script, folder, "create", "{name}"],
            "delete": ["sh", script, folder, "delete", "{name}"],
            "list": ["sh", script, folder, "list"],
        });
        let pool = json!({
            "name": name,
            "maximum": 4,
            "drainWait": "300ms",
            "backoff": "100ms",
            "template": {"resources": {"cpu": 16, "memory": "64Gi"}},
            "driver": {"command": command},
        });
        merged(pool, patch)
    }

    /// Makes new nodes join with these taints, as the kubelet's `--register-with-taints` does.
    pub fn register_with_taints(&self, taints: &Value) -> Result<()> {
        let patch = json!({"spec": {"taints": taints}});
        Ok(fs::write(self.files.path().join(NODE_PATCH), patch.to_string())?)
    }

    /// The folder that the driver's commands read and write.
    pub fn folder(&self) -> &Path {
        self.files.path()
    }

    /// Raises or lowers a flag.
    pub fn set(&self, flag: &str, is_raised: bool) -> Result<()> {
        let file = self.files.path().join(flag);
        if is_raised {
            fs::write(file, "")?;
        } else if file.exists() {
            fs::remove_file(file)?;
        }
        Ok(())
    }

    /// The names of the machines that exist.
    pub fn machines(&self) -> BTreeSet<String> {
        machines(self.files.path())
    }

    /// When each call of a verb began, in nanoseconds since 1970, and the name that it was given.
    pub fn calls(&self, verb: &str) -> Vec<(u128, String)> {
        let calls = fs::read_to_string(self.files.path().join("calls")).unwrap_or_default();
        let parse = |line: &str| {
            let (time, name) = line.split_once(&format!(" {verb} "))?;
            Some((time.parse().ok()?, name.to_owned()))
        };
        calls.lines().filter_map(parse).collect()
    }

    /// The id of a process that has begun to hang since the last call.
    pub fn take_hanging(&self) -> Option<u32> {
        let file = self.files.path().join("hanging");
        let id = fs::read_to_string(&file).ok()?.trim().parse().ok()?;
        fs::remove_file(file).ok().map(|()| id)
    }

    /// What must never happen: pods whose machine was destroyed under them, and machines made twice.
    pub fn mishaps(&self) -> Vec<String> {
        self.mishaps.lock().expect("no holder of the lock panics").clone()
    }
}

fn machines(folder: &Path) -> BTreeSet<String> {
    let entries = fs::read_dir(folder.join("machines")).into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
}

fn node(folder: &Path, machine: &str, resources: &Value) -> Value {
    let patch =
        fs::read(folder.join(NODE_PATCH)).ok().and_then(|it| serde_json::from_slice(&it).ok());
    patch.iter().fold(node_with(machine, resources), merged)
}

async fn run(admin: User, folder: PathBuf, resources: Value, mishaps: Arc<Mutex<Vec<String>>>) {
    let (mut joined, mut doubled) = (BTreeSet::<String>::new(), BTreeSet::new());
    loop {
        tokio::time::sleep(POLL).await;
        let (now, mut found) = (machines(&folder), Vec::new());
        for machine in &now {
            let times = fs::read_to_string(folder.join("machines").join(machine))
                .unwrap_or_default()
                .lines()
                .count();
            found.extend(
                (times > 1 && doubled.insert(machine.clone()))
                    .then(|| format!("{machine} was made twice")),
            );
            let made =
                fs::metadata(folder.join("machines").join(machine)).and_then(|it| it.modified());
            let has_booted = made.is_ok_and(|it| it.elapsed().is_ok_and(|age| age >= SLOW_JOIN));
            if !joined.contains(machine)
                && (has_booted || !folder.join("slow-join").exists())
                && !folder.join("no-join").exists()
                && admin.create(&node(&folder, machine, &resources)).await.is_ok()
            {
                joined.insert(machine.clone());
            }
        }
        for gone in Vec::from_iter(joined.extract_if(.., |machine| !now.contains(machine))) {
            for pod in admin.list("v1", "Pod", "").await.unwrap_or_default() {
                let is_job = pod["metadata"]["ownerReferences"][0]["kind"] != "DaemonSet"
                    && pod["status"]["phase"] != "Succeeded";
                found.extend(
                    (is_job && pod["spec"]["nodeName"] == gone)
                        .then(|| format!("{} was killed", name(&pod))),
                );
            }
        }
        mishaps.lock().expect("no holder of the lock panics").extend(found);
    }
}
