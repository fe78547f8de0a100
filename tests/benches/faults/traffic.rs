//! What the cluster's users do meanwhile, and what they see. An error only means another try.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use quarterdeck_testbed::objects::{self, merged};
use quarterdeck_testbed::{Cloud, Pair, User, Workload, try_eventually};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::load::{Review, Webhook};

pub const NODES: usize = 10;
/// Of one to three CPUs each, so far more than the nodes hold.
const PODS: usize = 70;
const SCHEDULERS: [&str; 2] = ["quarterdeck", "default-scheduler"];

#[derive(Default)]
pub struct Counts {
    pub admissions: usize,
    /// Bad pods that were admitted, and good ones that were denied or not given their defaults.
    pub wrong: usize,
    pub failed: usize,
    pub bound: usize,
    pub overcommitted: BTreeSet<String>,
    pub jobs: usize,
    pub scale_downs: usize,
}

pub struct Traffic {
    admin: User,
    /// Each replica's own port, since the API server stays with one for long.
    webhooks: Vec<Webhook>,
    pub counts: RefCell<Counts>,
}

async fn for_ever(pause: Duration, mut step: impl AsyncFnMut(usize) -> Result<()>) {
    for round in 0.. {
        let _ = step(round).await;
        sleep(pause).await;
    }
}

impl Traffic {
    pub async fn new(admin: User, pair: &Pair) -> Result<Self> {
        let mut webhooks = Vec::new();
        for daemon in &pair.daemons {
            webhooks.push(Webhook::of(daemon).await?);
        }
        Ok(Self { admin, webhooks, counts: RefCell::default() })
    }

    /// Never returns.
    pub async fn run(&self, mut workload: Workload) {
        let (short, long) = (Duration::from_millis(20), Duration::from_millis(500));
        tokio::join!(
            for_ever(short, async |_| self.admit().await),
            for_ever(short, async |_| self.ask(&self.webhooks[0]).await),
            for_ever(short, async |_| self.ask(&self.webhooks[1]).await),
            for_ever(long, async |round| self.churn(round).await),
            for_ever(long, async |_| self.check_capacity().await),
            for_ever(long, async |round| self.run_job(round).await),
            for_ever(long, async |_| self.scale(&mut workload).await),
        );
    }

    fn judge(&self, is_wrong: bool, has_failed: bool, what: &dyn std::fmt::Debug) {
        let mut counts = self.counts.borrow_mut();
        counts.admissions += 1;
        counts.wrong += usize::from(is_wrong);
        counts.failed += usize::from(has_failed);
        if is_wrong {
            eprintln!("a wrong admission: {what:?}");
        }
    }

    async fn admit(&self) -> Result<()> {
        let bad = self.admin.dry_run(&objects::privileged_pod("bad")).await;
        self.judge(bad.is_ok(), false, &bad);
        let good = self.admin.dry_run(&objects::pod("good")).await;
        let is_wrong = match &good {
            Ok(pod) => pod["metadata"]["labels"]["checked"] != "yes",
            Err(refusal) => refusal.status == 403 && refusal.message.contains("quarterdeck.dev"),
        };
        self.judge(is_wrong, good.is_err(), &good);
        Ok(())
    }

    async fn ask(&self, webhook: &Webhook) -> Result<()> {
        let denial = webhook.denial(&Review::of(&objects::privileged_pod("bad"))).await?;
        self.judge(denial.is_none(), false, &"a replica allowed the bad pod");
        let denial = webhook.denial(&Review::of(&objects::pod("good"))).await?;
        let has_failed = |it: &String| it.contains("failed closed") || it.contains("did not load");
        self.judge(denial.as_ref().is_some_and(|it| !has_failed(it)), denial.is_some(), &denial);
        Ok(())
    }

    /// Frees a little room, for which both schedulers then compete.
    async fn churn(&self, round: usize) -> Result<()> {
        let mut pods = self.admin.list("v1", "Pod", "churn").await?;
        pods.sort_by_key(|pod| pod["metadata"]["creationTimestamp"].to_string());
        let running = pods
            .iter()
            .filter(|it| objects::is_ready(it) && it["metadata"]["deletionTimestamp"].is_null());
        for pod in running.take(if pods.len() >= PODS { 4 } else { 0 }) {
            self.admin.delete(pod).await?;
            self.counts.borrow_mut().bound += 1;
        }
        for at in pods.len()..PODS {
            let pod = objects::pod_asking(
                &format!("churn-{round}-{at}"),
                SCHEDULERS[(round + at) % 2],
                &json!({"cpu": 1 + at % 3}),
            );
            self.admin
                .create(&merged(pod, &json!({"metadata": {"labels": {"churn": ""}}})))
                .await?;
        }
        Ok(())
    }

    async fn check_capacity(&self) -> Result<()> {
        let mut used = BTreeMap::<String, u32>::new();
        for pod in self.admin.list("v1", "Pod", "").await? {
            let cpu = pod["spec"]["containers"][0]["resources"]["requests"]["cpu"].as_str();
            if let Some((node, cpu)) = pod["spec"]["nodeName"].as_str().zip(cpu) {
                *used.entry(node.into()).or_default() += cpu.parse::<u32>()?;
            }
        }
        used.retain(|node, cpu| *cpu > if node.starts_with("node-") { 8 } else { 16 });
        self.counts.borrow_mut().overcommitted.extend(used.into_keys());
        Ok(())
    }

    async fn run_job(&self, round: usize) -> Result<()> {
        let more = json!({"metadata": {"labels": {"job": ""}}, "spec": {"tolerations": [{"key": "jobs", "operator": "Exists"}]}});
        let job = merged(
            objects::pod_asking(
                &format!("job-{round}"),
                SCHEDULERS[round % 2],
                &json!({"cpu": 16}),
            ),
            &more,
        );
        self.admin.create(&job).await?;
        try_eventually("the job runs", async || {
            anyhow::Ok(objects::is_ready(&self.admin.get(&job).await?))
        })
        .await?;
        self.counts.borrow_mut().jobs += 1;
        sleep(Duration::from_secs(3)).await;
        self.delete_all("job").await?;
        // Sometimes the next one finds the node idle, sometimes leaving, and sometimes gone.
        sleep(Duration::from_millis(round as u64 % 7 * 500)).await;
        Ok(())
    }

    async fn scale(&self, workload: &mut Workload) -> Result<()> {
        workload.scale(10).await?;
        workload.settle(10).await?;
        workload.leave_idle(&[1, 3, 5, 7]);
        workload.scale(6).await?;
        workload.settle(6).await?;
        self.counts.borrow_mut().scale_downs += 1;
        Ok(())
    }

    async fn delete_all(&self, selector: &str) -> Result<()> {
        try_eventually("the pods are gone", async || {
            let pods = self.admin.list("v1", "Pod", selector).await?;
            for pod in &pods {
                self.admin.delete(pod).await?;
            }
            anyhow::Ok(pods.is_empty())
        })
        .await
    }

    /// Machines and their Nodes, and marked pods, that are still there two minutes after the last job.
    pub async fn leftovers(&self, cloud: &Cloud) -> Result<(usize, usize)> {
        let find = async || {
            // Each time, since a job's creation may have been under way when the traffic ended.
            self.delete_all("job").await?;
            let (mut machines, nodes) =
                (cloud.machines(), self.admin.list("v1", "Node", "").await?);
            let names = nodes.iter().map(objects::name).filter(|it| !it.starts_with("node-"));
            machines.extend(names.map(String::from));
            anyhow::Ok((machines, self.admin.list("v1", "Pod", "").await?))
        };
        let is_marked =
            |pod: &&Value| pod["metadata"]["annotations"].to_string().contains("deletion-cost");
        let is_clean = async || {
            let (machines, pods) = find().await?;
            anyhow::Ok(machines.is_empty() && !pods.iter().any(|it| is_marked(&it)))
        };
        let _ = try_eventually("nothing is left", is_clean).await;
        let (machines, pods) = find().await?;
        for machine in &machines {
            let own = pods.iter().filter(|it| it["spec"]["nodeName"] == *machine);
            eprintln!(
                "{machine} is left, with the pods {:?}",
                Vec::from_iter(own.map(objects::name))
            );
        }
        Ok((machines.len(), pods.iter().filter(is_marked).count()))
    }
}
