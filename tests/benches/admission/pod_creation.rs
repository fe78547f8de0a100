//! How long the API server takes to create a pod, one at a time, under each kind of policy.

use std::time::Instant;

use anyhow::{Result, ensure};
use http::Method;
use quarterdeck_testbed::figures::{Report, milliseconds, percentile};
use quarterdeck_testbed::objects::{self, merged};
use quarterdeck_testbed::{ControlPlane, Daemon, Scratch, try_eventually};
use serde_json::{Value, json};

use super::{PLUGIN, samples};
use crate::load::Options;

const ADMISSION_API: &str = "admissionregistration.k8s.io/v1";
/// Creations at the start of a turn that are not counted, while connections are opened.
const WARM_UP: usize = 20;

#[derive(Clone, Copy, PartialEq)]
enum Policy {
    None,
    Cel,
    Quarterdeck,
}

/// Each with its key and its name in the report.
const POLICIES: [(Policy, &str, &str); 3] = [
    (Policy::None, "no_policy", "no policy"),
    (Policy::Cel, "vap", "ValidatingAdmissionPolicy"),
    (Policy::Quarterdeck, "quarterdeck", "Quarterdeck"),
];

pub async fn measure(options: &Options, report: &mut Report) -> Result<()> {
    let bed = Bed::start().await?;
    let mut rounds = POLICIES.map(|_| Vec::new());
    for round in 1..=options.rounds {
        for ((policy, _, name), turns) in POLICIES.into_iter().zip(&mut rounds) {
            bed.switch_on(policy).await?;
            if round == 1 && policy != Policy::None {
                samples::check(name, async |pod| bed.denial(pod).await).await?;
            }
            let latencies = create_pods(&bed.cluster, options.pods).await?;
            eprintln!("Round {round}, {name}: {:.2} ms a pod", percentile(&latencies, 50.0));
            turns.push(latencies);
            bed.switch_off(policy).await?;
        }
    }
    for percent in [50.0, 99.0] {
        for ((_, key, name), turns) in POLICIES.iter().zip(&rounds) {
            report.add_rounds(
                &format!("create_{key}_p{percent}_ms"),
                &format!("Creating a pod with {name}: p{percent}, ms"),
                turns.iter().map(|latencies| percentile(latencies, percent)),
            );
        }
    }
    Ok(())
}

/// One API server for all three, in which only one policy is in force at a time.
struct Bed {
    daemon: Daemon,
    cluster: ControlPlane,
}

impl Bed {
    async fn start() -> Result<Self> {
        let cluster = ControlPlane::start().await?;
        let files = Scratch::new()?;
        let policy = files.write("baseline.yaml", include_str!("baseline.yaml"))?;
        cluster.admin.kubectl(&["create", "-f", &policy.to_string_lossy()]).await?;
        Ok(Self { daemon: Daemon::on(&cluster).create_webhooks().start().await?, cluster })
    }

    async fn switch_on(&self, policy: Policy) -> Result<()> {
        match policy {
            Policy::None => return Ok(()),
            Policy::Cel => drop(self.cluster.admin.create(&binding()).await?),
            Policy::Quarterdeck => self.daemon.plugins.install(PLUGIN)?,
        }
        self.wait_for_denials(true).await
    }

    async fn switch_off(&self, policy: Policy) -> Result<()> {
        match policy {
            Policy::None => {}
            Policy::Cel => drop(self.cluster.admin.delete(&binding()).await?),
            Policy::Quarterdeck => {
                self.daemon.plugins.remove(PLUGIN)?;
                let kind = "ValidatingWebhookConfiguration";
                let webhooks = objects::reference(ADMISSION_API, kind, "", "quarterdeck");
                try_eventually("the webhook entry is gone", async || {
                    let got = self.cluster.admin.get(&webhooks).await;
                    got.map(|got| !got["webhooks"].to_string().contains(PLUGIN))
                })
                .await?;
            }
        }
        self.wait_for_denials(false).await
    }

    async fn wait_for_denials(&self, expected: bool) -> Result<()> {
        let pod = objects::privileged_pod("probe");
        let denies = async || self.denial(&pod).await.map(|denial| denial.is_some() == expected);
        try_eventually("the API server has noticed the change of policy", denies).await
    }

    /// A refusal for any other reason than the policy, such as an invalid pod, is an error.
    async fn denial(&self, pod: &Value) -> Result<Option<String>> {
        let Err(refusal) = self.cluster.admin.dry_run(pod).await else { return Ok(None) };
        ensure!(refusal.message.contains("baseline") && refusal.status < 500, refusal);
        Ok(Some(refusal.message))
    }
}

/// The time that each of so many pods took to create, in milliseconds.
pub async fn create_pods(cluster: &ControlPlane, count: u32) -> Result<Vec<f64>> {
    const PODS: &str = "/api/v1/namespaces/default/pods";
    let unnamed = json!({"metadata": {"name": null, "generateName": "checkout-"}});
    let pod = merged(objects::typical_pod(), &unnamed);
    let mut latencies = Vec::new();
    for _ in 0..WARM_UP + count as usize {
        let sent = Instant::now();
        cluster.admin.request(Method::POST, PODS, &pod).await?;
        latencies.push(milliseconds(sent.elapsed()));
    }
    // Every turn starts from an empty cluster.
    cluster.admin.request(Method::DELETE, PODS, &Value::Null).await?;
    Ok(latencies.split_off(WARM_UP))
}

fn binding() -> Value {
    let spec = json!({"spec": {"policyName": "baseline", "validationActions": ["Deny"]}});
    merged(objects::reference(ADMISSION_API, "ValidatingAdmissionPolicyBinding", "", "cel"), &spec)
}
