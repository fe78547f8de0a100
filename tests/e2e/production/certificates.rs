//! Replacing certificates under two replicas, and requiring one of callers.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use quarterdeck_testbed::http::{Certificate, Endpoint};
use quarterdeck_testbed::{
    ControlPlane, Daemon, Pair, Scratch, Service, eventually, extender, objects,
};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;

use super::validating;
use crate::probe::until_refused;
use crate::scheduling::{KUBE, pod, until_bound};

/// Fails as soon as a request does, be it the API server's or one over a new connection to either
/// replica that trusts what the entries say.
async fn keep_calling(cluster: &ControlPlane, daemons: &[Daemon]) -> Result<()> {
    loop {
        cluster.admin.dry_run(&objects::pod("web")).await?;
        let entry = cluster.admin.get(&validating()).await?["webhooks"][0].take();
        let bundle = BASE64_STANDARD
            .decode(entry["clientConfig"]["caBundle"].as_str().context("no bundle")?)?;
        for daemon in daemons {
            Endpoint::tls(daemon.webhook_address(), str::from_utf8(&bundle)?)?.connect().await?;
        }
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
}

async fn serves(daemon: &Daemon, authority: &str) -> bool {
    Endpoint::tls(daemon.webhook_address(), authority).unwrap().connect().await.is_ok()
}

#[tokio::test]
async fn the_shared_authority_is_replaced_with_no_failed_request() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let pair = Pair::start(&cluster, &json!({}), |it| Ok(it.plugin("pod-security"))).await?;
    pair.until_registered("pod-security").await?;
    let old = pair.daemons[0].authority().await?;
    assert_eq!(pair.daemons[1].authority().await?, old);

    let rotation = async {
        cluster
            .admin
            .kubectl(&[
                "annotate",
                "-n",
                "quarterdeck",
                "secret",
                "quarterdeck-ca",
                "quarterdeck.dev/rotate=now",
            ])
            .await?;
        for daemon in &pair.daemons {
            eventually("the new authority alone will do", async || {
                let new = daemon.authority().await?.replace(&old, "");
                anyhow::Ok(!new.is_empty() && serves(daemon, &new).await)
            })
            .await;
            assert!(serves(daemon, &old).await, "kube-scheduler knows only the old one");
        }
        Ok(())
    };
    tokio::select! {
        rotated = rotation => rotated,
        failed = keep_calling(&cluster, &pair.daemons) => failed,
    }
}

/// Writes the three files of a cert-manager Secret, from a new authority, which is returned.
fn issue_into(folders: &[Scratch]) -> Result<(String, impl Fn(usize) -> Result<()>)> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "issuer");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    let (mut leaf, key) = (CertificateParams::new(["127.0.0.1".into()])?, KeyPair::generate()?);
    leaf.use_authority_key_identifier_extension = true;
    let files = [
        ("ca.crt", authority.pem()),
        ("tls.crt", leaf.signed_by(&key, &authority)?.pem()),
        ("tls.key", key.serialize_pem()),
    ];
    let deliver = move |to: usize| {
        files.iter().try_for_each(|(name, pem)| folders[to].write(name, pem).map(drop))
    };
    Ok((authority.pem(), deliver))
}

#[tokio::test]
async fn files_from_a_new_issuer_may_reach_the_replicas_one_after_the_other() -> Result<()> {
    let (cluster, mut service) = (ControlPlane::start().await?, Service::new().await?);
    let (folders, mut daemons) = ([Scratch::new()?, Scratch::new()?], Vec::new());
    let (old, deliver) = issue_into(&folders)?;
    for (at, folder) in folders.iter().enumerate() {
        deliver(at)?;
        let [cert, key, ca] = ["tls.crt", "tls.key", "ca.crt"].map(|name| folder.path().join(name));
        let config = json!({"tls": {"certFile": cert, "keyFile": key, "caFile": ca}});
        let daemon =
            Pair::replica(&cluster, &service, &config).plugin("pod-security").start().await?;
        service.add(&daemon);
        daemon.until_registered("pod-security").await?;
        daemons.push(daemon);
    }

    let rotation = async {
        let (new, deliver) = issue_into(&folders)?;
        for follower_first in [1, 0] {
            deliver(follower_first)?;
            eventually("it serves the new one", async || {
                serves(&daemons[follower_first], &new).await
            })
            .await;
        }
        eventually("the old one is no longer trusted", async || {
            let entry = cluster.admin.get(&validating()).await?["webhooks"][0].take();
            anyhow::Ok(entry["clientConfig"]["caBundle"] == BASE64_STANDARD.encode(&new))
        })
        .await;
        ensure!(!serves(&daemons[0], &old).await, "the old one is still served");
        Ok(())
    };
    tokio::select! {
        rotated = rotation => rotated,
        failed = keep_calling(&cluster, &daemons) => failed,
    }
}

#[tokio::test]
async fn callers_need_a_client_certificate_and_the_follower_still_forwards() -> Result<()> {
    let (files, service) = (Scratch::new()?, quarterdeck_testbed::free_address()?);
    let client = Certificate::generate(&files)?;
    let user = json!({"client-certificate": client.file, "client-key": client.key_file});
    let users =
        json!({"apiVersion": "v1", "kind": "Config", "users": [{"name": service, "user": user}]});
    let settings = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "WebhookAdmissionConfiguration", "kubeConfigFile": files.write("users", users.to_string())?});
    let admission = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration", "plugins": [{"name": "ValidatingAdmissionWebhook", "configuration": settings}]});
    let flag = format!(
        "--admission-control-config-file={}",
        files.write("admission", admission.to_string())?.display()
    );
    let mut cluster = ControlPlane::start_with(&[&flag]).await?;
    cluster.admin.create(&objects::node("a")).await?;
    let config = json!({"clientCaFile": client.file});
    let pair = Pair::behind(Service::at(service).await?, &cluster, &config, |it| {
        Ok(it.plugin("pod-security"))
    })
    .await?;
    pair.until_registered("pod-security").await?;

    until_refused("privileged", async || {
        cluster.admin.dry_run(&objects::privileged_pod("bad")).await
    })
    .await;
    for daemon in &pair.daemons {
        for path in ["/validate", "/scale-down", "/extender/bind"] {
            assert_eq!(daemon.webhook().await?.post(path, &json!({})).await?.status, 401, "{path}");
        }
    }
    let mut scheduler = extender::of_daemon(&pair.daemons[1]).await?;
    json_patch::merge(
        &mut scheduler["extenders"][0]["tlsConfig"],
        &json!({"certFile": client.file, "keyFile": client.key_file}),
    );
    cluster.start_scheduler(KUBE, &scheduler).await?;
    until_bound(&cluster, &cluster.admin.create(&pod("web", KUBE, 1)).await?).await;
    Ok(())
}
