//! `cargo xtask demo`: drop `.wasm` files into a directory, and a real cluster obeys them.

mod tour;

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use quarterdeck_testbed::{
    Cloud, ControlPlane, Daemon, Scratch, daemon_binary, objects, stock_plugin, try_eventually,
};
use quarterdeck_tools::programs;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

const PLUGIN: &str = "pod-security";

#[derive(Parser)]
struct Options {
    /// Leave everything running until Ctrl-C
    #[arg(long)]
    keep: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    stock_plugin(PLUGIN)?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    // Either way the demo is dropped, which stops its processes and removes its files.
    tokio::select! {
        biased;
        _ = interrupt.recv() => println!(),
        outcome = demo(options.keep) => outcome?,
    }
    println!("Stopped everything and removed the temporary files.");
    Ok(())
}

async fn demo(keep: bool) -> Result<()> {
    let mut stage = Stage::set().await?;
    let pod = objects::privileged_pod("intruder");

    println!("\nAdmission: a privileged pod");
    ensure!(stage.denial(&pod).await?.is_none(), "the pod was denied with no plugin loaded");
    println!("   admitted: there is no policy yet");
    println!("   dropping in {PLUGIN}.wasm");
    let dropped = Instant::now();
    stage.daemon.plugins.install(PLUGIN)?;
    let denial = try_eventually("the pod is denied", async || stage.denial(&pod).await).await?;
    ensure!(denial.contains(&format!("{PLUGIN}: ")), "the pod was refused otherwise: {denial}");
    println!("   in force after {:.1?}, with no restart", dropped.elapsed());
    println!("   denied: {denial}");

    if let Some((cluster, cloud)) = &mut stage.cluster {
        tour::scheduling(cluster, &stage.daemon).await?;
        tour::scale_down(cluster, &stage.daemon).await?;
        tour::pool(cluster, &stage.daemon, cloud).await?;
    }
    tour::topology(&stage.daemon)?;
    println!();

    if keep {
        let files = Scratch::new()?;
        stage.suggest_commands(&pod, &files).await?;
        println!("\nPress Ctrl-C to stop and clean up.");
        std::future::pending::<()>().await;
    }
    Ok(())
}

/// The daemon, and the cluster if one could be had.
struct Stage {
    daemon: Daemon,
    cluster: Option<(ControlPlane, Cloud)>,
}

impl Stage {
    async fn set() -> Result<Self> {
        println!("Starting etcd and kube-apiserver on loopback, with stand-ins for kubelets");
        let cluster = Self::start_cluster().await;
        let daemon = match &cluster {
            Ok((cluster, cloud)) => {
                // Daemons on one machine take turns by the pool's name.
                let pool = cloud.pool(&format!("demo-{}", std::process::id()), &json!({}));
                let config = json!({"pools": [pool], "scaleDown": {"settleTime": "500ms"}});
                Daemon::on(cluster)
                    .kubeconfig(cluster.operator.kubeconfig())
                    .config(&config.to_string())
                    .create_webhooks()
            }
            Err(error) => {
                println!("   No control plane can be had here: {error:#}");
                println!("   Falling back to `quarterdeck run --objects`: there is no cluster,");
                println!("   and the demo sends the reviews that an API server would.");
                Daemon::offline(&[objects::namespace("default")])
            }
        };
        println!("Starting quarterdeck on an empty plugin directory");
        Ok(Self { daemon: daemon.start().await?, cluster: cluster.ok() })
    }

    async fn start_cluster() -> Result<(ControlPlane, Cloud)> {
        let cluster = ControlPlane::start().await?;
        cluster.admin.create(&objects::namespace("quarterdeck")).await?;
        let cloud = Cloud::start(&cluster.admin, &json!({"cpu": 16, "memory": "64Gi"}))?;
        Ok((cluster, cloud))
    }

    /// Tries to create the pod, and deletes it again if that worked.
    async fn denial(&self, pod: &Value) -> Result<Option<String>> {
        let Some((cluster, _)) = &self.cluster else {
            let review = self.daemon.post("/validate", &objects::pod_review(pod)).await?;
            let allowed = review["response"]["allowed"].as_bool().context("no verdict came")?;
            let message = review["response"]["status"]["message"].as_str().unwrap_or_default();
            return Ok((!allowed).then(|| message.to_owned()));
        };
        match cluster.admin.create(pod).await {
            Ok(created) => Ok(cluster.admin.delete(&created).await.map(|_| None)?),
            Err(refusal) => Ok(Some(refusal.message)),
        }
    }

    async fn suggest_commands(&self, pod: &Value, files: &Scratch) -> Result<()> {
        let plugins = self.daemon.plugins.path().display();
        println!("Plugin directory: {plugins}");
        let submit = if let Some((cluster, _)) = &self.cluster {
            let kubeconfig = cluster.admin.kubeconfig().display();
            println!("Kubeconfig: {kubeconfig}");
            format!(
                "{} --kubeconfig {kubeconfig} create --dry-run=server -f {}",
                programs::kubernetes("kubectl")?.display(),
                files.write("pod.json", format!("{pod:#}"))?.display(),
            )
        } else {
            format!(
                "curl --cacert {} -H 'Content-Type: application/json' -d @{} https://{}/validate",
                files.write("ca.crt", self.daemon.authority().await?)?.display(),
                files.write("review.json", format!("{:#}", objects::pod_review(pod)))?.display(),
                self.daemon.webhook_address(),
            )
        };
        let configure = |yaml| format!("echo '{yaml}' > {plugins}/{PLUGIN}.yaml");
        println!("\nIn another terminal, try:");
        for (purpose, command) in [
            ("Submit the pod, now and after each change", submit),
            (
                "See how the plugins are",
                format!(
                    "{} status --admin {}",
                    daemon_binary()?.display(),
                    self.daemon.admin_address()
                ),
            ),
            ("Ask for more", configure("settings: {level: restricted}")),
            ("Only watch", configure("mode: monitor")),
            ("Take the policy away", format!("rm {plugins}/{PLUGIN}.*")),
        ] {
            println!("  # {purpose}\n  {command}");
        }
        Ok(())
    }
}
