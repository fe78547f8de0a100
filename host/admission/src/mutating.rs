//! Mutators run in turn, and each sees what the earlier ones made of the object.

use std::sync::Arc;
use std::time::{Duration, Instant};

use quarterdeck_formats::admission::AdmissionRequest;
use quarterdeck_policy::{Invocation, Match, Plugin, dry_run};
use quarterdeck_sandbox::wit::admission::Phase;
use quarterdeck_sandbox::{Review, Verdict};

use crate::pipeline::Round;
use crate::response::Answers;
use crate::selection;

/// What a slow mutator has to leave for each one after it.
const RESERVE: Duration = Duration::from_millis(200);

impl Round<'_> {
    pub async fn mutate(
        &self,
        plugins: &[(&Arc<Plugin>, &Match)],
        request: &mut Arc<AdmissionRequest>,
        answers: &mut Answers,
    ) {
        let (mut asked, mut outdated) = (Vec::new(), 0);
        for (at, &(plugin, matching)) in plugins.iter().enumerate() {
            if answers.refusals.is_empty() && self.must_ask((plugin, matching), request, answers) {
                if self.ask_mutator(plugin, plugins.len() - at - 1, request, answers).await {
                    outdated = asked.len();
                }
                asked.push((plugin, matching));
            }
        }
        // With an entry for each, the API server would call these once more after a later one's patch.
        for (at, (plugin, matching)) in asked.into_iter().take(outdated).enumerate() {
            let is_due =
                self.is_member(plugin) && plugin.is_enforcing() && answers.refusals.is_empty();
            if is_due && selection::selects_object(matching, request) {
                self.ask_mutator(plugin, outdated - at - 1, request, answers).await;
            }
        }
    }

    /// Returns whether the plugin changed the object.
    async fn ask_mutator(
        &self,
        plugin: &Arc<Plugin>,
        later: usize,
        request: &mut Arc<AdmissionRequest>,
        answers: &mut Answers,
    ) -> bool {
        let left = self.invocation.deadline.saturating_duration_since(Instant::now());
        let deadline = self.invocation.deadline - (RESERVE * later as u32).min(left / 2);
        let outcome = self
            .invoker
            .invoke(plugin, &Invocation { deadline, ..self.invocation.clone() }, request)
            .await;
        let operations = answers.patch.len();
        answers.take(plugin, outcome, request);
        answers.patch.len() > operations
    }

    /// A template's pod as the mutators will leave it, since that is what validators will see.
    pub async fn mutated(&self, pod: AdmissionRequest) -> Arc<AdmissionRequest> {
        let (mut pod, context) = (Arc::new(pod), self.invocation.context());
        for (plugin, matching) in Vec::from_iter(self.set.subscribers(Phase::Mutate)) {
            if plugin.is_enforcing()
                && self.selects(plugin, matching, &pod)
                && self.exception(plugin, &pod).is_none()
                && let Ok(Review { verdict: Verdict::Patch { patched, .. }, .. }) =
                    dry_run(plugin, &context, &pod).await
            {
                Arc::make_mut(&mut pod).object = Some(patched);
            }
        }
        pod
    }
}
