//! The Helm chart against the real API server and controllers.
//!
//! No image can run here, so the test starts the binaries with what the chart would mount.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use quarterdeck_formats::config;
use quarterdeck_testbed::chart::{self, RELEASE, helm};
use quarterdeck_testbed::objects::merged;
use quarterdeck_testbed::{
    ControlPlane, Daemon, PluginDir, Scratch, Service, eventually, free_address, objects,
    stock_plugin,
};
use quarterdeck_tools::{output, programs, workspace};
use serde_json::{Value, json};

use super::{as_user, current_entries};
use crate::probe::until_refused;
use crate::scheduling::{KUBE, pod, until_bound};

/// So that the API server finds the Service without kube-proxy.
const SERVICES_ON_LOOPBACK: &str = "--service-cluster-ip-range=127.96.0.0/16";
const CLUSTER_IP: [u8; 4] = [127, 96, 0, 20];

async fn mounted(cluster: &ControlPlane, name: &str) -> Result<Value> {
    let config_map = objects::reference("v1", "ConfigMap", RELEASE, &format!("{RELEASE}-{name}"));
    Ok(cluster.admin.get(&config_map).await?["data"].take())
}

async fn mounted_config(cluster: &ControlPlane, name: &str) -> Result<Value> {
    config::parse(
        mounted(cluster, name).await?["config.yaml"].as_str().context("no file")?.as_bytes(),
    )
}

async fn sync_plugins(cluster: &ControlPlane, daemons: &[Daemon]) -> Result<()> {
    for (file, text) in mounted(cluster, "plugins").await?.as_object().context("no plugins")? {
        daemons.iter().try_for_each(|daemon| daemon.plugins.write(file, text.as_str().unwrap()))?;
    }
    Ok(())
}

/// Starts a kube-scheduler whose extender is this one, at the Service's address on loopback.
async fn start_scheduler(
    cluster: &mut ControlPlane,
    mut config: Value,
    service: &Service,
    files: &Scratch,
) -> Result<()> {
    let read = [
        "get",
        "secret",
        "quarterdeck-ca",
        "-n",
        RELEASE,
        "-o",
        r#"go-template={{index .data "ca.crt" | base64decode}}"#,
    ];
    let authority = files.write("ca.crt", cluster.admin.kubectl(&read).await?)?;
    let here = json!({"urlPrefix": format!("https://{}/extender", service.address), "tlsConfig": {"caFile": authority}});
    json_patch::merge(&mut config["extenders"][0], &here);
    let name = config["profiles"][0]["schedulerName"].as_str().unwrap_or(KUBE).to_owned();
    cluster.start_scheduler(&name, &config).await
}

#[tokio::test]
async fn install_enforces_nothing_upgrade_does_and_uninstall_leaves_no_webhook() -> Result<()> {
    let (mut cluster, files) =
        (ControlPlane::start_with(&[SERVICES_ON_LOOPBACK]).await?, Scratch::new()?);
    let mut service = Service::at(SocketAddr::from((CLUSTER_IP, free_address()?.port()))).await?;
    let (admin, bad) = (cluster.admin.clone(), objects::privileged_pod("bad"));
    admin.create(&objects::node("a")).await?;
    let values =
        json!({"service": {"clusterIP": service.address.ip(), "port": service.address.port()}});
    helm(&admin, "install", &values).await?;

    let (account, stock) = (cluster.service_account(RELEASE).await?, PluginDir::new()?);
    stock.install("pod-security")?;
    let config = merged(mounted_config(&cluster, "config").await?, &json!({"cacheDir": null}));
    let mut daemons = Vec::new();
    for _ in 0..2 {
        let builder =
            Daemon::on(&cluster).kubeconfig(account.kubeconfig()).config(&config.to_string());
        daemons.push(builder.env("QUARTERDECK_STOCK_DIR", stock.path()).start().await?);
        service.add(daemons.last().unwrap());
        daemons
            .last()
            .unwrap()
            .plugins
            .install_bytes("dropped", std::fs::read(stock_plugin("pod-security")?)?)?;
    }
    daemons[1].until_registered("dropped").await?;
    assert_eq!(current_entries(&cluster).await?, ["dropped Ignore"]);
    admin.dry_run(&bad).await?;
    eventually("both are well", async || {
        anyhow::Ok(as_user(&admin, &["status"]).await?.status == 0)
    })
    .await;
    assert!(daemons.iter().all(|daemon| !daemon.log().contains("forbidden")));

    let more = json!({"plugins": {"strict": {"source": "stock:pod-security"}}, "kubeScheduler": {"enabled": true}});
    helm(&admin, "upgrade", &merged(values, &more)).await?;
    assert_eq!(
        current_entries(&cluster).await?,
        ["dropped Ignore"],
        "the upgrade keeps the entries"
    );
    sync_plugins(&cluster, &daemons).await?;
    daemons[1].until_registered("strict").await?;
    until_refused("strict: ", async || admin.dry_run(&bad).await).await;

    let user = cluster.service_account("quarterdeck-kube-scheduler").await?;
    let mut second = mounted_config(&cluster, "kube-scheduler").await?;
    second["clientConnection"] = json!({"kubeconfig": user.kubeconfig()});
    second["extenders"][0]["tlsConfig"]["serverName"] = "quarterdeck.quarterdeck.svc".into();
    start_scheduler(&mut cluster, second, &service, &files).await?;
    let mut own: Value =
        config::parse(&std::fs::read(workspace::root().join("deploy/kube-scheduler.yaml"))?)?;
    own["clientConnection"] = json!({});
    start_scheduler(&mut cluster, own, &service, &files).await?;
    for scheduler in ["quarterdeck-extended", KUBE] {
        until_bound(&cluster, &admin.create(&pod(scheduler, scheduler, 1)).await?).await;
    }
    eventually("the extender bound both", async || {
        let count = async |daemon: &Daemon| {
            daemon.metric("quarterdeck_binds_total", &[("result", "bound")]).await
        };
        anyhow::Ok(count(&daemons[0]).await? + count(&daemons[1]).await? == 2.0)
    })
    .await;

    // The daemon's own pods need neither it nor its extender.
    drop(daemons);
    until_refused("failed calling webhook", async || admin.dry_run(&bad).await).await;
    admin
        .kubectl(&["label", "namespace", RELEASE, "pod-security.kubernetes.io/enforce=restricted"])
        .await?;
    cluster.start_controllers(&["deployment", "replicaset"]).await?;
    eventually("all four pods are placed", async || {
        let pods = admin.list("v1", "Pod", "app.kubernetes.io/name=quarterdeck").await?;
        anyhow::Ok(pods.iter().filter(|pod| pod["spec"]["nodeName"] == "a").count() == 4)
    })
    .await;

    helm(&admin, "uninstall", &json!({})).await?;
    for kind in ["ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"] {
        assert_eq!(
            admin.list("admissionregistration.k8s.io/v1", kind, "").await?,
            [Value::Null; 0]
        );
    }
    eventually("nothing is blocked", async || admin.dry_run(&bad).await).await;
    Ok(())
}

#[tokio::test]
async fn each_feature_brings_its_own_rights_and_every_value_makes_valid_objects() -> Result<()> {
    let mut cluster = ControlPlane::start().await?;
    let (admin, pool) = (&cluster.admin.clone(), json!({"name": "a"}));
    let grant = json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy"});
    let features = [
        ("patch /pods/status", json!({"config": {"scheduler": {"enabled": true}}})),
        ("patch /nodes", json!({"extender": {"enabled": true}})),
        ("patch apps/replicasets", json!({"scaleDown": {"enabled": true}})),
        ("delete /nodes", json!({"config": {"pools": [pool]}})),
        ("list batch/jobs", json!({"config": {"audit": {"enabled": true}}})),
        ("watch networking.k8s.io/networkpolicies", json!({"plugins": {"a": {"grants": [grant]}}})),
    ];
    let may = async |request: &str| {
        let parts = Vec::from_iter(request.split([' ', '/']));
        let request = json!({"verb": parts[0], "group": parts[1], "resource": parts[2], "subresource": parts.get(3), "namespace": RELEASE});
        chart::may(admin, RELEASE, &request).await
    };
    helm(admin, "install", &json!({})).await?;
    eventually("it may watch pods", async || may("watch /pods").await).await;
    let never = [
        "get /secrets",
        "update /configmaps",
        "create /pods/binding",
        "update admissionregistration.k8s.io/validatingwebhookconfigurations",
    ];
    for request in features.iter().map(|it| it.0).chain(never) {
        assert!(!may(request).await?, "{request}");
    }
    for (verb, group, resource) in
        [("list", "", "configmaps"), ("create", "events.k8s.io", "events")]
    {
        let request =
            json!({"verb": verb, "group": group, "resource": resource, "namespace": "other"});
        assert!(!chart::may(admin, RELEASE, &request).await?, "{request}");
    }
    for (request, values) in &features {
        helm(admin, "upgrade", values).await?;
        eventually(request, async || may(request).await).await;
    }

    let everything = json!({
        "hostNetwork": true, "ports": {"https": 9443, "admin": 9080}, "antiAffinity": "required",
        "priorityClassName": "system-cluster-critical", "registrySecret": "registry",
        "image": {"pullSecrets": ["pull"]}, "tls": {"secretName": "tls", "clientCaSecretName": "clients"},
        "tofu": {"image": "example.com/tofu:1", "secretName": "cloud"},
        "kubeScheduler": {"enabled": true, "clientSecretName": "client"},
        "node": {"enabled": true, "nodeSelector": null, "args": ["--reserved-cpus=0"], "plugins": {"numa": {"source": "stock:numa-policy"}}},
    });
    helm(admin, "upgrade", &everything).await?;
    admin.create(&objects::node("a")).await?;
    cluster.start_controllers(&["deployment", "replicaset", "daemonset"]).await?;
    let pods = eventually("every workload has its pods", async || {
        let pods = admin.list("v1", "Pod", "").await?;
        ensure!(pods.len() == 5, "there are {}", pods.len());
        Ok(Some(pods))
    })
    .await;
    // A flag or a key that the binary does not know would end it with another error.
    let files = Scratch::new()?;
    for (component, config) in [("daemon", "config"), ("node", "node-config")] {
        let pod = pods
            .iter()
            .find(|it| it["metadata"]["labels"]["app.kubernetes.io/component"] == component)
            .unwrap();
        let args = pod["spec"]["containers"][0]["args"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it.as_str().unwrap());
        assert_eq!(
            crate::commands::quarterdeck(
                files.path(),
                &Vec::from_iter(args.chain(["--help"])),
                ""
            )?
            .stderr,
            ""
        );
        files.write(
            "config",
            merged(mounted_config(&cluster, config).await?, &json!({"cacheDir": null})).to_string(),
        )?;
        let checked =
            crate::commands::quarterdeck(files.path(), &["check", ".", "--config=config"], "")?;
        assert_eq!(checked.status, 0, "{}", checked.stderr);
    }

    for mistake in [
        json!({"replica": 3}),
        json!({"config": {"unconfiguredPlugins": null}}),
        json!({"antiAffinity": true}),
        json!({"plugins": {"a": {"mod": "monitor"}}}),
        json!({"plugins": {"a": {"source": "oci://a.io/b:v1"}}}),
    ] {
        let error = helm(admin, "template", &mistake).await.unwrap_err().to_string();
        assert!(error.contains("schema"), "{error}");
    }
    Ok(())
}

#[test]
fn it_refuses_the_default_namespace_and_a_pool_driver_that_cannot_work() -> Result<()> {
    let driver = |driver| format!("--set-json=config.poolDrivers={}", json!({"metal": driver}));
    for (flag, expected) in [
        ("--namespace=default".into(), "a --namespace of its own"),
        (driver(json!({"terraform": {}})), "terraform"),
        (driver(json!({"clusterApi": {"machineDeployment": "a"}})), "needs `namespace`"),
        (driver(json!({"clusterApi": {"namespace": "a"}})), "needs `machineDeployment`"),
    ] {
        let mut helm = Command::new(programs::helm()?);
        helm.args(["template", "--namespace=quarterdeck", &flag]);
        let error =
            output(helm.arg(workspace::root().join("deploy/chart"))).unwrap_err().to_string();
        assert!(error.split_once("Error:").unwrap().1.contains(expected), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn definitions_that_the_release_does_not_own_are_left_alone() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    super::install_definitions(&cluster.admin).await?;
    helm(&cluster.admin, "install", &json!({})).await?;
    let definitions = cluster.admin.kubectl(&["get", "crd", "-o=json"]).await?;
    assert!(
        definitions.contains("plugins.quarterdeck.dev") && !definitions.contains("meta.helm.sh")
    );
    Ok(())
}
