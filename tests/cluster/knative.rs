//! Knative Serving's own controller, autoscaler and queue-proxy shrink a revision that has long requests.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::{Result, ensure};
use quarterdeck_testbed::chart::helm;
use quarterdeck_testbed::objects::{self, merged};
use quarterdeck_testbed::{Process, RealCluster, User, eventually};
use quarterdeck_tools::image::Variant;
use quarterdeck_tools::programs;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::images::Image;
use crate::installation::Installation;

const SYSTEM: &str = "knative-serving";
const REVISION: &str = "serving.knative.dev/revision";

/// Answers a request once its body has come, so that the client decides how long a request takes.
const SERVER: &str = r#"mkdir /tmp/cgi-bin && cd /tmp
printf '#!/bin/sh\nhead -c 1 >/dev/null\nprintf "Content-Length: 0\\r\\n\\r\\n"\n' >cgi-bin/work
chmod +x cgi-bin/work && exec busybox httpd -f -p 8080"#;

#[tokio::test]
#[ignore = "`cargo xtask compat` runs it"]
async fn a_revision_loses_its_idle_pods_and_no_request() -> Result<()> {
    let queue = Image::of(&programs::knative()?.join("queue"), &[], "queue", Variant::Plain)?;
    let busybox = programs::container_runtime()?.join("busybox");
    let app = Image::of(&busybox, &[], "busybox", Variant::Shell)?;
    let release = Installation::not_yet_made(&[&queue.archive, &app.archive]).await?;
    let admin = &release.admin;
    let plugin = json!({
        "source": "stock:deletion-cost",
        "workloads": {"selector": {"matchExpressions": [{"key": REVISION, "operator": "Exists"}]}},
        "settings": {"protect": {"maxHold": "1h"}},
    });
    let values = json!({"replicas": 1, "scaleDown": {"enabled": true}, "plugins": {"deletion-cost": plugin}});
    helm(admin, "install", &values).await?;
    let _knative = start_knative(&release.cluster.control_plane.operator, &queue.name).await?;
    release.until_rolled_out().await?;
    release.until_scale_down_is_guided().await?;
    admin.create(&configuration(&app.name)).await?;

    // At two requests for each pod, twelve need six pods.
    let first = release.until_ready(REVISION, 2).await?;
    let mut burst = Vec::new();
    for pod in first.iter().cycle().take(12) {
        burst.push(Request::begin(pod).await?);
    }
    let mut newest = release.until_ready(REVISION, 6).await?;
    // Kubernetes would delete these first.
    newest.retain(|it| !names(&first).contains(objects::name(it)));
    newest.truncate(3);
    let mut long = Vec::new();
    for pod in &newest {
        long.push(Request::begin(pod).await?);
    }
    for request in burst {
        request.finish().await?;
    }

    eventually("the autoscaler wants two pods", async || {
        let deployments = admin.list("apps/v1", "Deployment", REVISION).await?;
        anyhow::Ok(deployments[0]["spec"]["replicas"] == 2)
    })
    .await;
    eventually("the last step is held", async || {
        anyhow::Ok(admin.kubectl(&["events"]).await?.contains("ScaleDownHeld"))
    })
    .await;
    long.remove(0).finish().await?;
    assert_eq!(names(&release.until_ready(REVISION, 2).await?), names(&newest[1..]));
    for request in long {
        request.finish().await?;
    }
    Ok(())
}

fn names(pods: &[Value]) -> BTreeSet<&str> {
    pods.iter().map(objects::name).collect()
}

struct Request(TcpStream);

impl Request {
    /// Sends all but the body to the pod's queue-proxy.
    async fn begin(pod: &Value) -> Result<Self> {
        let mut stream =
            TcpStream::connect((pod["status"]["podIP"].as_str().unwrap(), 8012)).await?;
        let head = "POST /cgi-bin/work HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\nConnection: close\r\n\r\n";
        stream.write_all(head.as_bytes()).await?;
        Ok(Self(stream))
    }

    async fn finish(mut self) -> Result<()> {
        let mut answer = String::new();
        self.0.write_all(b".").await?;
        self.0.read_to_string(&mut answer).await?;
        ensure!(answer.starts_with("HTTP/1.1 200"), "{answer}");
        Ok(())
    }
}

fn configuration(image: &str) -> Value {
    let scaling = [
        ("min-scale", "2"),
        ("max-scale", "6"),
        ("target", "2"),
        ("target-utilization-percentage", "100"),
        ("target-burst-capacity", "0"),
        ("window", "6s"),
    ];
    let annotations = Value::from_iter(
        scaling.map(|(key, value)| (format!("autoscaling.knative.dev/{key}"), value)),
    );
    let container = json!({"name": "app", "image": image, "command": ["sh", "-c", SERVER]});
    let template =
        json!({"metadata": {"annotations": annotations}, "spec": {"containers": [container]}});
    let configuration =
        objects::reference("serving.knative.dev/v1", "Configuration", "default", "web");
    merged(configuration, &json!({"spec": {"template": template}}))
}

/// Knative without its webhook, its activator or an ingress. Its kinds have no schemas here.
async fn start_knative(user: &User, queue_image: &str) -> Result<Vec<Process>> {
    for (api_version, kinds) in [
        ("serving.knative.dev/v1", "Configuration Revision Route Service"),
        ("serving.knative.dev/v1beta1", "DomainMapping"),
        ("autoscaling.internal.knative.dev/v1alpha1", "Metric PodAutoscaler"),
        ("caching.internal.knative.dev/v1alpha1", "Image"),
        (
            "networking.internal.knative.dev/v1alpha1",
            "Certificate ClusterDomainClaim Ingress ServerlessService",
        ),
    ] {
        user.create_all(kinds.split(' ').map(|kind| definition(api_version, kind))).await?;
    }
    user.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]).await?;
    user.create(&objects::namespace(SYSTEM)).await?;
    let config = |name| objects::reference("v1", "ConfigMap", SYSTEM, &format!("config-{name}"));
    let empty = "autoscaler certmanager defaults domain features gc leader-election logging network observability";
    user.create_all(empty.split(' ').map(config)).await?;
    let deployment = json!({"queue-sidecar-image": queue_image, "registries-skipping-tag-resolving": "index.docker.io"});
    user.create(&merged(config("deployment"), &json!({"data": deployment}))).await?;
    user.create(&objects::reference("v1", "Endpoints", SYSTEM, "activator-service")).await?;

    let start = |(program, profiling_port)| {
        let mut command = Command::new(programs::knative()?.join(program));
        command.env_clear().env("KUBECONFIG", user.kubeconfig()).env("SYSTEM_NAMESPACE", SYSTEM);
        command.env("POD_NAME", program).env("POD_IP", RealCluster::ADDRESS);
        command.env("PROFILING_PORT", profiling_port);
        Process::spawn(program, &mut command)
    };
    [("controller", "8009"), ("autoscaler", "8010")].into_iter().map(start).collect()
}

fn definition(api_version: &str, kind: &str) -> Value {
    let (group, version) = api_version.split_once('/').unwrap();
    let plural = kind.to_lowercase() + if kind.ends_with('s') { "es" } else { "s" };
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": if kind.starts_with("Cluster") { "Cluster" } else { "Namespaced" },
            "names": {"kind": kind, "plural": plural},
            "versions": [{
                "name": version,
                "served": true,
                "storage": true,
                "schema": {"openAPIV3Schema": schema},
                "subresources": {"status": {}},
            }],
        },
    })
}
