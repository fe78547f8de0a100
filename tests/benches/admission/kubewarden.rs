//! One Kubewarden policy, in Quarterdeck and in Kubewarden's own server.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use quarterdeck_testbed::figures::{Report, resident_megabytes};
use quarterdeck_testbed::http::{Certificate, Endpoint};
use quarterdeck_testbed::kubewarden::annotated;
use quarterdeck_testbed::workbench::Workbench;
use quarterdeck_testbed::{
    Daemon, PluginDir, Process, Scratch, free_address, objects, retry_taken_ports,
};
use quarterdeck_tools::workspace;
use serde_json::json;

use crate::load::{self, Options, Review, Webhook};
use crate::rounds::{Against, Contender};

pub async fn measure(
    options: &Options,
    server: &Path,
    against: &Against,
    report: &mut Report,
) -> Result<()> {
    let (module, files) = (build()?, Scratch::new()?);
    let (_process, peer) =
        retry_taken_ports(async || start_peer(server, &module, &files).await).await?;
    let (daemon, mut other) = (start(None, &module).await?, None);
    let mut servers = vec![
        Contender::new(
            "kubewarden_policy",
            "Quarterdeck with a Kubewarden policy",
            Webhook::of(&daemon).await?,
        ),
        Contender::new("policy_server", "policy-server", peer),
    ];
    if let Some(binary) = &against.binary {
        let webhook = Webhook::of(other.insert(start(Some(binary), &module).await?)).await?;
        servers.push(Contender::new("against_kubewarden_policy", "The other binary", webhook));
    }
    for Contender { name, subject, .. } in &servers {
        let denial = subject.denial(&Review::of(&objects::privileged_pod("bad"))).await?;
        let is_right = denial.as_ref().is_some_and(|it| it.contains("a container is privileged"));
        ensure!(is_right, "{name} answers {denial:?} about a privileged pod");
    }

    let rounds = load::race(options, &servers, report).await?;
    let pair = |other| ["kubewarden_policy", other];
    rounds.judge(
        report,
        "throughput_over_kubewarden",
        "Throughput over policy-server's",
        pair("policy_server"),
        5.0,
    );
    rounds.compare(
        report,
        "kubewarden_policy_over_against",
        "Throughput over the other binary's",
        pair("against_kubewarden_policy"),
    );
    for Contender { key, name, subject } in &servers {
        let memory = resident_megabytes(subject.process)?;
        report.add(&format!("{key}_rss_mb"), &format!("{name}: resident memory, MB"), memory);
    }
    Ok(())
}

fn build() -> Result<Vec<u8>> {
    eprintln!("Building a Kubewarden policy");
    let bench = Workbench::new()?;
    bench.copy(&workspace::root().join("tests/kubewarden/rust"))?;
    bench.run(
        "cd rust; export CARGO_TARGET_DIR=$CARGO_TARGET_DIR-kubewarden CARGO_BUILD_TARGET=wasm32-unknown-unknown
         cargo build --quiet --locked --release --example unprivileged
         cp $CARGO_TARGET_DIR/$CARGO_BUILD_TARGET/release/examples/unprivileged.wasm ..",
    )?;
    let module = fs::read(bench.files.path().join("unprivileged.wasm"))?;
    Ok(annotated(&module, &json!({"mutating": false, "executionMode": "kubewarden-wapc"})))
}

async fn start(binary: Option<&Path>, module: &[u8]) -> Result<Daemon> {
    let plugins = PluginDir::new()?;
    plugins.install_bytes("unprivileged", module)?;
    Daemon::offline(&[]).binary(binary).plugin_dir(plugins).cold_cache().start().await
}

async fn start_peer(server: &Path, module: &[u8], files: &Scratch) -> Result<(Process, Webhook)> {
    let url = format!("file://{}", files.write("unprivileged.wasm", module)?.display());
    let policies = json!({"unprivileged": {"module": url, "settings": {}}}).to_string();
    let (address, probe, certificate) =
        (free_address()?, free_address()?, Certificate::generate(files)?);
    let mut command = Command::new(server);
    command.current_dir(files.path()).arg("--policies").arg(files.write("policies.yml", policies)?);
    command.args(["--addr", &address.ip().to_string(), "--port", &address.port().to_string()]);
    command.args(["--readiness-probe-port", &probe.port().to_string()]);
    command.arg("--cert-file").arg(&certificate.file).arg("--key-file").arg(&certificate.key_file);
    // At its default level it would log every request.
    command.args(["--log-level", "error", "--ignore-kubernetes-connection-failure"]);
    // With these empty files it reaches neither a cluster nor Sigstore.
    command.env("KUBECONFIG", files.write("kubeconfig", "")?);
    command.arg("--sigstore-trust-config").arg(files.write("trust.json", "{}")?);
    let mut process = Process::spawn("policy-server", &mut command)?;
    let endpoint = Endpoint::tls(address, &certificate.pem)?;
    process.wait_until("listens", async |_| endpoint.connect().await.is_ok()).await?;
    let webhook = Webhook { endpoint, path: "/validate/unprivileged", process: process.id() };
    Ok((process, webhook))
}
