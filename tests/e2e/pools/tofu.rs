//! The real OpenTofu, with the example module and a remote backend that locks.

use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::Router;
use axum::routing::any;
use http::{Method, StatusCode};
use quarterdeck_testbed::{ControlPlane, Daemon, Scratch, eventually, objects};
use quarterdeck_tools::{programs, workspace};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::{EAGER, PLUGIN, control_plane, finish, job, until_event, until_phases};
use crate::scheduling::with_spec;

#[derive(Default)]
struct Backend {
    state: String,
    lock: Option<String>,
    /// As when the holder is cut off before it can.
    ignores_unlock: bool,
}

struct Rig {
    cluster: ControlPlane,
    daemon: Daemon,
    module: Scratch,
    backend: Arc<Mutex<Backend>>,
    _server: JoinSet<std::io::Result<()>>,
}

fn answer(backend: &mut Backend, method: &Method, body: String) -> (StatusCode, String) {
    match (method.as_str(), &backend.lock) {
        ("GET", _) if backend.state.is_empty() => return (StatusCode::NOT_FOUND, body),
        ("GET", _) => return (StatusCode::OK, backend.state.clone()),
        ("LOCK", Some(holder)) => return (StatusCode::LOCKED, holder.clone()),
        ("LOCK", None) => backend.lock = Some(body),
        ("UNLOCK", _) if backend.ignores_unlock => {}
        ("UNLOCK", _) => backend.lock = None,
        _ => backend.state = body,
    }
    (StatusCode::OK, String::new())
}

async fn start(name: &str, controllers: &[&str], yaml: &str) -> Result<Rig> {
    let (cluster, module, backend) =
        (control_plane(controllers).await?, Scratch::new()?, Arc::<Mutex<Backend>>::default());
    let (listener, shared, mut server) =
        (TcpListener::bind("127.0.0.1:0").await?, backend.clone(), JoinSet::new());
    let url = format!("http://{}/", listener.local_addr()?);
    let routes = Router::new().route(
        "/",
        any(async move |method: Method, body: String| {
            answer(&mut shared.lock().unwrap(), &method, body)
        }),
    );
    server.spawn(axum::serve(listener, routes).into_future());

    let example = workspace::root().join("deploy/tofu-pool");
    for file in ["main.tf", "terraform.tfvars"] {
        fs::copy(example.join(file), module.path().join(file))?;
    }
    let http = json!({"address": url, "lock_address": url, "unlock_address": url});
    module
        .write("backend.tf.json", json!({"terraform": {"backend": {"http": http}}}).to_string())?;
    let kubectl = programs::kubernetes("kubectl")?;
    let env = json!({
        "KUBECONFIG": cluster.admin.kubeconfig(),
        "KUBECACHEDIR": module.path().join("cache"),
        "PATH": format!("{}:{}", kubectl.parent().unwrap_or(Path::new("")).display(), std::env::var("PATH")?),
    });
    let mut config: Value =
        quarterdeck_formats::config::parse(&fs::read(example.join("quarterdeck.yaml"))?)?;
    let tofu = json!({"directory": module.path(), "program": programs::tofu()?, "env": env});
    let change =
        json!({"name": name, "drainWait": "300ms", "backoff": "200ms", "driver": {"tofu": tofu}});
    config["pools"][0] = objects::merged(config["pools"][0].take(), &change);
    let daemon =
        Daemon::on(&cluster).config(&config.to_string()).plugin_with(PLUGIN, yaml).start().await?;
    Ok(Rig { cluster, daemon, module, backend, _server: server })
}

fn benchmark(name: &str) -> Value {
    with_spec(
        job(name),
        json!({"nodeSelector": {"workload": "benchmark"}, "tolerations": [{"key": "benchmark", "operator": "Exists"}]}),
    )
}

async fn until_only_the_permanent_node(rig: &Rig, pool: &str) -> Result<()> {
    until_phases(&rig.cluster, pool, &[]).await;
    let nodes = rig.cluster.admin.list("v1", "Node", "").await?;
    assert_eq!(Vec::from_iter(nodes.iter().map(objects::name)), ["permanent"]);
    let state = rig.backend.lock().unwrap().state.clone();
    assert!(state.contains("permanent") && !state.contains(&format!("{pool}-")), "{state}");
    Ok(())
}

#[tokio::test]
async fn real_jobs_wait_at_zero_run_on_one_node_and_the_pool_returns_to_zero() -> Result<()> {
    let rig =
        start("jobs", &["job"], "settings: {batchSize: 2, sequential: true, idleTime: 3s}").await?;
    let admin = &rig.cluster.admin;
    let template =
        json!({"spec": with_spec(benchmark(""), json!({"restartPolicy": "Never"}))["spec"]});
    let jobs = ["one", "two"].map(|name| {
        with_spec(
            objects::reference("batch/v1", "Job", "default", name),
            json!({"template": template}),
        )
    });
    admin.create_all(jobs.clone()).await?;
    let mut nodes = Vec::new();
    for _ in &jobs {
        let running = eventually("a job runs", async || {
            anyhow::Ok(
                admin
                    .list("v1", "Pod", "")
                    .await?
                    .into_iter()
                    .find(|it| it["status"]["phase"] == "Running"),
            )
        })
        .await;
        finish(&rig.cluster, &job(objects::name(&running))).await?;
        nodes.push(running["spec"]["nodeName"].clone());
    }
    admin.kubectl(&["wait", "jobs", "--all", "--for=condition=Complete", "--timeout=120s"]).await?;
    assert_eq!(nodes[0], nodes[1]);
    until_only_the_permanent_node(&rig, "jobs").await?;
    assert!(rig.daemon.log().contains("Apply complete!"));

    // Someone takes the permanent machine out of the files, and does not apply that.
    rig.module.write("terraform.tfvars", "")?;
    admin.create_all(["three", "four"].map(benchmark)).await?;
    until_event(
        &rig.cluster,
        "DriverFailed",
        r#"refusing a plan that would destroy or replace terraform_data.join["permanent"]"#,
    )
    .await;
    assert_eq!(admin.list("v1", "Node", "").await?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn someone_elses_lock_is_respected_and_its_own_is_removed_after_a_kill_in_an_apply()
-> Result<()> {
    let mut rig = start("locks", &[], EAGER).await?;
    let theirs = json!({"ID": "theirs", "Who": "someone@elsewhere", "Created": k8s_openapi::jiff::Timestamp::now().to_string()});
    rig.backend.lock().unwrap().lock = Some(theirs.to_string());
    // Each machine's last step waits for a file, so that the apply is still going when it has joined.
    let wait =
        json!({"local-exec": {"command": "touch waiting; until [ -e go ]; do sleep 0.1; done"}});
    let pooled = r#"${{for name, it in var.worker_nodes : name => it if name != "permanent"}}"#;
    let slow =
        json!({"for_each": pooled, "depends_on": ["terraform_data.join"], "provisioner": [wait]});
    rig.module.write(
        "slow.tf.json",
        json!({"resource": {"terraform_data": {"slow": slow}}}).to_string(),
    )?;
    let pod = rig.cluster.admin.create(&benchmark("job")).await?;
    until_event(&rig.cluster, "DriverFailed", "Error acquiring the state lock").await;
    eventually("it has tried again", async || {
        anyhow::Ok(
            rig.daemon
                .metric("quarterdeck_pool_driver_runs_total", &[("result", "failed")])
                .await?
                >= 2.0,
        )
    })
    .await;
    assert_eq!(rig.backend.lock().unwrap().lock.take(), Some(theirs.to_string()));

    eventually("the apply is under way", async || rig.module.path().join("waiting").exists()).await;
    let node = until_phases(&rig.cluster, "locks", &["ready"]).await;
    rig.backend.lock().unwrap().ignores_unlock = true;
    rig.daemon.kill();
    let lock = std::env::temp_dir()
        .join(format!("quarterdeck-{}-pool-locks.lock", rustix::process::getuid().as_raw()));
    eventually("tofu has ended", async || {
        fs::File::open(&lock).is_ok_and(|file| file.try_lock().is_ok())
    })
    .await;
    // It lived to save the machine, although nobody was reading what it printed.
    let saved: Value = serde_json::from_str(&rig.backend.lock().unwrap().state)?;
    assert!(
        saved["resources"].as_array().unwrap().iter().any(|it| it["name"] == "slow"),
        "{saved}"
    );
    rig.backend.lock().unwrap().ignores_unlock = false;
    rig.module.write("go", "")?;
    rig.daemon.restart().await?;
    eventually("the run is repeated", async || {
        anyhow::Ok(
            rig.daemon.metric("quarterdeck_pool_driver_runs_total", &[("result", "ok")]).await?
                >= 1.0,
        )
    })
    .await;
    assert!(rig.daemon.log().contains("removing the pool's own stale lock"));
    assert_eq!(until_phases(&rig.cluster, "locks", &["ready"]).await, node);
    finish(&rig.cluster, &pod).await?;
    until_only_the_permanent_node(&rig, "locks").await
}
