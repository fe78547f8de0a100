//! The plugin against the API server's built-in Pod Security admission, check by check.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use quarterdeck_testbed::{ControlPlane, Daemon, objects};
use serde_json::{Value, json};

use super::{PLUGIN, generator, wait_for_level};

const PODS: u64 = 1000;

/// The checks that one pod failed.
type Failed = BTreeSet<String>;

/// How the built-in admission begins to describe a failed check, and the name of that check.
type Check = (&'static str, &'static str);

const SHARED: &[Check] = &[
    ("forbidden AppArmor profile", "appArmorProfile"),
    ("forbidden sysctls", "sysctls"),
    ("host namespaces", "hostNamespaces"),
    ("hostPort", "hostPorts"),
    ("hostProcess", "windowsHostProcess"),
    ("privileged", "privileged"),
    ("probe or lifecycle host", "hostProbesAndHostLifecycle"),
    ("procMount", "procMount"),
    ("seLinuxOptions", "seLinuxOptions"),
];

const BASELINE: &[Check] = &[
    ("hostPath volumes", "hostPathVolumes"),
    ("non-default capabilities", "capabilities_baseline"),
    ("seccompProfile", "seccompProfile_baseline"),
];

const RESTRICTED: &[Check] = &[
    ("allowPrivilegeEscalation", "allowPrivilegeEscalation"),
    ("restricted volume types", "restrictedVolumes"),
    ("runAsNonRoot", "runAsNonRoot"),
    ("runAsUser", "runAsUser"),
    ("seccompProfile", "seccompProfile_restricted"),
    ("unrestricted capabilities", "capabilities_restricted"),
];

#[tokio::test]
async fn baseline_fails_the_same_checks_as_the_built_in_admission() -> Result<()> {
    compare("baseline", &[SHARED, BASELINE].concat()).await
}

#[tokio::test]
async fn restricted_fails_the_same_checks_as_the_built_in_admission() -> Result<()> {
    compare("restricted", &[SHARED, RESTRICTED].concat()).await
}

async fn compare(level: &str, checks: &[Check]) -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let pods: Vec<_> = (0..PODS).map(generator::pod).collect();
    let expected = built_in_verdicts(&cluster, level, checks, &pods).await?;
    assert_varied(&expected, checks);

    let yaml = format!("settings: {{level: {level}}}");
    let daemon = Daemon::on(&cluster).plugin_with(PLUGIN, &yaml).create_webhooks().start().await?;
    wait_for_level(&cluster, level).await;
    let webhook = daemon.webhook().await?;

    for (pod, expected) in pods.iter().zip(&expected) {
        let refusal = cluster.admin.dry_run(pod).await.err();
        let failed = plugin_verdict(refusal.as_ref().map(|refusal| &*refusal.message))?;
        assert_eq!(failed, *expected, "through the API server: {pod}");

        // As in a manifest: with its nulls, and none of the API server's defaults.
        let answer = webhook.post("/validate", &objects::pod_review(pod)).await?.json()?;
        let failed = plugin_verdict(answer["response"]["status"]["message"].as_str())?;
        assert_eq!(failed, *expected, "as written: {pod}");
    }
    Ok(())
}

/// Agreement means little unless every check often fails, and many pods pass them all.
fn assert_varied(verdicts: &[Failed], checks: &[Check]) {
    let allowed = verdicts.iter().filter(|failed| failed.is_empty()).count();
    assert!(allowed >= verdicts.len() / 5, "only {allowed} pods are allowed");
    for (_, check) in checks {
        let failures = verdicts.iter().filter(|failed| failed.contains(*check)).count();
        assert!(failures >= 5, "only {failures} pods fail {check}");
    }
}

async fn built_in_verdicts(
    cluster: &ControlPlane,
    level: &str,
    checks: &[Check],
    pods: &[Value],
) -> Result<Vec<Failed>> {
    let mut namespace = objects::namespace(level);
    namespace["metadata"]["labels"] = json!({
        "pod-security.kubernetes.io/enforce": level,
        "pod-security.kubernetes.io/enforce-version": "v1.34",
    });
    cluster.admin.create(&namespace).await?;
    let preamble = format!("violates PodSecurity \"{level}:v1.34\": ");

    let verdict = async |pod: &Value| {
        let mut pod = pod.clone();
        pod["metadata"]["namespace"] = json!(level);
        let Err(refusal) = cluster.admin.dry_run(&pod).await else { return Ok(Failed::new()) };
        let Some((_, failures)) = refusal.message.split_once(&preamble) else {
            bail!("the generator made an invalid pod: {refusal}: {pod}");
        };
        // Each failure reads `reason (details)`.
        let name = |failure: &str| match checks.iter().find(|(it, _)| failure.starts_with(it)) {
            Some((_, name)) => Ok(name.to_string()),
            None => bail!("an unknown check failed: {failure}"),
        };
        failures.split("), ").map(name).collect()
    };
    stream::iter(pods).map(verdict).buffered(4).try_collect().await
}

/// The names in square brackets in the plugin's denial.
fn plugin_verdict(denial: Option<&str>) -> Result<Failed> {
    let Some(denial) = denial else { return Ok(Failed::new()) };
    let Some((_, failures)) = denial.split_once("Pod Security Standard: ") else {
        bail!("not a denial by the plugin: {denial}");
    };
    Ok(failures.split('[').filter_map(|rest| Some(rest.split_once(']')?.0.to_owned())).collect())
}
