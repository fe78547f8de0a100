//! Holds an eviction, or a StatefulSet's scale-down, until the `drain` plugins release its pods.
//!
//! The caller gets the refusal and must ask again. Each pod keeps its own hold.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1;
use kube::Api;
use quarterdeck_cluster::{Feed, Key, Pod, Progress, Snapshot};
use quarterdeck_control::api::answered;
use quarterdeck_control::events::Subject;
use quarterdeck_formats::admission::AdmissionRequest;
use quarterdeck_formats::now;
use quarterdeck_sandbox::Interface;
use quarterdeck_sandbox::wit::drain::{Cause, Schedule, Step};
use quarterdeck_victims::OptIn;
use serde_json::Value;

use crate::controller::{BUDGET, PLUGIN_BUDGET, ScaleDown};
use crate::draining::MEMORY_MS;
use crate::pacing::{self, Removal};
use crate::pod_hold::{PodHold, is_drained, is_serving};
use crate::scale::Shrinking;

const OVER_BUDGET: &str =
    "The eviction waits for other pods of its PodDisruptionBudget, which are being drained";

/// A request to remove some pods.
struct Request {
    cause: Cause,
    subject: Subject,
    opt_in: OptIn,
    victims: Vec<Key>,
    received: Instant,
}

/// What becomes of a request, unless the plugins hold it.
enum Reply {
    Admit,
    /// Drained pods have used up a budget.
    WaitForBudget,
    /// The plugins counted on other pods that have since been drained.
    AskAgain,
}

impl Request {
    /// How many other pods of the workload are serving.
    fn serving(&self, snapshot: &Snapshot) -> usize {
        members(snapshot, &self.opt_in)
            .filter(|it| is_serving(it) && !self.victims.contains(&it.key))
            .count()
    }
}

impl ScaleDown {
    /// Returns why the eviction is held, if it is.
    pub(crate) async fn hold_eviction(
        &self,
        key: &Key,
        request: &AdmissionRequest,
    ) -> Result<Option<String>> {
        let received = Instant::now();
        let eviction: Value = serde_json::from_str(request.object.as_deref().unwrap_or("{}"))?;
        let pods = Api::<v1::Pod>::namespaced(self.client.clone(), &key.namespace);
        let pod = answered(pods.get_opt(&key.name)).await.context("reading the pod")?;
        let Some(pod) = pod.filter(|_| eviction["deleteOptions"]["dryRun"][0].is_null()) else {
            return Ok(None);
        };
        let opt_in =
            answered(OptIn::of_pod(&self.client, &pod)).await.context("reading its workload")?;
        let subject =
            Subject::new("v1", "Pod", key.clone(), pod.metadata.uid.as_deref().unwrap_or_default());
        self.hold_pods(&Request {
            cause: Cause::Eviction,
            subject,
            opt_in,
            victims: vec![key.clone()],
            received,
        })
        .await
    }

    /// Returns why the scale-down is held, if it is.
    pub(crate) async fn hold_stateful_set(
        &self,
        key: &Key,
        request: &Shrinking,
    ) -> Result<Option<String>> {
        let received = Instant::now();
        let sets = Api::<StatefulSet>::namespaced(self.client.clone(), &key.namespace);
        let set = answered(sets.get_opt(&key.name)).await.context("reading the StatefulSet")?;
        let Some((set, spec)) = set.as_ref().and_then(|it| Some((it, it.spec.as_ref()?))) else {
            return Ok(None);
        };
        if !request.is_about(&set.metadata, spec.replicas.unwrap_or(1).unsigned_abs()) {
            return Ok(None);
        }
        let (opt_in, snapshot) = (OptIn::of_stateful_set(set), self.model.snapshot());
        let first = spec.ordinals.as_ref().and_then(|it| it.start).unwrap_or(0).unsigned_abs();
        let ordinal = |pod: &Pod| {
            pod.key.name.strip_prefix(&*key.name)?.strip_prefix('-')?.parse::<u32>().ok()
        };
        let (victims, staying): (Vec<_>, Vec<_>) = members(&snapshot, &opt_in)
            .filter(|pod| ordinal(pod).is_some())
            .cloned()
            .partition(|pod| ordinal(pod) >= Some(first.saturating_add(request.to)));
        // An earlier request may have been for fewer.
        self.restore(staying).await?;
        let uid = set.metadata.uid.as_deref().unwrap_or_default();
        let subject = Subject::new("apps/v1", "StatefulSet", key.clone(), uid);
        let victims = victims.iter().map(|it| it.key.clone()).collect();
        self.hold_pods(&Request { cause: Cause::StatefulSet, subject, opt_in, victims, received })
            .await
    }

    /// It waits for a drain to spread if there is time, so that an idle pod goes at the first request.
    async fn hold_pods(&self, request: &Request) -> Result<Option<String>> {
        let (Request { cause, subject, opt_in, .. }, mut is_news) = (request, false);
        let [held, unguided] = match cause {
            Cause::Eviction => ["EvictionHeld", "EvictionUnguided"],
            _ => ["ScaleDownHeld", "ScaleDownUnguided"],
        };
        loop {
            let mut matching = self.matching(opt_in, Interface::Drain).await;
            let snapshot = matching.snapshot.clone();
            let victims = request.victims.iter().filter_map(|key| snapshot.pod(key));
            let victims =
                Vec::from_iter(victims.filter(|it| !it.terminating && it.node.is_some()).cloned());
            if matching.plugins.is_empty() || victims.is_empty() {
                return Ok(None);
            }
            let mut sources = self.matching(opt_in, Interface::ScaleDown).await.plugins;
            sources.extend(matching.plugins.clone());
            let (read_at, loads) = (now(), self.loads.read(opt_in, &sources, &victims).await);
            let held_since =
                victims.iter().filter_map(|it| PodHold::on(it)).map(|it| it.since).min();
            let serving = request.serving(&snapshot);
            let removal = Removal {
                cause: *cause,
                subject,
                opt_in,
                victims: &victims,
                loads: &loads,
                read_at,
                serving,
                held_since,
            };
            matching.deadline = Instant::now() + PLUGIN_BUDGET;
            let schedule = match removal.pace(&matching).await {
                Ok(Some(schedule)) => schedule,
                Ok(None) => return Ok(None),
                Err(cause) => {
                    self.tell(
                        subject,
                        unguided,
                        format!("The removal goes ahead, as a plugin failed ({cause})"),
                    );
                    return Ok(None);
                }
            };
            match self.take_steps(request, &victims, &schedule, serving).await? {
                Some(Reply::Admit) => return Ok(None),
                Some(Reply::WaitForBudget) => return Ok(Some(OVER_BUDGET.into())),
                Some(Reply::AskAgain) => continue,
                None => {}
            }
            is_news |= held_since.is_none();
            let left = BUDGET.saturating_sub(
                request.received.elapsed() + self.config.probe_budget() + PLUGIN_BUDGET,
            );
            match schedule.ask_again.map(Duration::from_millis).filter(|it| *it < left) {
                Some(wait) => tokio::time::sleep(wait.max(Duration::from_millis(50))).await,
                None => {
                    let (reason, stays) = (&schedule.reason, pacing::describe(&victims, &schedule));
                    let mut text = format!("The removal is held, so ask again ({reason}). {stays}");
                    loads
                        .problem
                        .iter()
                        .for_each(|it| text += &format!(". A load is unknown: {it}"));
                    if is_news {
                        self.tell(subject, held, text.clone());
                    }
                    return Ok(Some(text));
                }
            }
        }
    }

    async fn take_steps(
        &self,
        request: &Request,
        victims: &[Arc<Pod>],
        schedule: &Schedule,
        serving: usize,
    ) -> Result<Option<Reply>> {
        let holds = victims
            .iter()
            .zip(&schedule.steps)
            .map(|(pod, step)| (pod.clone(), Some(renewed(pod, *step))));
        let holds = if pacing::releases_all(schedule) { Vec::new() } else { holds.collect() };
        let answer = holds.is_empty().then_some(Reply::Admit);
        let (Cause::Eviction, [pod]) = (request.cause, victims) else {
            return self.set_pod_holds(holds).await.map(|()| answer);
        };
        // The API server looks at budgets only after the webhook, and counts a drained pod as available.
        self.model.follow_budgets()?;
        self.model.wait_for(|it| it.progress(&Feed::Budgets) != Some(&Progress::Listing)).await;
        let _turn = self.evictions.lock().await;
        let objection = |snapshot: &Snapshot| {
            let is_last = serving > 0 && request.serving(snapshot) == 0;
            over_budget(snapshot, pod).or(is_last.then_some(Reply::AskAgain))
        };
        if objection(&self.model.snapshot()).is_none() {
            self.set_pod_holds(holds).await?;
        }
        // Another replica may have drained a pod meanwhile.
        let snapshot = self.model.snapshot();
        let Some(refusal) = objection(&snapshot) else { return Ok(answer) };
        self.restore(snapshot.pod(&pod.key).into_iter().cloned().collect()).await?;
        Ok(Some(refusal))
    }
}

fn members<'a>(snapshot: &'a Snapshot, opt_in: &'a OptIn) -> impl Iterator<Item = &'a Arc<Pod>> {
    snapshot.pods().filter(|pod| {
        *pod.key.namespace == *opt_in.namespace
            && opt_in.selector.as_ref().is_some_and(|it| it.matches(&pod.labels))
    })
}

fn renewed(pod: &Pod, step: Step) -> PodHold {
    let (now, earlier) = (now(), PodHold::on(pod));
    let started = earlier.and_then(|it| it.started);
    PodHold {
        since: earlier.map_or(now, |it| it.since),
        asked: earlier
            .and_then(|it| it.asked)
            .filter(|it| now.abs_diff(*it) < MEMORY_MS / 6)
            .or(Some(now)),
        started: match step {
            Step::Wait => None,
            Step::Drain => started.or(Some(now)),
            Step::Release => started,
        },
    }
}

/// The reply to an eviction that a budget does not allow.
fn over_budget(snapshot: &Snapshot, pod: &Arc<Pod>) -> Option<Reply> {
    let is_other = |it: &&Arc<Pod>| {
        it.key.namespace == pod.key.namespace && it.key != pod.key && it.ready && !it.terminating
    };
    let drained = snapshot.pods().filter(is_other).filter(|it| is_drained(it));
    let budgets = snapshot.budgets();
    if !pod.ready || !budgets.broken_by_evicting(drained.chain([pod])).contains(&pod.key) {
        return None;
    }
    // If the budget is spent whatever is drained, the API server refuses in its own words.
    Some(if budgets.broken_by_evicting([pod].into_iter()).is_empty() {
        Reply::WaitForBudget
    } else {
        Reply::Admit
    })
}
