//! The waiting members of a gang, and how many of them must be placed.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use quarterdeck_cluster::{Gang, GangKey, Group, Pod};

use super::filter::Refusal;
use super::unschedulable::QueueingHints;

pub(crate) struct Members {
    pub key: GangKey,
    pub group: Group,
    /// In the order in which they are placed. There are at least `needed`.
    pub pods: Vec<Arc<Pod>>,
    /// At least 1.
    pub needed: usize,
    /// How many have a node already, or have succeeded.
    pub placed: usize,
    pub is_partial: bool,
    task_shortfalls: BTreeMap<String, usize>,
}

fn task(pod: &Pod) -> &str {
    pod.gang.as_ref().map_or("", |it| &it.task)
}

impl Members {
    /// An error says why the gang cannot be tried yet.
    pub fn of(gang: &Gang, mut pods: Vec<Arc<Pod>>) -> Result<Self, Refusal> {
        let (key, placed) = (gang.key.clone(), gang.placed.len() + gang.succeeded.len());
        let waits = |why: &str| {
            refusal(format!("The gang {key} has to wait: {why}."), QueueingHints::default())
        };
        let group = gang.group.clone().map_err(|why| waits(&why))?;
        let shortfalls = gang.task_shortfalls().into_iter().map(|(task, it)| (task.to_owned(), it));
        let task_shortfalls = BTreeMap::from_iter(shortfalls);

        // Large pods first, since small ones fit in the gaps. But the tasks' minimums come before all.
        pods.sort_by_cached_key(|it| {
            let extended = it.requests.iter().filter(|it| it.0.contains('/')).map(|it| it.1).max();
            (
                Reverse((it.priority, extended, it.requests.get("cpu"), it.requests.get("memory"))),
                it.created,
                it.key.clone(),
            )
        });
        let mut left = task_shortfalls.clone();
        let (mut pods, rest): (Vec<_>, Vec<_>) = pods.into_iter().partition(|it| {
            left.get_mut(task(it)).filter(|it| **it > 0).map(|it| *it -= 1).is_some()
        });
        pods.extend(rest);

        let needed = gang.shortfall().max(1);
        let bound =
            if gang.is_partial() { format!(", and {placed} are bound") } else { String::new() };
        if pods.len() < needed {
            return Err(waits(&format!(
                "it has fewer than its minimum of {} pods{bound}",
                group.minimum
            )));
        } else if let Some((task, _)) = left.iter().find(|(_, it)| **it > 0) {
            return Err(waits(&format!(
                "its task {task} has fewer pods than minTaskMember{bound}"
            )));
        }
        Ok(Self {
            key,
            group,
            pods,
            needed,
            placed,
            is_partial: gang.is_partial(),
            task_shortfalls,
        })
    }

    /// The first `needed` pods.
    pub fn minimum(&self) -> &[Arc<Pod>] {
        &self.pods[..self.needed]
    }

    /// Whether the gang can run once these of its pods have a node.
    pub fn is_met_by<'a>(&self, pods: impl ExactSizeIterator<Item = &'a Pod> + Clone) -> bool {
        let has = |name: &str| pods.clone().filter(|it| task(it) == name).count();
        pods.len() >= self.needed
            && self.task_shortfalls.iter().all(|(name, short)| has(name) >= *short)
    }

    /// Says how far the gang got, and what the next pod lacked.
    pub fn refusal(&self, fitting: usize, next: Refusal) -> Refusal {
        let (Self { key, needed, placed, .. }, minimum, (why, hints)) =
            (self, self.group.minimum, next.into_parts());
        let progress = match (*placed, self.is_partial) {
            (0, _) => format!("The gang {key} needs {needed} pods, and only {fitting} fit"),
            (_, true) => format!(
                "The gang {key} is only partly bound, with {placed} of {minimum} pods. {fitting} more fit"
            ),
            (_, false) => format!("The gang {key} has {placed} pods, and {fitting} more fit"),
        };
        refusal(format!("{progress}. For the next pod: {why}"), hints)
    }

    /// For a gang that a plugin turns away as a whole.
    pub fn turned_away(&self, why: &str, hints: QueueingHints) -> Refusal {
        refusal(format!("The gang {} has to wait: {why}.", self.key), hints)
    }
}

/// A gang's group is among the objects.
fn refusal(message: String, hints: QueueingHints) -> Refusal {
    Refusal::Other(message, QueueingHints { objects: true, ..hints })
}
