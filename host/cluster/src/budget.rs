//! PodDisruptionBudgets, as preemption and eviction read them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use quarterdeck_formats::{Labels, Selector};
use serde::Deserialize;

use crate::{Key, Pod};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Budget {
    spec: Spec,
    status: Status,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    selector: Option<Selector>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    disruptions_allowed: i64,
    disrupted_pods: Labels,
}

/// Every PodDisruptionBudget.
#[derive(Debug, Default, Clone)]
pub struct Budgets(pub(crate) imbl::OrdMap<Key, Arc<Budget>>);

impl Budgets {
    /// The pods whose loss would break a budget, if all of these were preempted in this order.
    pub fn broken_by<'a>(&self, pods: impl Iterator<Item = &'a Arc<Pod>>) -> HashSet<&'a Key> {
        self.broken(pods, |selector, labels| {
            !labels.is_empty() && !selector.is_empty() && selector.matches(labels)
        })
    }

    /// The same for evictions, for which an empty selector matches every pod.
    pub fn broken_by_evicting<'a>(
        &self,
        pods: impl Iterator<Item = &'a Arc<Pod>>,
    ) -> HashSet<&'a Key> {
        self.broken(pods, |selector, labels| selector.matches(labels))
    }

    fn broken<'a>(
        &self,
        pods: impl Iterator<Item = &'a Arc<Pod>>,
        matches: fn(&Selector, &Labels) -> bool,
    ) -> HashSet<&'a Key> {
        let (mut spent, mut breaking) = (HashMap::<&Key, i64>::new(), HashSet::new());
        for pod in pods.take_while(|_| !self.0.is_empty()) {
            let from = self.0.range(Key { name: Arc::default(), ..pod.key.clone() }..);
            for (key, budget) in from.take_while(|(key, _)| key.namespace == pod.key.namespace) {
                let Budget { spec: Spec { selector }, status } = &**budget;
                let covers = selector.as_ref().is_some_and(|it| matches(it, &pod.labels));
                if covers && status.disrupted_pods.get(&pod.key.name).is_none() {
                    let spent = spent.entry(key).or_default();
                    *spent += 1;
                    breaking.extend((*spent > status.disruptions_allowed).then_some(&pod.key));
                }
            }
        }
        breaking
    }

    pub(crate) fn set(&mut self, key: Key, budget: Option<Budget>) {
        match budget {
            Some(budget) => self.0.insert(key, budget.into()),
            None => self.0.remove(&key),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_selector_stops_evictions_alone_and_a_missing_one_nothing() {
        let key = Key::new(Some("team"), "a");
        let pods =
            [Arc::new(Pod::parse(key.clone(), r#"{"metadata": {"labels": {"a": "b"}}}"#).unwrap())];
        for (budget, broken) in [(r#"{"spec": {"selector": {}}}"#, (0, 1)), ("{}", (0, 0))] {
            let mut budgets = Budgets::default();
            budgets.set(key.clone(), serde_json::from_str(budget).unwrap());
            assert_eq!(
                (
                    budgets.broken_by(pods.iter()).len(),
                    budgets.broken_by_evicting(pods.iter()).len()
                ),
                broken
            );
        }
    }
}
