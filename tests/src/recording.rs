//! A decision log with all five interfaces in it, from the stock plugins.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use quarterdeck_tools::workspace;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::{PluginDir, Scratch, daemon_binary, objects};

/// Has `eval` record at least `count` decisions for each interface. Returns the log and the plugins.
pub fn record_every_interface(files: &Scratch, count: usize) -> Result<(PathBuf, PluginDir)> {
    let (plugins, random) = (PluginDir::new()?, &mut ChaCha8Rng::seed_from_u64(8));
    ["pod-security", "node-score", "deletion-cost", "pool-autoscaler"]
        .iter()
        .try_for_each(|it| plugins.install(it))?;
    plugins.install_with("numa-policy", "settings: {policy: tightest-fit}")?;

    let owned = |object, kind: &str, name: &str| {
        let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "controller": true});
        objects::merged(object, &json!({"metadata": {"ownerReferences": [owner]}}))
    };
    let set = objects::merged(
        objects::deployment("web", 40),
        &json!({"kind": "ReplicaSet", "metadata": {"name": "web-1", "uid": "web-1"}}),
    );
    let mut cluster = vec![owned(set, "Deployment", "web")];
    cluster.extend((0..100).map(|at| objects::node(&format!("n{at}"))));
    cluster.extend((0..40).map(|at| {
        let running = json!({
            "metadata": {"annotations": {"jobs": (f64::from(random.random_range(0..9)) / 7.0).to_string()}},
            "spec": {"nodeName": format!("n{}", at % 13)},
            "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
        });
        owned(objects::merged(objects::pod_asking(&format!("web-{at}"), "any", &json!({"cpu": "300m"})), &running), "ReplicaSet", "web-1")
    }));
    files.write("cluster.json", list(cluster))?;

    let mut each = |make: &dyn Fn(&mut ChaCha8Rng, usize) -> Value| {
        Vec::from_iter((0..count).map(|at| make(random, at)))
    };
    let pods = each(&|random, at| {
        let cpu = json!({"cpu": format!("{}m", random.random_range(1..900))});
        let mut pod = objects::pod_asking(&format!("p{at}"), "any", &cpu);
        pod["spec"]["hostPID"] = random.random_bool(0.3).into();
        pod
    });
    let machines = each(&|random, _| {
        let free = [(); 4].map(|()| random.random_range(0..9));
        json!({"numa_nodes": [0, 1, 2, 5], "resources": {"cpu": {"request": random.random_range(1..20), "total": [8, 8, 8, 8], "free": free}}})
    });
    let loaded = json!({"metadata": {"annotations": {"quarterdeck.dev/load": "annotation:jobs"}}});
    let workloads = each(&|random, _| {
        objects::merged(objects::deployment("web", random.random_range(0..40)), &loaded)
    });
    let jobs = each(
        &|random, at| json!({"at": format!("{}m", 120 * at + random.random_range(0..120)), "runs": "30m"}),
    );
    let inputs = [
        ("admission", list(pods.clone())),
        ("scheduling", list(pods)),
        ("topology", Value::from(machines).to_string()),
        ("scale-down", list(workloads)),
        // Each job takes several decisions.
        ("pool-sizing", json!({"jobs": jobs[..count.div_ceil(3)]}).to_string()),
    ];
    for (interface, input) in inputs {
        let mut eval = Command::new(daemon_binary()?);
        eval.args(["eval", interface, "--record", "log", "--objects", "cluster.json"])
            .arg(files.write("input.json", input)?);
        eval.arg("--plugins")
            .arg(plugins.path())
            .arg("--config")
            .arg(workspace::root().join("deploy/tofu-pool/quarterdeck.yaml"));
        let output = eval
            .env("QUARTERDECK_CACHE_DIR", workspace::target_dir().join("tmp/compiled"))
            .current_dir(files.path())
            .output()?;
        ensure!(
            matches!(output.status.code(), Some(0 | 1)),
            "{interface}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
    }

    let log = files.path().join("log");
    let text = std::fs::read_to_string(&log)?;
    for interface in ["admission", "scheduling", "topology", "scale-down", "pool-sizing"] {
        let recorded = text.matches(&format!(r#""interface":"{interface}""#)).count();
        ensure!(recorded >= count, "only {recorded} {interface} decisions were recorded");
    }
    Ok((log, plugins))
}

fn list(items: Vec<Value>) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()
}
