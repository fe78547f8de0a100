//! Validators run at the same time, so that a slow one holds up no other.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use futures::future::join_all;
use quarterdeck_formats::admission::AdmissionRequest;
use quarterdeck_formats::pod_template;
use quarterdeck_policy::{Match, Outcome, Plugin, dry_run};
use quarterdeck_sandbox::wit::admission::Phase;
use quarterdeck_sandbox::{Failure, Interface, Review, Verdict, quote};
use tokio::runtime::Handle;

use crate::keys::{self, Keys, Reserved};
use crate::pipeline::Round;
use crate::response::Answers;
use crate::selection;

/// Fewer short calls than this are over before another core has woken up.
const WORTH_A_CORE: usize = 4;
/// How long a refused client waits to hear of its other violations.
const PATIENCE_FOR_OTHERS: Duration = Duration::from_secs(1);

impl Round<'_> {
    pub async fn validate(
        &self,
        plugins: &[(&Arc<Plugin>, &Match)],
        request: &Arc<AdmissionRequest>,
        keys: Option<&Keys>,
        answers: &mut Answers,
    ) {
        let mut questions = Vec::new();
        for (plugin, matching, request) in self.with_templates(plugins, request).await {
            if self.must_ask((plugin, matching), &request, answers) {
                questions.push((plugin, request));
            }
        }
        let outcomes = self.ask_all(&questions).await;
        for ((plugin, mut request), outcome) in questions.into_iter().zip(outcomes) {
            answers.take(plugin, outcome, &mut request);
        }
        if !answers.refusals.is_empty() && self.members.is_some() {
            Box::pin(self.add_other_denials(request, answers)).await;
        } else if let Some(keys) =
            keys.filter(|_| answers.refusals.is_empty() && !answers.reservations.is_empty())
        {
            Box::pin(self.reserve(keys, request, answers)).await;
        }
    }

    async fn ask_all(
        &self,
        questions: &[(&Arc<Plugin>, Arc<AdmissionRequest>)],
    ) -> Vec<Outcome<Review>> {
        let ask = |questions: &[(&Arc<Plugin>, Arc<AdmissionRequest>)]| {
            let (invoker, invocation) = (self.invoker.clone(), self.invocation.clone());
            let questions = Vec::from_iter(questions.iter().map(|it| (it.0.clone(), it.1.clone())));
            async move {
                join_all(questions.iter().map(|it| invoker.invoke(&it.0, &invocation, &it.1))).await
            }
        };
        let cores = Handle::current().metrics().num_workers();
        let each = questions.len().div_ceil(cores).max(WORTH_A_CORE);
        if questions.len() <= each {
            return ask(questions).await;
        }
        let tasks =
            Vec::from_iter(questions.chunks(each).map(|it| (it.len(), tokio::spawn(ask(it)))));
        let mut outcomes = Vec::new();
        for (count, task) in tasks {
            outcomes.extend(task.await.unwrap_or_else(|error| {
                let lost = |_| Outcome::FailedClosed(Failure::Unavailable(error.to_string()));
                (0..count).map(lost).collect()
            }));
        }
        outcomes
    }

    /// Each plugin with the request, and with the pod of its template if the plugin checks that.
    async fn with_templates<'a>(
        &self,
        plugins: &[(&'a Arc<Plugin>, &'a Match)],
        request: &Arc<AdmissionRequest>,
    ) -> Vec<(&'a Arc<Plugin>, &'a Match, Arc<AdmissionRequest>)> {
        let mut all = Vec::from_iter(
            plugins.iter().map(|&(plugin, matching)| (plugin, matching, request.clone())),
        );
        let checking =
            Vec::from_iter(plugins.iter().filter(|it| selection::checks_template(it.0, request)));
        if let Some(pod) = checking.first().and_then(|_| pod_template::pod_request(request)) {
            let pod = Box::pin(self.mutated(pod)).await;
            all.extend(
                checking.into_iter().map(|&(plugin, matching)| (plugin, matching, pod.clone())),
            );
        }
        all
    }

    /// The API server passes on only one entry's denial, so each has to speak for the others too.
    /// Those plugins count and record the request in their own calls.
    async fn add_other_denials(&self, request: &Arc<AdmissionRequest>, answers: &mut Answers) {
        let others = Vec::from_iter(
            self.set
                .subscribers(Phase::Validate)
                .filter(|(it, _)| it.is_enforcing() && !self.is_member(it)),
        );
        let mut others = self.with_templates(&others, request).await;
        others.retain(|(plugin, matching, request)| {
            self.selects(plugin, matching, request) && self.exception(plugin, request).is_none()
        });
        let mut context = self.invocation.context();
        context.deadline = context.deadline.min(Instant::now() + PATIENCE_FOR_OTHERS);
        let reviews =
            join_all(others.iter().map(|(plugin, _, request)| dry_run(plugin, &context, request)))
                .await;
        for ((plugin, _, request), review) in others.iter().zip(reviews) {
            if let Ok(Review { verdict: Verdict::Deny(reason), .. }) = review {
                answers.deny(plugin, request, &reason);
            }
        }
    }

    /// Takes every key or none.
    async fn reserve(&self, keys: &Keys, request: &Arc<AdmissionRequest>, answers: &mut Answers) {
        let (holder, mut taken) = (keys::holder(request), Vec::new());
        for (plugin, wanted) in std::mem::take(&mut answers.reservations) {
            let attempt = tokio::time::timeout_at(
                self.invocation.deadline.into(),
                keys.reserve(plugin.name(), &wanted, &holder),
            );
            let key = quote(&wanted.key);
            let outcome = match attempt
                .await
                .unwrap_or_else(|_| Err(anyhow!("the API server does not answer")))
            {
                Ok(Reserved::Now(lease)) => {
                    taken.push(lease);
                    continue;
                }
                Ok(Reserved::Again) => continue,
                Ok(Reserved::ForAnother) => {
                    let verdict =
                        Verdict::Deny(format!("{key} has just been reserved for another object"));
                    Outcome::Answered(Review {
                        verdict,
                        warnings: Vec::new(),
                        reservations: Vec::new(),
                    })
                }
                Err(error) => {
                    let failure = Failure::Unavailable(format!("reserving {key}: {error:#}"));
                    match plugin.config().fails_closed(Interface::Admission) {
                        true => Outcome::FailedClosed(failure),
                        false => Outcome::Ignored(failure),
                    }
                }
            };
            self.invoker.note_unreserved(&plugin, &self.invocation, request, &outcome);
            answers.take(&plugin, outcome, &mut request.clone());
            if !answers.refusals.is_empty() {
                join_all(taken.iter().map(|lease| keys.release(lease))).await;
                return;
            }
        }
    }
}
