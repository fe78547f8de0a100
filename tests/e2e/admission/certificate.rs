//! A certificate that the operator provides.

use std::fs;

use anyhow::Result;
use quarterdeck_testbed::http::Endpoint;
use quarterdeck_testbed::{ControlPlane, Daemon, Scratch, eventually, objects};
use serde_json::json;

use crate::probe::{probes, until_refused};

#[tokio::test]
async fn a_rotated_certificate_is_taken_up_and_a_half_written_one_is_not() -> Result<()> {
    let (cluster, files) = (ControlPlane::start().await?, Scratch::new()?);
    let generate = || rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]);
    let (old, new) = (generate()?, generate()?);
    let cert_file = files.write("tls.crt", old.cert.pem())?;
    let key_file = files.write("tls.key", old.signing_key.serialize_pem())?;
    let config = json!({"tls": {"certFile": cert_file, "keyFile": key_file}}).to_string();
    let plugins = probes([("a", "settings: {deny: never}")])?;
    let daemon =
        Daemon::on(&cluster).plugin_dir(plugins).config(&config).create_webhooks().start().await?;
    let serves = async |pem: String| {
        anyhow::Ok(Endpoint::tls(daemon.webhook_address(), &pem)?.connect().await.is_ok())
    };
    let complains =
        async |about: &str| eventually("it complains", async || daemon.log().contains(about)).await;
    until_refused("a: never", async || cluster.admin.dry_run(&objects::pod("web")).await).await;

    fs::write(&cert_file, &new.cert.pem()[..200])?;
    complains("keeping the current certificate").await;
    fs::write(&cert_file, new.cert.pem())?;
    complains("pairing").await;
    assert!(serves(old.cert.pem()).await?);

    fs::write(&key_file, new.signing_key.serialize_pem())?;
    eventually("the new one is served", async || serves(new.cert.pem()).await).await;
    // A restart drops the connection that the API server made under the old certificate.
    let mut cluster = cluster;
    cluster.restart_api_server().await?;
    until_refused("a: never", async || cluster.admin.dry_run(&objects::pod("web")).await).await;
    Ok(())
}
