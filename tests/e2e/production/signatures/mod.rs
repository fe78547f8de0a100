//! Plugins in a real registry, signed by the real cosign or by a Sigstore of the test's own.

mod keyless;

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use quarterdeck_testbed::{ControlPlane, Daemon, PluginDir, Registry, Scratch, objects};
use quarterdeck_tools::{output, programs};
use serde_json::{Value, json};

use super::plugin_objects::{apply, until};
use super::{install_definitions, sources};
use crate::commands::quarterdeck;
use crate::probe::refusal;

const FORMATS: [&str; 2] = ["--new-bundle-format=true", "--new-bundle-format=false"];

struct Publisher {
    registry: Registry,
    files: Scratch,
}

impl Publisher {
    async fn new() -> Result<Self> {
        Ok(Self { registry: Registry::start().await?, files: Scratch::new()? })
    }

    /// Returns `REGISTRY/REPOSITORY@DIGEST`. The tag is `v1`.
    fn push(&self, plugin: &str) -> Result<String> {
        let yaml = sources::push(&self.registry, plugin, "")?;
        Ok(yaml.trim().strip_prefix("source: oci://").context(yaml.clone())?.into())
    }

    fn run(&self, program: &str, args: &[&str]) -> Result<String> {
        let mut command =
            Command::new(if program == "oras" { programs::oras()? } else { programs::cosign()? });
        command.args(args).current_dir(self.files.path()).env("HOME", self.files.path());
        command.env("DOCKER_CONFIG", self.registry.files.path()).env("COSIGN_PASSWORD", "");
        // So that nothing can leave loopback.
        output(command.env("HTTPS_PROXY", format!("http://{}", self.registry.address)))
    }

    /// Returns the public key.
    fn generate_key(&self, name: &str) -> Result<String> {
        self.run("cosign", &["generate-key-pair", "--output-key-prefix", name])?;
        Ok(fs::read_to_string(self.files.path().join(format!("{name}.pub")))?)
    }

    fn sign(&self, verb: &[&str], key: &str, format: &str, name: &str) -> Result<()> {
        let offline =
            ["--use-signing-config=false", "--tlog-upload=false", "--allow-http-registry"];
        self.run(
            "cosign",
            &[verb, &offline, &["--key", &format!("{key}.key"), format, name]].concat(),
        )
        .map(drop)
    }

    fn config(&self, signatures: &Value) -> Value {
        let credentials = self.registry.files.path().join("config.json");
        json!({"registries": {"credentialsFile": credentials, "signatures": signatures}})
    }

    /// Why the plugin does not load under these signers, or an empty text. The cache is kept.
    fn error(&self, name: &str, signatures: &Value) -> Result<String> {
        let plugins = PluginDir::new()?;
        plugins.configure("a", &format!("source: oci://{name}"))?;
        let config = objects::merged(
            self.config(signatures),
            &json!({"cacheDir": self.files.path().join("cache")}),
        );
        let config = self.files.write("config.yaml", config.to_string())?;
        let ran =
            quarterdeck(plugins.path(), &["check", ".", "--config", config.to_str().unwrap()], "")?;
        Ok(if ran.status == 0 { String::new() } else { ran.stdout + &ran.stderr })
    }

    #[track_caller]
    fn assert_refused(&self, name: &str, signatures: &Value, text: &str) {
        let error = self.error(name, signatures).unwrap();
        assert!(error.contains(text), "expected `{text}`, and got `{error}`");
    }
}

#[tokio::test]
async fn only_a_signature_of_this_plugin_by_a_listed_key_counts_in_either_format() -> Result<()> {
    for format in FORMATS {
        let publisher = Publisher::new().await?;
        let [ours, _, next] = ["ours", "theirs", "next"]
            .map(|it| json!({"keys": [publisher.generate_key(it).unwrap()]}));
        let name = publisher.push("probe")?;
        assert_eq!(publisher.error(&name, &ours)?.matches("is not signed").count(), 1);
        let cached = publisher.files.path().join("cache").read_dir()?.count();
        assert_eq!(cached, 0, "nothing was compiled");

        let scan = publisher.files.write("scan.json", r#"{"passed": false}"#)?;
        publisher.sign(
            &["attest", "--predicate", scan.to_str().unwrap()],
            "ours",
            format,
            &name,
        )?;
        let expected =
            if format == FORMATS[0] { "an attestation is no signature" } else { "is not signed" };
        publisher.assert_refused(&name, &ours, expected);
        publisher.sign(&["sign"], "theirs", format, &name)?;
        publisher.assert_refused(&name, &next, "not by one of the `keys`");
        publisher.sign(&["sign"], "ours", format, &name)?;
        assert_eq!(publisher.error(&name, &ours)?, "");
        // It is in the cache by now.
        publisher.assert_refused(&name, &next, "not by one of the `keys`");

        // Another plugin, with the tag of this one's signatures.
        let other = publisher.push("pod-security")?;
        let suffix = if format == FORMATS[0] { "" } else { ".sig" };
        publisher.sign(&["sign"], "next", format, &other)?;
        let [from, to] = [&other, &name].map(|it| it.replace("@sha256:", ":sha256-") + suffix);
        publisher.run("oras", &["cp", "--from-plain-http", "--to-plain-http", &from, &to])?;
        publisher.assert_refused(&name, &next, "for another artifact");
    }
    Ok(())
}

#[tokio::test]
async fn a_tag_needs_signatures_and_stays_at_its_digest_until_the_spec_changes() -> Result<()> {
    let (cluster, publisher) = (ControlPlane::start().await?, Publisher::new().await?);
    let (admin, signers) = (&cluster.admin, json!({"keys": [publisher.generate_key("ours")?]}));
    let first = publisher.push("probe")?;
    publisher.sign(&["sign"], "ours", FORMATS[0], &first)?;
    let tag = format!("{}/team/probe:v1", publisher.registry.address);
    let plugins = PluginDir::new()?;
    plugins.configure("a", &format!("source: oci://{tag}"))?;
    assert!(quarterdeck(plugins.path(), &["check", "."], "")?.stdout.contains("pinned by digest"));

    install_definitions(admin).await?;
    let config = objects::merged(publisher.config(&signers), &json!({"pluginObjects": true}));
    let mut daemon =
        Daemon::on(&cluster).config(&config.to_string()).create_webhooks().start().await?;
    apply(admin, "a", &json!({"source": format!("oci://{tag}"), "settings": {"deny": "first"}}))
        .await?;
    assert_eq!(
        until(admin, "a", "Serving", "").await["lastGood"]["source"],
        format!("oci://{first}")
    );

    let unsigned = publisher.push("pod-security")?;
    publisher.run("oras", &["cp", "--from-plain-http", "--to-plain-http", &unsigned, &tag])?;
    daemon.restart().await?;
    assert_eq!(daemon.wait_for_plugin("a", "serving").await?["source"], format!("oci://{first}"));
    apply(admin, "a", &json!({"source": format!("oci://{tag}")})).await?;
    until(admin, "a", "LoadFailed", "is not signed").await;
    assert_eq!(refusal(&daemon, "/validate").await?, "a: first");
    Ok(())
}

#[tokio::test]
async fn an_ed25519_key_counts_in_either_format() -> Result<()> {
    for format in FORMATS {
        let publisher = Publisher::new().await?;
        publisher.files.write(
            "key.pem",
            rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519)?.serialize_pem(),
        )?;
        publisher
            .run("cosign", &["import-key-pair", "--key=key.pem", "--output-key-prefix=ours"])?;
        let name = publisher.push("probe")?;
        publisher.sign(&["sign"], "ours", format, &name)?;
        let key = fs::read_to_string(publisher.files.path().join("ours.pub"))?;
        assert_eq!(publisher.error(&name, &json!({"keys": [key]}))?, "");
    }
    Ok(())
}
