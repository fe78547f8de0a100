//! The latest decisions, in brief, for `quarterdeck explain`.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use quarterdeck_formats::kinds::Kinds;
use quarterdeck_formats::text::one_line;
use quarterdeck_sandbox::{Answer, Context, Failure, Interface, Question, Subject};
use serde::{Deserialize, Serialize};

use crate::config::Mode;
use crate::plugin::Plugin;

const CAPACITY: usize = 5000;
const MAX_SHOWN: usize = 200;

/// One call to a plugin, in brief. `explain` reads it too, perhaps from a daemon of another release.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Decision {
    /// Milliseconds since 1970.
    pub at: u64,
    /// What the call was about, and then whatever else the answer affected.
    pub subjects: Arc<Vec<Subject>>,
    /// The plugin's name.
    pub plugin: Arc<str>,
    /// The digest of the plugin's module.
    pub digest: Arc<str>,
    /// Whether the answer took effect.
    pub mode: Mode,
    /// The decision that was asked for.
    pub interface: Cow<'static, str>,
    /// The answer in one word.
    pub outcome: Cow<'static, str>,
    /// The answer in a few words.
    pub reason: String,
    /// The time of the call, its wait in the queue included.
    pub took_ms: f64,
}

/// Routine decisions are kept apart, so that they cannot push out those that someone will ask about.
#[derive(Default)]
pub struct Recent {
    routine: Mutex<VecDeque<Decision>>,
    enforced: Mutex<VecDeque<Decision>>,
    monitored: Mutex<VecDeque<Decision>>,
}

impl Decision {
    /// As much of the decision as someone with rights in one namespace may learn.
    pub fn within(mut self, namespace: &str) -> Option<Self> {
        let all = self.subjects.len();
        Arc::make_mut(&mut self.subjects).retain(|it| it.namespace() == Some(namespace));
        if self.subjects.len() < all {
            self.reason = "the reason is not shown, since it involves other namespaces".into();
        }
        (!self.subjects.is_empty()).then_some(self)
    }
}

fn push(queue: &Mutex<VecDeque<Decision>>, mut entry: Decision) {
    let mut queue = queue.lock();
    // Many plugins decide on one request, and memory that is kept this long is slow to free.
    if let Some(same) = queue.iter().rev().take(8).find(|it| it.subjects == entry.subjects) {
        entry.subjects = same.subjects.clone();
    }
    if queue.len() == CAPACITY {
        queue.pop_front();
    }
    queue.push_back(entry);
}

impl Recent {
    pub fn note<Q: Question>(
        &self,
        plugin: &Plugin,
        context: &Context,
        question: &Q,
        answer: &Result<Q::Answer, Failure>,
        took: Duration,
    ) {
        let reason = match answer {
            Ok(answer) => question.reason(answer, &*context.facts),
            Err(failure) => failure.to_string(),
        };
        let (mode, outcome) = (plugin.config().mode, answer.outcome());
        let is_routine = answer.is_routine();
        let queue = match mode {
            Mode::Monitor | Mode::Warn if !is_routine || !reason.is_empty() => &self.monitored,
            Mode::Enforce if !is_routine => &self.enforced,
            _ => &self.routine,
        };
        let entry = Decision {
            at: context.now,
            subjects: question.subjects(answer.as_ref().ok()).into(),
            plugin: plugin.name.clone(),
            digest: plugin.digest.clone(),
            mode,
            interface: Q::INTERFACE.name().into(),
            outcome: outcome.into(),
            reason: one_line(&reason, 1000).into(),
            took_ms: took.as_micros() as f64 / 1e3,
        };
        push(queue, entry);
    }

    pub fn note_excepted(&self, plugin: &Plugin, subjects: Vec<Subject>, reason: String) {
        let entry = Decision {
            at: quarterdeck_formats::now(),
            subjects: subjects.into(),
            plugin: plugin.name.clone(),
            digest: plugin.digest.clone(),
            mode: plugin.config().mode,
            interface: Interface::Admission.name().into(),
            outcome: "except".into(),
            reason,
            took_ms: 0.0,
        };
        push(&self.monitored, entry);
    }

    /// Oldest first. For a plugin, its routine decisions are left out.
    pub fn about(&self, kind: &str, namespace: &str, name: &str, kinds: &Kinds) -> Vec<Decision> {
        let kind = kind.to_ascii_lowercase();
        let (kind, group) = kinds.named(&kind);
        let subject = Subject::new(kind, Some(namespace), name);
        let is_plugin = kind == "plugin" && group.is_none();
        let concerns = |entry: &&Decision| match is_plugin {
            true => *entry.plugin == *name,
            false => entry.subjects.iter().any(|it| subject.covers(group, it, kinds)),
        };
        let mut entries = Vec::new();
        for queue in
            [&self.routine, &self.enforced, &self.monitored].into_iter().skip(is_plugin.into())
        {
            entries.extend(queue.lock().iter().rev().filter(concerns).take(MAX_SHOWN).cloned());
        }
        entries
            .iter_mut()
            .flat_map(|it| Arc::make_mut(&mut it.subjects))
            .for_each(|it| it.resolve_kind(kinds));
        entries.reverse();
        entries.sort_by_key(|entry| entry.at);
        entries
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_victim_learns_neither_who_displaced_it_nor_who_else_went() {
        let pod = |namespace| json!({"kind": "pod", "namespace": namespace, "name": "a"});
        let decision = Decision::deserialize(json!({
            "at": 0, "plugin": "p", "digest": "", "mode": "enforce", "interface": "scale-down",
            "outcome": "remove", "tookMs": 0, "reason": "idle: lab-pod, a",
            "subjects": [pod("lab"), pod("lab"), pod("shop")],
        }));
        let seen_from = |namespace| json!(decision.as_ref().unwrap().clone().within(namespace));
        assert_eq!(seen_from("shop")["subjects"], json!([pod("shop")]));
        assert!(!seen_from("shop").to_string().contains("lab"));
        assert!(seen_from("other").is_null());
    }
}
